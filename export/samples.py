"""Rows to check an export on: the run's own, or made up if the student came without its run."""

from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from rkd.base.arrays import Csr
from rkd.runtime.example_rows import Sample, latest_time, remembered_rows, saved_sample
from rkd.runtime.student import Student
from rkd.student.encoding import DAY, Column
from rkd.student.neighbors import Neighbors
from rkd.student.network import Network
from rkd.student.operations import Pool

_ROWS = 256
_DEGREE, _ITEMS = 4, 8
"""The neighbours in each relation, and the tokens or terms in a cell."""


def sample_for(run: Path, student: Student) -> Sample:
    """The run's real rows, or for a student on its own, synthetic rows like them."""
    saved = saved_sample(run, student.network)
    return synthetic_sample(student) if saved is None else saved


def synthetic_sample(student: Student) -> Sample:
    network, rng, cells = student.network, np.random.default_rng(0), None
    if network.encoding:
        rows = _made_up_rows(network, _ROWS, rng)
        x, links = sp.csr_array(network.encoding.encode(rows)[0]), network.encoding.links
        cells = [{k: v for k, v in row.items() if all(k != c.name for c in links)} for row in rows]
    else:
        x = _made_up_features(network, _ROWS, student.profile.get("density", 1.0), rng)
    if student.memory and cells is not None:
        keys = list(rng.integers(_ROWS, size=(student.memory.memory.links, _ROWS)))
        cells = remembered_rows(network, rows, keys, latest_time(student))
    if network.pool is None:
        return Sample(x, cells=cells)
    neighbors = _made_up_neighbors(network.pool, _ROWS, rng)
    return Sample(x, neighbors, None, cells, network.pool.relations)


def _made_up_features(
    network: Network, count: int, density: float, rng: np.random.Generator
) -> Csr:
    density = min(1.0, max(density, 1 / network.num_features))
    shape = count, network.num_features
    x = sp.random_array(shape, density=density, format="csr", dtype=np.float32, random_state=rng)
    if scaling := network.scaling:
        x.data = x.data / scaling.scale[x.indices] + scaling.center[x.indices]
    return x


def _made_up_rows(network: Network, count: int, rng: np.random.Generator) -> list[dict[str, Any]]:
    """Raw rows of a table's student, with gaps in the link columns."""
    assert network.encoding is not None
    columns = network.encoding.columns
    return [{column.name: _cell(column, rng) for column in columns} for _ in range(count)]


def _cell(column: Column, rng: np.random.Generator) -> Any:
    if column.kind == "link":
        return None
    if column.kind in {"number", "vector"}:
        numbers = column.origin + np.array(column.fill) + rng.normal(size=len(column.fill))
        return numbers.tolist() if column.kind == "vector" else numbers.item()
    if column.kind == "time":
        return str(np.datetime64(int(column.origin + rng.random() * column.span * DAY), "s"))
    places = rng.integers(column.width, size=_ITEMS).tolist()
    items = [column.values[place] if column.values else str(place) for place in places]
    return {"category": items[0], "tokens": items, "text": " ".join(items)}[column.kind]


def _made_up_neighbors(pool: Pool, count: int, rng: np.random.Generator) -> Neighbors:
    each = [1 if relation.link else _DEGREE for relation in pool.relations]
    relations = np.repeat(np.arange(len(each)), each)
    keys = rng.choice(pool.store.tables[0].keys, (count, len(relations)))
    units = np.array([relation.weight_unit or 1 for relation in pool.relations])
    return Neighbors.of_padded(keys, relations, units[relations])
