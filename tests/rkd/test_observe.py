"""A student's memory, through the methods that a user calls."""

import copy
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from streams_in_time import START, TRAINED, emptied, fed_one_by_one, quick_student, stream

import rkd
from networks import random_student
from rkd.base.arrays import to_dense
from rkd.runtime.cuda import on_device

TABLE = stream()
NEW = TABLE[TABLE.time > TABLE.time[TRAINED - 1]].reset_index(drop=True)
LATER = TABLE[:40].assign(time=TABLE.time.max() + pd.Timedelta("2D"))
CONTAINERS = {
    "dicts": lambda t: t.to_dict("records"),
    "text": lambda t: t.astype(str).to_dict("records"),
    "spelled": lambda t: t.assign(time=t.time.dt.strftime("%d %b %Y %H:%M")).to_dict("records"),
    "columns": lambda t: t.to_dict("list"),
    "pandas": lambda t: t,
    "indexed": lambda t: t.set_index(["id", "time"]),
    "zoned": lambda t: t.assign(time=t.time.dt.tz_localize("UTC")),
    "capitals": lambda t: t.rename(columns=str.upper),
    "polars": pl.from_pandas,
    "arrow": pa.Table.from_pandas,
    "tuples": lambda t: list(t.itertuples(index=False)),
}


@pytest.fixture(scope="module")
def trained():
    return quick_student(TABLE, label_time="known")


@pytest.fixture
def student(trained):
    return copy.deepcopy(trained)


def assert_close(first, second):
    np.testing.assert_allclose(first, second, atol=1e-4)


def assert_same_memory(first, second):
    assert_close(first.logits(LATER), second.logits(LATER))
    assert first.memory.counts["events"] == second.memory.counts["events"]


@pytest.mark.parametrize("count", [1, 5, 200, 3000])
@pytest.mark.parametrize("name", CONTAINERS)
def test_every_container_is_observed_alike_and_counts_once(trained, name, count):
    one, other, silent = (copy.deepcopy(trained) for _ in range(3))
    rows = NEW[:count]
    if count > len(NEW):
        rows = NEW.sample(count, replace=True, random_state=0).sort_values("time", kind="stable")
        rows = rows.assign(id=1000 + np.arange(count))
    given = CONTAINERS[name](rows)
    expected = [one.logits(row, observe=True)[0] for row in rows.to_dict("records")]
    assert_close(other.logits(given, observe=True), expected)
    silent.observe(given)
    other.observe(given)
    one.observe_labels(rows.to_dict("records"), rows.label.tolist())
    for fed in other, silent:
        fed.observe_labels(given, rows.label)
        assert_same_memory(one, fed)
    assert other.memory.counts["events"] == TRAINED + count


def test_asking_changes_nothing_and_observing_does(student):
    before = student.predict_proba(LATER)
    student.predict(NEW), student.explain(NEW[:2]), student.predict(NEW.iloc[0].to_dict())
    np.testing.assert_array_equal(student.predict_proba(LATER), before)
    student.predict(NEW, observe=True)
    student.observe_labels(NEW, NEW.label)
    assert np.abs(student.predict_proba(LATER) - before).max() > 0.01


def test_no_rows_are_no_news(student, trained):
    for rows in [], NEW[:0], pl.from_pandas(NEW[:0]):
        assert student.predict_proba(rows, observe=True).shape == (0, 2)
        student.observe(rows)
        student.observe_labels(rows, [])
    assert_same_memory(student, trained)


AT = NEW.time[0] + pd.Timedelta("1h")


@pytest.mark.parametrize(
    "at",
    [
        *(AT.to_pydatetime(), AT.to_datetime64(), str(AT), AT.isoformat() + "Z", [AT]),
        *(pd.Series([AT]), pl.Series([AT]), pa.array([AT]), np.array([AT], "datetime64[ns]")),
    ],
)
def test_a_labels_time_may_be_written_in_any_way(student, at):
    student.observe_labels(NEW.iloc[0].to_dict(), "fraud", at=at)
    assert student.memory.clock == AT.timestamp()


@pytest.mark.parametrize("at", [AT.date(), str(AT.date()), np.datetime64(AT.date()), [AT.date()]])
def test_a_label_dated_by_the_day_is_known_at_its_end(student, at):
    student.observe_labels(NEW.iloc[0].to_dict(), "fraud", at=at)
    assert student.memory.clock == (AT.normalize() + pd.Timedelta("1D")).timestamp()


