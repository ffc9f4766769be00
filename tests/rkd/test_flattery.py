"""Tables whose test figures are better than new rows would give must not be told to ship."""

from dataclasses import replace

import numpy as np
import pytest

from made_runs import assessed, calibrated, made, shop_rows, shop_run
from rkd.report.page import render_page
from rkd.report.telltales import telltales

ROWS = 3000
HEADER, *SHOP = shop_rows(ROWS)
FRAUD = np.array([row[1] == "fraud" for row in SHOP])
DAYS = np.datetime64("2025-01-01") + np.arange(ROWS) // 50


def report_with(tmp_path, columns, **options):
    rows = [[*row, *map(str, more)] for row, *more in zip(SHOP, *columns.values(), strict=True)]
    return shop_run(tmp_path / "run", [[*HEADER, *columns], *rows], **options).report


@pytest.mark.parametrize("cover", [0.6, 0.25])
def test_a_value_that_nearly_always_means_one_class_is_named(tmp_path, cover):
    rng = np.random.default_rng(1)
    marked = rng.random(ROWS) < np.where(FRAUD, cover, 0.001)
    numbers = rng.normal(50, 10, ROWS).round(2)
    cells = {
        "date": (DAYS.astype(str), ""),
        "amount": (numbers.astype(str), ""),
        "refund": (numbers, 0),
        "risk": (numbers + 100, numbers),
        "balance": (-numbers, numbers),
        "code": (7, rng.integers(8, 12, ROWS) % 10 * 3),
        "status": ("charged back", rng.choice(["settled", "pending"], ROWS)),
        "reason": (np.char.add("why ", rng.integers(30, size=ROWS).astype(str)), "none given"),
        "remark": (np.char.add("the holder disputes case ", np.arange(ROWS).astype(str)), ""),
    }
    report = report_with(tmp_path, {name: np.where(marked, *two) for name, two in cells.items()})
    assert {one["column"] for one in report["telltales"]} == set(cells)
    for one in report["telltales"]:
        assert one["class"] == "fraud" and one["covers"] == pytest.approx(cover, abs=0.06)
    assert report["verdict"]["headline"].startswith("Check ")
    assert "of the time, and marks" in render_page(report)


@pytest.mark.parametrize(("kind", "offset"), [("two", 0), ("two", -5), ("multilabel", -3)])
@pytest.mark.parametrize("nodes", [400, 20_000])
def test_a_strong_honest_number_is_no_telltale(kind, offset, nodes):
    for seed in range(10):
        graph, _ = made(*calibrated(kind, nodes, seed, strength=2.5, offset=offset))
        assert not telltales(graph)


def test_copies_are_counted_and_are_no_more_evidence_than_one_row():
    head, logits, y = calibrated("two", 1000)
    twice = np.repeat(np.arange(1000), 2)
    once = assessed(*made(head, logits, y)).report
    graph, trained = made(head, logits[twice], y[twice])
    report = assessed(replace(graph, copies=twice), trained).report
    intervals = (one["student"]["unseen"]["intervals"]["roc_auc"] for one in (once, report))
    assert next(intervals) == next(intervals)
    assert report["data"]["copies"] == 1000 and "1,000 rows are copies" in render_page(report)


RANDOM = np.random.default_rng(0).choice(["train", "test"], ROWS)
IN_ORDER = np.where(np.arange(ROWS) < 2000, "train", "test")
EPOCHS = DAYS.astype("datetime64[s]").astype(int)


@pytest.mark.parametrize(
    ("columns", "options", "mixed"),
    [
        ({"day": DAYS}, {}, ["day"]),
        ({"day": DAYS}, {"ignore": ("day",)}, ["day"]),
        ({"paid_at": EPOCHS}, {}, ["paid_at"]),
        ({"day": DAYS, "split": RANDOM}, {}, ["day"]),
        ({"day": DAYS, "split": RANDOM}, {"time_column": "day"}, ["day"]),
        ({"day": DAYS}, {"time_column": "day"}, []),
        (
            {"day": DAYS, "born": np.random.default_rng(0).permutation(DAYS), "split": IN_ORDER},
            {},
            [],
        ),
        ({"clock": [f"{n % 24:02}:30" for n in range(ROWS)], "phone": EPOCHS}, {}, []),
    ],
)
def test_linked_rows_with_dates_ship_only_if_tested_on_later_rows(
    tmp_path, columns, options, mixed
):
    report = report_with(tmp_path, columns, **options)
    assert report["data"]["mixed_dates"] == mixed
    start = "Not measured on later rows" if mixed else "Ship it"
    assert report["verdict"]["headline"].startswith(start)
