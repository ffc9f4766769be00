"""Rows that may not fit in memory, to be read back in order of a key."""

import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from filelock import FileLock, Timeout

from rkd.base.errors import RkdError
from rkd.base.threads import usable_cores

MOST_HELD_BYTES, SORTING_BYTES = 256 << 20, 1 << 30
BATCH_ROWS = 16_384
_SORT_FOLDER = "rkd-sort-"


class Spool:
    """Takes Arrow tables, and gives their rows by the `keys`, in batches.

    Rows that are equal in the first key come in one batch. Beyond `MOST_HELD_BYTES` the rows go to
    a temporary file that has no name, so that it goes with the process however that ends.
    """

    def __init__(self, *keys: str) -> None:
        self._keys, self._last, self._in_order = keys, -np.inf, True
        self._held: list[Any] = []
        self._file: IO[bytes] | None = None
        self._schema: Any = None
        self.rows = self.bytes = 0

    def add(self, table: Any) -> None:
        """The later keys must rise as the rows are added."""
        first = table[self._keys[0]].to_numpy()
        self._in_order &= bool((np.diff(first, prepend=self._last) >= 0).all())
        self._last = first[-1] if len(first) else self._last
        self.rows, self.bytes = self.rows + len(table), self.bytes + table.nbytes
        self._held.append(table)
        if self._file or self.bytes > MOST_HELD_BYTES:
            self._write()

    def _joined(self) -> Any:
        """The files of a folder may give one column different types."""
        try:
            whole = pa.concat_tables(self._held, promote_options="permissive")
            return whole.cast(self._schema) if self._schema else whole
        except pa.ArrowException as error:
            raise RkdError(f"The table's parts do not agree: {error}") from None

    def _write(self) -> None:
        whole = self._joined()
        if self._file is None:
            self._file, self._schema = tempfile.TemporaryFile(), whole.schema  # noqa: SIM115
            self._file.write(whole.schema.serialize())
        for batch in whole.to_batches():
            self._file.write(batch.serialize())
        self._held = []

    def close(self) -> None:
        self._held = []
        if self._file:
            self._file.close()

    def __iter__(self) -> Iterator[Any]:
        """At least one table."""
        return _cut(self._sorted(), self._keys[0])

    def _sorted(self) -> Iterator[Any]:
        if self._file is None:
            whole = self._joined()
            if self._in_order:
                yield whole
                return
            whole = whole.combine_chunks()
            order = pc.sort_indices(whole, [(self._keys[0], "ascending")])  # which is stable
            yield from (
                whole.take(order[n : n + BATCH_ROWS]) for n in range(0, len(order), BATCH_ROWS)
            )
            return
        self._file.seek(0)
        with _sorting(
            pa.ipc.open_stream(self._file), () if self._in_order else self._keys
        ) as batches:
            yield from (pa.Table.from_batches([batch]).cast(self._schema) for batch in batches)


@contextmanager
def _sorting(batches: Any, keys: tuple[str, ...]) -> Iterator[Any]:
    if not keys:
        yield batches
        return
    import duckdb

    config: dict[str, Any] = {
        "memory_limit": f"{SORTING_BYTES}B",
        "threads": usable_cores(),
        "autoinstall_known_extensions": False,
    }
    with (
        _scratch_folder() as folder,
        duckdb.connect(config=config | {"temp_directory": folder}) as engine,
    ):
        engine.execute("SET enable_progress_bar = false")  # it would write among the answers
        yield engine.from_arrow(batches).order(", ".join(keys)).to_arrow_reader(BATCH_ROWS)


@contextmanager
def _scratch_folder() -> Iterator[str]:
    """It also removes those of runs that were killed, whose locks the system has dropped."""
    for lock in Path(tempfile.gettempdir()).glob(f"{_SORT_FOLDER}*/held"):
        with suppress(Timeout, OSError), FileLock(lock.with_name("lock"), blocking=False):
            shutil.rmtree(lock.parent)
    with tempfile.TemporaryDirectory(prefix=_SORT_FOLDER) as folder, FileLock(Path(folder, "lock")):
        Path(folder, "held").touch()
        yield folder


def _cut(tables: Iterable[Any], key: str) -> Iterator[Any]:
    """Into `BATCH_ROWS` and as many more as share the last one's key."""
    waiting, count, any_given = [], 0, False
    for table in tables:
        waiting.append(table)
        if (count := count + len(table)) <= BATCH_ROWS or not len(table):
            continue
        whole, start = pa.concat_tables(waiting), 0
        if whole[key][BATCH_ROWS - 1] == table[key][-1]:
            continue
        keys = whole[key].to_numpy()
        while (
            stop := keys.searchsorted(keys[min(start + BATCH_ROWS, count) - 1], "right")
        ) < count:
            yield whole.slice(start, stop - start).combine_chunks()
            start, any_given = stop, True
        waiting, count = [whole.slice(start)], count - start
    if count or not any_given:
        yield pa.concat_tables(waiting).combine_chunks()
