"""`rkd follow`, between a real Valkey or Redis server and a real Triton, both on loopback."""

import json
import shutil
import subprocess
import sys

import pytest

from live_servers import assert_alike, eventually, live, metrics, published
from memories import fed_student, logins, payments, pings, student_of_tables
from rkd import RkdError
from rkd.bench.performance.valkey import valkey_server
from rkd.serving.follow import Follower
from rkd.serving.server import Address

pytestmark = pytest.mark.skipif(
    not (shutil.which("valkey-server") or shutil.which("redis-server")),
    reason="needs valkey-server or redis-server on PATH",
)


@pytest.fixture
def stream():
    with valkey_server() as (client, url):
        yield client, f"{url}/payments"


def add_rows(client, rows, **fields):
    for row in rows:
        client.xadd("payments", {"row": json.dumps(row)} | fields)


def without_ids(rows):
    return [{name: cell for name, cell in row.items() if name != "id"} for row in rows]


def test_every_kind_of_entry_counts_once_and_bad_ones_are_set_aside(stream, tmp_path):
    (client, url), local = stream, fed_student()
    published(tmp_path, local)
    rows = without_ids(payments(150, 40))
    rows[20], rows[25] = rows[25], rows[20]
    add_rows(client, without_ids(payments(10, 30)))  # which the student's table held
    add_rows(client, rows[:70])
    bad = [{"row": "{"}, {"row": b"\xff"}, {"other": 1}, {"row": "{}"}, {"forget": '{"x": 1}'}]
    changes = {"time": 1e9}, {"time": None}, {"amount": "much"}
    bad += [{"row": json.dumps(rows[70] | change)} for change in changes]
    bad += [{"row": json.dumps(rows[0]), name: "maybe"} for name in ("label", "table")]
    for fields in bad:
        client.xadd("payments", fields)
    add_rows(client, rows[70:])
    add_rows(client, rows[:3], label="yes")
    add_rows(client, rows[3:5], label="no", at=99)
    client.xadd("payments", {"forget": json.dumps({"shop": "shop-a"})})
    for row in rows:
        local.observe(row)
    local.observe_labels(rows[:3], ["yes"] * 3)
    local.observe_labels(rows[3:5], ["no"] * 2, at=99)
    local.forget({"shop": "shop-a"})
    with live(tmp_path) as served:
        assert Follower(url, served.remote).step() == client.xlen("payments")
        assert_alike(served.remote, local, 200)
        assert metrics(served.server)["refused"] == client.xlen("payments:refused") == len(bad)
    with live(tmp_path) as served:
        add_rows(client, last := without_ids(payments(1, 200)))
        local.observe(last)
        assert Follower(url, served.remote).step() == 1
        assert_alike(served.remote, local, 202)
        add_rows(client, payments(5, 202))
        client.xtrim("payments", 2, approximate=False)
        with pytest.raises(RkdError, match="was trimmed"):
            Follower(url, served.remote).step()


def test_two_followers_and_a_killed_server_count_each_entry_once(stream, tmp_path):
    (client, url), local, address = stream, fed_student(), Address.unused()
    published(tmp_path, local)
    command = [sys.executable, "-m", "rkd", "follow", url, "--url", address.url(), "--name", "m"]
    followers = [subprocess.Popen(command, stderr=subprocess.DEVNULL) for _ in range(2)]
    try:
        for start in 40, 1040, 2040:
            add_rows(client, rows := without_ids(payments(1000, start)))
            local.observe(rows)
            with live(tmp_path, address=address) as served:
                goal = 3000 if start == 2040 else start
                eventually(lambda goal=goal: served.remote.receipt().stream_number >= goal, 60)
                if goal == 3000:
                    assert metrics(served.server)["events"] == 3000
                    assert_alike(served.remote, local, 3040)
    finally:
        for follower in followers:
            follower.kill()
            follower.wait()


def test_an_entry_with_a_table_is_one_of_its_events(stream, tmp_path):
    (client, url), local = stream, student_of_tables()
    published(tmp_path, local)
    add_rows(client, pings(30), table="pings")  # which the student's table held
    for start in 40, 60:
        for table, rows in {"logins": logins(20, start), "pings": pings(20, start)}.items():
            add_rows(client, rows, table=table)
            local.observe(rows, table=table)
    add_rows(client, logins(1, 90), table="logins", label="yes")
    with live(tmp_path) as served:
        assert Follower(url, served.remote).step() == client.xlen("payments")
        assert_alike(served.remote, local, 100)
    assert client.xlen("payments:refused") == 1
