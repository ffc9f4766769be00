"""`--events` and `--lookup`, from training to a forecast. The shop is synthetic."""

import json
import pickle
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from streams_in_time import emptied

import rkd
from rkd import RkdError
from rkd.data.datasets.shop import shop
from rkd.data.forecasts import reaching
from rkd.data.load import load_graph
from rkd.distill import distill, fit
from rkd.training import history
from rkd.training.settings import Settings

ORDERS, PRODUCTS, CUSTOMERS = (table.to_pandas() for table in shop(150, days=240).values())
PRODUCTS, NOW, MONTH = PRODUCTS[10:], pd.Timestamp("2024-07-01"), pd.Timedelta("30D")
PAST = ORDERS[ORDERS.time < NOW]
FLAGS = {"link": ("customer",), "time_column": "time", "label_time": "30d"}
QUICK = FLAGS | {"effort": 0.05, "hidden": 16, "progress": False}


def asked_on(day):
    active = ORDERS.customer[ORDERS.time.between(day, day + MONTH)]
    known = ORDERS.customer[ORDERS.time < day].unique()
    return pd.DataFrame({"customer": known, "time": day, "label": 1 * ~np.isin(known, active)})


ALL = pd.concat(map(asked_on, pd.date_range("2024-01-15", "2024-07-29", freq="7D")))
ALL = ALL.reset_index(drop=True)
TRAINED = ALL[ALL.time + MONTH < NOW]


def saved(folder, suffix="parquet", **tables):
    folder.mkdir(exist_ok=True)
    for name, table in tables.items():
        getattr(table, f"to_{suffix}")(folder / f"{name}.{suffix}", index=False)
    return [str(folder / f"{name}.{suffix}") for name in tables]


def command(*words):
    rkd.cli.main(list(map(str, words)))


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    data, orders, *lookups = saved(
        folder, asked=TRAINED, orders=PAST, products=PRODUCTS, customers=CUSTOMERS
    )
    distill(data, folder / "run", events=orders, lookup=lookups, **QUICK)
    return folder / "run"


def read(questions=TRAINED, events=None, lookup=None, **flags):
    events = {"orders": PAST} if events is None else events
    data = {"nodes": questions, "events": events, "lookup": lookup or {}}
    return load_graph(data, Settings(**FLAGS | flags), fold=0)


def test_frames_give_the_student_of_their_files(run):
    lookup = {"products": PRODUCTS, "customers": CUSTOMERS}
    student = distill(TRAINED, events={"orders": PAST}, lookup=lookup, **QUICK)
    later = ALL[ALL.time > NOW]
    np.testing.assert_array_equal(student.logits(later), rkd.load(run).logits(later))


def test_the_report_says_what_was_read_kept_and_missing(run):
    report = json.loads((run / "report.json").read_text())
    missing = np.mean(~PAST["product"].isin(PRODUCTS["product"]))
    assert f"products lacks are read as gaps: {missing:.1%} of those in orders." in str(report)
    assert f"orders: {len(PAST):,} events by customer, product, with amount." in str(report)
    kept = {one["name"]: one for one in report["memory"]["subjects"]}
    assert kept["customer in orders"]["bytes"] <= 656
    assert "customer in orders" in (run / "report.html").read_text()
    assert min(report[model]["unseen"]["roc_auc"] for model in ("student", "trees")) > 0.85


def test_training_replay_and_python_give_one_answer(run, tmp_path):
    student, (data, orders) = rkd.load(run), saved(tmp_path, "csv", asked=ALL, orders=ORDERS[::-1])
    command("replay", run, data, "--events", orders, "--out", tmp_path / "out.parquet")
    replayed = pd.read_parquet(tmp_path / "out.parquet").p_1.to_numpy()
    graph = read(lookup={"products": PRODUCTS, "customers": CUSTOMERS})
    recalled = history.recalled(graph, student.network.recall, np.arange(len(TRAINED)))
    trained = student.head.transform(student.logits_with(graph.x, recalled))[:, 1]
    np.testing.assert_allclose(replayed[: len(TRAINED)], trained, atol=1e-5)
    live = emptied(student)
    answers, before = [], pd.Timestamp(0)
    for day, rows in ALL.groupby("time"):
        orders = ORDERS[ORDERS.time.between(before, day, "left")]
        live.observe(orders.to_dict("records") if len(answers) % 2 else orders, table="orders")
        due = ALL[(ALL.time + MONTH).between(before, day, "left")]
        live.observe_labels(due, due.label, at=due.time + MONTH)
        answers, before = [*answers, live.predict_proba(rows, observe=True)[:, 1]], day
    np.testing.assert_allclose(replayed, np.concatenate(answers), atol=1e-5)