def test_a_second_label_replaces_the_first_and_a_gap_is_none(student, trained):
    told_once, row = copy.deepcopy(trained), NEW[:1]
    told_once.observe_labels(row, ["fine"], at=AT)
    for label in "fraud", "fine", None:
        student.observe_labels(row, [label], at=AT)
    assert_same_memory(student, told_once)


ROW = NEW.iloc[0].to_dict()
MISTAKES = {
    "too old": lambda s: s.observe([ROW, ROW | {"time": START}]),
    "Row 2 .* too far ahead": lambda s: s.predict(
        [ROW, ROW | {"time": "2204-01-01"}], observe=True
    ),
    "Row 2 has no time": lambda s: s.observe([ROW, ROW | {"time": None}]),
    "amount": lambda s: s.observe([ROW, ROW | {"amount": "a lot"}]),
    "'card'": lambda s: s.observe({name: ROW[name] for name in ROW if name != "card"}),
    "raw rows": lambda s: s.predict(np.zeros((1, s.num_features), np.float32)),
    "no neighbours": lambda s: s.predict(ROW, [[1]], observe=True),
    "1 labels for 2 rows": lambda s: s.observe_labels(NEW[:2], ["fine"]),
    "stolen": lambda s: s.observe_labels(NEW[:2], ["fine", "stolen"]),
    "dated before the row": lambda s: s.observe_labels(ROW, ["fine"], at=START),
    "Row 2 is dated 2204": lambda s: s.observe_labels(NEW[:2], [None, "fine"], at="2204-01-01"),
    "at: .*soon": lambda s: s.observe_labels(ROW, ["fine"], at="soon"),
    "3 times for 2 rows": lambda s: s.observe_labels(NEW[:2], ["fine"] * 2, at=[AT] * 3),
    "not a link": lambda s: s.forget({"card": "card-1", "kind": "web"}),
    "Name a link": lambda s: s.forget("card-1"),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named_and_changes_nothing(student, trained, message):
    with pytest.raises(rkd.RkdError, match=message):
        MISTAKES[message](student)
    np.testing.assert_equal(student.memory.described()[1], trained.memory.described()[1])


def test_a_student_without_a_memory_says_so():
    plain = random_student([2, 3])
    for call in plain.observe, plain.forget, lambda x: plain.predict(x, observe=True):
        with pytest.raises(rkd.RkdError, match="no memory"):
            call(np.zeros((1, 2)))


def test_a_forgotten_value_is_a_stranger(student):
    strangers = ROW | {"card": "another", "shop": 1}
    assert np.abs(student.logits(ROW) - student.logits(strangers)).max() > 1e-3
    assert student.forget({"card": [ROW["card"].upper(), "nobody"], "shop": ROW["shop"]}) >= 2
    assert_close(student.logits(ROW), student.logits(strangers))
    assert_close(copy.deepcopy(student).logits(ROW), student.logits(strangers))


def test_added_nodes_are_observed_by_a_copy_and_count_once(student, trained):
    rows = TABLE[TRAINED - 50 :]
    grown = student.add_nodes(rows.id, rows.drop(columns="id"), labels=rows.label)
    assert_same_memory(student, trained)
    student.observe(rows)
    student.observe_labels(rows, rows.label)
    assert_same_memory(student, grown)
    assert grown.memory.counts["events"] == len(TABLE)


def test_threads_lose_nothing(student):
    rows = NEW.assign(time=NEW.time[0]).to_dict("records")

    def work(row):
        student.predict(row, observe=True)
        student.observe([row] * 5)
        student.observe_labels(row, [row["label"]])
        return pickle.dumps(student.memory) if row["id"] % 50 == 0 else None

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, rows))
    assert student.memory.counts["events"] == TRAINED + len(rows)


def test_saving_and_pickling_keep_the_memory_as_it_stands(student, trained, tmp_path):
    trained.save(tmp_path / "student")
    for rows in NEW[:100], NEW[100:]:
        student.observe(rows)
        loaded = rkd.load(tmp_path)
        loaded.observe(rows)
        loaded.save(tmp_path, overwrite=True)
    assert_same_memory(student, rkd.load(tmp_path))
    assert_same_memory(student, pickle.loads(pickle.dumps(loaded)))
    random_student([2, 3]).save(tmp_path, overwrite=True)
    assert not list(tmp_path.rglob("memory.*"))


