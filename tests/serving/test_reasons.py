"""Reasons from a real Triton are those that the student gives in Python."""

import json
import urllib.error

import numpy as np
import pandas as pd
import pytest

import rkd
from builders import random_rows
from memories import payments
from networks import HEADS
from proxy import fetch
from rkd import RkdError
from table_students import table_rows, typed_neighbors


def assert_same(served, local):
    assert len(served) == len(local)
    for theirs, ours in zip(served, local, strict=True):
        assert theirs == pytest.approx(ours, abs=1e-4, rel=1e-4)
        assert list(theirs.values()) == sorted(theirs.values(), reverse=True)


@pytest.mark.parametrize("protocol", ["http", "grpc"])
@pytest.mark.parametrize("model", [*HEADS, "python"])
def test_a_context_students_reasons(triton, model, protocol):
    local, rows, (lists, _) = triton.students[model], table_rows(150), typed_neighbors(150)
    target = local.classes[0] if local.classes else None
    with rkd.connect(f"{protocol}://{triton.address.url(protocol)}", model) as remote:
        for given in (rows, lists), (rows[0], lists[:1]), (pd.DataFrame(rows),), ([],):
            assert_same(remote.explain(*given), local.explain(*given))
        served, ours = (one.predict_and_explain(rows, lists, target, 2) for one in (remote, local))
    assert_same(served.reasons, ours.reasons)
    assert {len(reasons) for reasons in served.reasons} == {2}
    if local.classes:
        np.testing.assert_allclose(served.probabilities, ours.probabilities, atol=1e-5)
        assert list(served.answers) == list(ours.answers)
    else:
        assert served.answers == pytest.approx(ours.answers) and served.probabilities is None


@pytest.mark.parametrize("count", [1, 70])
def test_a_plain_students_reasons_for_dense_and_sparse_rows(triton, count):
    local, x = triton.students["wide"], random_rows(count, 500, 0.05)
    assert_same(rkd.connect(triton.url, "wide").explain(x, top=5), local.explain(x, top=5))


@pytest.mark.parametrize("model", ["frozen", "frozen-python"])
def test_a_frozen_memorys_reasons(triton, model):
    rows = payments(70, 40)
    reasons = rkd.connect(triton.url, model).explain(rows)
    assert_same(reasons, triton.students[model].explain(rows))
    assert any(part for name, part in reasons[0].items() if name.startswith("payer"))


@pytest.mark.parametrize("model", ["frozen", "frozen-python"])
def test_plain_json_gets_reasons_only_by_asking(triton, model):
    def post(*outputs, **asked):
        cells = {name: cell for name, cell in row.items() if name != "id"}
        cells |= {f"reasons.{name}": number for name, number in asked.items()}
        kinds = {int: "INT32", float: "FP64", str: "BYTES"}
        inputs = [
            {"name": name, "datatype": kinds[type(cell)], "shape": [1, 1], "data": [cell]}
            for name, cell in cells.items()
        ]
        body = json.dumps({"inputs": inputs, "outputs": [{"name": name} for name in outputs]})
        try:
            reply = fetch(f"{triton.url}/v2/models/{model}/infer", body.encode())
        except urllib.error.HTTPError as error:
            return json.load(error)["error"]
        return {output["name"]: output["data"] for output in reply["outputs"]}

    (row,) = payments(1, 40)
    (expected,), plain = triton.students[model].explain(row, top=3), post()
    assert not any(name.startswith("reasons") for name in plain)
    assert post(top=3) == plain | {
        "reasons.names": list(expected),
        "reasons.contributions": pytest.approx(list(expected.values()), abs=1e-4),
    }
    assert post("reasons.names", top=3) == {"reasons.names": list(expected)}
    for refusal in post(top=0), post(target=0), post("label", "reasons.names"):
        assert "send reasons.top" in refusal
    for target in -1, 2:
        assert "place of a class" in post(top=1, target=target)


def test_a_graph_says_that_it_has_no_reasons(triton):
    with pytest.raises(RkdError, match=r"gives no reasons.*native or python"):
        rkd.connect(triton.url, "sparse-graph").explain(table_rows(1))
