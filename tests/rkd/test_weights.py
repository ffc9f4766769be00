"""`--weight-column`, on synthetic rows whose labels are coin tosses unless they are weighed."""

import numpy as np
import pandas as pd
import pytest

from rkd.base.errors import RkdError
from rkd.data.load import load_graph
from rkd.data.options import DataOptions

WEIGHED = DataOptions(weight_column="worth")


def tossed(rows=600, seed=0):
    """Where `a` is positive a yes counts nine times, and elsewhere a no does."""
    rng = np.random.default_rng(seed)
    a, label = rng.normal(size=rows), rng.random(rows) < 0.5
    worth = np.where(label == (a > 0), 900.0, 100.0)
    return pd.DataFrame({"a": a, "b": rng.normal(size=rows), "worth": worth, "label": 1 * label})


def as_arrays(frame):
    nodes = np.arange(len(frame))
    ring = np.argsort(frame.a.to_numpy())
    return {
        "x": frame[["a", "b"]].to_numpy(),
        "y": frame.label.to_numpy(),
        "worth": frame.worth.to_numpy(),
        "edge_index": ring[np.stack([nodes[:-1], nodes[1:]])],
    }


@pytest.mark.parametrize("form", [lambda frame: frame, as_arrays])
def test_weights_keep_their_units_and_are_no_feature(form):
    frame = tossed(100)
    frame.loc[:9, "worth"] = 0
    graph = load_graph(form(frame), WEIGHED, fold=0)
    assert graph.x.shape[1] == 2 and graph.weights.tolist() == frame.worth.tolist()
    assert sorted(np.r_[graph.train, graph.val, graph.test]) == list(range(10, 100))
    assert "10 rows weigh nothing" in " ".join(graph.summary)
    part, kept = graph.without(graph.hidden)
    assert part.weights.tolist() == frame.worth[kept].tolist()


@pytest.mark.parametrize(
    ("cell", "found"),
    [("-2", "the weight -2"), ("", "no weight"), ("NaN", "no weight"), ("inf", "the weight inf")],
)
def test_a_bad_weight_is_refused_by_its_row_unless_that_has_no_label(tmp_path, cell, found):
    frame = tossed(40).astype({"worth": str, "label": str})
    frame.loc[6, "worth"] = cell
    frame.to_csv(tmp_path / "rows.csv", index=False)
    with pytest.raises(RkdError, match=f"'worth': row 7 below the header has a label and {found}"):
        load_graph(tmp_path / "rows.csv", WEIGHED)
    frame.loc[6, "label"] = ""
    frame.to_csv(tmp_path / "rows.csv", index=False)
    assert np.isfinite(load_graph(tmp_path / "rows.csv", WEIGHED).weights).all()


@pytest.mark.parametrize(
    ("data", "options", "problem"),
    [
        (tossed(40).assign(worth=0), WEIGHED, "nothing would count"),
        (tossed(40).assign(worth=np.inf), WEIGHED, "row 1 below the header .* weight inf"),
        (as_arrays(tossed(40).assign(worth=-1)), WEIGHED, "node 0 has a label and the weight -1"),
        (tossed(40), DataOptions(weight_column="value"), "has no column 'value'"),
        (tossed(40), DataOptions(weight_column="label"), "both --label-column and --weight-column"),
        (tossed(40), DataOptions(weight_column="b", link=("b",)), "--weight-column and --link"),
        ("demo", WEIGHED, "--weight-column does not apply"),
    ],
)
def test_weights_that_cannot_be_meant_are_refused(data, options, problem):
    with pytest.raises(RkdError, match=problem):
        load_graph(data, options)
