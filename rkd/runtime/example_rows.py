"""Rows on which exports are checked and benchmarks are run. They stay outside `student/`.

No linked value and no id that is text is saved, only its key. Where a caller's text is needed,
the key is spelled as a *stand-in*, which `Sample.known_to` teaches a copy of the node store.
For a student with a memory, stand-ins just number the values, and `knowing` feeds them to a copy.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse as sp
from safetensors import SafetensorError
from safetensors import numpy as safetensors

from rkd.base.arrays import Array, Csr
from rkd.base.errors import RkdError
from rkd.student.encoding import DAY
from rkd.student.keys import FIRST_HASHED_KEY, NO_NODE, link_key, node_key
from rkd.student.neighbors import Neighbors, Relation
from rkd.student.network import Network
from rkd.student.node_store import NodeStore

from .schema import DEGREE, NONZEROS
from .student import Student
from .timed_rows import timed_rows

if TYPE_CHECKING:
    from rkd.data.graph import Graph

SAMPLE_FILE = "rows.safetensors"
SAMPLE_ROWS = 2048
FEWEST_ROWS, _MOST_CELLS = 256, 2_000_000
"""Wide rows and rows of many neighbours are fewer, to keep the file small."""
_MOST_CALLS, _MOST_CALLED_CELLS = 256, 4_000_000
_LATENESS_USED = 1 / 8


@dataclass(frozen=True)
class Sample:
    """Unscaled features `x`, and for a context student the rows' `neighbors` in its `relations`."""

    x: Csr
    neighbors: Neighbors | None = None
    nodes: Array | None = None
    """The rows' node numbers in the graph; synthetic rows have none."""
    cells: list[dict[str, Any]] | None = None
    """A table's raw rows. Their link columns are left out, or for a memory hold stand-ins."""
    relations: tuple[Relation, ...] = (Relation(),)

    @property
    def real(self) -> bool:
        return self.nodes is not None

    def __len__(self) -> int:
        return int(self.x.shape[0])

    def take(self, start: int, count: int) -> Sample:
        """`count` rows from `start`, going round at the end."""
        return self.pick(np.arange(start, start + count) % len(self))

    def pick(self, rows: Array) -> Sample:
        neighbors = self.neighbors
        if neighbors is not None:
            lengths = np.diff(neighbors.offsets)[rows]
            offsets = np.r_[0, lengths.cumsum()]
            places = np.arange(offsets[-1]) + np.repeat(
                neighbors.offsets[rows] - offsets[:-1], lengths
            )
            parts = neighbors.keys, neighbors.relations, neighbors.weights
            neighbors = Neighbors(offsets, *(part[places] for part in parts))
        nodes = None if self.nodes is None else self.nodes[rows]
        cells = self.cells and [self.cells[row] for row in rows]
        return Sample(self.x[rows], neighbors, nodes, cells, self.relations)

    def widths(self) -> dict[str, Array]:
        """Each row's non-zeros and neighbours, under the schema's names for those widths."""
        degrees = np.diff(self.neighbors.offsets) if self.neighbors else np.zeros(len(self), int)
        return {NONZEROS: np.diff(self.x.indptr), DEGREE: degrees}

    def edges(self) -> Neighbors | None:
        """The neighbours that are nodes, not linked values; None if the student takes none."""
        links, every = np.array([relation.link for relation in self.relations]), self.neighbors
        if every is None or links.all():
            return None
        kept = ~links[every.relations]
        parts = every.rows, every.keys, every.relations, every.weights
        return Neighbors.listed(len(self), *(part[kept] for part in parts))

    @staticmethod
    def ids(neighbors: Neighbors) -> list[int | str]:
        """Each neighbour's id if that is a whole number, and else its stand-in."""
        return [
            key if key < FIRST_HASHED_KEY else _stand_in(key) for key in neighbors.keys.tolist()
        ]

    def raw_rows(self) -> list[dict[str, Any]]:
        """A dict for each row, with stand-ins in its link columns."""
        if self.cells is None:
            raise RkdError("This run keeps no raw rows to check against; distil it again.")
        links = {n: relation.name for n, relation in enumerate(self.relations) if relation.link}
        rows = [cells | dict.fromkeys(links.values()) for cells in self.cells]
        if links and self.neighbors is not None:
            every = self.neighbors
            for row, relation, key in np.c_[every.rows, every.relations, every.keys].tolist():
                if relation in links:
                    rows[row][links[relation]] = _stand_in(key)
        return rows

    def neighbor_lists(self) -> list[Any] | None:
        """The `neighbors` that a Python caller would pass."""
        if (edges := self.edges()) is None:
            return None
        rows: list[dict[str, list[Any]]] = [{} for _ in range(len(self))]
        parts = edges.rows.tolist(), edges.relations.tolist(), edges.weights.tolist()
        for node_id, row, number, weight in zip(self.ids(edges), *parts, strict=True):
            relation = self.relations[number]
            item = (node_id, weight) if relation.weight_unit else node_id
            rows[row].setdefault(relation.name, []).append(item)
        names = [relation.name for relation in self.relations if not relation.link]
        return rows if len(names) > 1 else [row.get(names[0], []) for row in rows]

    def call_arguments(self, dense: bool) -> tuple[Any, list[Any] | None]:
        """Features and `neighbors`, as a Python caller would pass them."""
        return self.x.toarray() if dense else self.x, self.neighbor_lists()

    def user_call(self) -> tuple[Any, list[Any] | None]:
        """`x` and `neighbors` as users have them: a table's raw rows, or else an array."""
        if self.cells is None:
            return self.call_arguments(dense=True)
        rows = self.raw_rows()
        return rows[0] if len(rows) == 1 else rows, self.neighbor_lists()

    def batches(self, batch: int) -> list[Sample]:
        """Successive batches for a benchmark to go round: few enough to hold as dense arrays."""
        most = min(_MOST_CALLS, len(self) // batch, _MOST_CALLED_CELLS // (batch * self.x.shape[1]))
        return [self.take(n * batch, batch) for n in range(max(1, most))]

    def known_to(self, network: Network) -> Network:
        """A copy that answers for these rows' stand-ins as `network` does for the real values."""
        if network.pool is None or self.neighbors is None:
            return network
        keys, store = self.neighbors.keys, network.pool.store
        hashed = np.unique(np.c_[keys, self.neighbors.relations][keys >= FIRST_HASHED_KEY], axis=0)
        found, vectors = store.lookup(hashed[:, 0])
        if not found.any():
            return network
        aliases = [self._alias(key, self.relations[n]) for key, n in hashed[found].tolist()]
        distinct, first = np.unique(aliases, return_index=True)
        store = store.updated(distinct, vectors[found][first])
        return network.with_store(NodeStore((store.merged(),)))

    @staticmethod
    def _alias(key: int, relation: Relation) -> int:
        return (
            link_key(relation.name, _stand_in(key)) if relation.link else node_key(_stand_in(key))
        )

    def save(self, run: Path) -> None:
        tensors = {"data": self.x.data, "indices": self.x.indices, "indptr": self.x.indptr}
        if self.nodes is not None:
            tensors["nodes"] = self.nodes
        if self.neighbors is not None:
            tensors |= {f"neighbors.{name}": part for name, part in vars(self.neighbors).items()}
        if self.cells is not None:
            tensors["cells"] = np.frombuffer(json.dumps(self.cells).encode(), np.uint8)
        contiguous = {name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()}
        (run / SAMPLE_FILE).write_bytes(safetensors.save(contiguous))


def _stand_in(key: int) -> str:
    """As long as a card number."""
    return f"s{key % 16**15:015x}"


def sample_of_graph(graph: Graph, network: Network, nodes: Array) -> Sample:
    """A seeded choice of `nodes`, each with all the neighbours that a request would name."""
    nodes = np.random.default_rng(0).permutation(nodes)[:SAMPLE_ROWS]
    sample = Sample(sp.csr_array(graph.x[nodes]), None, nodes)
    if network.pool:
        neighbors = _anonymous(graph.neighbors(nodes), network.pool.store)
        if graph.relations != network.pool.relations:
            neighbors = _renumbered(neighbors, graph.relations, network.pool.relations)
        sample = replace(sample, neighbors=neighbors, relations=network.pool.relations)
    cells = np.add(*sample.widths().values()).cumsum()
    count = max(FEWEST_ROWS, int(np.searchsorted(cells, _MOST_CELLS)))
    sample = sample.take(0, min(count, len(nodes)))
    rows = graph.raw_rows(nodes[: len(sample)])
    if network.encoding is None or rows is None:
        return sample
    names = [column.name for column in network.encoding.columns if column.kind != "link"]
    if network.recall and graph.times is not None:
        keys = [link.row_keys[nodes[: len(sample)]] for link in graph.links]
        return replace(sample, cells=remembered_rows(network, rows, keys, graph.end))
    return replace(sample, cells=[{name: row[name] for name in names} for row in rows])


def remembered_rows(
    network: Network, rows: list[dict[str, Any]], keys: list[Array], after: float
) -> list[dict[str, Any]]:
    """`rows` for a student with a memory: dated `after` a time, with each link's keys numbered."""
    assert network.encoding is not None
    numbers = np.unique(keys, return_inverse=True)[1].reshape(len(keys), -1)
    rows = [{c.name: row[c.name] for c in network.encoding.columns} for row in rows]
    for link, own, numbered in zip(network.encoding.links, keys, numbers.tolist(), strict=True):
        for row, key, number in zip(rows, own, numbered, strict=True):
            row[link.name] = None if key == NO_NODE else _stand_in(number)
    return dated(network, rows, after)


def latest_time(student: Student) -> float:
    """That of its table, or of what its memory has heard since."""
    assert student.memory is not None
    clock, end = student.memory.clock, student.memory.memory.end
    return end if clock is None else max(clock, end)


def dated(network: Network, rows: list[dict[str, Any]], after: float) -> list[dict[str, Any]]:
    """Copies at rising times, which are so close together that none is too old for another."""
    assert network.encoding and network.recall
    (column, *clock), memory = network.encoding.time_columns, network.recall.memory
    times = after + np.arange(1, len(rows) + 1) * (memory.lateness * _LATENESS_USED / len(rows))
    parts = [times // DAY * DAY, times] if clock else [times]
    for one, part in zip((column, *clock), parts, strict=True):
        cells = np.datetime_as_string((1e6 * part).astype("M8[us]")) if one.kind == "time" else part
        rows = [row | {one.name: cell} for row, cell in zip(rows, cells.tolist(), strict=True)]
    return rows


def _anonymous(neighbors: Neighbors, store: NodeStore) -> Neighbors:
    """Hashes that the store does not hold are replaced, so the file reveals no more than it."""
    keys = neighbors.keys.copy()
    unknown = (keys >= FIRST_HASHED_KEY) & ~store.lookup(keys)[0]
    keys[unknown] = FIRST_HASHED_KEY + np.arange(unknown.sum())
    return replace(neighbors, keys=keys)


def _renumbered(
    neighbors: Neighbors, old: tuple[Relation, ...], new: tuple[Relation, ...]
) -> Neighbors:
    """For a student that pools only some of its graph's relations."""
    places = {relation.name: place for place, relation in enumerate(new)}
    relations = np.array([places.get(relation.name, -1) for relation in old])[neighbors.relations]
    parts = neighbors.rows, neighbors.keys, relations, neighbors.weights
    return Neighbors.listed(len(neighbors.offsets) - 1, *(part[relations >= 0] for part in parts))


def run_folder(path: Path) -> Path:
    """The run that `path` is, or whose student it is."""
    inside = (path / "student.json").exists() and path.resolve().name == "student"
    return path.resolve().parent if inside else path


def saved_sample(run: Path, network: Network) -> Sample | None:
    """The run's real rows. A student on its own has none."""
    file = run_folder(run) / SAMPLE_FILE
    if not file.exists():
        return None
    try:
        return _stored(safetensors.load(file.read_bytes()), network)
    except (SafetensorError, KeyError, ValueError) as error:
        raise RkdError(f"{file} is damaged or is another student's: {error}") from None


def _stored(tensors: dict[str, Array], network: Network) -> Sample:
    shape = len(tensors["indptr"]) - 1, network.num_features
    x = sp.csr_array((tensors["data"], tensors["indices"], tensors["indptr"]), shape)
    x.check_format()
    cells = json.loads(tensors["cells"].tobytes()) if "cells" in tensors else None
    if network.pool is None:
        return Sample(x, None, tensors.get("nodes"), cells)
    if "neighbors" in tensors:  # format 1
        neighbors = Neighbors.of_padded(tensors["neighbors"])
    else:
        neighbors = Neighbors(*(tensors[f"neighbors.{part.name}"] for part in fields(Neighbors)))
    if neighbors.relations.max(initial=0) >= len(network.pool.relations):
        raise ValueError("it has more relations")
    return Sample(x, neighbors, tensors.get("nodes"), cells, network.pool.relations)


def knowing(student: Student, sample: Sample) -> Student:
    """`student`, or if the sample has stand-ins, a copy that knows them."""
    if student.memory and student.encoding:
        memory = student.memory.copy()
        memory.observe(memory.entries(*timed_rows(sample.raw_rows(), student.encoding)), True)
        return Student(student.network, student.profile, threads=student.threads, memory=memory)
    if (network := sample.known_to(student.network)) is student.network:
        return student
    return Student(network, student.profile, threads=student.threads)


def user_method(student: Student, sample: Sample) -> Callable[..., Array]:
    """What this student's users call."""
    student = knowing(student, sample)
    return student.predict_proba if student.head.has_probabilities else student.predict


def user_calls(
    student: Student, sample: Sample, batch: int = 1
) -> tuple[Callable[..., Array], list[tuple[Any, ...]]]:
    """`user_method`, and its arguments for each batch of `sample`."""
    return user_method(student, sample), [rows.user_call() for rows in sample.batches(batch)]
