"""`rkd follow`: feed a served memory from a Valkey or Redis stream.

The server saves its position in the stream with each change, and takes a change only if it is at
the position that the change follows. So this keeps no state, and every entry counts once.
"""

import json
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote, urlsplit

import numpy as np

from rkd.base.errors import RkdError, require
from rkd.runtime.schema import NamedTensors
from rkd.runtime.timed_rows import label_times_given
from rkd.student.encoding import time_of

from . import memory_requests
from . import memory_tensors as names
from .client import CannotRemember, RemoteStudent
from .memory_tensors import Receipt
from .protocol import Refused, request_of
from .request_rules import BAD_CELL, REFUSED_ROW

_MOST_ENTRIES, _MOST_SET_ASIDE, _WAIT_SECONDS = 1024, 10_000, 1


class CannotFollow(RkdError):
    """Trying again would not help."""


@dataclass(frozen=True)
class _Entry:
    id: bytes
    kind: str
    """A name of the fields, or "bad"."""
    time: float = 0.0
    row: Any = None
    """Or for a bad entry, what is wrong with it."""
    label: Any = None
    at: Any = None
    table: str | None = None


def _json_or_text(text: str) -> Any:
    return json.loads(text) if text.lstrip().startswith("[") else text


class Follower:
    def __init__(self, stream_url: str, remote: RemoteStudent) -> None:
        parts, self._remote = urlsplit(stream_url), remote
        self._stream = unquote(parts.path.removeprefix("/"))
        if parts.scheme not in ("redis", "rediss") or not parts.hostname or not self._stream:
            raise CannotFollow("Name the stream as redis://HOST:PORT/STREAM, or with rediss://.")
        self._redis = require("redis", "follow").Redis.from_url(
            parts._replace(path="").geturl(), socket_timeout=30 * _WAIT_SECONDS, protocol=2
        )
        self._encoding = remote.remembering()

    def step(self) -> int:
        """Send the entries that the server lacks, up to a batch, or else wait a second for some."""
        at = self._remote.receipt()
        last = f"{at.stream_time}-{at.stream_part}"
        if not self._redis.xread({self._stream: last}, count=1, block=1000 * _WAIT_SECONDS):
            return 0
        together = self._redis.pipeline().xinfo_stream(self._stream)
        info, read = together.xrange(self._stream, f"({last}", count=_MOST_ENTRIES).execute()
        entries = [self._parsed(*entry) for entry in read]
        number = max(at.stream_number, info["entries-added"] - info["length"])
        if number > at.stream_number and entries and not _table_covers(at, entries[0]):
            raise CannotFollow(
                f"The stream {self._stream!r} was trimmed of entries that this server has not "
                "had. Serve a student of more recent rows on a new state folder."
            )
        after = at.stream_number
        for run in _runs(entries, self._remote.served.max_batch):
            self._send(run, after, number)
            after = number = number + len(run)
        return len(entries)

    def _parsed(self, entry_id: bytes, given: dict[bytes, bytes]) -> _Entry:
        try:
            fields = {name.decode(): value.decode() for name, value in given.items()}
            table = fields.get("table")
            own = self._encoding.timed[self._encoding.table_number(table)]
            if table is not None and fields.keys() & {"label", "forget"}:
                raise RkdError("An event of another table has no label, and erases nothing.")
            row = json.loads(fields.get("forget") or fields.get("row", "null"))
            if not isinstance(row, dict):
                raise RkdError("It needs a field row or forget, holding a JSON object.")
            if "forget" in fields:
                return _Entry(entry_id, "forget", row=row)
            if missing := [c.name for c in own.columns if c.name not in row]:
                raise RkdError(f"Its row has no column {missing[0]!r}.")
            cells = (np.array(c.typed(row[c.name])) for c in own.time_columns)
            when = float(time_of(*cells))
            if "label" not in fields:
                return _Entry(entry_id, "row", when, row, table=table)
            label, at = _json_or_text(fields["label"]), fields.get("at")
            when = when if at is None else label_times_given(at, np.array([when]), own)[0]
            return _Entry(entry_id, "label" if at is None else "label at", when, row, label, at)
        except (RkdError, ValueError, RecursionError) as error:
            return _Entry(entry_id, "bad", np.inf, str(error))

    def _change(self, run: list[_Entry]) -> memory_requests.Change:
        first, rows, encoding = run[0], [entry.row for entry in run], self._encoding
        if first.kind == "bad":
            raise RkdError(first.row)
        if first.kind == "forget":
            return memory_requests.erasures(first.row, encoding)
        if first.kind == "row":
            return memory_requests.events(rows, encoding, first.table)
        at = None if first.at is None else [entry.at for entry in run]
        labels = [entry.label for entry in run]
        return memory_requests.labels(rows, labels, at, encoding, self._remote.head)

    def _send(self, run: list[_Entry], after: int, number: int) -> None:
        """The entries that follow the stream's `number`, to a server that is at `after`."""
        position = [after, *map(int, run[-1].id.split(b"-")), number + len(run)]
        try:
            parts = list(self._change(run).requests(self._remote.served.max_batch))
            if len(parts) != 1 or len(parts[0][0]) < len(run):
                raise RkdError("It holds no value, or more than one request takes.")
        except RkdError as error:
            problem = str(error)
        else:
            try:
                return self._move(parts[0][1], position)
            except Refused as error:
                if not (REFUSED_ROW.search(problem := str(error)) or BAD_CELL.search(problem)):
                    raise  # such as from a model that is loading
        if len(run) > 1:
            half = len(run) // 2
            self._send(run[:half], after, number)
            return self._send(run[half:], number + half, number + half)
        aside = {"id": run[0].id, "problem": problem[:500].encode(errors="replace")}
        self._redis.xadd(f"{self._stream}:refused", aside, maxlen=_MOST_SET_ASIDE)
        print(f"Entry {run[0].id.decode()} is set aside.", file=sys.stderr, flush=True)
        return self._move({}, position)

    def _move(self, tensors: NamedTensors, position: list[int]) -> None:
        rows = max(map(len, tensors.values()), default=1)
        tensors = {name: tensor for name, tensor in tensors.items() if name != names.ONCE}
        tensors[names.POSITION] = np.tile(np.array(position, np.uint64).view(np.int64), (rows, 1))
        self._remote.transport.infer(request_of(tensors), (names.RECEIPT,))


