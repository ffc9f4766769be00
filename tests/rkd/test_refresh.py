"""`rkd refresh` stores every known label, and refuses data that would ruin the store."""

import json

import numpy as np
import pandas as pd
import pytest

import rkd
from builders import small_graph
from rkd.distill import distill

QUICK = {"effort": 0.02, "hidden": 16, "progress": False}
ROWS = 600


def payments():
    rng = np.random.default_rng(0)
    card = rng.integers(40, size=ROWS)
    return pd.DataFrame(
        {
            "amount": rng.normal(size=ROWS).round(3),
            "card": [f"c{n}" for n in card],
            "shop": [f"s{n}" for n in rng.integers(10, size=ROWS)],
            "outcome": np.where(card < 5, "fraud", "fine"),
        }
    )


def trained(folder, table, **settings):
    table.to_csv(folder / "old.csv", index=False)
    settings |= {"label_column": "outcome", "link": ["card", "shop"]}
    distill(folder / "old.csv", folder / "run", **settings, **QUICK)
    return folder / "run"


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("refresh"), payments())


@pytest.fixture
def refresh(tmp_path, cli):
    def refreshed(run, table, *flags):
        table.to_csv(today := tmp_path / "today.csv", index=False)
        cli("refresh", run, "--data", today, "--out", tmp_path / "next", "--overwrite", *flags)
        return json.loads((tmp_path / "next/refresh.json").read_text())

    return refreshed


def respelled(words, first=0):
    return lambda t: t.assign(outcome=t.outcome.where(t.index < first, t.outcome.replace(words)))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda t: t.rename(columns={"outcome": "result"}), "no column 'outcome'.*'result'"),
        (lambda t: t.assign(outcome=""), "has no labels"),
        (lambda t: t.assign(outcome=t.outcome[:100]), "as many labels"),
        (respelled({"fraud": "yes", "fine": "no"}), "600 labels.*'fine', 'fraud'"),
        (respelled({"fraud": "stolen"}), "such as 'stolen'"),
        (respelled({"fraud": "stolen"}, first=400), "such as 'stolen'"),
        (respelled({"fraud": ""}), "'fraud' is .* would be 0.0%"),
        (respelled({"fraud": "fine", "fine": "fraud"}), "'fine' is .* of the labels"),
        (lambda t: t[-150:], "only 25% as many linked rows"),
        (lambda t: t.assign(shop=""), "no value in the linked column 'shop'"),
    ],
)
def test_data_that_would_ruin_the_store_is_refused(run, refresh, tmp_path, spoil, message):
    with pytest.raises(SystemExit, match=message):
        refresh(run, spoil(payments()))
    assert not (tmp_path / "next").exists()
    assert refresh(run, spoil(payments()), "--allow-loss")["nodes"] == len(spoil(payments()))


def test_a_stray_label_or_a_moved_window_is_no_ruin(run, refresh):
    table = payments()[150:].copy()
    table.loc[200, "outcome"] = "disputed"
    done = refresh(run, table)
    assert done["labels"] == len(table) - 1
    assert "a class that the student lacks" in " ".join(done["notes"])


def test_the_labels_of_test_rows_are_stored(run, refresh, tmp_path):
    stores = []
    for table in payments(), payments().assign(split=["train", "val", "test"] * (ROWS // 3)):
        assert refresh(run, table)["labels"] == ROWS
        stores.append(rkd.load(tmp_path / "next").network.pool.store.merged().vectors)
    np.testing.assert_array_equal(*stores)


def test_amounts_in_another_unit_are_refused(refresh, tmp_path):
    table = payments().assign(outcome=lambda t: 5 + t.amount + (t.outcome == "fraud"))
    run = trained(tmp_path, table, task="regression")
    assert refresh(run, table)["labels"] == ROWS
    with pytest.raises(SystemExit, match="same unit"):
        refresh(run, table.assign(outcome=100 * table.outcome))


def test_a_small_part_of_a_graph_is_refused(tmp_path, cli):
    for name, nodes in ("whole", 300), ("part", 60):
        np.savez(tmp_path / name, **small_graph(nodes))
    distill(tmp_path / "whole.npz", tmp_path / "run", student="context", teacher="gcn", **QUICK)
    command = "refresh", tmp_path / "run", "--out", tmp_path / "next", "--data"
    with pytest.raises(SystemExit, match="only 20% of the nodes"):
        cli(*command, tmp_path / "part.npz")
    assert "300 rows with 300 labels" in cli(*command, tmp_path / "whole.npz")
