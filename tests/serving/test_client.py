"""`rkd.connect`, against NVIDIA's real Triton server on loopback."""

import base64
import itertools
import multiprocessing
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import pandas as pd
import polars as pl
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

import rkd
from builders import random_rows, saved
from networks import HEADS
from proxy import loopback_certificate, proxy_to
from rkd import RkdError
from rkd.serving import batches
from rkd.serving.batches import Lists, RowsToSend
from rkd.serving.repository import publish
from rkd.serving.server import Address
from table_students import CITIES, SIMPLE, table_rows, table_student, typed_neighbors, with_cities

PROTOCOLS = pytest.mark.parametrize("protocol", ["http", "grpc"])


def connect(triton, name, protocol="http"):
    return rkd.connect(f"{protocol}://{triton.address.url(protocol)}", name)


def same(remote, student, *arguments):
    np.testing.assert_allclose(remote.logits(*arguments), student.logits(*arguments), atol=1e-3)


@PROTOCOLS
def test_arrays_of_every_form(triton, protocol):
    with connect(triton, "wide", protocol) as remote:
        sparse, dense = random_rows(150, 500, 0.02), random_rows(70, 500, 1)
        one = sp.csr_array(sparse[:1])
        for x in (sparse, sp.csr_matrix(sparse), one, dense, dense[0], dense[:0], 0 * dense[:9]):
            same(remote, triton.students["wide"], x)
        assert remote.logits(dense[0]).flags.writeable
        one.indices[0] = 500
        bad = {"NaN": np.full((1, 500), np.nan), "expects 500": np.zeros(3), "out of range": one}
        for message, x in bad.items():
            with pytest.raises(RkdError, match=message):
                remote.predict(x)
    with pytest.raises(RkdError, match="unknown model"):
        connect(triton, "absent", protocol)


@pytest.mark.parametrize("name", [*HEADS, "python", "sparse-graph", "columns-graph"])
def test_tables_and_neighbors_get_the_local_students_answers(triton, name):
    student = triton.students[name]
    rows, lists = table_rows(100, student.encoding.columns), typed_neighbors(100)[0]
    with connect(
        triton, name, "grpc" if name in {"threshold", "columns-graph"} else "http"
    ) as remote:
        for x in (rows, pd.DataFrame(rows), pl.DataFrame(rows)):
            same(remote, student, x, lists)
        same(remote, student, rows)
        same(remote, student, rows[0], lists[:1])
        same(remote, student, rows[0] | {"spend": "$1.25", "when": "25 March 2024"})
        answers, expected = remote.predict(rows, lists), student.predict(rows, lists)
        if student.classes:
            assert (list(answers), remote.classes) == (list(expected), student.classes)
            np.testing.assert_allclose(
                remote.predict_proba(rows), student.predict_proba(rows), atol=1e-4
            )
        else:
            np.testing.assert_allclose(answers, expected, rtol=0, atol=0.01)
        with pytest.raises(RkdError, match="spend"):
            remote.predict(rows[0] | {"spend": "much"})


@pytest.mark.parametrize(("name", "kind"), [("other-classes", np.int64), ("truths", bool)])
def test_answers_have_the_labels_type(triton, name, kind):
    x = random_rows(20, 5, 1)
    with connect(triton, name) as remote:
        answers = remote.predict(x)
    assert answers.dtype == kind
    assert (answers == triton.students[name].predict(x)).all()


def test_one_plain_row_travels_as_raw_columns(triton):
    student = triton.students["simple"]
    with connect(triton, "simple") as remote:
        for row in table_rows(30, student.encoding.columns):
            odd = {"spend": None, 'a "city"': 10, "card": None, "when": "25 March 2024"}
            for x in (row, *(row | {name: cell} for name, cell in odd.items())):
                assert remote.served.plain_row(x, None)
                same(remote, student, x)
        with pytest.raises(RkdError, match="card"):
            remote.predict({name: cell for name, cell in row.items() if name != "card"})


def test_one_rows_neighbors_in_every_form(triton):
    row, x = table_rows(1, SIMPLE)[0], random_rows(1, 20)
    lists = [[[]], [["ann", 1, 7, "nobody"]], [2, 12], np.array([[1, 7, -1]]), [["bo", None, 2.0]]]
    cases = {"context": (x, lists), "one-relation": (row, lists)}
    cases["simple"] = row, [[{"in": [("ann", 2.0), 7], "out": ["bo"]}], {"out": [12]}, [{}]]
    for name, (x, forms) in cases.items():
        with connect(triton, name) as remote:
            for neighbors in forms:
                same(remote, triton.students[name], x, neighbors)
            assert np.ptp([remote.logits(x, neighbors) for neighbors in forms], axis=0).max() > 0.01
    with connect(triton, "wide") as remote, pytest.raises(RkdError, match="takes no neighbours"):
        remote.logits(random_rows(1, 500), [[1]])


