import numpy as np
import pandas as pd
import pytest
from streams_in_time import stream

import rkd
from builders import random_rows
from networks import random_student
from rkd.data.load import load_graph_like
from rkd.distill import fit
from rkd.distill.refresh import with_store_of
from rkd.runtime.student import Student
from rkd.student.keys import link_key, node_keys
from rkd.student.ledger import Ledger
from rkd.student.node_vectors import statistics_of

TABLE = stream(300).drop(columns=["time", "known"])


def test_nodes_can_be_added_without_retraining(tmp_path):
    student, x = random_student([5, 8, 3], ids=[1, 2]), random_rows(2, 5, 1)
    student.add_nodes(["new", 2], x, [[1], []]).save(tmp_path)
    grown = rkd.load(tmp_path)
    np.testing.assert_allclose(
        grown.network.pool.store.lookup(node_keys(["new", 2]))[1],
        student.predict_proba(x, [[1], []]),
        rtol=1e-6,
    )
    assert not np.allclose(grown.logits(x[:1], [["new"]]), student.logits(x[:1], [["new"]]))
    np.testing.assert_array_equal(grown.logits(x[:1], [[1]]), student.logits(x[:1], [[1]]))


@pytest.fixture(scope="module")
def linked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("linked")
    fit(TABLE, link=["card", "shop"], effort=0.03, hidden=16, progress=False).save(folder)
    return rkd.load(folder)


def added(student, rows, labelled=True):
    return student.add_nodes(rows.id, rows, labels=rows.label if labelled else None)


@pytest.mark.parametrize("labelled", [True, False])
def test_a_stored_row_counts_once(linked, labelled):
    again = added(added(linked, TABLE[:200], labelled), TABLE[100:], labelled)
    np.testing.assert_allclose(again.logits(TABLE), linked.logits(TABLE), atol=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_corrected_labels_and_links_are_counted_as_a_refresh_counts_them(linked, tmp_path, seed):
    rng, table, student = np.random.default_rng(seed), TABLE, linked
    for _ in range(3):
        emptied = table.id[table.card == table.card.iloc[0]]
        ids = np.union1d(rng.choice(330, 60), emptied)
        rows = stream(len(ids), rng.integers(99))[TABLE.columns].assign(id=ids)
        rows["card"] = rows.card.mask(rows.card == table.card.iloc[0], rng.choice(["", "new"]))
        added(student, rows).save(tmp_path, overwrite=True)
        student, table = rkd.load(tmp_path), pd.concat([table[~table.id.isin(ids)], rows])
    refreshed = with_store_of(linked.network, load_graph_like(table, linked.network)).pool
    got, wanted = student.network.pool.store.merged(), refreshed.store.merged()
    np.testing.assert_array_equal(np.sort(got.keys[got.keys > 330]), np.sort(wanted.keys))
    counted = slice(refreshed.encoder.message_columns.stop, None)
    vectors = student.network.pool.store.lookup(wanted.keys)[1]
    np.testing.assert_allclose(vectors[:, counted], wanted.vectors[:, counted], atol=1e-5)


def test_counts_go_on_past_a_floats_precision(linked):
    pool, key = linked.network.pool, np.array([link_key("card", "card-1")])
    tallies, vectors = np.array([[0, 3e7 + 1, 5e7 + 1]]), pool.store.lookup(key)[1]
    vectors[:, pool.encoder.message_columns.stop : -2] = statistics_of(tallies)
    ledger = Ledger.of(key[:0], np.empty((0, 2), int), np.empty((0, 3)), key, tallies)
    student = Student(linked.network.with_store(pool.store.updated(key, vectors), ledger))
    for n in range(100):
        student = added(student, TABLE[:1].assign(id=1000 + n, card="card-1"))
    counts = student.network.pool.ledger.tallies(key, 0)[0, 1:]
    assert counts.tolist() == [3e7 + 101, 5e7 + 101]
    statistics = student.network.pool.store.lookup(key)[1][0, -4:-2]
    assert (statistics > vectors[0, -4:-2]).all()
