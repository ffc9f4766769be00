"""`rkd bench RUN --url`: a served student under closed-loop and open-loop load."""

import itertools
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from rkd.base.arrays import Array
from rkd.base.errors import RkdError
from rkd.base.files import atomic_file
from rkd.report.machine import describe_machine
from rkd.report.timing import percentiles
from rkd.runtime.example_rows import sample_for
from rkd.runtime.student import Student
from rkd.serving.client import RemoteStudent

from .tables import format_table

Send = Callable[[int], bool]
"""Sends request number n, and says whether the answer was right."""
_OPEN_LOOP_SENDERS = 32
_RATES = (0.1, 0.25, 0.4, 0.55, 0.7, 0.85, 1.0)
"""As shares of the closed loop's best rate."""


def _run(send: Send, senders: int, seconds: float, schedule: Array | None) -> dict[str, Any]:
    numbers, began = itertools.count(), time.perf_counter()

    def sender(_: int) -> list[tuple[float, float, bool]]:
        records = []
        for number in numbers:
            now = due = time.perf_counter()
            if schedule is not None:
                if number >= len(schedule):
                    break
                due = began + schedule[number]
                time.sleep(max(0, due - now))
            elif now > began + seconds and number >= senders:
                break
            sent = time.perf_counter()
            # A request that is hopelessly late counts as an error, which bounds the run.
            good = sent < began + 3 * seconds + 1 and send(number)
            records.append((time.perf_counter() - due, sent - due, good))
        return records

    with ThreadPoolExecutor(senders) as pool:
        latency, lateness, good = np.array(
            list(itertools.chain(*pool.map(sender, range(senders))))
        ).T
    figures = {
        "requests_per_second": good.sum() / (time.perf_counter() - began),
        "errors": int((good == 0).sum()),
    }
    return (
        percentiles(1e6 * latency)
        | figures
        | {"sender_late_p99_us": float(np.percentile(1e6 * lateness, 99))}
    )


def closed_loop(send: Send, concurrency: int, seconds: float) -> dict[str, Any]:
    """Each sender waits for its reply, so this measures service time only."""
    return {"loop": "closed", "concurrency": concurrency} | _run(send, concurrency, seconds, None)


def open_loop(
    send: Send, rate: float, seconds: float, senders: int = _OPEN_LOOP_SENDERS
) -> dict[str, Any]:
    """Poisson arrivals, each timed from when it was due, so that a stall delays all it should."""
    schedule = (
        np.random.default_rng(0).exponential(1 / rate, max(1, round(rate * seconds))).cumsum()
    )
    return {"loop": "open", "offered_per_second": rate} | _run(send, senders, seconds, schedule)


def measure_load(
    run: Path,
    url: str,
    name: str,
    batch: int,
    concurrency: Sequence[int],
    seconds: float,
    budget_us: float,
) -> dict[str, Any]:
    if min(batch, *concurrency) < 1 or seconds <= 0:
        raise RkdError("--batch, --concurrency and --seconds must be above zero.")
    student = Student.load(run)
    sample, dense = sample_for(run, student), student.profile.get("density", 1) >= 0.5
    requests = [
        sample.take(n * batch, batch).call_arguments(dense)
        for n in range(max(1, min(256, len(sample) // batch)))
    ]
    expected = [student.logits(*arguments).argmax(axis=1) for arguments in requests]
    with RemoteStudent(url, name) as remote:
        if (
            np.mean(
                [
                    remote.logits(*arguments).argmax(axis=1) == right
                    for arguments, right in zip(requests, expected, strict=True)
                ]
            )
            < 0.95
        ):
            raise RkdError(f"The model {name!r} at {url} does not give the answers of {run}.")
        first = [remote.logits(*arguments) for arguments in requests]

        def send(number: int) -> bool:
            number %= len(requests)
            try:
                return bool(np.abs(remote.logits(*requests[number]) - first[number]).max() < 0.1)
            except RkdError:
                return False

        results = [closed_loop(send, senders, seconds) for senders in concurrency]
        best = max(row["requests_per_second"] for row in results)
        results += [open_loop(send, share * best, seconds) for share in _RATES if best]
    within = [
        row["requests_per_second"]
        for row in results
        if row["loop"] == "open" and row["p99_us"] <= budget_us and not row["errors"]
    ]
    described = {
        "url": url,
        "model": name,
        "batch": batch,
        "includes": "client encoding and transport",
        "rows": "the run's own" if sample.real else "synthetic",
    }
    return (
        described
        | {
            "p99_budget_us": budget_us,
            "highest_rate": max(within, default=None),
            "results": results,
        }
        | describe_machine()
    )


def format_load(report: dict[str, Any]) -> str:
    rows = [
        [
            f"closed, {row['concurrency']} at once"
            if row["loop"] == "closed"
            else f"open, {row['offered_per_second']:,.0f}/s",
            *(
                f"{row[key]:,.0f}"
                for key in (
                    "requests_per_second",
                    "p50_us",
                    "p90_us",
                    "p99_us",
                    "sender_late_p99_us",
                    "samples",
                    "errors",
                )
            ),
        ]
        for row in report["results"]
    ]
    table = format_table(
        [
            "load",
            "requests/s",
            "p50 us",
            "p90 us",
            "p99 us",
            "sent late p99 us",
            "samples",
            "errors",
        ],
        rows,
    )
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
