"""Two replicas follow one stream through kills, a new version and a rollback.

After each step, both must answer the latest rows as `rkd replay` does.
"""

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from rkd.base.errors import RkdError
from rkd.data.datasets.payments import payments
from rkd.serving.client import RemoteStudent
from rkd.serving.repository import publish
from rkd.serving.server import Address

from .live import NAME, durable
from .streams import FLAGS
from .valkey import valkey_server
from .workbench import PAYMENTS_DAYS, Workbench, timed_command

_EVENTS, _DAYS, _STEPS, _PUBLISH_AT, _ROLL_BACK_AT = 1_000_000, 100, 10, 3, 7
_STREAM, _STEP_SECONDS, _NIGHTLY_SECONDS = "payments", 600, 3 * 3600


class _Replica:
    def __init__(self, folder: Path, run: Path, stream_url: str) -> None:
        self.folder, self._address, self._url = folder, Address.unused(), stream_url
        publish(run, folder / "models", NAME)
        self.start()

    def start(self) -> None:
        self._stack = ExitStack()
        self._server = self._stack.enter_context(durable(self.folder, self._address))
        self.remote = self._stack.enter_context(RemoteStudent(self._address.url(), NAME))
        command = "-m", "rkd", "follow", self._url, "--url", self._address.url(), "--name", NAME
        self._follower = self._stack.enter_context(subprocess.Popen([sys.executable, *command]))

    def kill(self) -> None:
        self._server.process.kill()
        self._follower.kill()
        self._stack.close()

    def wait_for(self, entries: int) -> None:
        _wait(lambda: self.remote.receipt().stream_number >= entries)

    def wait_for_version(self, version: int) -> None:
        _wait(lambda: self.remote.transport.describe().versions == [version])


def _wait(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + _STEP_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise RkdError("A replica never caught up.")
        time.sleep(0.05)


def _table(events: int) -> tuple[pa.Table, int]:
    """The training rows and then the stream's, and where those start. Labels come nightly."""
    past = payments(known_at=True)
    later = payments(PAYMENTS_DAYS, _DAYS, events // _DAYS, known_at=True)
    table = pa.concat_tables([past, later])
    nights = (table["known_at"].to_numpy().astype("M8[D]") + 1) + np.timedelta64(
        _NIGHTLY_SECONDS, "s"
    )
    return table.drop_columns("known_at").append_column("known_at", pa.array(nights)), len(past)


def _fields(rows: pa.Table, labelled: list[bool]) -> list[dict[str, Any]]:
    found = []
    for row, is_label in zip(rows.to_pylist(), labelled, strict=True):
        label = {"label": row.pop("fraud"), "at": row.pop("known_at").isoformat()}
        found.append({"row": json.dumps(row, default=str)} | (label if is_label else {}))
    return found


def soak(bench: Workbench, events: int, effort: float) -> dict[str, Any]:
    (table, first), runs, replayed = _table(events), [], []
    bench.folder.mkdir(parents=True, exist_ok=True)
    past, whole, out = (
        bench.folder / f"soak-{name}.parquet" for name in ("past", "all", "answers")
    )
    parquet.write_table(table[:first], past)
    parquet.write_table(table, whole)
    for seed in 0, 1:
        runs.append(
            bench.run(f"soak-{seed}", past, *FLAGS.split(), "--seed", seed, "--effort", effort)
        )
        timed_command("replay", runs[-1], whole, "--out", out)
        replayed.append(parquet.read_table(out).columns[-1].to_numpy())
    times = np.r_[table["time"].to_numpy()[first:], table["known_at"].to_numpy()[first:]]
    count = len(table) - first
    order = np.argsort(times, kind="stable")
    order = order[: np.flatnonzero(order < count)[-1] + 1]
    errors, sent = [], 0
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=bench.folder)))
        client, url = stack.enter_context(valkey_server())
        replicas = []
        for name in "ab":
            replicas.append(_Replica(scratch / name, runs[0], f"{url}/{_STREAM}"))
            stack.callback(replicas[-1].kill)
        for step in range(_STEPS):
            goal = np.flatnonzero(order < count)[(step + 1) * count // _STEPS - 1] + 1
            part, together = order[sent:goal], client.pipeline(transaction=False)
            for fields in _fields(table.take(first + part % count), (part >= count).tolist()):
                together.xadd(_STREAM, fields)
            together.execute()
            victim, version = replicas[step % 2], 1 + (_PUBLISH_AT <= step < _ROLL_BACK_AT)
            victim.wait_for(sent + 1)
            victim.kill()
            victim.start()
            for replica in replicas:
                if step == _PUBLISH_AT:
                    publish(runs[1], replica.folder / "models", NAME)
                elif step == _ROLL_BACK_AT:
                    (replica.folder / "models" / NAME / "2").rename(replica.folder / "withdrawn")
            sent, last = int(goal), first + part[-1]
            for replica in replicas:
                replica.wait_for_version(version)
                replica.wait_for(sent)
                answer = replica.remote.predict_proba(table[last : last + 1])[0, 1]
                errors.append(abs(float(answer / replayed[version - 1][last]) - 1))
        refused = client.xlen(f"{_STREAM}:refused")
    return {"events": count, "labels": sent - count, "refused": refused, "errors": errors}


def soaked(bench: Workbench) -> str:
    found = bench.once("live soak", soak, bench, _EVENTS, 1.0)
    return (
        f"Two replicas followed {found['events']:,} synthetic payments and {found['labels']:,} "
        f"labels through {_STEPS} kills, a retrained version and a rollback, and refused "
        f"{found['refused']}. In {len(found['errors'])} checks, the largest relative difference "
        f"from `rkd replay`'s probability was {max(found['errors']):.1g}."
    )