def _own_answers(remote, student, seed):
    for x in random_rows(150, 500, seed=seed):
        same(remote, student, x)


@PROTOCOLS
def test_forked_workers_and_threads_each_get_their_own_answers(triton, protocol):
    student, fork = triton.students["wide"], multiprocessing.get_context("fork")
    with connect(triton, "wide", protocol) as remote, ThreadPoolExecutor(3) as pool:
        _own_answers(remote, student, 0)
        workers = [
            fork.Process(target=_own_answers, args=(remote, student, n), daemon=True)
            for n in range(3)
        ]
        for worker in workers:
            worker.start()
        list(pool.map(lambda seed: _own_answers(remote, student, seed), range(3, 6)))
        for worker in workers:
            worker.join(60)
        assert [worker.exitcode for worker in workers] == [0] * 3
        _own_answers(remote, student, 0)


@pytest.mark.parametrize("name", ["same-width", "wider"])
def test_after_a_restart_on_another_student_rows_are_encoded_again(triton, next_triton, name):
    rows, (old, new) = table_rows(100), (one.students[name] for one in (triton, next_triton))
    with proxy_to(triton.url) as proxy, rkd.connect(proxy.url, name) as remote:
        same(remote, old, rows)
        proxy.turns = itertools.repeat(next_triton.url)
        same(remote, new, rows)
        assert remote.encoding == new.encoding
        with pytest.raises(RkdError, match="Connect again"):
            remote.logits(old.parsed(rows[0])[0])


@pytest.mark.parametrize("name", ["same-width", "wider"])
@pytest.mark.parametrize(
    "turns", [[0, 1], [0, 0, 1], np.random.default_rng(0).integers(2, size=999)]
)
def test_in_mid_rollout_each_answer_is_wholly_one_students(triton, next_triton, name, turns):
    students, used = [one.students[name] for one in (triton, next_triton)], set()
    servers = [(triton.url, next_triton.url)[turn] for turn in turns]
    with proxy_to(*servers) as proxy, rkd.connect(proxy.url, name) as remote:
        for seed in range(25):
            rows = table_rows(200 if seed % 10 == 0 else 5, seed=seed)
            logits = remote.logits(rows)
            (right,) = (s for s in students if np.allclose(logits, s.logits(rows), atol=1e-3))
            used.add(right)
    assert len(used) == 2 or len(turns) < 4


def test_other_classes_are_never_given_the_old_names(triton, next_triton):
    with proxy_to(triton.url) as proxy, rkd.connect(proxy.url, "other-classes") as remote:
        proxy.turns = itertools.repeat(next_triton.url)
        with pytest.raises(RkdError, match="Connect again"):
            remote.predict_proba(np.ones(5))


def test_a_retrained_student_replaces_the_served_one_under_traffic(triton, tmp_path):
    old, new = triton.students["retrained"], table_student(columns=with_cities(["Bern", *CITIES]))
    rows, deadline = table_rows(20), time.monotonic() + 60

    def wait_for(coming, going):
        while not np.allclose(logits := remote.logits(rows), coming.logits(rows), atol=1e-3):
            np.testing.assert_allclose(logits, going.logits(rows), atol=1e-3)
            assert time.monotonic() < deadline
            time.sleep(0.01)

    with connect(triton, "retrained") as remote:
        version = publish(saved(tmp_path / "run", new), triton.models, "retrained")
        wait_for(new, old)
        request = rkd.serving.protocol.request_of({"features": new.parsed(rows)[0]})
        with pytest.raises(RkdError, match="encodes its columns otherwise"):
            remote.transport.infer(request, ("logits",))
        version.rename(tmp_path / "withdrawn")
        wait_for(old, new)
    with connect(triton, "retrained") as remote:
        same(remote, old, old.parsed(rows)[0])


