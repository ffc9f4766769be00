"""The slow work on one model's state: snapshots, erasures, and keeping the log bounded."""

import math
import os
import shutil
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rkd.base.errors import RkdError
from rkd.runtime.secret import secret_environment
from rkd.student.keys import NO_NODE

from ..native.build import LIBRARY
from ..native.log_layout import ERASURE, SEGMENT_STEP, SNAPSHOT_FUNCTION, STUDENT_PREFIX
from ..native.records import IMAGE, MEMORY_FILE, PLAN_FILE
from .log import Log, sync_path

ERASURE_SECONDS = 60
"""The least time between two passes that erase, each of which reads every file."""
SEGMENTS_BETWEEN_SNAPSHOTS, STUDENTS_KEPT = 4, 2
_DAY = 86_400


@dataclass(frozen=True)
class Retention:
    """How much of the log is kept for new versions to catch up from."""

    days: float = 30
    gigabytes: float = 4

    def __post_init__(self) -> None:
        if not (self.days >= 0 and self.gigabytes >= 0):
            raise RkdError("--log-days and --log-gb cannot be negative.")


def _header(folder: Path, field: str) -> int:
    """Of the memory in a version's or a student's folder; 0 if it has none."""
    try:
        return int(np.fromfile(folder / MEMORY_FILE, IMAGE, 1)[field].sum())
    except OSError:
        return 0


class Keeper:
    """It has a folder with a snapshot for the student that is served, and for the one before."""

    def __init__(self, log: Log, model: Path, retention: Retention, stop: threading.Event) -> None:
        self.log, self._model, self._retention, self._stop = log, model, retention, stop
        self._serving, self._last_erasure = 0, -math.inf
        self._read_until, self._erased = int(log.kept["scrubbed"]), dict[int, int]()
        for partial in log.folder.glob("*/*.partial"):
            partial.unlink()

    def tend(self) -> None:
        if not self.log.head["serving"]:  # a start that is refused must change nothing
            return
        until = self.log.synced
        self._note_erasures(until)
        erasing = bool(self._erased) and time.monotonic() > self._last_erasure + ERASURE_SECONDS
        try:
            self._welcome(until)
            self._write_snapshots(until, erasing)
        finally:  # which needs no room on the disk
            if erasing:
                self.log.scrub(self._erased)
        if erasing:
            self._erased, self._last_erasure = {}, time.monotonic()
        if not self._erased and until != self.log.kept["scrubbed"]:
            self.log.keep(scrubbed=until)
        saved = min((_header(folder, "position") for folder in self._students()), default=0)
        needed = min(saved, int(self.log.kept["scrubbed"])) // SEGMENT_STEP
        for _ in range(int(self.log.kept["first"]), min(self._first_wanted(), needed)):
            self.log.drop_first()

    def _note_erasures(self, until: int) -> None:
        for entry in self.log.entries(self._read_until, until):
            if entry.kind == ERASURE:
                self._erased |= dict.fromkeys(set(entry.keys) - {NO_NODE}, entry.start)
            self._read_until = entry.end
        if self._read_until != until:
            raise RkdError(f"The log in {self.log.folder} is damaged.")

    def _students(self) -> list[Path]:
        """The one that was served last comes first."""
        plans = self.log.folder.glob(f"{STUDENT_PREFIX}*/{PLAN_FILE}")
        return [plan.parent for plan in sorted(plans, key=os.path.getmtime, reverse=True)]

    def _welcome(self, until: int) -> None:
        """Give a version that has just loaded its folder, and a first snapshot."""
        origin = int(self.log.head["serving"])
        versions = sorted(self._model.glob("*/"), key=os.path.getmtime, reverse=True)
        version = next((one for one in versions if _header(one, "origin") == origin), None)
        if origin in (0, self._serving) or not version:
            return
        folder = self.log.folder / f"{STUDENT_PREFIX}{origin}"
        folder.mkdir(exist_ok=True)
        for name in LIBRARY, PLAN_FILE:
            shutil.copyfile(version / name, folder / name)
            sync_path(folder / name)
        sync_path(self.log.folder)
        self._snapshot(folder, version, until)
        for old in self._students()[STUDENTS_KEPT:]:
            shutil.rmtree(old)
        self._serving = origin

    def _first_wanted(self) -> int:
        """The oldest segment that the retention keeps. The last is always kept."""
        first, room = self.log.synced // SEGMENT_STEP, self._retention.gigabytes * 1e9
        while first > self.log.kept["first"]:
            status = self.log.path(first - 1).stat()
            room -= status.st_size
            if room < 0 or status.st_mtime < time.time() - self._retention.days * _DAY:
                break
            first -= 1
        return first

    def _write_snapshots(self, until: int, erasing: bool) -> None:
        due = max(self._first_wanted(), until // SEGMENT_STEP - SEGMENTS_BETWEEN_SNAPSHOTS + 1)
        for place, folder in enumerate(self._students()):
            position = _header(folder, "position")
            if position // SEGMENT_STEP < due or (erasing and position < until):
                try:
                    self._snapshot(folder, folder, until)
                except RkdError as error:
                    if not place or self._stop.is_set():
                        raise
                    print(f"Dropping the earlier student's snapshot. {error}", file=sys.stderr)
                    shutil.rmtree(folder)

    def _snapshot(self, folder: Path, version: Path, until: int) -> None:
        """`version` has the memory to start from if the folder's own is missing or damaged."""
        partial = folder / f"{os.getpid()}.partial"
        command: list[str | Path] = [
            sys.executable,
            "-I",
            "-S",
            Path(__file__).with_name("snapshot.py"),
        ]
        command += [
            folder / LIBRARY,
            SNAPSHOT_FUNCTION,
            version,
            self.log.folder,
            str(until),
            partial,
        ]
        try:
            with subprocess.Popen(
                command, stderr=subprocess.PIPE, env=os.environ | secret_environment()
            ) as child:
                while child.poll() is None:
                    if self._stop.wait(0.02):
                        child.kill()
                problem = child.communicate()[1].decode(errors="replace").strip()
            if child.returncode:
                raise RkdError(problem or f"Its writer ended with status {child.returncode}.")
            sync_path(partial)
            partial.replace(folder / MEMORY_FILE)
            sync_path(folder)
        finally:
            partial.unlink(missing_ok=True)
