"""`rkd predict`."""

import sys
from pathlib import Path
from typing import Literal

from rkd.base.errors import RkdError


def predict(
    run: Path,
    input: str,
    /,
    *,
    out: Path | None = None,
    edges: str | None = None,
    events: tuple[str, ...] = (),
    features: Path | None = None,
    id_column: str | None = None,
    decimal: Literal[".", ","] | None = None,
    dates: Literal["day-first", "month-first", "year-first"] | None = None,
    source_column: str | None = None,
    target_column: str | None = None,
    edge_type: str | None = None,
    edge_weight: str | None = None,
    explain: bool = False,
    device: Literal["cpu", "cuda"] = "cpu",
    ray: str | None = None,
    workers: int = 2,
) -> None:
    """Write each row's id and answer: its label or labels with their probabilities, or a number.

    A student's memory is not changed. Rows dated before its clock are replayed, as by rkd replay.

    Args:
        run: A run folder, or its student folder.
        input: A table or a folder or glob of its parts, a folder with a nodes table, or .npy or
            .npz. A table may be at an address such as s3://.
        out: A .csv, .tsv or .parquet file; by default CSV on standard output.
        edges: For a context student, a table of the edges that touch these rows.
        events: A table of events that these rows should hear, as FILE or NAME=FILE.
        features: A features.json for these rows; by default the one beside the input.
        id_column: By default the one named in training.
        decimal: The table's decimal mark, where its cells do not show it.
        dates: How dates such as 02/11/2024 are written, where the cells do not show it.
        source_column: The edges' sources; by default as in training, or by their usual name.
        target_column: The edges' targets; by default as in training, or by their usual name.
        edge_type: The edges' types; by default the column named in training.
        edge_weight: The edges' weights; by default the column named in training.
        explain: Also write each column's and each relation's contribution to the answer.
        device: Where the student runs.
        ray: Score Parquet on Ray Data: a cluster's address, or local. --out becomes a folder.
        workers: How many scorers Ray runs.
    """
    from rkd import load
    from rkd.data.options import DataOptions
    from rkd.data.tables.others import files_of
    from rkd.data.tables.remote import located
    from rkd.predict.answers import Scorer
    from rkd.predict.inputs import Reader
    from rkd.predict.outputs import check_destination

    student = load(run, threads=1, device=device)
    options = DataOptions(
        id_column=id_column or DataOptions.id_column,
        events=events,
        decimal=decimal,
        dates=dates,
        source_column=source_column,
        target_column=target_column,
        edge_type=edge_type,
        edge_weight=edge_weight,
    )
    scorer = Scorer(student, explain)
    reader = Reader(
        student.network, located(input), located(edges) if edges else None, features, options
    )
    if out:
        check_destination(out, run, [reader.source, reader.edges, features, *files_of(options)])
    if reader.takes_edges and not reader.edges:
        print("No --edges given, so each row is scored without them.", file=sys.stderr)
    if ray:
        from rkd.predict.on_ray import predict_on_ray

        if out is None or workers < 1 or device != "cpu":
            raise RkdError(
                "--ray needs --out, a folder for the Parquet files, at least one worker, and "
                "--device cpu."
            )
        rows, notes = predict_on_ray(scorer, reader, out, ray, workers), reader.summary()
    else:
        from rkd.predict import stream

        if student.memory:
            notes = stream.replay(scorer, reader, out, student.memory)
        else:
            notes = stream.predict(scorer, reader, out)
        rows = reader.shares()["rows"]
    for line in [f"Wrote {rows:,} rows to {out}."] * bool(out) + notes:
        print(line, file=sys.stderr)
