"""`rkd predict --ray`: the same scoring, spread over a Ray cluster by Ray Data."""

import os
from pathlib import Path
from typing import Any
from unittest import mock

import pyarrow as pa
from pyarrow import parquet

from rkd.base.errors import RkdError, require
from rkd.base.files import atomic_folder
from rkd.data.tables.frames import table_of
from rkd.data.tables.remote import Remote
from rkd.data.tables.storage import is_parquet, parts_of

from .answers import Scorer
from .inputs import Reader

_BATCH_ROWS = 65_536


class _Worker:
    def __init__(self, scorer: Scorer, reader: Reader) -> None:
        self.scorer, self.reader = scorer, reader

    def __call__(self, batch: pa.Table) -> pa.Table:
        return self.scorer.score(self.reader.chunk(table_of(batch)))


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
                fn_constructor_args=(scorer, reader),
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
