"""Untrained students of tables with every kind of column, and rows for them."""

import math
from dataclasses import replace

import numpy as np

from networks import HEADS, random_pool, table_network
from rkd.runtime.student import Student
from rkd.student.encoding import WEEK, Column, Encoding
from rkd.student.keys import link_key, node_keys
from rkd.student.neighbors import Relation

CITIES = ["Lima", "Oslo", "São Paulo", "10"]
CARDS = [f"4000-1234-5678-{n:04d}" for n in range(9)]
IDS = ["7", "12", "ann", "bo", "Zoë"]
COLUMNS = [
    Column("spend", "number", 2, fill=[0.5], had_gaps=True),
    Column('a "city"', "category", len(CITIES), values=CITIES),
    Column("when", "time", 3, fill=[1.0, 0.0, 0.0], origin=1.7e9, span=400.0, periods=[WEEK]),
    Column("note", "text", 3, values=["late", "paid", "paid late"], weights=[1.0, 2.0, 3.0]),
    Column("tags", "tokens", 3, values=["x", "y", "z"]),
    Column("place", "vector", 2, fill=[0.0, 0.0]),
    Column("card", "link", 0),
]
SIMPLE = [column for column in COLUMNS if column.kind not in {"tokens", "vector"}]
EDGES = (Relation("in", weight_unit=2.5), Relation("out"))


def table_student(head="threshold", columns=COLUMNS, edges=EDGES, ids=IDS, seed=0):
    encoding = Encoding("id", columns)
    relations = (*edges, *(Relation(link.name, link=True) for link in encoding.links))
    keys = [*node_keys(ids), *(link_key(link.name, c) for link in encoding.links for c in CARDS)]
    pool = random_pool(np.int64(keys), relations=relations, seed=seed) if relations else None
    network = table_network(encoding.width, HEADS[head], (24,), [0], pool, encoding, seed=seed)
    return Student(network, {"density": 0.5, "nonzeros_p99": 8})


def with_cities(cities, columns=COLUMNS):
    return [
        replace(c, values=cities, width=len(cities)) if c.kind == "category" else c for c in columns
    ]


def table_rows(count, columns=COLUMNS, seed=0):
    rng = np.random.default_rng(seed)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    def cell(kind):
        return {
            "number": pick(rng.normal(), rng.normal(), math.nan),
            "category": pick(*CITIES, " OSLO", "10.0", "Bern", ""),
            "time": pick("2024-03-25", "2024-02-29T14:30:00+02:00", "2023-01-01 00:00:01", "NA"),
            "text": pick("Paid late, paid", "late", "", "nothing known"),
            "tokens": pick([], ["x"], ["z", "y", "w"]),
            "vector": rng.normal(size=2).tolist(),
            "link": pick(*CARDS, "unknown", ""),
        }[kind]

    return [{column.name: cell(column.kind) for column in columns} for _ in range(count)]


def column_tensors(rows, columns=COLUMNS):
    tensors = {}
    for column in columns:
        cells = [row[column.name] for row in rows]
        cells = ["|".join(cell) for cell in cells] if column.kind == "tokens" else cells
        dtype = np.float64 if column.kind in {"number", "vector"} else object
        tensors[column.name] = np.array(cells, dtype).reshape(len(rows), -1)
    return tensors


def as_bytes(tensors):
    """As Triton hands text to a Python model."""
    encode = np.frompyfunc(str.encode, 1, 1)
    return {name: encode(t) if t.dtype == object else t for name, t in tensors.items()}


def typed_neighbors(count, seed=0, ids=IDS):
    """As Python takes them, and as tensors."""
    rng = np.random.default_rng(seed)
    chosen = rng.choice(np.array([*ids, "nobody", ""], object), (count, 5))
    relations, weights = rng.integers(2, size=(count, 5)), np.float32(3 * rng.random((count, 5)))
    lists = [
        {
            "in": [(i, float(w)) for i, r, w in zip(*row, strict=True) if i and r == 0],
            "out": [i for i, r, _ in zip(*row, strict=True) if i and r == 1],
        }
        for row in zip(chosen, relations, weights, strict=True)
    ]
    tensors = {"neighbor_relations": np.int32(relations), "neighbor_weights": weights}
    return lists, {"neighbor_ids": chosen} | tensors


def in_onnx(head="threshold"):
    """With only the columns and ids that a graph can read."""
    return table_student(head, COLUMNS[:3] + COLUMNS[5:6], ids=IDS[:2])
