"""One model's log as `rkd serve` looks after it. `native/log_layout.py` describes the files."""

import mmap
import os
import threading
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from rkd.base.arrays import Array
from rkd.base.errors import RkdError
from rkd.runtime.memory_layout import NEVER
from rkd.student.keys import NO_NODE

from ..native import log_layout as layout
from ..native.log_layout import ENTRY, HEAD, KEPT, KEPT_AT, SEGMENT_STEP, SLOT_BYTES

SEGMENT_BYTES = 16 << 20
_ERASED_SLOT = np.array([NO_NODE, ~NO_NODE], np.int64).tobytes()


class Entry(NamedTuple):
    start: int
    end: int
    kind: int
    latest: float
    keys: list[int]


def sync_path(path: Path) -> None:
    """Get a file, or a folder's list of names, onto the disk."""
    handle = os.open(path, os.O_RDONLY)
    try:
        os.fsync(handle)
    finally:
        os.close(handle)


def _checksum(kept: Array) -> int:
    return zlib.crc32(kept.tobytes()[:-8])


def _entry(data: memoryview, position: int, after: int) -> Entry | None:
    """The one that `data` starts with, if it is whole."""
    if len(data) < ENTRY.itemsize:
        return None
    header = dict(zip(ENTRY.names or (), np.ndarray((), ENTRY, data).item(), strict=True))
    size = header["size"]
    rows_start = ENTRY.itemsize + header["rows"] * header["links"] * SLOT_BYTES
    if not ENTRY.itemsize <= rows_start <= size <= len(data) or after not in (0, header["after"]):
        return None
    if header["checksum"] != zlib.crc32(
        data[rows_start:size], zlib.crc32(data[8 : ENTRY.itemsize])
    ):
        return None
    slots = data[ENTRY.itemsize : rows_start].cast("q").tolist()
    if any(check != ~key for key, check in zip(slots[::2], slots[1::2], strict=True)):
        return None
    return Entry(position, position + size, header["kind"], header["latest"], slots[::2])


