"""The state folder under a real Triton: kills, damage, a full disk, versions and erasures."""

import os
import shutil
import subprocess
import sys
import threading
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest

import rkd
from live_servers import assert_alike, eventually, live, metrics, published
from memories import COLUMNS, fed_student, labels_for, memory_student, payments
from rkd import RkdError
from rkd.serving.native.log_layout import SEGMENT_STEP
from rkd.serving.native.records import IMAGE
from rkd.serving.server import Address
from rkd.serving.state import folder as state_folder
from rkd.serving.state import keeper
from rkd.serving.state import log as state_log
from rkd.serving.state.keeper import Retention


@pytest.fixture(autouse=True)
def _small_and_quick(monkeypatch):
    monkeypatch.setattr(state_log, "SEGMENT_BYTES", 4096)
    monkeypatch.setattr(state_folder, "TEND_SECONDS", 0.05)
    monkeypatch.setattr(keeper, "ERASURE_SECONDS", 0)


def feed(students, start, count=60):
    for first in range(start, start + count, 10):
        for student in students:
            student.observe(rows := payments(10, first))
            student.observe_labels(rows, labels_for(student, 10, first))


def snapshots(folder):
    files = folder.glob("state/m/student-*/memory.bin")
    return [int(np.fromfile(file, IMAGE, 1)["position"][0]) // SEGMENT_STEP for file in files]


def flip(file, place):
    data = bytearray(file.read_bytes())
    data[place] ^= 4
    file.write_bytes(data)


def test_no_acknowledged_event_is_lost_to_a_kill(tmp_path):
    published(tmp_path, local := fed_student())
    rows, taken = payments(6000, 40), 0
    for turn in range(3):
        with live(tmp_path) as served, suppress(RkdError):
            assert metrics(served.server)["events"] in (taken, taken + 1)
            threading.Timer(0.02 + turn / 50, served.server.process.kill).start()
            for row in rows[taken:]:
                served.remote.observe(row)
                taken += 1
    assert 0 < taken < len(rows)
    with live(tmp_path) as served:
        served.remote.observe(rows[taken])
        local.observe(rows[: taken + 1])
        assert_alike(served.remote, local, 40 + taken)


def test_the_log_stays_bounded_and_a_snapshot_stands_for_the_rest(tmp_path):
    published(tmp_path, local := fed_student())
    with live(tmp_path, Retention(gigabytes=1e-5)) as served:
        feed([local, served.remote], 40, 300)
        eventually(lambda: served.log.synced == served.log.head["end"], seconds=5)
        eventually(lambda: len(served.log.segments()) <= 4 < served.log.segments()[0])
    with live(tmp_path) as served:
        assert_alike(served.remote, local, 340)
        assert metrics(served.server)["events"] == 300
    flip(next(tmp_path.glob("state/m/student-*/memory.bin")), 500)
    with pytest.raises(RkdError, match="no whole snapshot"), live(tmp_path):
        pass


def test_a_torn_end_is_cut_off_and_other_damage_is_refused(tmp_path, monkeypatch):
    published(tmp_path, local := fed_student())
    with live(tmp_path) as served:
        feed([local, served.remote], 40, 30)
    with monkeypatch.context() as patch:  # as if the power failed before the next sync
        patch.setattr(state_log.Log, "sync", lambda self: None)
        with live(tmp_path) as served:
            served.remote.observe(payments(1, 70))
            served.remote.observe(payments(1, 71))
    local.observe(payments(1, 70))
    last = served.log.path(served.log.segments()[-1])
    os.truncate(last, last.stat().st_size - 9)
    for snapshot in tmp_path.glob("state/m/student-*/memory.bin"):
        flip(snapshot, -1)  # which the whole log makes up for
    with live(tmp_path) as served:
        assert_alike(served.remote, local, 72)
    shutil.copytree(tmp_path / "state", tmp_path / "whole")
    for damage in (
        lambda state: flip(state / "log-1", 100),  # a key
        lambda state: flip(state / "log-2", -3),
        lambda state: os.truncate(state / "log-2", 0),
        lambda state: (state / "log-1").unlink(),
        lambda state: flip(state / "head", -20),
        lambda state: os.truncate(state / f"log-{served.log.synced // SEGMENT_STEP}", 8),
    ):
        shutil.rmtree(tmp_path / "state")
        shutil.copytree(
            tmp_path / "whole", tmp_path / "state", ignore=shutil.ignore_patterns("stu*")
        )
        damage(tmp_path / "state" / "m")
        with pytest.raises(RkdError, match="is damaged"), live(tmp_path):
            pass


def test_a_log_that_cannot_grow_refuses_events_and_goes_on_answering(tmp_path):
    published(tmp_path, local := fed_student())
    with live(tmp_path) as served:
        feed([local, served.remote], 40, 10)
        served.log.head["segment_bytes"] = 1
        following = served.log.path(int(served.log.head["end"]) // SEGMENT_STEP + 1)
        following.symlink_to("/dev/full")
        with pytest.raises(RkdError, match="disk full"):
            served.remote.observe(payments(5, 50))
        assert_alike(served.remote, local, 50)
    with live(tmp_path) as served:
        feed([local, served.remote], 50, 10)
        assert_alike(served.remote, local, 60)


def test_two_servers_cannot_share_a_state_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(state_folder, "OWNER_WAIT_SECONDS", 0)
    published(tmp_path, fed_student())
    with live(tmp_path), pytest.raises(RkdError, match="Another server is using"), live(tmp_path):
        pass


def serves(served, version):
    return served.remote.transport.describe().versions == [version]


@pytest.mark.parametrize("ids", [True, False])
def test_a_new_version_and_a_rollback_lose_no_event(tmp_path, ids):
    """The second student remembers other things, and its table ends 20 rows later."""
    rows = [{k: v for k, v in row.items() if ids or k != "id"} for row in payments(6000)]
    first, second = memory_student(), memory_student(seed=1, half_lives=np.geomspace(1, 99, 6))
    first.observe(rows[:40])
    second.observe(rows[:60])
    published(tmp_path, first)
    with live(tmp_path) as served:
        served.remote.observe(rows[40:100])
        taken = 100

        def send_until(version):
            nonlocal taken
            while True:
                served.remote.observe(rows[taken])
                taken += 1
                if serves(served, version):
                    return
                threading.Event().wait(0.002)

        version = published(tmp_path, second)
        send_until(2)
        second.observe(rows[60:taken])
        assert_alike(served.remote, second, taken)
        served.remote.observe_labels(rows[taken - 5 : taken], ["yes"] * 5)
        first.observe(rows[40:taken])
        first.observe_labels(rows[taken - 5 : taken], ["yes"] * 5)
        version.rename(tmp_path / "withdrawn")
        before = taken
        send_until(1)
        first.observe(rows[before:taken])
        assert_alike(served.remote, first, taken)


def test_a_student_that_would_miss_events_is_refused_and_a_rollback_is_not(tmp_path):
    published(tmp_path, first := fed_student())
    with live(tmp_path, Retention(days=0)) as served:
        feed([first, served.remote], 40, 100)
        eventually(lambda: served.log.segments()[0] > 5)
        stale = published(tmp_path, fed_student(seed=1))
        eventually(lambda: "no longer reaches back" in served.server.log.read_text())
        assert_alike(served.remote, first, 140)
        feed([second := fed_student(seed=2)], 40, 100)
        shutil.rmtree(stale)
        fresh = published(tmp_path, second)
        eventually(lambda: serves(served, 2))
        feed([first, second, served.remote], 140, 100)
        assert_alike(served.remote, second, 240)
        eventually(lambda: len(snapshots(tmp_path)) == 2 and served.log.segments()[0] > 10)
    shutil.rmtree(fresh)
    with live(tmp_path) as served:
        assert_alike(served.remote, first, 240)


def test_a_student_of_other_links_cannot_use_the_log(tmp_path):
    published(tmp_path, fed_student())
    with live(tmp_path) as served:
        served.remote.observe(payments(2, 40))
    shutil.rmtree(tmp_path / "models")
    published(tmp_path, memory_student(columns=[replace(c, entity=None) for c in COLUMNS]), "other")
    with pytest.raises(RkdError, match="other tables, columns, links or classes"), live(tmp_path):
        pass


def test_files_hold_no_value_and_no_secret_and_lose_what_is_forgotten(tmp_path):
    published(tmp_path, local := fed_student())
    plain = local.encoding.links[0].key("account-1")
    hidden = local.memory.hidden(np.array([plain])).tobytes()

    def copies(data):
        return sum(f.read_bytes().count(data) for f in tmp_path.glob("state/**/*") if f.is_file())

    with live(tmp_path) as served:
        feed([local, served.remote], 40, 60)
        eventually(lambda: snapshots(tmp_path))
        assert copies(hidden) > 10
        for student in local, served.remote:
            student.forget({"payer": "account-1"})
        eventually(lambda: served.log.kept["scrubbed"] == served.log.head["end"])
        assert copies(hidden) == 1  # the erasure itself, for versions that have yet to catch up
        feed([local, served.remote], 100, 10)
    secret = os.environ["RKD_KEY"]
    halves = np.frombuffer(bytes.fromhex(secret), ">i8").astype("<i8")
    for data in b"account-", np.int64(plain).tobytes(), secret.encode(), halves[:1].tobytes():
        assert not any(data in f.read_bytes() for f in tmp_path.rglob("*") if f.is_file())
    assert (tmp_path / "state").stat().st_mode & 0o077 == 0
    with live(tmp_path) as served:
        assert_alike(served.remote, local, 110)


def test_another_secret_is_refused_at_load(tmp_path, monkeypatch):
    published(tmp_path, fed_student())
    monkeypatch.setenv("RKD_KEY", "f" * 32)
    with pytest.raises(RkdError, match="secret key that RKD_KEY does not hold"), live(tmp_path):
        pass


def test_rkd_serve_keeps_state_by_default_and_survives_its_own_kill(tmp_path):
    published(tmp_path, local := fed_student())
    for start in 40, 50:
        address = Address.unused()
        command = [sys.executable, "-m", "rkd", "serve", tmp_path / "run"]
        command += [f"--{service}-port={port}" for service, port in address.ports.items()]
        environment = os.environ | {"TMPDIR": str(tmp_path)}
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, text=True, env=environment
        ) as process:
            try:
                assert str(tmp_path / "run.state") in process.stdout.readline()
                assert "ready" in process.stdout.readline()
                feed([local, remote := rkd.connect(address.url(), "run")], start, 10)
                assert_alike(remote, local, start + 10)
                remote.close()
            finally:
                process.kill()
