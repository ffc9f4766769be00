"""Tables that are too large to hold, made so by shrinking every limit. They are synthetic."""

import tempfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rkd
from rkd import RkdError
from rkd.base.progress import Progress
from rkd.data import spool
from rkd.data.datasets.payments import payments
from rkd.data.datasets.shop import shop
from rkd.data.load import load_graph
from rkd.distill import distill, fit
from rkd.distill.context.memory_choice import replayed_once
from rkd.runtime.history import LIVE
from rkd.student.operations import Recall
from rkd.training import history
from rkd.training.settings import Settings

TABLE = payments(days=40, per_day=200, known_at=True).to_pandas().sample(frac=1, random_state=0)
FLAGS = {
    "label_column": "fraud",
    "link": ("card", "merchant"),
    "time_column": "time",
    "label_time": "known_at",
}
QUICK = {"effort": 0.05, "hidden": 16}


@pytest.fixture(autouse=True)
def small_limits(monkeypatch, tmp_path):
    monkeypatch.setattr("rkd.data.options.MOST_ROWS", 1500)
    monkeypatch.setattr("rkd.data.tables.formats.BATCH_CELLS", 16_000)
    monkeypatch.setattr("rkd.data.tables.large._MOST_THINNED", (4000, 4000))
    monkeypatch.setattr("rkd.data.tables.large._FEWEST_VALUES", 100)
    monkeypatch.setattr(spool, "MOST_HELD_BYTES", 50_000)
    monkeypatch.setattr(spool, "BATCH_ROWS", 700)
    (tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "scratch"))


def saved(table, path):
    getattr(table, f"to_{path.suffix[1:]}")(path, index=False)
    return path


def sampled(path, **flags):
    return load_graph(path, Settings(**flags), fold=0, sampling=Progress())


