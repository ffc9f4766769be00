"""`rkd predict`."""

import sys
from pathlib import Path
from typing import Literal

from rkd.base.errors import RkdError


def predict(
    run: Path,
    input: Path,
    /,
    *,
    out: Path | None = None,
    edges: Path | None = None,
    features: Path | None = None,
    id_column: str | None = None,
    decimal: Literal[".", ","] | None = None,
    ray: str | None = None,
    workers: int = 2,
) -> None:
    """Write each row's id, label and a probability per class.

    Args:
        run: A run folder, or its student folder.
        input: A CSV, TSV or Parquet table, a folder with a nodes table, or an .npy or .npz file.
        out: A .csv or .parquet file; by default CSV on standard output.
        edges: For a context student, a table of the edges that touch these rows.
        features: A features.json for these rows; by default the one beside the input.
        id_column: By default the one named in training.
        decimal: The table's decimal mark, where its cells do not show it.
        ray: Score Parquet on Ray Data: a cluster's address, or local. --out becomes a folder.
        workers: How many scorers Ray runs.
    """
    from rkd import load

    student = load(run, threads=1)
    if ray:
        from rkd.predict.batches import Scorer
        from rkd.predict.on_ray import predict_on_ray

        if out is None or workers < 1:
            raise RkdError(
                "--ray needs --out, a folder for the Parquet files, and at least one worker."
            )
        predict_on_ray(
            Scorer(student, input.parent, edges, features, id_column), input, out, ray, workers
        )
        return
    from rkd.predict.stream import predict as stream

    rows = stream(student, input, out, edges, features, id_column, decimal)
    if out:
        print(f"Wrote {rows:,} rows to {out}.", file=sys.stderr)
