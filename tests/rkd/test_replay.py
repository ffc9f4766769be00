"""`rkd replay`, and `predict`, `score` and `refresh` on a student with a memory."""

import json
import os
import pickle
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from streams_in_time import SETTINGS, TRAINED, emptied, fed_one_by_one, quick_student, stream

import rkd
from builders import python
from rkd.data.load import load_graph_like
from rkd.distill import distill
from rkd.predict.answers import Scorer
from rkd.predict.inputs import Reader
from rkd.predict.on_ray import _Worker
from rkd.training import history

TABLE = stream()
CLOCK = TABLE.time[TRAINED - 1]
LATER = TABLE[:60].assign(time=TABLE.time.max() + pd.Timedelta("1h"))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("memory") / "run"
    distill(TABLE[:TRAINED], out, label_time="known", **SETTINGS)
    return out


@pytest.fixture(scope="module")
def bare_run(tmp_path_factory):
    """Of a table with no ids and no label times."""
    out = tmp_path_factory.mktemp("bare")
    quick_student(TABLE.drop(columns=["id", "known"])).save(out / "student")
    return out


@pytest.fixture
def saved(tmp_path):
    def save(table, name="t.parquet"):
        getattr(table, f"to_{name.split('.')[1]}")(tmp_path / name, index=False)
        return tmp_path / name

    return save


@pytest.fixture
def answers(run, saved, tmp_path, capfd, monkeypatch):
    """Each row's chance of fraud, and what the command said. The chunks are small."""
    monkeypatch.setattr("rkd.data.spool.BATCH_ROWS", 128)
    monkeypatch.setattr("rkd.predict.inputs._CHUNK_CELLS", 400)

    def answer(command, table, *flags, name="t.parquet"):
        out = tmp_path / "answers.parquet"
        rkd.cli.main(list(map(str, [command, run, saved(table, name), "--out", out, *flags])))
        written = pd.read_parquet(out)
        assert list(written) == ["id", "label", "p_fine", "p_fraud"]
        assert written.id.astype(int).tolist() == table.id.tolist()
        return written.p_fraud.to_numpy(), capfd.readouterr().err

    return answer


def assert_close(first, second):
    np.testing.assert_allclose(first, second, atol=1e-4)


def test_a_replay_is_trainings_and_pythons_in_any_order(run, answers):
    student, replayed = rkd.load(run), answers("replay", TABLE)[0]
    graph = load_graph_like(TABLE, student.network)
    recalled = history.recalled(graph, student.network.recall, np.arange(len(TABLE)))
    for logits in (
        student.logits_with(graph.x, recalled),
        fed_one_by_one(emptied(student), TABLE, TABLE.time, TABLE.known),
    ):
        assert_close(replayed, student.head.transform(logits)[:, 1])
    days = [day for _, day in TABLE.groupby(TABLE.time.dt.date)]
    untidy = pd.concat([*days[::2], *days[1::2], TABLE[100:150]])
    assert_close(answers("replay", untidy, name="t.csv")[0], replayed[untidy.id])


def test_no_row_hears_anything_unknown_at_its_time(answers):
    now = TABLE.time[500]
    other = TABLE.assign(
        label=TABLE.label.where(TABLE.known < now, "fraud"),
        amount=TABLE.amount.where(TABLE.time <= now, 1e4),
    )
    before, after = (answers("replay", table)[0] for table in (TABLE, other))
    np.testing.assert_array_equal(before[TABLE.time <= now], after[TABLE.time <= now])
    assert np.abs(before - after).max() > 0.01


def test_labels_and_their_times_are_optional(answers):
    unheard, said = answers("replay", TABLE.drop(columns=["label", "known"]))
    assert "no labels" in said
    assert_close(answers("replay", TABLE, "--label-time", "900d")[0], unheard)
    assert "as in training" in answers("replay", TABLE.drop(columns="known"))[1]
    assert not len(answers("replay", TABLE[:0])[0]) and not len(answers("predict", TABLE[:0])[0])


@pytest.mark.parametrize(
    ("column", "time", "message"),
    [
        ("time", pd.NaT, "row 701 below the header has no time"),
        ("known", pd.NaT, "row 701 below the header has a label, but no time"),
        (["time", "known"], pd.Timestamp("2204-01-01"), "Row 701 .* too far ahead"),
    ],
)
def test_a_bad_time_is_named_by_its_row(answers, tmp_path, column, time, message):
    table = TABLE.copy()
    table.loc[700, column] = time
    with pytest.raises(SystemExit, match=message):
        answers("replay", table)
    assert not (tmp_path / "answers.parquet").exists()