def _table_covers(at: Receipt, first: _Entry) -> bool:
    """Whether a server that has followed nothing yet knows of all before a stream's first entry."""
    return not at.stream_number and first.kind != "forget" and first.time < at.clock + 1


def _runs(entries: list[_Entry], most: int) -> Iterator[list[_Entry]]:
    """Those of one kind in order of time, which count in one request as they would one by one."""
    run: list[_Entry] = []
    for entry in entries:
        joins = run and (run[-1].kind, run[-1].table) == (entry.kind, entry.table)
        joins = joins and run[-1].time <= entry.time
        if run and (not joins or len(run) == most or entry.kind in ("bad", "forget")):
            yield run
            run = []
        run.append(entry)
    if run:
        yield run


def follow(stream_url: str, url: str, name: str) -> None:
    """Until interrupted. It waits for a server or a stream that cannot be reached."""
    passing, said, follower = (RkdError, require("redis", "follow").RedisError), "", None
    while True:
        try:
            follower = follower or Follower(stream_url, RemoteStudent(url, name))
            follower.step()
            said = ""
        except (CannotFollow, CannotRemember):
            raise
        except passing as error:
            if str(error) != said:
                print(f"Waiting to try again: {error}", file=sys.stderr, flush=True)
            said = str(error)
            time.sleep(_WAIT_SECONDS)