class Log:
    """Its server appends to it. Everything here but `recover` may be done meanwhile."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._turn = folder, threading.RLock()
        path = folder / layout.HEAD_FILE
        if not self.segments() and not (path.exists() and path.stat().st_size):
            self._start(path)
        if not path.exists() or path.stat().st_size != HEAD.itemsize:
            raise self._damaged(path)
        self._file = path.open("r+b", buffering=0)
        self.head: Any = np.ndarray((), HEAD, mmap.mmap(self._file.fileno(), 0))
        self.kept: Any = np.frombuffer(self.head.tobytes(), KEPT, 1, KEPT_AT).reshape(()).copy()
        if self.kept["checksum"] != _checksum(self.kept):
            self.close()
            raise self._damaged(path)

    def close(self) -> None:
        self._file.close()

    def _start(self, path: Path) -> None:
        self.folder.mkdir(0o700, exist_ok=True)
        kept = np.array((NEVER, 1, SEGMENT_STEP, SEGMENT_STEP, 0), KEPT)
        kept["checksum"] = _checksum(kept)
        path.write_bytes(bytes(KEPT_AT) + kept.tobytes())
        for made in path, self.folder, self.folder.parent:
            sync_path(made)

    def keep(self, **fields: float) -> None:
        """Change fields of `KEPT` in one write, which no crash can tear."""
        with self._turn:
            for name, value in fields.items():
                self.kept[name] = value
            self.kept["checksum"] = _checksum(self.kept)
            os.pwrite(self._file.fileno(), self.kept.tobytes(), KEPT_AT)

    @property
    def synced(self) -> int:
        return int(self.kept["synced"])

    def path(self, segment: int) -> Path:
        return self.folder / f"{layout.SEGMENT_PREFIX}{segment}"

    def segments(self) -> list[int]:
        names = (path.name for path in self.folder.glob(f"{layout.SEGMENT_PREFIX}*"))
        numbers = (name.removeprefix(layout.SEGMENT_PREFIX) for name in names)
        return sorted(int(number) for number in numbers if number.isdigit())

    def entries(self, start: int, until: int) -> Iterator[Entry]:
        """Those between two positions, as far as each is whole and follows the one before."""
        after = start if start % SEGMENT_STEP else 0  # what a segment follows is not known
        for segment in range(start // SEGMENT_STEP, (until - 1) // SEGMENT_STEP + 1):
            position, path = max(start, segment * SEGMENT_STEP), self.path(segment)
            if not path.exists():
                return
            with path.open("rb") as file:
                file.seek(position % SEGMENT_STEP)
                data = memoryview(file.read(min(until - position, path.stat().st_size)))
            while entry := _entry(data, position, after):
                yield entry
                data, position, after = data[entry.end - position :], entry.end, entry.end

    def recover(self) -> None:
        """Before a server starts: cut off what a crash left half written, and free the lock."""
        with self._turn:
            end, segments = self.synced, self.segments()
            segment, offset = divmod(end, SEGMENT_STEP)
            if offset and (segment not in segments or self.path(segment).stat().st_size < offset):
                raise self._damaged(self.path(segment))
            for entry in self.entries(end, (max(segments, default=0) + 1) * SEGMENT_STEP):
                end = entry.end
            for segment in segments:
                if not self.kept["first"] <= segment <= end // SEGMENT_STEP:
                    self.path(segment).unlink()
                elif segment == end // SEGMENT_STEP:
                    os.truncate(self.path(segment), end % SEGMENT_STEP)
            self.head["lock"], self.head["end"], self.head["segment_bytes"] = 0, end, SEGMENT_BYTES
            self.head["serving"] = 0
            sync_path(self.folder)

    def sync(self) -> None:
        """Get every entry so far onto the disk."""
        with self._turn:
            if (end := int(self.head["end"])) == self.synced:
                return
            for segment in range(self.synced // SEGMENT_STEP, end // SEGMENT_STEP + 1):
                sync_path(self.path(segment))
            if end // SEGMENT_STEP > self.synced // SEGMENT_STEP or not self.synced % SEGMENT_STEP:
                sync_path(self.folder)
            self.keep(synced=end)

    def scrub(self, erased: dict[int, int]) -> None:
        """Overwrite each key in every entry before its position. Checksums do not cover keys."""
        keys = np.array(list(erased), np.int64)
        for segment in self.segments():
            path, start = self.path(segment), segment * SEGMENT_STEP
            if start >= max(erased.values()):
                break
            words, before = np.fromfile(path, np.int64), path.stat()
            slots = np.flatnonzero(words[:-1] == ~words[1:])
            slots = slots[np.isin(words[slots], keys)]
            with path.open("r+b", buffering=0) as file:
                for place, key in zip((8 * slots).tolist(), words[slots].tolist(), strict=True):
                    if start + place < erased[key]:
                        os.pwrite(file.fileno(), _ERASED_SLOT, place)
                os.fsync(file.fileno())
            os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))  # which gives its age

    def drop_first(self) -> None:
        """The first segment, which must not be the last."""
        first = int(self.kept["first"])
        entries = list(self.entries(first * SEGMENT_STEP, (first + 1) * SEGMENT_STEP - 1))
        whole = entries and entries[-1].end % SEGMENT_STEP == self.path(first).stat().st_size
        latest = max(entry.latest for entry in entries) if whole else np.inf
        self.keep(first=first + 1, dropped_until=max(latest, float(self.kept["dropped_until"])))
        os.fsync(self._file.fileno())
        self.path(first).unlink(missing_ok=True)

    def _damaged(self, path: Path) -> RkdError:
        return RkdError(
            f"{path} is damaged or missing. Restore {self.folder} from a copy, or move it away to "
            "start again from the published memory."
        )