def test_predict_replays_the_past_and_answers_the_rest_from_the_saved_memory(run, answers):
    (mixed, said), past = answers("predict", TABLE[::-1]), TABLE.time < CLOCK
    assert f"{past.sum()} rows are dated before" in said and "was not fed" in said
    assert_close(mixed[::-1][past], answers("replay", TABLE[::-1])[0][::-1][past])
    assert_close(mixed[::-1][~past], rkd.load(run).predict_proba(TABLE[~past])[:, 1])


def test_ray_answers_from_the_saved_memory_and_writes_no_key(
    run, answers, saved, tmp_path, monkeypatch
):
    pytest.importorskip("ray")
    new = TABLE[TABLE.time >= CLOCK]
    with tempfile.TemporaryDirectory() as logs:  # tmp_path is too long for Ray's sockets
        monkeypatch.setenv("RAY_TMPDIR", logs)
        flags = "--ray", "local", "--workers", 1, "--out", tmp_path / "out"
        python("-m", "rkd", "predict", run, saved(new[::-1]), *flags)
        written = [path.read_bytes() for path in Path(logs).rglob("*") if path.is_file()]
    assert written and not any(os.environ["RKD_KEY"].encode() in text for text in written)
    spread = pd.read_parquet(tmp_path / "out").sort_values("id")
    np.testing.assert_allclose(spread.p_fraud, answers("predict", new)[0], atol=1e-6)


def test_a_ray_worker_refuses_the_past_and_another_key(run, answers, saved, monkeypatch):
    student, key = rkd.load(run), os.environ["RKD_KEY"]
    pickled, reader = pickle.dumps(Scorer(student)), Reader(student.network, saved(TABLE))
    halves = np.frombuffer(bytes.fromhex(key), ">i8").astype(np.int64)
    assert not any(form in pickled for form in (key.encode(), bytes.fromhex(key), halves.tobytes()))
    for rows, message in [
        (TABLE[7:], "id 7 is dated before the memory's clock"),
        (LATER[5:].assign(time=pd.NaT), "id 5 has no time"),
        (LATER[3:].assign(time=pd.Timestamp("2204-01-01")), "id 3 .* too far ahead"),
    ]:
        with pytest.raises(rkd.RkdError, match=message):
            _Worker(pickled, reader)(pa.table(rows))
    with pytest.raises(SystemExit, match="--ray takes no --events"):
        answers("predict", LATER, "--ray", "local", "--events", saved(LATER, "logins.csv"))
    monkeypatch.setenv("RKD_KEY", "f" * 32)
    with pytest.raises(rkd.RkdError, match="secret key that is not the one here"):
        _Worker(pickled, reader)(pa.table(LATER))


def test_score_replays_stored_rows_and_gives_the_live_score(run, answers, saved, cli, tmp_path):
    new, file = TABLE.time > CLOCK, tmp_path / "score.json"
    right = (answers("replay", TABLE)[0] > rkd.load(run).head.threshold) == (TABLE.label == "fraud")
    assert "fed live" in cli("score", run, saved(TABLE[new]), "--json", file)
    assert json.loads(file.read_text())["live"]["accuracy"] == pytest.approx(
        right[new].mean(), 0.02
    )
    cli("refresh", run, "--data", saved(TABLE), "--out", tmp_path / "next")
    assert "replayed" in cli("score", tmp_path / "next", saved(TABLE), "--json", file)
    assert json.loads(file.read_text())["student"]["accuracy"] == pytest.approx(right.mean())


@pytest.fixture
def refresh(saved, cli, tmp_path):
    def refreshed(run, table, *flags, name="next"):
        cli("refresh", run, "--data", saved(table), "--out", tmp_path / name, "--overwrite", *flags)
        return tmp_path / name

    return refreshed


def assert_same_memory(*runs):
    first, second = map(rkd.load, runs)
    assert_close(first.logits(LATER), second.logits(LATER))
    assert first.memory.counts["events"] == second.memory.counts["events"]


def test_a_new_student_needs_no_refresh(run, refresh):
    assert_same_memory(run, refresh(run, TABLE[:TRAINED]))


