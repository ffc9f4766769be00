"""`rkd score`."""

from pathlib import Path
from typing import Literal

from rkd.base.errors import RkdError

from .shared import save_json


def score(
    run: Path,
    input: str,
    /,
    *,
    edges: str | None = None,
    against: Path | None = None,
    json: Path | None = None,
    report_by: str | None = None,
    review_cost: float | None = None,
    loss_column: str | None = None,
    weight_column: str | None = None,
    events: tuple[str, ...] = (),
    features: Path | None = None,
    id_column: str | None = None,
    label_column: str | None = None,
    decimal: Literal[".", ","] | None = None,
    dates: Literal["day-first", "month-first", "year-first"] | None = None,
) -> None:
    """Measure a saved student on new rows: its scores if they have labels, and their drift.

    Args:
        run: A run folder, or its student folder.
        input: New rows, in any form that rkd predict reads.
        edges: For a context student, a table of the edges that touch these rows.
        against: Another run, such as the live one, to compare on the same rows.
        json: Also write every figure to this file.
        report_by: Also give the scores for each value of this column.
        review_cost: What flagging one row costs. By default as in training.
        loss_column: What each positive row loses unless flagged. By default as in training.
        weight_column: How much each row counts. By default as in training; give '' for none.
        events: A table of events that these rows should hear, as FILE or NAME=FILE.
        features: A features.json for these rows; by default the one beside the input.
        id_column: By default the one named in training.
        label_column: By default the one named in training.
        decimal: The table's decimal mark, where its cells do not show it.
        dates: How dates such as 02/11/2024 are written, where the cells do not show it.
    """
    from rkd import load
    from rkd.data.options import DataOptions
    from rkd.data.tables.others import files_of
    from rkd.data.tables.remote import located
    from rkd.predict.outputs import check_destination
    from rkd.report.named_stakes import NamedStakes
    from rkd.report.new_rows import is_score_file, score_students
    from rkd.report.terminal import score_lines

    runs = [run, against] if against else [run]
    options = DataOptions(
        id_column=id_column or DataOptions.id_column,
        label_column=label_column or DataOptions.label_column,
        events=events,
        decimal=decimal,
        dates=dates,
    )
    students, told = list(map(load, runs)), NamedStakes(weight_column, loss_column, review_cost)
    source, edge_table = located(input), located(edges) if edges else None
    if json and not is_score_file(json):
        for folder in runs:
            check_destination(
                json, folder, [source, edge_table, features, *files_of(options)], "--json"
            )
    result = score_students(students, source, edge_table, features, options, told, report_by)
    if label_column and not result["labelled"]:
        raise RkdError(f"{source} has no label in a column {label_column!r}.")
    save_json(json, result)
    print(*score_lines(result, str(run), str(against)), sep="\n")
