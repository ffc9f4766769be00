"""`rkd predict --ray`: the same scoring, spread over a Ray cluster by Ray Data."""

import os
from pathlib import Path
from typing import Any
from unittest import mock

import pyarrow as pa

from rkd.base.errors import RkdError, require
from rkd.base.files import atomic_folder
from rkd.data.tables.table import table_of_frame

from .batches import Scorer


class _Worker:
    def __init__(self, scorer: Scorer) -> None:
        self.scorer = scorer

    def __call__(self, batch: pa.Table) -> pa.Table:
        return self.scorer.score(table_of_frame(batch), 0)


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


def predict_on_ray(scorer: Scorer, source: Path, out: Path, address: str, workers: int) -> None:
    """`source` is a Parquet file or a folder of them; `out` becomes a folder, in no row order."""
    if not source.exists():
        raise RkdError(f"{source} does not exist.")
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise RkdError(f"{out} exists; with --ray, --out must be a new folder.")
    scorer.needs_ids = True  # without an order, only ids say which row is which
    ray = _start(address, workers)
    data = require("ray.data", "ray")
    try:
        with atomic_folder(out) as partial:
            scored = data.read_parquet(str(source.resolve())).map_batches(
                _Worker,
                fn_constructor_args=(scorer,),
                batch_format="pyarrow",
                batch_size=65_536,
                compute=data.ActorPoolStrategy(size=workers),
            )
            scored.write_parquet(str(partial))
    except ray.exceptions.RayError as error:
        raise RkdError(f"Ray failed: {str(error).strip().splitlines()[-1]}") from error
    finally:
        ray.shutdown()
