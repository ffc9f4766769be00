"""Sending requests in a closed or an open loop, and timing each."""

import http.client
import itertools
import select
import socket
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol

import numpy as np

from rkd.base.arrays import Array
from rkd.base.errors import RkdError
from rkd.report.timing import percentiles
from rkd.runtime.schema import NamedTensors
from rkd.serving.over_http import Http

MOST_SENDERS = 512
"""Keeps the sockets' numbers within what `select` takes."""
_OPEN_LOOP_SENDERS, _SILENT_SECONDS = 32, 30
Exchange = tuple[float, float, bool]
"""A request's seconds from when it was due to its reply and to its sending; and if it was right."""


class Senders(Protocol):
    def __call__(self, count: int, seconds: float, schedule: Array | None) -> list[Exchange]:
        """`count` at once, for `seconds`; or else each at its time in `schedule`.

        A request that is hopelessly late counts as an error, which bounds the run.
        """


def _latest(began: float, seconds: float) -> float:
    return began + 3 * seconds + 1


def on_threads(send: Callable[[int], bool]) -> Senders:
    """`send(n)` makes request number n, and says whether the answer was right."""

    def run(count: int, seconds: float, schedule: Array | None) -> list[Exchange]:
        numbers, began = itertools.count(), time.perf_counter()

        def sender(_: int) -> list[Exchange]:
            records = []
            for number in numbers:
                now = due = time.perf_counter()
                if schedule is not None:
                    if number >= len(schedule):
                        break
                    due = began + schedule[number]
                    time.sleep(max(0, due - now))
                elif now > began + seconds and number >= count:
                    break
                sent = time.perf_counter()
                good = sent < _latest(began, seconds) and send(number)
                records.append((time.perf_counter() - due, sent - due, good))
            return records

        with ThreadPoolExecutor(count) as pool:
            return list(itertools.chain(*pool.map(sender, range(count))))

    return run


def on_sockets(
    transport: Http,
    requests: Sequence[bytes],
    judge: Callable[[int, NamedTensors | Exception], bool],
) -> Senders:
    """Go round requests that are written already, on one thread, which outpaces a server.

    `judge` is given a request's place, and its outputs or error.
    """

    def run(count: int, seconds: float, schedule: Array | None) -> list[Exchange]:
        idle, clock = [transport.connect() for _ in range(count)], time.perf_counter
        busy: dict[socket.socket, tuple[int, float, float]] = {}
        records, number, began = list[Exchange](), 0, clock()
        times = [] if schedule is None else (began + schedule).tolist()
        stop = began + seconds if schedule is None else _latest(began, seconds)
        try:
            while True:
                now = clock()
                more = now < stop and (schedule is None or number < len(times))
                due = times[number] if more and times else now
                if more and idle and due <= now:
                    connection, place = idle.pop(), number % len(requests)
                    busy[connection], number = (place, due, now), number + 1
                    connection.sendall(requests[place])
                    continue
                if not more and not busy:
                    break
                wait = due - now if more and idle else _SILENT_SECONDS
                ready = select.select(busy, (), (), wait)[0]
                if not ready and wait == _SILENT_SECONDS:
                    break
                for connection in ready:
                    reply, kept = _reply(transport, connection)
                    place, due, sent = busy.pop(connection)
                    idle.append(kept)
                    records.append((clock() - due, sent - due, judge(place, reply)))
        finally:
            for connection in (*idle, *busy):
                connection.close()
        unanswered = [due for _, due, _ in busy.values()] + times[number:]
        return records + [(clock() - due, clock() - due, False) for due in unanswered]

    return run


def _reply(
    transport: Http, connection: socket.socket
) -> tuple[NamedTensors | Exception, socket.socket]:
    """With the connection to use next."""
    try:
        return transport.read_outputs(connection), connection
    except RkdError as error:
        return error, connection
    except (OSError, http.client.HTTPException) as error:
        connection.close()
        return error, transport.connect()


def _figures(
    senders: Senders, count: int, seconds: float, schedule: Array | None
) -> dict[str, Any]:
    began = time.perf_counter()
    records = senders(count, seconds, schedule)
    elapsed = time.perf_counter() - began
    latency, lateness, good = np.array(records).T
    return percentiles(1e6 * latency) | {
        "requests_per_second": good.sum() / elapsed,
        "errors": int((good == 0).sum()),
        "sender_late_p99_us": float(np.percentile(1e6 * lateness, 99)),
    }


def closed_loop(senders: Senders, concurrency: int, seconds: float) -> dict[str, Any]:
    """Each sender waits for its reply, so this measures service time only."""
    figures = _figures(senders, concurrency, seconds, None)
    return {"loop": "closed", "concurrency": concurrency} | figures


def open_loop(
    senders: Senders, rate: float, seconds: float, count: int = _OPEN_LOOP_SENDERS
) -> dict[str, Any]:
    """Poisson arrivals, each timed from when it was due, so that a stall delays all it should."""
    gaps = np.random.default_rng(0).exponential(1 / rate, max(1, round(rate * seconds)))
    figures = _figures(senders, count, seconds, gaps.cumsum())
    return {"loop": "open", "offered_per_second": rate} | figures
