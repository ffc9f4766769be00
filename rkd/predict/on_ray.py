"""`rkd predict --ray`: the same scoring, spread over a Ray cluster by Ray Data."""

import os
import pickle
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from rkd.base.arrays import Array
from rkd.base.errors import RkdError, require
from rkd.base.files import atomic_folder
from rkd.data.tables.encode import times_of
from rkd.data.tables.frames import table_of
from rkd.data.tables.remote import Remote
from rkd.data.tables.storage import is_parquet, parts_of
from rkd.data.tables.table import Conventions, Table
from rkd.runtime.memory_state import MemoryState, RefusedRow

from .answers import Scorer
from .inputs import Chunk, Reader

_BATCH_ROWS = 65_536


class _Worker:
    """A pickled memory holds no secret key, so each worker finds its own machine's."""

    def __init__(self, pickled_scorer: bytes, reader: Reader) -> None:
        self._pickled, self.reader = pickled_scorer, reader

    @cached_property
    def scorer(self) -> Scorer:
        """Made by the first batch, so that a wrong key fails the command with its own message."""
        scorer: Scorer = pickle.loads(self._pickled)
        return scorer

    def __call__(self, batch: pa.Table) -> pa.Table:
        options = self.reader.options
        table = replace(table_of(batch), conventions=Conventions(options.decimal, options.dates))
        chunk = self.reader.chunk(table)
        if memory := self.scorer.student.memory:
            chunk = replace(chunk, neighbors=self._recalled(memory, table, chunk))
        return self.scorer.score(chunk)

    def _recalled(self, memory: MemoryState, table: Table, chunk: Chunk) -> Array:
        encoding, clock = self.reader.network.encoding, memory.clock
        assert encoding is not None and chunk.link_keys is not None
        times = times_of(table, encoding) if table.rows else np.empty(0)
        if clock is not None and len(past := np.flatnonzero(times < clock)):
            raise RkdError(
                f"The row with id {chunk.ids[past[0]]} is dated before the memory's clock, "
                f"{memory.written(clock)}, and would hear its own future. Such rows are replayed "
                "in order of time, which --ray cannot do. Leave it out."
            )
        try:
            return memory.recalled(memory.entries(chunk.x, chunk.link_keys, times))
        except RefusedRow as error:  # its number is only its place in this batch
            raise RkdError(f"The row with id {chunk.ids[error.row]} {error.why}") from None


def _start(address: str, workers: int) -> Any:
    if address != "local":
        ray = require("ray", "ray")
        ray.init(address, logging_level="error")
        return ray
    os.environ |= {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }  # loopback only
    ray = require("ray", "ray")
    # Ray's API server asks cloud metadata addresses where it is, even with usage statistics off.
    with mock.patch("ray._private.node.Node.start_api_server"):
        # One more CPU than scorers, or reading and writing would never be scheduled.
        ray.init("local", num_cpus=workers + 1, include_dashboard=False, logging_level="error")
    return ray


def predict_on_ray(scorer: Scorer, reader: Reader, out: Path, address: str, workers: int) -> int:
    """Score a Parquet file, or a folder of them, into a folder, in no order; count the rows."""
    if reader.options.events:
        raise RkdError("--ray takes no --events. Add them to the memory with rkd refresh --add.")
    parts = [path for path, _ in parts_of(reader.source.resolve())]
    if other := next((path for path in parts if not is_parquet(path)), None):
        raise RkdError(f"--ray reads only Parquet, and {other} is not named as Parquet.")
    paths = [path.inner_path if isinstance(path, Remote) else str(path) for path in parts]
    filesystem = reader.source.filesystem if isinstance(reader.source, Remote) else None
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise RkdError(f"{out} exists; with --ray, --out must be a new folder.")
    reader.needs_ids = True  # without an order, only ids say which row is which
    ray = _start(address, workers)
    data = require("ray.data", "ray")
    try:
        with atomic_folder(out) as partial:
            rows = data.read_parquet(paths, filesystem=filesystem, file_extensions=None)
            count: int = rows.count()
            scored = rows.map_batches(
                _Worker,
                fn_constructor_args=(pickle.dumps(scorer), reader),
                batch_format="pyarrow",
                batch_size=min(_BATCH_ROWS, reader.most_rows(scorer.extra_outputs)),
                compute=data.ActorPoolStrategy(size=workers),
            )
            scored.write_parquet(str(partial))
            check_complete(partial, count)
    except ray.exceptions.RayError as error:
        raise RkdError(f"Ray failed: {str(error).strip().splitlines()[-1]}") from error
    finally:
        ray.shutdown()
    return count


def check_complete(folder: Path, count: int) -> None:
    """Workers on other machines write to their own disks, unless the folder is shared."""
    found = sum(parquet.read_metadata(path).num_rows for path in folder.glob("*.parquet"))
    if found != count:
        raise RkdError(
            f"Only {found:,} of {count:,} answers reached this machine, so none are kept. "
            "--out must be on storage that every Ray node shares."
        )
