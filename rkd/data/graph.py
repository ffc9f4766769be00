"""A validated graph: nodes, their labels, the relations between them, and their times."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from rkd.base.arrays import Array, Csr, Matrix
from rkd.base.errors import RkdError
from rkd.student.head import Head
from rkd.student.keys import node_keys
from rkd.student.neighbors import Neighbors, Relation

from .forecasts import reaching
from .large import Large
from .others import EventRows, LookupRows
from .tables.cells import keys_of

if TYPE_CHECKING:
    from rkd.student.encoding import Encoding

    from .tables.rows import RawRows


@dataclass(frozen=True)
class Edges:
    """One relation's edges. Row v of `matrix` `[N, N]` lists the nodes that v hears.

    Its values are the weights in the user's own units if the relation has any, else True. It has
    no self-loops and sorted indices. Each direction of a directed edge type is a relation.
    """

    relation: Relation
    matrix: Csr


@dataclass(frozen=True)
class Link:
    """A column whose equal values make rows neighbours.

    `values` is int32 `[N]`: each row's place in `keys`, or -1 for a gap.
    """

    name: str
    values: Array
    keys: Array

    @classmethod
    def of(cls, name: str, row_keys: Array) -> Link:
        """From each row's key, which is negative for a gap."""
        keys = np.unique(row_keys[row_keys >= 0])
        values = np.where(row_keys >= 0, np.searchsorted(keys, row_keys), -1)
        return cls(name, values.astype(np.int32), keys)

    @property
    def row_keys(self) -> Array:
        """Negative for a gap."""
        return np.asarray(np.append(self.keys, -1)[self.values])

    def members(self) -> Csr:
        """`[values, N]`, True at the rows that have each value."""
        rows = np.flatnonzero(self.values >= 0).astype(np.int32)
        cells = np.ones(len(rows), bool), (self.values[rows], rows)
        return sp.csr_array(cells, (len(self.keys), len(self.values)))

    def of_rows(self, rows: Array) -> Link:
        """Without the values that only other rows have."""
        return Link.of(self.name, self.row_keys[rows])