@given(st.integers(0, 10_000), st.booleans(), st.booleans())
def test_a_spool_gives_every_row_in_order_and_parts_no_equal_keys(seed, on_disk, in_order):
    rng = np.random.default_rng(seed)
    keys = rng.integers(rng.integers(1, 60), size=rng.integers(200)).astype(float)
    keys = np.sort(keys) if in_order else keys
    table = pa.table(
        {
            "key": keys,
            "row": np.arange(len(keys)),
            "text": pa.array(map(str, keys), pa.large_string()),
        }
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(spool, "MOST_HELD_BYTES", 0 if on_disk else 1 << 30)
        patch.setattr(spool, "BATCH_ROWS", 16)
        held = spool.Spool("key", "row")
        for start in range(0, len(keys) + 1, 50):
            held.add(table.slice(start, 50))
        batches = list(held)
        assert pa.concat_tables(held) == pa.concat_tables(batches) == table.sort_by("key")
    assert sum(len(batch["key"].unique()) for batch in batches) == len(set(keys))
    assert all(len(batch["key"][15:].unique()) <= 1 for batch in batches)


def test_the_scratch_of_a_killed_run_is_removed(tmp_path):
    (left := tmp_path / "scratch/rkd-sort-killed").mkdir()
    (left / "held").touch()
    held = spool.Spool("key")
    held.add(pa.table({"key": np.arange(20_000.0)[::-1]}))
    assert len(pa.concat_tables(held)) == 20_000
    assert not list((tmp_path / "scratch").iterdir())


@pytest.mark.parametrize("name", ["t.parquet", "t.csv"])
def test_a_sample_keeps_every_rare_label_favours_recent_rows_and_keeps_the_shares(tmp_path, name):
    graph = sampled(saved(TABLE, tmp_path / name), **FLAGS)
    assert 1400 < graph.num_nodes < 1800 and graph.y.sum() == TABLE.fraud.sum()
    assert graph.weights.sum() == pytest.approx(len(TABLE), rel=0.1)
    assert np.average(graph.y, weights=graph.weights) == pytest.approx(TABLE.fraud.mean(), rel=0.1)
    assert np.mean(graph.times[graph.y == 0] > TABLE.time.median().timestamp()) > 0.57
    np.testing.assert_array_equal(graph.ids, TABLE.id.to_numpy()[graph.large.sampled])
    assert sampled(tmp_path / name, **FLAGS, effort=2).num_nodes > 2800


@pytest.mark.parametrize("split", ["by time", "given"])
def test_the_test_labels_have_no_say_in_which_rows_are_learned(tmp_path, split):
    table, flags = TABLE.reset_index(drop=True), FLAGS
    if split == "given":
        table = pd.concat([table] * 2, ignore_index=True)[["amount", "category", "fraud"]]
        table["split"] = np.where(table.index % 5, "train", "test")
        table["amount"] += table.index / 1e3
        flags = {"label_column": "fraud"}
    first = sampled(saved(table, tmp_path / "first.parquet"), **flags)
    if split == "given":
        tested = table.split == "test"
    else:
        tested = table.time >= table.time[first.large.sampled[first.test]].min()
    assert first.num_nodes < len(table) / 3 and 0.05 < tested.mean() < 0.25
    table["fraud"] = np.where(tested, table.index % 2, table.fraud)
    second = sampled(saved(table, tmp_path / "second.parquet"), **flags)
    assert second.y[second.test].mean() > 0.3
    for part in "train", "val":
        own, other = getattr(first, part), getattr(second, part)
        np.testing.assert_array_equal(first.weights[own], second.weights[other])
        assert first.raw.table["amount"].take(own) == second.raw.table["amount"].take(other)


def test_a_large_table_of_amounts_without_links_is_sampled_too(tmp_path):
    file = saved(TABLE[["amount", "category"]], tmp_path / "t.parquet")
    graph = sampled(file, label_column="amount", task="regression")
    assert graph.large is None and graph.num_nodes < 1800
    assert np.average(graph.y, weights=graph.weights) == pytest.approx(
        TABLE.amount.mean(), rel=0.15
    )


def test_the_sample_hears_what_it_would_in_the_whole_table(tmp_path):
    settings = Settings(**FLAGS, **QUICK)
    graph = replayed_once(
        sampled(file := saved(TABLE, tmp_path / "t.parquet"), **FLAGS), settings, Progress()
    )
    cards = graph.large.thinned.links[0]
    assert 200 < len(cards.keys) < 800
    recall, nodes = Recall.of_everything(graph.recording.memory), np.arange(graph.num_nodes)
    whole = load_graph(file, settings)
    x, links = graph.encoding.encode(TABLE.to_dict("records"))
    whole = type(whole)(**vars(whole) | {"x": x, "test": graph.large.sampled[graph.test]})
    for version, own in (LIVE, nodes), (history.NIGHTLY, graph.test), (history.AGED, graph.test):
        expected = history.recalled(whole, recall, graph.large.sampled[own], version)
        np.testing.assert_allclose(
            history.recalled(graph, recall, own, version), expected, atol=1e-4
        )
    np.testing.assert_array_equal(links, whole.link_keys[0])


def test_the_student_of_a_large_table_remembers_all_of_it(tmp_path):
    file, run = saved(TABLE, tmp_path / "t.parquet"), tmp_path / "run"
    student = distill(file, run, **FLAGS, **QUICK, progress=False)
    assert student.memory.counts["events"] == len(TABLE)
    assert student.report["student"]["unseen"]["roc_auc"] > 0.7
    assert "read the same memory" in (run / "report.html").read_text()
    rkd.cli.main(["refresh", str(run), "--data", str(file), "--out", str(tmp_path / "again")])
    later = payments(40, 1).to_pandas()
    np.testing.assert_allclose(
        student.logits(later), rkd.load(tmp_path / "again").logits(later), atol=1e-4
    )
    for name, table in {
        "shuffled": TABLE,
        "ordered": TABLE.sort_values("time", kind="stable"),
    }.items():
        data, out = saved(table, tmp_path / f"{name}.parquet"), tmp_path / f"{name}.csv"
        rkd.cli.main(["replay", str(run), str(data), "--out", str(out)])
    shuffled, ordered = (
        pd.read_csv(tmp_path / f"{n}.csv", index_col="id") for n in ("shuffled", "ordered")
    )
    pd.testing.assert_frame_equal(shuffled, ordered.loc[TABLE.id])
    assert shuffled.p_1.mean() == pytest.approx(TABLE.fraud.mean(), rel=0.35)
    assert not list((tmp_path / "scratch").glob("rkd-*"))


def test_a_large_table_of_events_is_heard_whole(tmp_path):
    orders, products, _ = (table.to_pandas() for table in shop(1200).values())
    asked = orders[orders.time > "2024-03"][::30][["customer", "time"]]
    data = saved(asked.assign(label=np.arange(len(asked)) % 2), tmp_path / "asked.parquet")
    events = saved(orders.assign(time=orders.time.dt.floor("D")), tmp_path / "orders.parquet")
    flags = {"link": "customer", "time_column": "time", "events": events, "label_time": "0s"}
    student = distill(data, tmp_path / "run", lookup={"products": products}, **flags, **QUICK)
    assert len(orders) > 15_000 and not student.report["replay"]["exact_windows"]
    command = [
        "refresh",
        tmp_path / "run",
        "--data",
        data,
        "--events",
        events,
        "--out",
        tmp_path / "again",
    ]
    rkd.cli.main(list(map(str, command)))
    ours, again = student.forecast(), rkd.load(tmp_path / "again").forecast()
    assert ours["customer"] == again["customer"] == sorted(set(orders.customer))
    np.testing.assert_allclose(ours["p_1"], again["p_1"], atol=1e-4)


def test_labels_without_times_are_all_heard_by_the_saved_memory(tmp_path):
    file = saved(TABLE.drop(columns="known_at"), tmp_path / "t.parquet")
    counts = fit(file, **FLAGS | {"label_time": None}, **QUICK).memory.counts
    assert (counts["labels"], counts["waiting"]) == (len(TABLE), 0)


def test_a_bad_row_is_named_by_its_place_in_the_file(tmp_path):
    for row in (
        TABLE.fraud.to_numpy()[5000:].argmax() + 5000,
        7001,
    ):  # in the sample, and perhaps not
        table = TABLE.assign(time=TABLE.time.mask(np.arange(len(TABLE)) == row))
        with pytest.raises(RkdError, match=f"row {row + 1} below the header has no time"):
            sampled(saved(table, tmp_path / "t.parquet"), **FLAGS)


def test_too_little_disk_is_refused_with_the_amount(tmp_path, monkeypatch):
    monkeypatch.setattr("rkd.data.tables.large._BYTES_A_ROW", 1e12)
    with pytest.raises(RkdError, match=r"Training on 8,000 rows needs about [\d,.]+ GB of disk"):
        sampled(saved(TABLE, tmp_path / "t.parquet"), **FLAGS)
