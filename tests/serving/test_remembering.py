"""Events, labels and erasures as requests to a real Triton."""

import json
import os
import re
import subprocess
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import rkd
from live_servers import assert_alike, live, metrics, published
from memories import fed_student, labels_for, payments
from networks import HEADS
from rkd import RkdError
from rkd.serving import memory_requests
from rkd.serving.protocol import request_of

_OTHERS = "plain", "payments", "reasons", "retried", "threads", "refusals"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("remembering")
    for name in *HEADS, *_OTHERS:
        published(folder, fed_student(name if name in HEADS else "threshold"), name, instances=2)
    with live(folder, name="plain") as served:
        yield served.server


@pytest.mark.parametrize("head", HEADS)
def test_it_remembers_as_a_local_student_does(server, head):
    local = fed_student(head)
    remote = rkd.connect(server.address.url("grpc"), head, protocol="grpc")
    shuffled = [payments(150, 50)[n] for n in np.random.default_rng(0).permutation(150)]
    for rows in *payments(10, 40), pd.DataFrame(shuffled), []:
        np.testing.assert_allclose(
            remote.logits(rows, observe=True), local.logits(rows, observe=True), atol=1e-5
        )
    labels = [None, *labels_for(local, 149, seed=1)]
    for student in local, remote:
        student.observe(payments(9, 200))
        student.observe_labels(shuffled, labels)
        student.observe_labels(payments(40), labels_for(local, 40))  # repeats
        student.observe_labels(shuffled[:3], labels_for(local, 3, seed=2), at=[105, 104.5, 106])
    assert_alike(remote, local, 212)
    erased = {"payee": ["account-1", "account-2"], "shop": "shop-a"}
    assert remote.forget(erased) == local.forget(erased) > 3
    assert_alike(remote, local, 212)
    counts, before, shown = (
        local.memory.counts,
        fed_student(head).memory.counts,
        metrics(server, head),
    )
    assert shown["clock"] == 106 and shown["values"] == counts["values"]
    for name in "events", "labels", "late", "repeated":
        assert shown[name] == counts[name] - before[name]


def test_reasons_are_for_the_memory_as_each_answer_saw_it(server):
    local, twin, remote = fed_student(), fed_student(), rkd.connect(server.address.url(), "reasons")
    for rows in payments(1, 40), payments(150, 50)[::-1]:
        served, ours = (one.predict_and_explain(rows, observe=True) for one in (remote, local))
        assert served.reasons == [pytest.approx(parts, abs=1e-4) for parts in ours.reasons]
        np.testing.assert_allclose(served.probabilities, ours.probabilities, atol=1e-5)
        for row, parts in zip(rows[::-1], served.reasons[::-1], strict=True):
            assert twin.explain(row) == [pytest.approx(parts, abs=1e-4)]
            twin.observe(row)
    (row,) = payments(1, 200)
    served, ours = (one.predict_and_explain(row, top=2, observe=True) for one in (remote, local))
    assert served.reasons == [pytest.approx(ours.reasons[0], abs=1e-4)]
    assert_alike(remote, local, 200)


def post(server, name, outputs=(), **cells):
    kinds = {bool: "BOOL", float: "FP64", str: "BYTES"}
    inputs = [
        {"name": key.replace("memory_", "memory."), "datatype": kinds[type(cell)]}
        | {"shape": [1, 1], "data": [cell]}
        for key, cell in cells.items()
    ]
    body = json.dumps({"inputs": inputs, "outputs": [{"name": name} for name in outputs]})
    url = f"http://{server.address.url()}/v2/models/{name}/infer"
    try:
        with urllib.request.urlopen(url, body.encode()) as reply:
            return {output["name"]: output["data"] for output in json.load(reply)["outputs"]}
    except urllib.error.HTTPError as error:
        return json.load(error)["error"]


def test_plain_json_does_it_all(server):
    local, (first, second) = fed_student(), payments(2, 41)
    answer = post(server, "plain", **first, memory_observe=True)["probabilities"]
    np.testing.assert_allclose([answer], local.predict_proba(first, observe=True), atol=1e-5)
    assert list(post(server, "plain", ["memory.receipt"], **second, memory_observe=True)) == [
        "memory.receipt"
    ]
    assert "logits" not in post(
        server, "plain", **first, memory_label="yes", memory_label_time=22.0
    )
    local.observe(second)
    local.observe_labels(first, ["yes"], at=22)
    receipt = post(server, "plain", shop="shop-b", memory_forget=True)["memory.receipt"]
    assert receipt[:2] == [local.forget({"shop": "shop-b"}), 22]
    assert_alike(rkd.connect(server.address.url(), "plain"), local, 50)


