"""`rkd bench RUN --url`: a served student under closed-loop and open-loop load."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from rkd.base.arrays import Array
from rkd.base.errors import RkdError
from rkd.base.files import atomic_file
from rkd.export.samples import sample_for
from rkd.report.machine import describe_machine
from rkd.runtime.schema import NamedTensors
from rkd.runtime.student import Student
from rkd.serving.client import RemoteStudent
from rkd.serving.over_http import Http
from rkd.serving.protocol import Endpoint, Request, request_of
from rkd.serving.served_student import ServedStudent

from .senders import MOST_SENDERS, Senders, closed_loop, on_sockets, on_threads, open_loop
from .tables import format_table

_RATES = (0.1, 0.25, 0.4, 0.55, 0.7, 0.85, 1.0)
"""As shares of the closed loop's best rate."""
_TOLERANCE, _MOST_RELATIVE_ERROR = 0.1, 0.1
"""How far a logit may be from the server's first answer; and those, on average, from the run's."""
_COLUMNS = {
    "requests_per_second": "requests/s",
    "p50_us": "p50 us",
    "p90_us": "p90 us",
    "p99_us": "p99 us",
    "sender_late_p99_us": "sent late p99 us",
    "samples": "samples",
    "errors": "errors",
}


def request_for(served: ServedStudent, x: Any, neighbors: Any) -> Request | None:
    """What `rkd.connect` sends for a call, if that is one request."""
    if request := served.plain_row(x, neighbors):
        return request
    parts = list(served.rows(x, neighbors).requests(served.max_batch, served.pad_to, served.most))
    return request_of(parts[0][1]) if len(parts) == 1 else None


def _senders(remote: RemoteStudent, calls: list[tuple[Any, ...]]) -> tuple[Senders, str]:
    """With what their times include."""
    transport, requests = remote.transport, [request_for(remote.served, *call) for call in calls]
    if isinstance(transport, Http) and all(requests):
        sent = [request for request in requests if request]
        first = [transport.infer(request, ("logits",))["logits"] for request in sent]
        exact = [logits.tobytes() for logits in first]

        def judge(place: int, reply: NamedTensors | Exception) -> bool:
            return not isinstance(reply, Exception) and (
                reply["logits"].tobytes() == exact[place] or _close(reply["logits"], first[place])
            )

        written = [transport.written(request, ("logits",)) for request in sent]
        return on_sockets(transport, written, judge), "transport"
    first = [remote.logits(*call) for call in calls]

    def send(number: int) -> bool:
        try:
            return _close(remote.logits(*calls[number % len(calls)]), first[number % len(calls)])
        except RkdError:
            return False

    return on_threads(send), "client encoding and transport, on Python threads"


def _close(logits: Array, expected: Array) -> bool:
    return logits.shape == expected.shape and bool(np.abs(logits - expected).max() < _TOLERANCE)


def measure_load(
    run: Path,
    url: str,
    name: str,
    batch: int,
    concurrency: Sequence[int],
    seconds: float,
    budget_us: float,
) -> dict[str, Any]:
    if min(batch, *concurrency) < 1 or seconds <= 0 or max(concurrency) > MOST_SENDERS:
        raise RkdError(
            f"--batch and --seconds must be above zero, and --concurrency 1 to {MOST_SENDERS}."
        )
    student, endpoint = Student.load(run), Endpoint.parse(url)
    sample = sample_for(run, student)
    sparse = sample.cells is None and student.profile.get("density", 1) < 0.5
    calls = [
        rows.call_arguments(dense=False) if sparse else rows.user_call()
        for rows in sample.batches(batch)
    ]
    with RemoteStudent(url, name) as remote:
        ours, theirs = (
            np.vstack([one.logits(*call) for call in calls]) for one in (student, remote)
        )
        most = _MOST_RELATIVE_ERROR * np.abs(ours).mean()
        if ours.shape != theirs.shape or np.abs(ours - theirs).mean() > most:
            raise RkdError(f"The model {name!r} at {endpoint} does not give the answers of {run}.")
        senders, includes = _senders(remote, calls)
        results = [closed_loop(senders, count, seconds) for count in concurrency]
        best = max(row["requests_per_second"] for row in results)
        results += [open_loop(senders, share * best, seconds) for share in _RATES if best]
    within = [
        row["requests_per_second"]
        for row in results
        if row["loop"] == "open" and row["p99_us"] <= budget_us and not row["errors"]
    ]
    return {
        "url": str(endpoint),
        "model": name,
        "batch": batch,
        "includes": includes,
        "rows": "the run's own" if sample.real else "synthetic",
        "p99_budget_us": budget_us,
        "highest_rate": max(within, default=None),
        "results": results,
    } | describe_machine()


def format_load(report: dict[str, Any]) -> str:
    rows = [
        [
            f"closed, {row['concurrency']} at once"
            if row["loop"] == "closed"
            else f"open, {row['offered_per_second']:,.0f}/s",
            *(f"{row[key]:,.0f}" for key in _COLUMNS),
        ]
        for row in report["results"]
    ]
    table = format_table(["load", *_COLUMNS.values()], rows)
    rate = (
        f"{report['highest_rate']:,.0f} requests/s"
        if report["highest_rate"]
        else "none of those tried"
    )
    budget = f"p99 within {report['p99_budget_us'] / 1e3:g} ms, at batch {report['batch']}"
    return f"{table}\n\nHighest open-loop rate with {budget}: {rate}."


def plot_load(report: dict[str, Any], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure((6.4, 4), layout="constrained")
    axes = figure.subplots()
    for loop, colour in (("closed", "C0"), ("open", "C1")):
        rows = [row for row in report["results"] if row["loop"] == loop]
        for rank, style in ((50, "o-"), (99, "s--")):
            points = [(row["requests_per_second"], row[f"p{rank}_us"] / 1e3) for row in rows]
            axes.plot(*zip(*points, strict=True), style, color=colour, label=f"{loop} loop p{rank}")
    axes.axhline(report["p99_budget_us"] / 1e3, color="grey", linestyle=":", label="p99 budget")
    axes.set(
        xlabel=f"requests a second (batch {report['batch']})",
        ylabel="latency (ms)",
        yscale="log",
        xlim=(0, None),
    )
    axes.legend()
    with atomic_file(path) as partial:
        figure.savefig(partial, dpi=110)
