"""The contents of a memory, apart from the weights, and the kernel that reads and changes them."""

import ctypes
import hashlib
import threading
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from rkd.base.arrays import Array, Matrix, is_sparse
from rkd.base.errors import RkdError
from rkd.student import saved_format
from rkd.student.keys import NO_NODE
from rkd.student.operations import Recall

from . import layout as statuses
from . import memory_layout as layout
from . import native
from .block import Block
from .memory_plan import entry_words, lookup_record, pack_rules, record_sizes, scratch_bytes
from .roster import Roster
from .secret import other_secret, secret

MEMORY_FILES = "memory.json", "memory.safetensors"


class RefusedRow(RkdError):
    """A row's time is missing, too old or too far ahead. The memory is as it was."""

    def __init__(self, row: int, why: str) -> None:
        super().__init__(row, why)
        self.row, self.why = row, why

    def __str__(self) -> str:
        return f"Row {self.row + 1} {self.why}"


@contextmanager
def numbered(rows: Array) -> Iterator[None]:
    """For entries that are some of the user's rows, in another order: name the user's row.

    An event of another table has -1.
    """
    try:
        yield
    except RefusedRow as error:
        if rows[error.row] < 0:
            raise RkdError(f"An event {error.why}") from None
        raise RefusedRow(int(rows[error.row]), error.why) from None


@cache
def _operate() -> Any:
    return native.FOUR_WORDS(native.address_of("memory.operate", native.LIVE, native.CALL))