def test_no_question_hears_a_later_event_or_a_test_label_reaches_the_weights():
    start = TRAINED.time[read().test].min()
    changed = PAST.assign(amount=PAST.amount.where(PAST.time < start, 999.0))
    flipped = TRAINED.assign(label=TRAINED.label.where(TRAINED.time < start, 1 - TRAINED.label))
    first, second = (
        distill(questions, events={"orders": orders}, **QUICK).network
        for questions, orders in ((TRAINED, PAST), (flipped, changed))
    )
    assert first.head == second.head
    for ours, theirs in zip(first.layers, second.layers, strict=True):
        np.testing.assert_array_equal(ours.weight, theirs.weight)


def test_an_event_with_only_a_date_is_not_heard_on_its_day():
    questions = TRAINED.assign(time=TRAINED.time + pd.Timedelta("9h"))
    student = fit(questions, events={"orders": PAST.assign(time=PAST.time.dt.floor("D"))}, **QUICK)
    rows = [{"customer": "new", "time": f"2024-07-0{day}T09:00:00"} for day in (3, 4)]
    student.observe(PAST[:1].assign(customer="other", time="2024-07-03"), table="orders")
    before = student.logits(rows)
    student.observe(PAST[1:2].assign(customer="new", time="2024-07-03"), table="orders")
    assert (student.logits(rows) == before).all(axis=1).tolist() == [True, False]


@pytest.mark.parametrize("events", [None, {}])
def test_no_window_that_is_learned_reaches_the_rows_that_judge(events):
    graph = read(events=events)
    assert graph.known_at[np.r_[graph.train, graph.val]].max() <= graph.times[graph.test].min()
    assert graph.known_at[graph.apart].max() <= graph.times[graph.val].min()
    assert len(graph.train) > len(graph.apart) > 0


def test_late_labels_of_payments_are_no_forecasts():
    assert not read(PAST.assign(label=PAST.index % 2), events={}).forecasts


@given(st.integers(0, 10_000))
def test_windows_overlap_as_intervals_do(seed):
    starts = np.random.default_rng(seed).integers(30, size=20).astype(float)
    ends = starts + np.random.default_rng(seed).integers(1, 5, size=20)
    expected = [a for a in range(16) if ((starts[a] < ends[16:]) & (starts[16:] < ends[a])).any()]
    assert reaching(np.arange(16), np.arange(16, 20), starts, ends).tolist() == expected


def test_adding_events_is_as_a_rebuild_and_counts_each_once(run, tmp_path):
    data, orders, new = saved(tmp_path, asked=TRAINED, orders=ORDERS, july=ORDERS[len(PAST) - 50 :])
    command("refresh", run, "--data", data, "--events", orders, "--out", tmp_path / "rebuilt")
    command("refresh", run, "--add", "--events", f"orders={new}", "--out", tmp_path / "added")
    rebuilt, added = (rkd.load(tmp_path / name).forecast() for name in ("rebuilt", "added"))
    assert rebuilt["customer"] == added["customer"]
    np.testing.assert_allclose(rebuilt["p_1"], added["p_1"], atol=1e-5)
    with pytest.raises(SystemExit, match="would lose the events of orders"):
        command("refresh", run, "--data", data, "--out", tmp_path / "lost")


def test_a_lookup_is_renewed_without_training(run, tmp_path):
    (file,) = saved(
        tmp_path, "csv", customers=pd.concat([CUSTOMERS[1:], CUSTOMERS[:1].assign(customer="new")])
    )
    command("refresh", run, "--lookup", file, "--out", tmp_path / "renewed")
    old, new = rkd.load(run), rkd.load(tmp_path / "renewed")
    assert "new" in new.forecast()["customer"] and new.memory.clock == old.memory.clock
    (link,) = new.encoding.links
    keys = new.memory.hidden([link.key("new"), link.key(CUSTOMERS.customer[0])])
    assert np.isin(keys, new.memory.held(0)).tolist() == [True, False]
    saved(tmp_path, "csv", customers=CUSTOMERS.assign(customer=CUSTOMERS.index))
    with pytest.raises(SystemExit, match="only 0% of the old one's keys"):
        command("refresh", run, "--lookup", file, "--out", tmp_path / "ruined")


