"""Small synthetic tables, and untrained students that read them."""

import numpy as np

from builders import write_rows
from networks import network_on
from rkd.base.arrays import to_dense
from rkd.data.load import load_graph
from rkd.data.options import DataOptions
from rkd.runtime.student import Student
from rkd.student.node_store import NodeStore
from rkd.student.operations import Features, Pool
from rkd.student.scaling import fit_scaling

COUNT = 40


def columns(**changes):
    """A node table as a dict of columns; a change to None removes one."""
    table = {
        "id": list(range(COUNT)),
        "label": ["home", "trade"] * (COUNT // 2),
        "a": [n / 8 for n in range(COUNT)],
    }
    return {name: cells for name, cells in (table | changes).items() if cells is not None}


def cycled(*cells):
    return [cells[n % len(cells)] for n in range(COUNT)]


def write_columns(path, table, **options):
    return write_rows(path, [list(table), *zip(*table.values(), strict=True)], **options)


RING = [[n, (n + 2) % COUNT] for n in range(COUNT)]


def write_graph(folder, edges=None, **changes):
    write_columns(folder / "nodes.csv", columns(**changes))
    write_rows(folder / "edges.csv", edges or [["source", "target"], *RING])
    return folder


def read(data, fold=None, **options):
    return load_graph(data, DataOptions(**options), fold=fold)


def features(graph, name):
    return to_dense(graph.x)[:, graph.encoding.slices[name]]


def student_for(graph, context=False, head=None):
    """Random weights; as a context student, it knows every node and linked value."""
    rng, head = np.random.default_rng(0), head or graph.head
    inputs = [Features(graph.x.shape[1], fit_scaling(graph.x))]
    if context:
        keys = np.concatenate([graph.keys, *(link.keys for link in graph.links)])
        store = NodeStore.of(keys, rng.normal(size=(len(keys), 3)).astype(np.float32))
        inputs.append(Pool(store, graph.relations, counts=True))
    return Student(network_on(inputs, head, encoding=graph.encoding))
