"""The last reading of tables that are too large to hold: every row is encoded and spooled."""

import hashlib
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from rkd.base.arrays import Array
from rkd.base.errors import RkdError
from rkd.base.progress import Progress
from rkd.base.room import check_disk, check_memory
from rkd.base.threads import in_order
from rkd.data.graph import Graph, Link
from rkd.data.large import Large
from rkd.data.options import DataOptions
from rkd.data.others import EventRows
from rkd.data.spool import SORTING_BYTES
from rkd.data.timed_batches import TimedBatch, packed, timed_spool

from .label_times import label_time_column, label_times
from .labels import read_labels
from .others import event_rows, roster_of
from .sampling import renumbered
from .table import Table

_MOST_THINNED = 300_000, 2_000_000
"""Questions, and events of any one table."""
_FEWEST_VALUES = 1000
"""A link with fewer cannot be thinned evenly, so rows are dropped at random instead."""
_LOTS = 1 << 20
_BYTES_A_ROW, _SORTED_COPIES = 56, 2.2
"""In the spool, besides 8 for each link and each feature that is not 0; and on disk to sort it."""
_TRAINING_BYTES = 2 << 30


class Whole(NamedTuple):
    """One table: about how many `rows` it has, and what gives them."""

    rows: int
    batches: Callable[[], Iterable[Table]]

    @classmethod
    def of(cls, table: Table) -> "Whole":
        return cls(table.rows, lambda: [table])


def with_whole_tables(
    graph: Graph,
    wholes: list[Whole],
    sampled: Array,
    options: DataOptions,
    show: Progress,
) -> Graph:
    """`graph` was read from samples of these tables, and its nodes are the questions `sampled`."""
    assert graph.encoding is not None and graph.times is not None
    if (
        graph.times[graph.test].min(initial=np.inf)
        < graph.times[np.r_[graph.train, graph.val]].max()
    ):
        raise RkdError(
            f"{graph.name} is replayed only once, since it is large, so its test rows must come "
            "after all the rows that it learns from. Leave out its split, and rkd splits by time."
        )
    _check_room(graph, wholes)
    most = _MOST_THINNED[0], *[_MOST_THINNED[1]] * len(graph.events)
    share = min(1, *(limit / max(whole.rows, 1) for limit, whole in zip(most, wholes, strict=True)))
    spool = timed_spool()
    thinned = []
    roster = set(graph.roster)
    digest = hashlib.sha256()
    end = -np.inf
    for cells, thin, names, own in in_order(_Encoder(graph, options, share), _numbered(wholes)):
        spool.add(cells)
        thinned.append(thin)
        roster.update(names)
        digest.update(own)
        end = cells["time"].to_numpy().max(initial=end)
        show(min(1.0, spool.rows / sum(whole.rows for whole in wholes)))
    thin = _thinned(graph, TimedBatch(pa.concat_tables(thinned).combine_chunks(), graph.encoding))
    large = Large(spool, float(end), sampled, thin, share, digest.hexdigest())
    return replace(graph, large=large, roster=tuple(sorted(roster)))


def _check_room(graph: Graph, wholes: list[Whole]) -> None:
    assert graph.times is not None
    tables = zip(wholes, (graph.x, *(own.x for own in graph.events)), graph.link_keys, strict=True)
    spooled = sum(
        whole.rows * (_BYTES_A_ROW + 8 * (keys.shape[1] + sp.csr_array(x).nnz / max(len(keys), 1)))
        for whole, x, keys in tables
    )
    sorts = bool(graph.events) or bool((np.diff(graph.times) < 0).any())
    what = f"Training on {sum(whole.rows for whole in wholes):,} rows"
    check_disk(Path(tempfile.gettempdir()), spooled * (_SORTED_COPIES if sorts else 1), what)
    check_memory(_TRAINING_BYTES + SORTING_BYTES * sorts, what)


def _numbered(wholes: list[Whole]) -> Iterator[tuple[int, int, Table]]:
    for number, whole in enumerate(wholes):
        first = 0
        for table in whole.batches():
            yield number, first, table
            first += table.rows


