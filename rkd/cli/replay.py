"""`rkd replay`."""

import sys
from pathlib import Path
from typing import Annotated, Literal

from rkd.base.errors import RkdError
from rkd.data.options import DataOptions, DateOrder

from .shared import SWITCH


def replay(
    run: Path,
    input: str,
    /,
    *,
    out: Path | None = None,
    events: tuple[str, ...] = (),
    lookup: tuple[str, ...] = (),
    id_column: str | None = None,
    label_column: str | None = None,
    label_time: str | None = None,
    decimal: Literal[".", ","] | None = None,
    dates: DateOrder | None = None,
    explain: Annotated[bool, SWITCH] = False,
) -> None:
    """Answer each row at its own time, as a student that is fed live would have.

    The memory starts empty. Each row hears the table's earlier rows, and the labels known by then.

    Args:
        run: A run folder, or its student folder.
        input: A table, in any form that rkd predict reads and any order. Labels are optional.
        out: A .csv, .tsv or .parquet file; by default CSV on standard output.
        events: Each table of events that it was distilled with, as FILE or NAME=FILE.
        lookup: A newer lookup to use in place of the student's own.
        id_column: By default the one named in training.
        label_column: By default the one named in training.
        label_time: When each label became known, as a column or a delay; by default as in training.
        decimal: The table's decimal mark, where its cells do not show it.
        dates: How dates such as 02/11/2024 are written, where the cells do not show it.
        explain: Also write what each column and each link's past adds to the answer.
    """
    from rkd import load
    from rkd.data.tables.others import files_of
    from rkd.data.tables.remote import located
    from rkd.predict import stream
    from rkd.predict.answers import Scorer
    from rkd.predict.inputs import Reader
    from rkd.predict.outputs import check_destination

    student = load(run, threads=1)
    if student.memory is None:
        raise RkdError(
            f"{run} has no memory, so there is nothing to replay. Use rkd predict, or distil a "
            "student with --link and --time-column."
        )
    options = DataOptions(
        id_column=id_column or DataOptions.id_column,
        label_column=label_column or DataOptions.label_column,
        label_time=label_time,
        events=events,
        lookup=lookup,
        decimal=decimal,
        dates=dates,
    )
    reader = Reader(student.network, located(input), options=options)
    if out:
        check_destination(out, run, [reader.source, *files_of(options)])
    notes = stream.replay(Scorer(student, explain), reader, out, None)
    for line in [f"Wrote {reader.shares()['rows']:,} rows to {out}."] * bool(out) + notes:
        print(line, file=sys.stderr)