class MemoryState:
    """Safe to use from many threads. `saved` is what `described` gave; without, it starts empty.

    Rows come as *entries*, float64 `[rows, words]`, which `entries` makes.
    """

    def __init__(
        self, recall: Recall, saved: tuple[Mapping[str, Any], Mapping[str, Array]] | None = None
    ) -> None:
        self._state, self._rules = np.zeros((), layout.STATE), list[Array]()
        self.serve(recall)
        self._turn, self._scratch = threading.Lock(), np.zeros(scratch_bytes(self.memory), np.uint8)
        self._shelves = np.zeros(len(sizes := record_sizes(self.memory)), layout.SHELF)
        self._shelves["size"] = sizes
        self._first_lookup = len(sizes) - 2 - len(self.memory.lookups)
        self.address: int = self._state.ctypes.data
        for name in "shelves", "scratch":
            self._state[name] = getattr(self, f"_{name}").ctypes.data
        for name in layout.CLOCKS:
            self._state[name] = layout.NEVER
        halves = np.frombuffer(bytes.fromhex(secret()), ">i8")
        self._state["secret_low"], self._state["secret_high"] = halves
        self._waiting = np.empty((0, entry_words(self.memory)))
        self._mapped: dict[int, Array] = {}
        self.roster = Roster()
        weakref.finalize(self, _release, self._state, self._shelves, self._rules).atexit = False
        if saved:
            self._restore(*saved)

    @property
    def clock(self) -> float | None:
        """The time of the latest event or label, if there has been any."""
        latest = max(float(self._state["last_event"]), float(self._state["last_label"]))
        return latest if latest > layout.NEVER else None

    @property
    def last_event(self) -> float:
        return float(self._state["last_event"])

    def fed(self, table: int) -> Array:
        """A table's clocks, as `memory_layout` lists them."""
        return np.array([self._state[name] for name in layout.FED[table]])

    @property
    def horizon(self) -> float:
        """The ids of events and labels from before this time may have been forgotten."""
        return max(float(self._state["horizon"]), self._faded)

    @property
    def _faded(self) -> float:
        return self.last_event - self.memory.lifetime - self.memory.lateness

    @property
    def no_entries(self) -> Array:
        return self._waiting[:0]

    @property
    def shelf_bytes(self) -> Array:
        return np.asarray(self._shelves["count"] * self._shelves["size"])

    @property
    def counts(self) -> dict[str, int]:
        """The records held, the labels waiting for their time, and what has been given so far."""
        held = {
            "values": self._shelves["count"][:-2].sum(),
            "waiting": self._state["waiting_count"],
        }
        return {
            name: int(n)
            for name, n in (held | {c: self._state[c] for c in layout.COUNTERS}).items()
        }

    def entries(
        self, x: Matrix, links: Array, times: Array, ids: Array | None = None, table: int = 0
    ) -> Array:
        """From a table's features, int64 link keys `[rows, links]`, and the keys of its ids."""
        entries = np.full((len(times), entry_words(self.memory)), np.nan)
        entries[:, layout.TIME] = times + 0.0  # a time is part of an id's key, so -0 must be 0
        entries.view(np.int64)[:, layout.ID] = NO_NODE if ids is None else ids
        parts = (x.indptr, x.indices, x.data) if is_sparse(x) else _as_csr(x)
        kinds = np.int32, np.int32, np.float32, np.int64
        arrays = map(np.ascontiguousarray, (*parts, links), kinds)
        given = dict(zip(("indptr", "indices", "values", "links"), arrays, strict=True))
        self._run(layout.PREPARE, entries, table=table, **given)
        return entries

    def labelled(self, entries: Array, targets: Array, known_at: Array | float) -> Array:
        """A copy of `entries` with the head's `targets` as their labels."""
        labelled = entries.copy()
        labelled[:, layout.KNOWN_AT] = known_at
        labelled[:, -len(self.memory.outputs) :] = self.memory.label_code(targets)
        return labelled

    def recalled(self, entries: Array, observe: int = False, asked: Array | None = None) -> Array:
        """float32 `[asked, recall.width]`, for the entries at those places or else for all.

        With `observe`, each is then remembered, in turn. That may also be `OTHER_TABLES`.
        """
        recalled = np.empty(
            (len(entries if asked is None else asked), self.recall.width), np.float32
        )
        places = np.full(0 if asked is None else len(entries), -1)
        if asked is not None:
            places[asked] = np.arange(len(asked))
        with self._locked():
            self._run(
                layout.EVENTS,
                entries,
                recalled=recalled,
                observes=observe,
                places=0 if asked is None else places,
            )
        return recalled

    def observe(self, entries: Array, lenient: bool = False) -> None:
        """If `lenient`, no row is too old, and one from before the kept ids counts as a repeat."""
        with self._locked():
            self._run(layout.EVENTS, entries, observes=True, lenient=lenient)

    def observe_labels(self, labelled: Array) -> None:
        """They are heard from their times on, and the clock moves on to those."""
        with self._locked():
            self._run(layout.LABELS, labelled)

    def expect_labels(self, labelled: Array) -> None:
        """Each waits until an event or a label that is observed shows that its time has come."""
        with self._locked():
            waiting = np.r_[self._still_waiting(), labelled]
            self._wait_for(waiting[np.argsort(waiting[:, layout.KNOWN_AT], kind="stable")])

    def taken_waiting(self) -> Array:
        """The labels that were expected, and now are not."""
        with self._locked():
            waiting = self._still_waiting().copy()
            self._wait_for(self.no_entries)
        return waiting

    def hidden(self, keys: Array) -> Array:
        """The keys under which it holds these linked values. They depend on the secret."""
        keys = np.array(keys, np.int64).ravel()
        self._run(layout.HIDE, count=len(keys), links=keys)
        return keys

    @property
    def fingerprint(self) -> int:
        """Tells one secret from another, and reveals neither."""
        return int(self.hidden(np.zeros(1))[0])

    def forget(self, keys: Array) -> int:
        """Erase the records of these linked values and of their pairs, and say how many."""
        with self._locked():
            self.roster.keep(lambda named: ~np.isin(named, keys))
            hidden = self.hidden(keys)
            return int(self._run(layout.FORGET, count=len(hidden), links=hidden)["erased"])

    def held(self, lookup: int | None = None) -> Array:
        """The `hidden` keys of all its records, or of that lookup's."""
        shelves = range(len(self._shelves) - 2) if lookup is None else [self._first_lookup + lookup]
        with self._locked():
            parts = [
                part[:, : layout.HEADER.itemsize] for n in shelves for part in self._records(n)
            ]
            headers = np.concatenate(parts).view(layout.HEADER)[:, 0]
        return np.asarray(headers["key"][headers["touched"] >= max(self._faded, layout.NEVER / 2)])

    def known_values(self) -> tuple[list[str], Array]:
        """Those of the roster that it still has a record for, with their keys."""
        return self.roster.keep(lambda keys: np.isin(self.hidden(keys), self.held()))

    def set_lookup(self, number: int, keys: Array, x: Matrix) -> None:
        """Replace a lookup's rows by these, whose keys are distinct."""
        lookup = self.memory.lookups[number]
        records = np.zeros(len(keys), lookup_record(lookup))
        records["key"], records["touched"] = self.hidden(keys), -layout.NEVER
        records["amounts"] = lookup.records(x)
        words = records.view(np.int64).reshape(len(keys), records.itemsize // 8)
        with self._locked():
            self._map({self._first_lookup + number: words})

    def emptied(self) -> "MemoryState":
        """A new memory, which has these lookups and has heard nothing."""
        state, shelves = MemoryState(self.recall), range(self._first_lookup, len(self._shelves) - 2)
        state.roster = self.roster.copy()
        with self._locked():
            state._map({n: np.concatenate(self._records(n)).view(np.int64) for n in shelves})
        return state

    def described(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """A copy of all that it holds, as JSON and tensors."""
        self.known_values()
        with self._locked():
            self._run(layout.TIDY)
            shelves = range(len(self._shelves))
            tensors = {
                f"shelf.{n}": np.concatenate(self._records(n)).view(np.int64) for n in shelves
            }
            tensors["waiting"] = self._still_waiting().view(np.int64).copy()
            numbers = {n: self._state[n].item() for n in (*layout.COUNTERS, *layout.CLOCKS)}
        tensors["roster"] = self.roster.sealed()
        numbers = {name: number for name, number in numbers.items() if number != layout.NEVER}
        return numbers | {"fingerprint": self.fingerprint}, tensors

    def save(self, folder: Path) -> None:
        description, tensors = self.described()
        saved_format.write(folder, "memory", description | {"rules": self._digest}, tensors)

    @classmethod
    def load(cls, folder: Path, recall: Recall) -> "MemoryState":
        """Large records stay on disk until they change."""
        description, tensors = saved_format.read(folder, "memory", mapped=True)
        state = cls(recall)
        if description["rules"] != state._digest:
            raise RkdError(f"The memory in {folder} belongs to another student.")
        state._restore(description, tensors)
        return state

    @property
    def _digest(self) -> str:
        """Of all that gives its records their meaning."""
        memory = self.memory
        parts = [memory.half_lives, memory.numbers, memory.outputs, *vars(memory.scaling).values()]
        parts += [
            array for one in memory.subjects for array in (one.roles, one.numbers, one.priors)
        ]
        for table in memory.tables:
            parts += [
                table.heard,
                table.numbers,
                table.joined,
                table.half_lives,
                table.scaling.scale,
            ]
        parts += [array for one in memory.lookups for array in (one.features, one.scaling.scale)]
        return hashlib.sha256(b"".join(part.tobytes() for part in parts)).hexdigest()

    def serve(self, recall: Recall) -> None:
        """Give these readings of its records. This is for before any student has it."""
        pack_rules(block := Block(), recall)
        self.recall, self.memory, self._rules[:] = recall, recall.memory, [block.joined()]
        self._state["rules"] = self._rules[0].ctypes.data

    def copy(self) -> "MemoryState":
        return MemoryState(self.recall, self.described())

    def __reduce__(self) -> tuple[Any, ...]:
        return MemoryState, (self.recall, self.described())

    def _restore(self, description: Mapping[str, Any], tensors: Mapping[str, Array]) -> None:
        """Raises ValueError, with a clause saying why, if they do not fit this memory."""
        if description["fingerprint"] != self.fingerprint:
            raise other_secret()
        for name in (*layout.COUNTERS, *layout.CLOCKS):
            self._state[name] = description.get(name, self._state[name])
        self.roster = Roster(tensors["roster"])
        widths = [*self._shelves["size"] // 8, self._waiting.shape[1]]
        names = [*(f"shelf.{n}" for n in range(len(self._shelves))), "waiting"]
        *shelves, waiting = arrays = [
            np.require(tensors[name], None, ["C", "W", "A"]) for name in names
        ]
        if any(
            a.dtype != np.int64 or a.shape[1:] != (w,) for a, w in zip(arrays, widths, strict=True)
        ):
            raise ValueError("its records do not fit its student")
        self._wait_for(waiting.view(np.float64))
        self._map(dict(enumerate(shelves)))

    def _map(self, shelves: dict[int, Array]) -> None:
        """Make these int64 `[records, words]` all that their shelves hold."""
        for number, records in shelves.items():
            self._shelves["mapped"][number] = records.ctypes.data
            self._shelves["mapped_count"][number] = self._shelves["count"][number] = len(records)
        self._mapped |= shelves
        self._run(layout.TIDY)

    def _still_waiting(self) -> Array:
        return self._waiting[len(self._waiting) - int(self._state["waiting_count"]) :]

    def _wait_for(self, entries: Array) -> None:
        self._waiting = entries
        self._state["waiting"], self._state["waiting_count"] = entries.ctypes.data, len(entries)

    def _records(self, number: int) -> list[Array]:
        """Views of a shelf's two parts, as uint8 `[records, size]`. Hold the lock."""
        shelf = self._shelves[number]
        mapped, size = min(int(shelf["count"]), int(shelf["mapped_count"])), int(shelf["size"])
        parts = (shelf["mapped"], mapped), (shelf["extra"], int(shelf["count"]) - mapped)
        buffers = (
            (ctypes.c_uint8 * (count * size)).from_address(int(at) or self.address)
            for at, count in parts
        )
        return [np.ctypeslib.as_array(buffer).reshape(-1, size) for buffer in buffers]

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Callers wait for each other asleep, and spin only for those inside the kernel."""
        with self._turn:
            _operate()(self.address, layout.LOCK, 0, 0)
            try:
                yield
            finally:
                _operate()(self.address, layout.UNLOCK, 0, 0)

    def _run(self, operation: int, entries: Array | None = None, **fields: Array | int) -> Array:
        """Gives the feed as the kernel left it."""
        feed = np.zeros((), layout.FEED)
        if entries is not None:
            assert entries.flags.c_contiguous and entries.shape[1] == self._waiting.shape[1]
            feed["count"], feed["entries"] = len(entries), entries.ctypes.data
        for name, value in fields.items():
            feed[name] = value.ctypes.data if isinstance(value, np.ndarray) else value
        status = _operate()(self.address, operation, feed.ctypes.data, 0)
        if status == statuses.NO_MEMORY:
            raise MemoryError("The student's memory cannot grow any further.")
        if status and entries is not None:
            self._state["refused"] += bool(feed["observes"]) or operation == layout.LABELS
            row = int(feed["failed"])
            word = layout.KNOWN_AT if operation == layout.LABELS else layout.TIME
            raise RefusedRow(row, self._refusal(status, float(entries[row, word])))
        return feed

    def written(self, time: float) -> str:
        """A time as messages give it."""
        if self.memory.dated and abs(time) < _LAST_DATE:
            return str(np.datetime64(int(time), "s")).replace("T", " ")
        return f"{time:.15g}"

    def _refusal(self, status: int, time: float) -> str:
        if status == statuses.NO_TIME:
            return "has no time, and a student with a memory needs one."
        clock = self.written(self.memory.end if self.clock is None else self.clock)
        where = f"is dated {self.written(time)}, and the memory's clock is at {clock}."
        if status == statuses.TOO_FAR_AHEAD:
            return f"{where} That is too far ahead to be true. Nothing was changed."
        return (
            f"{where} The row is too old: it would hear its own future. Nothing was changed. "
            "`rkd replay` answers past rows as of their own times."
        )


_LAST_DATE = 2.5e11


def _as_csr(x: Array) -> tuple[Array, Array, Array]:
    rows, width = x.shape
    return np.arange(rows + 1) * width, np.tile(np.arange(width, dtype=np.int32), rows), x.ravel()


def _release(state: Array, shelves: Array, rules: list[Array]) -> None:
    if shelves["index"].any():
        _operate()(state.ctypes.data, layout.RELEASE, 0, 0)