def test_a_load_during_a_save_is_whole(student, tmp_path):
    student.save(folder := tmp_path / "student")

    def feed():
        for start in range(0, 100, 10):
            student.observe(NEW[start : start + 10])
            student.save(folder, overwrite=True)

    with ThreadPoolExecutor(1) as pool:
        saving = pool.submit(feed)
        while not saving.done():
            assert rkd.load(folder).memory.counts["events"] % 10 == 0
        saving.result()


@pytest.mark.parametrize("name", ["memory.json", "memory.safetensors"])
def test_a_damaged_or_missing_memory_is_refused(trained, tmp_path, name):
    trained.save(tmp_path)
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-40])
    with pytest.raises(rkd.RkdError, match=name):
        rkd.load(tmp_path)
    (tmp_path / name).unlink()
    with pytest.raises(rkd.RkdError, match=f"{name} is missing"):
        rkd.load(tmp_path)


def test_a_gpu_leaves_it_on_the_cpu(student, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    assert on_device(student, "cuda") is student


def test_observing_needs_no_torch_and_no_arrow(trained, tmp_path):
    trained.save(tmp_path)
    script = f"""
import sys, rkd
student, row = rkd.load(sys.argv[1]), {NEW.astype(str).iloc[0].to_dict()}
student.predict(row, observe=True), student.observe_labels(row, ["fine"], at=row["known"])
student.forget({{"card": "card-1"}}), student.save(sys.argv[1], overwrite=True)
assert not {{"torch", "pyarrow"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
    assert rkd.load(tmp_path).memory.counts["events"] == TRAINED + 1


def seconds(times):
    return (times - pd.Timestamp(0)) // pd.Timedelta("1s")


KINDS = {
    "milliseconds, a number": (
        lambda t: t.assign(
            time=1000 * seconds(t.time),
            known=1000 * seconds(t.known),
            label=50.0 * (t.label == "fraud") + t.amount,
        ),
        {"task": "regression"},
    ),
    "counts, labels, no ids": (
        lambda t: t.drop(columns="id").assign(
            time=seconds(t.time) // 1800 % 10_000,
            known=seconds(t.known) // 1800 % 10_000,
            label=t.label + "|" + t.kind,
        ),
        {"task": "multilabel", "ignore": ["time"]},
    ),
    "date and clock, two roles, classes": (
        lambda t: t.assign(
            date=t.time.dt.strftime("%Y-%m-%d"),
            time=t.time.dt.strftime("%H:%M"),
            shop=np.roll(t.card, 7),
            label=t.label + t.kind,
        ),
        {"time_column": "date,time", "link": ["card,shop"], "ignore": ["date"]},
    ),
}


@pytest.mark.parametrize("name", KINDS)
def test_python_and_a_replay_agree_on_every_kind_of_table(name, trained, tmp_path, cli):
    change, settings = KINDS[name]
    table = change(TABLE)
    student = quick_student(table, label_time="known", **settings)
    student.save(tmp_path / "student")
    table[:300].to_csv(tmp_path / "t.csv", index=False)
    cli("replay", tmp_path / "student", tmp_path / "t.csv", "--out", tmp_path / "a.parquet")
    written = pd.read_parquet(tmp_path / "a.parquet").filter(regex="^p(_|rediction)")
    times = TABLE.time if "date" in table else table.time
    logits = fed_one_by_one(emptied(student), table[:300], times[:300], table.known[:300])
    answers = student.head.transform(logits)
    if not student.head.has_probabilities:
        answers = student.head.decide(answers)[:, None]
    np.testing.assert_allclose(written, answers, rtol=1e-4, atol=1e-4)
    for ignored in settings.get("ignore", ()):
        x = student.encoding.encode(table.to_dict("records"))[0]
        assert not np.ptp(to_dense(x)[:, student.encoding.slices[ignored]], axis=0).any()

    trained.save(tmp_path / "other")
    for file in (tmp_path / "other").glob("memory.*"):
        shutil.copy(file, tmp_path / "student")
    with pytest.raises(rkd.RkdError, match="another student"):
        rkd.load(tmp_path / "student")
