"""The soak: mixed requests, bad ones among them, through a new version and a rollback."""

import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from rkd.base.arrays import Array
from rkd.base.errors import RkdError
from rkd.export.samples import sample_for
from rkd.runtime.runner import tensors_of
from rkd.runtime.schema import NamedTensors
from rkd.runtime.student import Student
from rkd.serving.install import find_triton
from rkd.serving.over_http import Http
from rkd.serving.own_schemas import own_schemas
from rkd.serving.protocol import Endpoint, Refused, request_of
from rkd.serving.repository import publish
from rkd.serving.server import Address, Server, running

from ..senders import on_sockets
from ..tables import format_table
from .serving import memory_mb
from .workbench import Workbench

_REQUESTS, _CONNECTIONS, _KINDS, _BAD_EVERY = 1_000_000, 16, 600, 50
_PUBLISH_AT, _ROLL_BACK_AT, _STEPS = 3, 6, 10
_STEP_SECONDS = 60


def _spoiled(tensors: NamedTensors, number: int) -> NamedTensors:
    """A number that overflows, a missing input, or an input of the wrong type."""
    name, tensor = next((n, t) for n, t in tensors.items() if t.dtype.kind == "f")
    return [
        tensors | {name: np.full_like(tensor, np.inf)},
        {other: t for other, t in tensors.items() if other != name} or {"unknown": tensor},
        tensors | {name: np.zeros(tensor.shape, np.int64)},
    ][number % 3]


def _requests(run: Path, student: Student) -> list[tuple[NamedTensors, Array | None]]:
    """Of every form and of several sizes, each with its logits, or None if it must be refused."""
    sample, schemas, requests = sample_for(run, student), own_schemas(student.network), []
    for number in range(_KINDS):
        rows = sample.take(number, 1 + 7 * (number % 7 == 0))
        schema = schemas[number % len(schemas)]
        tensors, expected = tensors_of(rows, schema), None
        if number % _BAD_EVERY == _BAD_EVERY - 1:
            tensors = _spoiled(tensors, number // (3 * _BAD_EVERY))
        elif schema.form == "columns":
            expected = student.logits(*rows.user_call())
        else:
            expected = student.logits_with(rows.x, rows.neighbors)
        requests.append((tensors, expected))
    return requests


def soak(server: Server, run: Path, model: Path, count: int) -> dict[str, Any]:
    """At least `count` requests. Version 2 adds 1 to every logit, which tells it from 1."""
    student, outcomes, memory = Student.load(run), Counter[str](), []
    transport = Http(Endpoint.parse(server.address.url()), model.name, 30)
    requests = _requests(run, student)
    earlier, last = student.network.operations[:-1], student.network.layers[-1]
    shifted = replace(student.network, operations=(*earlier, replace(last, bias=last.bias + 1)))
    answering = 1

    def judge(place: int, reply: NamedTensors | Exception) -> bool:
        nonlocal answering
        expected, outcome = requests[place][1], "wrong"
        if isinstance(reply, Exception):
            outcome = "bad, refused" if expected is None and isinstance(reply, Refused) else "lost"
        elif expected is not None:
            shift = reply["logits"] - expected
            version = 1 + (shift.item(0) > 0.5)
            if np.abs(shift - (version - 1)).max() < 1e-2:
                outcome, answering = f"right, from version {version}", version
        outcomes[outcome] += 1
        return True

    written = [transport.written(request_of(tensors), ("logits",)) for tensors, _ in requests]
    senders = on_sockets(transport, written, judge)

    def send(many: int) -> None:
        records = senders(_CONNECTIONS, _STEP_SECONDS, np.zeros(many))
        outcomes["lost"] += sum(not answered for _, _, answered in records)

    def send_until(version: int) -> None:
        deadline = time.monotonic() + _STEP_SECONDS
        while answering != version:
            if time.monotonic() > deadline:
                raise RkdError(f"Version {version} never came to answer: {dict(outcomes)}.")
            send(_KINDS)

    with (
        tempfile.TemporaryDirectory(dir=model.parent.parent) as aside,
        ThreadPoolExecutor(1) as pool,
    ):
        Student(shifted, student.profile, memory=student.memory).save(Path(aside, "next"))
        for step in range(_STEPS):
            if step == _PUBLISH_AT:
                published = pool.submit(publish, Path(aside, "next"), model.parent, model.name)
            if step == _ROLL_BACK_AT:
                send_until(2)
                published.result().rename(Path(aside, "withdrawn"))
            send(count // _STEPS)
            memory.append(memory_mb(server))
        send_until(1)
    return {"outcomes": {"wrong": 0} | outcomes, "memory_mb": memory}


def _measure(run: Path) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        model = publish(run, Path(scratch, "models"), "student", backend="native").parent
        with running(model.parent, Address.unused(), find_triton()) as server:
            return soak(server, run, model, _REQUESTS)


def soaked(bench: Workbench) -> str:
    found = bench.once("soak", _measure, bench.payments_run())
    rows = [[what, f"{count:,}"] for what, count in sorted(found["outcomes"].items())]
    memory = ", ".join(f"{value:.1f}" for value in found["memory_mb"])
    table = format_table(["outcome", "requests"], rows)
    return f"{table}\n\nServer memory after each tenth, in MB: {memory}."