def test_a_password_goes_only_into_the_authorization_header(triton):
    login, extra = "ann:p%40ss/w#rd://x", {"X-Team": "100% fraud"}
    with (
        proxy_to(triton.url, chunked=True) as proxy,
        rkd.connect(f"http://{login}@{proxy.url}", "wide", headers=extra) as remote,
    ):
        same(remote, triton.students["wide"], random_rows(2, 500))
    for headers, _ in proxy.seen:
        assert (headers["Host"], headers["X-Team"]) == (proxy.url, "100% fraud")
        assert base64.b64decode(headers["Authorization"][6:]) == b"ann:p@ss/w#rd://x"
    for url in (f"grpc://{login}@{proxy.url}", f"{login}@{proxy.url}", f"{login}@127.0.0.1:x"):
        with pytest.raises(RkdError) as raised:
            rkd.connect(url, "wide")
        assert "ss/w" not in str(raised.value) and "ann" not in str(raised.value).replace(
            "Cannot", ""
        )
    with pytest.raises(RkdError, match="one line"):
        rkd.connect(proxy.url, "wide", headers={"X-Team": "a\r\nHost: b"})


def test_headers_are_grpc_metadata():
    class Denier(grpc.GenericRpcHandler):
        def service(self, details):
            seen.update(details.invocation_metadata)

    seen, server = {}, grpc.server(ThreadPoolExecutor(1), [Denier()])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    with pytest.raises(RkdError, match="refused"):
        rkd.connect(f"grpc://127.0.0.1:{port}", "m", headers={"Authorization": "Bearer t"})
    server.stop(0).wait()
    assert seen["authorization"] == "Bearer t"


def test_https_survives_a_far_end_that_closes_idle_connections(triton, tmp_path, monkeypatch):
    certificate = loopback_certificate(tmp_path / "both.pem")
    with proxy_to(triton.url, certificate=certificate, hangs_up=True) as proxy:
        with pytest.raises(RkdError, match="CERTIFICATE_VERIFY_FAILED"):
            rkd.connect(f"https://{proxy.url}", "wide")
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        with rkd.connect(f"https://{proxy.url}", "wide") as remote:
            for rows in (1, 64, 64, 20):
                time.sleep(0.05)
                same(remote, triton.students["wide"], random_rows(rows, 500, 1))


@PROTOCOLS
def test_a_silent_or_absent_server_is_explained(protocol):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"{protocol}://127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(RkdError, match="timed out"):
            rkd.connect(url, "m", timeout=0.2)
    with pytest.raises(RkdError, match="Cannot reach Triton"):
        rkd.connect(f"{protocol}://{Address.unused().url()}", "m", timeout=5)


def _lists(name, lengths):
    return Lists(np.r_[0, np.cumsum(lengths, dtype=int)], {name: np.arange(1, sum(lengths) + 1)})


@given(st.lists(st.tuples(*[st.sampled_from([0, 1, 30, 3000, 70_000])] * 2), max_size=40))
def test_requests_hold_every_row_once_within_the_limits(lengths):
    lists = [
        _lists(name, [pair[n] for pair in lengths])
        for n, name in enumerate(["indices", "neighbors"])
    ]
    wide = sp.csr_array((len(lengths), batches.MOST_BYTES // 40), dtype=np.float32)
    rows, seen = (
        RowsToSend(
            len(lengths), {"features": wide[:, : 1 + wide.shape[1] * (len(lengths) == 12)]}, lists
        ),
        [],
    )
    for places, tensors in rows.requests(16, {"neighbors": 8}, {}):
        assert len(places) <= 16 and tensors["neighbors"].shape[1] >= 8
        assert (
            len(places) == 1 or sum(tensors[one.name].size for one in lists) <= batches.MOST_CELLS
        )
        assert tensors["features"].nbytes <= batches.MOST_BYTES
        for one in lists:
            for place, row in zip(places, tensors[one.name], strict=True):
                np.testing.assert_array_equal(
                    row[row > 0], np.arange(*one.offsets[place : place + 2]) + 1
                )
        seen += places.tolist()
    assert sorted(seen) == list(range(len(lengths)))


def test_a_hub_travels_alone_and_tensorrts_limit_is_named_before_anything_is_sent():
    rows = RowsToSend(1024, {}, [_lists("neighbors", [5] * 500 + [17_000] + [5] * 523)])
    assert [t["neighbors"].shape for _, t in rows.requests(1024, {}, {})] == [
        (1023, 5),
        (1, 17_000),
    ]
    with pytest.raises(RkdError, match="Row 500 has 17,000 neighbours"):
        next(rows.requests(1024, {}, {"neighbors": 1024}))