@dataclass(frozen=True)
class Graph:
    """`x` is `[N, F]`, `y` is in the form that `head` names, and the splits are node numbers.

    `adjacency` is every edge, both ways and without its meaning; `typed_edges` are the same edges
    by relation, if they have types, directions or weights. `times` is float64 `[N]`, and with it a
    row may hear only rows of a smaller time.

    `hidden` are the nodes that training must not have, and that the encoding was fitted without.
    `summary` says what was read, and `notes` what was left out or may surprise.

    `copies` is int64 `[N]`, or None if no row is a copy of another. Copies share a number, which
    need not be below N, and any other node has one to itself. No split parts them.
    """

    name: str
    x: Matrix
    adjacency: Csr
    y: Array
    head: Head
    train: Array
    val: Array
    test: Array
    ids: Array
    encoding: Encoding | None = None
    notes: tuple[str, ...] = ()
    typed_edges: tuple[Edges, ...] = ()
    links: tuple[Link, ...] = ()
    times: Array | None = None
    hidden: Array = field(default_factory=lambda: np.empty(0, np.int64))
    summary: tuple[str, ...] = ()
    raw: RawRows | None = None
    copies: Array | None = None
    known_at: Array | None = None
    """When each label became known, for a table whose student will have a memory."""
    weights: Array | None = None
    """float64 `[N]`, finite and in the user's units: how much each row counts. A row of weight 0 is
    in no split, and an unlabelled row that was given no weight has the mean one."""
    forecasts: bool = False
    """Each label sums up the window from its row's time until it became known."""
    events: tuple[EventRows, ...] = ()
    lookups: tuple[LookupRows, ...] = ()
    """These two are in the order of the encoding's."""
    roster: tuple[str, ...] = ()
    """Every value of the encoding's `forecast_link`, as the tables spell it."""
    large: Large | None = None
    recording: object = None
    """Where the nodes are a sample of timed rows: the whole, and once that has been played, what
    `training.history` found."""
    strange_labels: Array = field(default_factory=lambda: np.empty(0, np.int64))
    """The nodes that count as unlabelled because a trained student lacks their class."""

    @property
    def num_nodes(self) -> int:
        return len(self.y)

    @property
    def unseen(self) -> Array:
        """The hidden nodes that have a label to judge by."""
        return np.intersect1d(self.hidden, self.test)

    @property
    def apart(self) -> Array:
        """The training nodes that a model may learn if the validation nodes are to judge it."""
        if not self.forecasts or self.times is None or self.known_at is None:
            return self.train
        return np.setdiff1d(self.train, reaching(self.train, self.val, self.times, self.known_at))

    @property
    def end(self) -> float:
        """The time of the latest row of any table."""
        assert self.times is not None
        if self.large:
            return self.large.end
        return float(
            max(self.times.max(), *(one.times.max(initial=-np.inf) for one in self.events), -np.inf)
        )

    @property
    def link_keys(self) -> list[Array]:
        """`[rows, links]`, for the nodes and then for each table of events."""
        own = np.column_stack([link.row_keys for link in self.links])
        return [own, *(rows.links for rows in self.events)]

    @property
    def num_copies(self) -> int:
        """The rows that repeat an earlier one."""
        return 0 if self.copies is None else self.num_nodes - len(np.unique(self.copies))

    @property
    def has_ids(self) -> bool:
        """Whether `ids` come from a table's own column, and are not just the rows' numbers."""
        name = self.encoding.id_column if self.encoding else ""
        return bool(name and self.raw and name in self.raw.table)

    def raw_rows(self, nodes: Array) -> list[dict[str, Any]] | None:
        """A table's rows as a request would hold them, linked values in the clear."""
        return self.raw.of(nodes).dicts() if self.raw else None

    @property
    def edges(self) -> tuple[Edges, ...]:
        """By relation. A table with links alone has none."""
        if self.typed_edges or (self.links and not self.adjacency.nnz):
            return self.typed_edges
        return (Edges(Relation(), self.adjacency),)

    @property
    def relations(self) -> tuple[Relation, ...]:
        """As a context student lists them: the edges', then the links'."""
        links = (Relation(link.name, link=True) for link in self.links)
        return (*(edges.relation for edges in self.edges), *links)

    @cached_property
    def keys(self) -> Array:
        if self.raw is None:
            return node_keys(self.ids)
        return keys_of(pa.array(self.ids, pa.large_string()))

    def neighbors(self, nodes: Array) -> Neighbors:
        """What a request for `nodes` would name: every linked value, and no later node."""
        parts = []
        for number, edges in enumerate(self.edges):
            cells = edges.matrix[nodes].tocoo()
            rows, others, weights = cells.row, cells.col, cells.data
            if self.times is not None:
                earlier = self.times[others] < self.times[nodes[rows]]
                rows, others, weights = rows[earlier], others[earlier], weights[earlier]
            parts.append((rows, self.keys[others], np.full(len(rows), number), weights))
        for number, link in enumerate(self.links, len(self.edges)):
            rows = np.flatnonzero(link.values[nodes] >= 0)
            keys = link.keys[link.values[nodes[rows]]]
            parts.append((rows, keys, np.full(len(rows), number), np.ones(len(rows))))
        return Neighbors.listed(len(nodes), *map(np.concatenate, zip(*parts, strict=True)))

    def without(self, hidden: Array) -> tuple[Graph, Array]:
        """The graph that lacks these nodes, and the old number of each node that is left."""
        kept = np.setdiff1d(np.arange(self.num_nodes), hidden, assume_unique=True)
        if not len(hidden):
            return self, kept
        end = np.inf if self.times is None else self.times[hidden].min()
        train, val, test = (
            np.searchsorted(kept, np.setdiff1d(nodes, hidden))
            for nodes in (self.train, self.val, self.test)
        )
        return replace(
            self,
            x=self.x[kept],
            adjacency=self.adjacency[kept][:, kept],
            y=self.y[kept],
            train=train,
            val=val,
            test=test,
            ids=self.ids[kept],
            typed_edges=tuple(replace(e, matrix=e.matrix[kept][:, kept]) for e in self.typed_edges),
            links=tuple(link.of_rows(kept) for link in self.links),
            hidden=np.searchsorted(kept, np.setdiff1d(self.hidden, hidden)),
            raw=self.raw.of(kept) if self.raw else None,
            times=None if self.times is None else self.times[kept],
            known_at=None if self.known_at is None else self.known_at[kept],
            weights=None if self.weights is None else self.weights[kept],
            copies=None if self.copies is None else self.copies[kept],
            events=tuple(rows.take(np.flatnonzero(rows.times < end)) for rows in self.events),
        ), kept

    def with_lookups(self) -> Graph:
        """With the columns that its rows look up, as `customers.age`, among their own."""
        if self.encoding is None or not self.lookups:
            return self
        blocks, columns = [self.x], list(self.encoding.columns)
        for (name, own), rows in zip(self.encoding.lookups.items(), self.lookups, strict=True):
            for place in (places := self.encoding.links_like(own.links[0])):
                role = f" of {self.links[place].name}" * (len(places) > 1)
                width = own.width - own.links[0].width
                blocks.append(rows.x[rows.places(self.links[place].row_keys)][:, :width])
                columns += [replace(c, name=f"{name}.{c.name}{role}") for c in own.columns[:-1]]
        x = sp.hstack(list(map(sp.csr_array, blocks)), "csr")
        return replace(self, x=x, encoding=replace(self.encoding, columns=columns))

    def check_trainable(self) -> None:
        known = np.concatenate([self.train, self.val])
        if len(np.unique(self.y[known], axis=0)) < 2:
            kinds = self.head.values_are
            raise RkdError(f"{self.name} has fewer than two {kinds} among its training labels.")
        if not len(self.train) or not len(self.val):
            raise RkdError(
                f"{self.name} has {len(self.train)} training and {len(self.val)} validation nodes "
                "with a label; it needs some of each."
            )
        if not len(self.apart):
            raise RkdError(
                f"In {self.name}, every training label's window reaches into the validation "
                "period. Ask questions over a longer time, or with shorter windows."
            )
