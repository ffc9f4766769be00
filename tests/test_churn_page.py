"""Runs docs/churn.md in one shell."""

import json
import re

import pandas as pd
from pages import DOCS, printed_by, script_of


def test_the_page_runs_as_written(tmp_path):
    printed = printed_by(script_of(DOCS / "churn.md"), tmp_path)
    before, after = map(float, re.findall(r"an order: (\S+)", printed))
    assert after < before
    assert "events by customer, product, with amount" in printed
    report = json.loads((tmp_path / "runs/churn/report.json").read_text())
    assert report["student"]["unseen"]["roc_auc"] > 0.85
    tonight, known = (
        pd.read_csv(tmp_path / "tonight.csv"),
        pd.read_csv(tmp_path / "shop/customers.csv"),
    )
    assert tonight.id.tolist() == known.customer.tolist()