def test_the_pages_curl_commands(server):
    page, row = (Path(__file__).parents[2] / "docs/live.md").read_text(), payments(1, 42)[0]
    script = re.search(r"    URL=.*?\n\n(?=\S)", page, re.DOTALL)[0]
    for theirs, ours in ("localhost:8000", server.address.url()), ('"1\\', '"yes\\'):
        script = script.replace(theirs, ours)
    script = script.replace("card-0042", "shop-a").replace('"card', '"shop')
    kinds = {float: "FP64", str: "BYTES"}
    inputs = [
        {"name": name, "datatype": kinds[type(cell)], "shape": [1, 1], "data": [cell]}
        for name, cell in row.items()
    ]
    environment = {"ROW": json.dumps(inputs)[1:-1], "PATH": os.environ["PATH"]}
    done = subprocess.run(
        ["sh", "-e"], input=script, env=environment, capture_output=True, text=True
    )
    assert done.stdout.count("memory.receipt") == 4 and done.stdout.count("probabilities") == 1
    local = fed_student()
    local.observe(row)
    local.observe_labels(row, ["yes"])
    local.forget({"shop": "shop-a"})
    assert_alike(rkd.connect(server.address.url(), "payments"), local, 50)


def test_a_bad_request_changes_nothing(server):
    row, remote = payments(1, 50)[0], rkd.connect(server.address.url(), "refusals")
    for problem, cells in {
        "too old": row | {"time": 0.0, "payer": "account-1", "memory_observe": True},
        "too far ahead": row | {"time": 1e9, "memory_observe": True},
        "as the output 'label' spells it": row | {"memory_label": "maybe"},
        "before the row's own": row | {"memory_label": "no", "memory_label_time": 1.0},
        "at most one": row | {"memory_label": "no", "memory_observe": True},
        "link columns alone": row | {"memory_forget": True},
        "must be true": {"shop": "shop-a", "memory_forget": False},
        "lacks the column": {"shop": "shop-a", "memory_observe": True},
    }.items():
        assert problem in post(server, "refusals", **cells)
    rows = payments(5, 50)
    rows[3]["time"] = 1e9
    with pytest.raises(RkdError, match="Row 4 is refused"):
        remote.observe(rows)
    assert_alike(remote, fed_student(), 60)
    assert metrics(server, "refusals")["refused"] == 4
    with pytest.raises(RkdError, match=r"Row 4 is refused.*64 earliest rows were taken"):
        remote.observe(rows + payments(70, 55))


def test_a_request_that_is_sent_again_counts_once_even_without_ids(server):
    local, remote = fed_student(), rkd.connect(server.address.url(), "retried")
    rows = [{k: v for k, v in row.items() if k != "id"} for row in payments(6, 40)]
    events = memory_requests.events(rows, local.encoding)
    labels = memory_requests.labels(rows, ["yes"] * 6, None, local.encoding, local.head)
    for change in events, events, labels, labels:
        remote.transport.infer(request_of(change.tensors), ("memory.receipt",))
    local.observe(rows)
    local.observe_labels(rows, ["yes"] * 6)
    for student in local, remote:  # but a call of its own is another event
        student.observe(rows[-1])
    assert_alike(remote, local, 50)
    assert metrics(server, "retried")["repeated"] == 12


def test_instances_share_one_memory(server):
    local, remote = fed_student(), rkd.connect(server.address.url(), "threads")
    rows = [row | {"time": 30.0} for row in payments(200, 40)]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(remote.observe, rows))
    local.observe(rows)
    assert metrics(server, "threads")["events"] == 200
    later = payments(9, 70)
    np.testing.assert_allclose(remote.logits(later), local.logits(later), atol=1e-3)


def test_a_frozen_model_refuses_to_remember(triton):
    with pytest.raises(RkdError, match=r"keeps no state.*rkd serve"):
        rkd.connect(triton.url, "frozen").observe(payments(1, 40))
    for name in "frozen-python", "threshold":
        with pytest.raises(RkdError, match="cannot remember"):
            rkd.connect(triton.url, name).predict(payments(1, 40), observe=True)