def test_a_forecast_is_for_every_known_value_and_none_that_is_forgotten(run, tmp_path):
    student, gone = rkd.load(run), PAST.customer.iloc[-1]
    student.observe(
        PAST[-1:].assign(customer="newcomer", id=-5).to_dict("records")[0], table="orders"
    )
    student.forget({"customer": gone})
    student.save(tmp_path / "student")
    found = pickle.loads(pickle.dumps(rkd.load(tmp_path / "student"))).forecast(at=NOW)
    assert found["customer"] == sorted({*CUSTOMERS.customer, "newcomer"} - {gone})
    rows = pd.DataFrame({"customer": [*found["customer"], gone, "nobody"], "time": NOW})
    *known, forgotten, stranger = student.predict_proba(rows)[:, 1]
    np.testing.assert_allclose(found["p_1"], known, atol=1e-6)
    assert forgotten == stranger
    command("forecast", tmp_path / "student", "--at", NOW.date(), "--out", tmp_path / "list.csv")
    np.testing.assert_allclose(pd.read_csv(tmp_path / "list.csv").p_1, known, atol=1e-6)
    for file in (*(tmp_path / "student").iterdir(), *(p for p in run.rglob("*") if p.is_file())):
        assert not re.search(rb"newcomer|c-00\d{3}", file.read_bytes())
    with pytest.raises(RkdError, match="would hear its own future"):
        student.forecast(at="2024-06-01")


def test_later_rows_hear_given_events_and_past_rows_need_them(run, tmp_path):
    later = ALL[ALL.time > NOW]
    data, past, orders = saved(tmp_path, later=later, past=TRAINED, orders=ORDERS)
    command("predict", run, data, "--events", orders, "--out", tmp_path / "out.parquet")
    student, expected = rkd.load(run), []
    for day, rows in later.groupby("time"):
        student.observe(ORDERS[ORDERS.time < day], table="orders")
        expected += list(student.predict_proba(rows)[:, 1])
    np.testing.assert_allclose(pd.read_parquet(tmp_path / "out.parquet").p_1, expected, atol=1e-5)
    command("score", run, data, "--events", orders)
    with pytest.raises(SystemExit, match="pass --events orders=FILE"):
        command("score", run, past)
    with pytest.raises(SystemExit, match="would overwrite the input"):
        command("replay", run, past, "--events", orders, "--out", orders)
    with pytest.raises(SystemExit, match=r"names the table 'later'.* trained with orders"):
        command("replay", run, past, "--events", data)


def test_a_lookup_that_gives_the_label_away_is_named():
    label = TRAINED.customer.str[-1].astype(int) < 3
    closed = CUSTOMERS.assign(status=np.where(CUSTOMERS.customer.str[-1] < "3", "closed", "open"))
    student = distill(TRAINED.assign(label=label), lookup={"customers": closed}, **QUICK)
    assert [leak["column"] for leak in student.report["leaks"]] == ["customers.status"]


def test_a_table_with_no_rows_yet_is_taken():
    student = fit(TRAINED, events={"orders": PAST, "returns": PAST[:0]}, **QUICK)
    student.observe(ORDERS[-1:], table="returns")
    assert student.memory.clock == ORDERS.time.iloc[-1].timestamp()


@pytest.mark.parametrize(
    ("tables", "cause"),
    [
        ({"events": {"t": PAST.drop(columns="customer")}}, "none of the link columns, 'customer'"),
        ({"events": {"t": PAST.drop(columns="time")}}, "no column 'time', and every event needs"),
        ({"events": {"t": PAST.assign(time=PAST.time.mask(PAST.index == 4))}}, "row 5 .* no time"),
        ({"events": {"t": PAST.assign(time=PAST.index)}}, "holds plain numbers, and the questions"),
        ({"events": {"t": PAST.assign(customer=PAST.index)}}, "holds whole numbers, .* holds text"),
        ({"lookup": {"t": PRODUCTS.assign(product="p" + PRODUCTS["product"].astype(str))}}, "text"),
        ({"lookup": {"t": CUSTOMERS.iloc[[0, 1, 0]]}}, "the key 'c-.*' is in rows 1 and 3"),
        ({"lookup": {"t": CUSTOMERS.assign(customer="")}}, "row 1 below the header has no key"),
        ({"lookup": {"t": CUSTOMERS.reset_index()}}, "first column and so its key"),
        ({"lookup": {"orders": PRODUCTS}}, "both have a table named 'orders'"),
        ({"time_column": None, "label_time": None}, "--events is for one table of questions"),
        ({"events": dict.fromkeys(map(str, range(16)))}, "the limit is 15"),
    ],
)
def test_bad_tables_get_their_cause(tables, cause):
    with pytest.raises(RkdError, match=cause):
        read(**tables)


def test_a_folder_of_unlike_tables_names_the_flags(tmp_path):
    saved(tmp_path, "csv", orders=PAST, products=PRODUCTS)
    with pytest.raises(RkdError, match=r"--events.*--lookup"):
        load_graph(tmp_path, Settings(**FLAGS))