class _Encoder:
    def __init__(self, graph: Graph, options: DataOptions, share: float) -> None:
        assert (
            graph.encoding and graph.raw and graph.times is not None and graph.known_at is not None
        )
        self._graph = graph
        self._encoding = graph.encoding
        self._options = options
        self._share = share
        time, told = graph.encoding.time_columns[0], options.label_time
        self._delay = float(graph.known_at[0] - graph.times[0])
        self._label_times = told and partial(
            label_times, told=told, time=time, column=label_time_column(graph.raw.table, told, time)
        )
        widest = int(np.argmax([len(link.keys) for link in graph.links]))
        self._thinned_by = (
            graph.encoding.links[widest]
            if len(graph.links[widest].keys) >= _FEWEST_VALUES
            else None
        )

    def __call__(self, batch: tuple[int, int, Table]) -> tuple[Any, Any, list[str], bytes]:
        """Its packed rows, those of them that are thinned, its roster, and its hash."""
        (number, first, table), head, label = batch, self._graph.head, self._options.label_column
        own, y = self._encoding.timed[number], head.no_labels(table.rows)
        with renumbered(range(first, first + table.rows)):
            rows = event_rows(table, own)
            known_at = rows.times + self._delay
            if number:
                rows = replace(rows, delay=self._graph.events[number - 1].delay)
            elif table.rows:
                y = read_labels(table, label, head, self._options.unlabelled)
                if self._label_times:
                    known_at = self._label_times(table, times=rows.times, labelled=head.known(y))
        y = y.astype(self._graph.y.dtype).reshape(table.rows, self._graph.y[0].size)
        cells = packed(self._encoding, number, first, rows, known_at=known_at, y=y)
        places = own.links_like(self._thinned_by) if self._thinned_by else []
        lots = np.random.default_rng(first).integers(_LOTS, size=(table.rows, 1))
        lots = rows.links[:, places] % _LOTS if places else lots  # a gap draws the highest
        digest = hashlib.sha256(b"".join(part.serialize() for part in cells.to_batches()))
        thin = cells.filter((lots < self._share * _LOTS).any(axis=1))
        return cells, thin, roster_of(table, self._encoding), digest.digest()


def _thinned(graph: Graph, batch: TimedBatch) -> Graph:
    """Only the rows from before the test. They are split at the same times as the sample."""
    assert graph.times is not None
    train_end = graph.times[graph.train].max()
    end = graph.times[np.r_[graph.train, graph.val]].max()
    early = TimedBatch(batch.cells.filter(batch["time"] <= end).combine_chunks(), batch.encoding)
    found = {number: rows for number, _, rows in early.by_table()}
    if 0 not in found:
        return graph
    own = found[0]
    y = early.matrix("y", graph.y.dtype)[early.questions].reshape(-1, *graph.y.shape[1:])
    y = graph.head.only(y, np.flatnonzero(~graph.head.strange(y)))
    known = np.flatnonzero(graph.head.known(y))
    train, val = known[own.times[known] <= train_end], known[own.times[known] > train_end]
    if not len(val) or len(np.unique(y[train], axis=0)) < 2:
        return graph
    none = np.empty(0, np.int64)

    def events(number: int, rows: EventRows) -> EventRows:
        thin = found.get(number)
        return (
            replace(thin, times=thin.times - rows.delay, delay=rows.delay)
            if thin
            else rows.take(none)
        )

    return Graph(
        name=graph.name,
        x=own.x,
        adjacency=sp.csr_array((len(y), len(y)), dtype=bool),
        y=y,
        head=graph.head,
        train=train,
        val=val,
        test=none,
        ids=np.arange(len(y)),
        encoding=graph.encoding,
        links=tuple(map(Link.of, (link.name for link in graph.links), own.links.T)),
        times=own.times,
        known_at=early["known_at"][early.questions],
        events=tuple(events(*each) for each in enumerate(graph.events, 1)),
        lookups=graph.lookups,
    )
