"""Rows that were written twice stay together, and rows that are equal by nature are left alone."""

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest

from distilling import taught_on
from rkd.data.from_arrays import from_arrays
from rkd.data.options import DataOptions
from rkd.data.tables.folder import read_tables
from rkd.distill.context.entities import Entities
from rkd.distill.context.episodes import episodes
from rkd.student.node_vectors import LabelCode

ROWS = 600
LINKS = ("card", "order")


def payments(rng):
    return {
        "card": rng.integers(80, size=ROWS),
        "order": np.arange(ROWS),
        "amount": rng.lognormal(3, size=ROWS).round(2),
        "kind": rng.choice(list("abc"), ROWS),
        "label": rng.choice(["fraud", "fine"], ROWS),
    }


def repeated(columns, rows):
    return {name: cells[rows] for name, cells in columns.items()}


def read(tmp_path, columns, link=LINKS):
    pyarrow.csv.write_csv(pa.table(columns), tmp_path / "rows.csv")
    return read_tables(tmp_path / "rows.csv", DataOptions(link=link), 0, 0)


def assert_together(graph, origin):
    parts = [set(origin[nodes]) for nodes in (graph.train, graph.val, graph.test)]
    assert all(parts) and sum(map(len, parts)) == len(set.union(*parts))
    assert not set(origin[graph.hidden]) & set(np.delete(origin, graph.hidden))


@pytest.mark.parametrize("link", [LINKS, ()])
@pytest.mark.parametrize("extra", [ROWS, 30])
def test_copies_are_counted_and_kept_together_whatever_their_ids(tmp_path, link, extra):
    rng = np.random.default_rng(0)
    origin = rng.permutation(np.r_[:ROWS, :extra])
    ids = {"serial": np.arange(len(origin)), "ref": [f"r{n}" for n in range(len(origin))]}
    graph = read(tmp_path, repeated(payments(rng), origin) | ids, link)
    assert_together(graph, origin)
    assert len(graph.train) + len(graph.val) + len(graph.test) == len(origin)
    assert f"{extra} rows are copies of others, and no split parts them." in graph.summary
    left, kept = graph.without(graph.hidden)
    assert left.num_copies == len(kept) - len(set(origin[kept]))
    assert (origin[left.copies] == origin[kept]).all()


@pytest.mark.parametrize("parts", [["train", "val", "test"], ["train", "test"], ["", "test"]])
def test_a_given_split_keeps_copies_together_and_no_label_changes_sides(tmp_path, parts):
    rng = np.random.default_rng(0)
    origin = np.tile(np.arange(ROWS), 3)
    split = rng.choice(parts, len(origin))
    graph = read(tmp_path, repeated(payments(rng), origin) | {"split": split})
    assert_together(graph, origin)
    assert "test" not in split[np.r_[graph.train, graph.val]]
    assert "train" not in split[graph.test]
    assert len(set(origin[graph.test])) > 0.8 * ROWS / len(parts)
    assert any("parts rows from their copies" in note for note in graph.notes)


def test_rows_that_are_equal_by_nature_are_not_copies(tmp_path):
    rng = np.random.default_rng(0)
    a, b, c = rng.integers(6, size=(3, 3000))
    categories = {"a": a, "b": b, "c": c, "label": (a + b) % 2}
    assert read(tmp_path, categories, ()).copies is None
    assert read(tmp_path, categories | {"lat": a * 1.7, "lon": a * 0.3}, ()).copies is None
    order = np.arange(3000) // 3
    items = {"order": order, "card": order // 4, "kind": a, "label": order % 2}
    assert read(tmp_path, items).copies is None
    visits = repeated(payments(rng), np.arange(3000) % ROWS) | {"label": a % 2}
    assert read(tmp_path, visits).copies is None


@pytest.mark.parametrize("density", [1, 0.2])
def test_nodes_are_copies_only_if_their_neighbours_are_alike_too(density):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(ROWS, 60)) * (rng.random((ROWS, 60)) < density)
    twice = {"x": np.tile(x, (2, 1)), "y": np.tile(rng.integers(2, size=ROWS), 2)}
    edges, others = rng.integers(ROWS, size=(2, 2, 8 * ROWS))
    assert from_arrays("g", twice | {"edge_index": np.c_[edges, others + ROWS]}).copies is None
    graph = from_arrays("g", twice | {"edge_index": np.c_[edges, edges + ROWS]}, fold=0)
    assert graph.num_copies == ROWS
    assert_together(graph, np.arange(2 * ROWS) % ROWS)


def test_copies_share_a_fold_and_are_absent_together(tmp_path):
    rng = np.random.default_rng(0)
    origin = np.tile(np.arange(ROWS), 2)
    graph = read(tmp_path, repeated(payments(rng), origin))
    taught = taught_on(graph, teacher="auto", effort=0.01)[0]
    assert len(taught.teachers.final.folds) > 2
    for fold in taught.teachers.final.folds:
        learned, held = (origin[taught.examples.nodes[rows]] for rows in (fold.learned, fold.held))
        assert not set(learned) & set(held)
    asked = []
    entities = Entities(graph, LabelCode.fitted(graph.head.targets(graph.y)), None)
    for episode in episodes(entities, graph.train, 0, rng):
        assert not set(origin[episode.queries]) & set(origin[episode.present])
        asked += episode.queries.tolist()
    assert sorted(asked) == graph.train.tolist()