@pytest.mark.parametrize("ids", [True, False])
def test_adding_day_by_day_is_one_refresh(run, refresh, ids):
    """Each file repeats the last two days' rows, with the labels that are known by then."""
    table = TABLE if ids else TABLE.drop(columns="id")

    def as_of(now, rows):
        rows = rows[rows.time < now]
        return rows.assign(label=rows.label.where(rows.known < now))

    days = pd.date_range(CLOCK.ceil("D"), TABLE.time.max(), freq="D")
    latest = refresh(run, as_of(days[0], table))
    for now in days[1:]:
        refresh(latest, as_of(now, table[table.time >= now - pd.Timedelta("3D")]), "--add")
    assert_same_memory(latest, refresh(run, as_of(days[-1], table), name="whole"))
    assert (latest / "rows.safetensors").exists()


def test_adding_is_one_refresh_without_label_times_too(bare_run, refresh):
    table, latest = TABLE.drop(columns=["id", "known"]), bare_run
    for start in range(TRAINED - 30, len(table), 100):
        latest = refresh(latest, table[start : start + 130], "--add")
    whole = refresh(bare_run, table, name="whole")
    assert_same_memory(latest, whole)
    assert rkd.load(whole).memory.counts["labels"] == len(table)


def test_added_nodes_are_known_by_their_cells_if_the_memorys_rows_are(bare_run):
    rows = TABLE[TRAINED - 50 :]
    grown = rkd.load(bare_run).add_nodes(rows.id, rows).add_nodes(rows.id, rows)
    assert grown.memory.counts["events"] == len(TABLE)


def test_an_added_label_corrects_the_old_one(run, refresh):
    row, at = TABLE[TRAINED - 1 : TRAINED].assign(known=CLOCK + pd.Timedelta("3D")), TABLE.known
    wrong = TABLE.label.where(TABLE.id != TRAINED - 1, "fraud")
    table = TABLE.assign(label=wrong, known=at.where(TABLE.id != TRAINED - 1, row.known.iloc[0]))
    added = refresh(run, table[:TRAINED])
    refresh(added, pd.concat([row.assign(label="fine"), table[TRAINED:]]), "--add")
    right = table.assign(label=wrong.where(TABLE.id != TRAINED - 1, "fine"))
    assert_same_memory(added, refresh(run, right, name="whole"))


def test_an_overlap_that_cannot_be_recognised_is_refused(run, bare_run, refresh):
    for trained, table in (run, TABLE.drop(columns="id")), (bare_run, TABLE):
        with pytest.raises(SystemExit, match="cannot tell whether it has counted them"):
            refresh(trained, table[500:], "--add")
        assert rkd.load(refresh(trained, table[700:], "--add")).memory.counts["events"] == 800


@pytest.mark.parametrize(
    ("spoil", "message", "adding"),
    [
        (lambda t: t.drop(columns="label"), "no column 'label'", False),
        (lambda t: t.assign(label=""), "has no labels", False),
        (lambda t: t[-150:], "25% as many rows.*--add", False),
        (lambda t: t.assign(label=t.label[:100]), "as many labels", False),
        (lambda t: t.assign(label="fine"), "'fraud' is .* would be 0.0%", False),
        (lambda t: t.replace({"fraud": "stolen"}), "such as 'stolen'", True),
        (lambda t: t.assign(shop=""), "no value in the linked column 'shop'", True),
    ],
)
def test_data_that_would_ruin_the_memory_is_refused(run, refresh, tmp_path, spoil, message, adding):
    for flags in [(), ("--add",)][: 1 + adding]:
        with pytest.raises(SystemExit, match=message):
            refresh(run, spoil(TABLE), *flags)
    assert not (tmp_path / "next").exists()
    refresh(run, spoil(TABLE), "--add" if not adding else "--allow-loss")


def test_a_run_holds_no_linked_value(run):
    held = b"".join(file.read_bytes() for file in run.rglob("*.*"))
    assert b"400012340000" not in held and b"card-1" not in held


def test_other_students_have_nothing_to_replay_or_add_to(table_run, cli, tmp_path):
    folder, other = table_run
    with pytest.raises(SystemExit, match="has no memory"):
        cli("replay", other, folder)
    with pytest.raises(SystemExit, match="--add is for a student with a memory"):
        cli("refresh", other, "--data", folder, "--add", "--out", tmp_path / "next")
