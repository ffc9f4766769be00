"""`rkd threshold`."""

import shutil
from pathlib import Path
from typing import Annotated, Literal

from .shared import SWITCH

_SAME_AT_ANY_THRESHOLD = "teacher", "trees", "refresh.json"


def threshold(
    run: Path,
    /,
    *,
    data: str,
    aim: str,
    out: Path,
    overwrite: Annotated[bool, SWITCH] = False,
    positive: str | None = None,
    review_cost: float | None = None,
    loss_column: str | None = None,
    weight_column: str | None = None,
    frozen: Annotated[bool, SWITCH] = False,
    new_rows: Annotated[bool, SWITCH] = False,
    edges: str | None = None,
    events: tuple[str, ...] = (),
    features: Path | None = None,
    id_column: str | None = None,
    label_column: str | None = None,
    time_column: str | None = None,
    decimal: Literal[".", ","] | None = None,
    dates: Literal["day-first", "month-first", "year-first"] | None = None,
) -> None:
    """Give a saved student another threshold, with no training.

    Args:
        run: A run folder, or its student folder.
        data: Recent rows that it was not trained on, in any form that rkd predict reads.
        aim: f1, precision=0.9, recall=0.8, fpr=0.01 or cost, which need labels; or share=0.02 or
            alerts=50 (a day), which do not.
        out: The run folder to write.
        overwrite: Replace the run in --out.
        positive: Of two classes, the one to flag. By default the student's.
        review_cost: What flagging one row costs. By default as in training.
        loss_column: What each positive row loses unless flagged. By default as in training.
        weight_column: How much each row counts. By default as in training; give '' for none.
        frozen: Choose for a memory that will not be fed.
        new_rows: The student has stored none of these rows, though they have no ids to show it.
        edges: For a context student, a table of the edges that touch these rows.
        events: A table of events that these rows should hear, as FILE or NAME=FILE.
        features: A features.json for these rows; by default the one beside the data.
        id_column: By default the one named in training.
        label_column: By default the one named in training.
        time_column: For alerts a day. By default the one named in training.
        decimal: The table's decimal mark, where its cells do not show it.
        dates: How dates such as 02/11/2024 are written, where the cells do not show it.
    """
    from rkd import load
    from rkd.base.files import atomic_folder, check_replaceable, write_json
    from rkd.data.options import DataOptions
    from rkd.data.tables.remote import located
    from rkd.distill.refresh import RUN_FILES, RUN_MARKER
    from rkd.predict.inputs import Reader
    from rkd.report.moved_threshold import Move, check_movable, moved_threshold
    from rkd.report.named_stakes import NamedStakes
    from rkd.report.terminal import threshold_lines
    from rkd.runtime.example_rows import SAMPLE_FILE, run_folder

    student = load(run)
    check_movable(student.head, run)
    check_replaceable(out, overwrite, "run", RUN_MARKER)
    options = DataOptions(
        id_column=id_column or DataOptions.id_column,
        label_column=label_column or DataOptions.label_column,
        time_column=time_column,
        events=events,
        decimal=decimal,
        dates=dates,
    )
    source, edge_table = located(data), located(edges) if edges else None
    reader = Reader(student.network, source, edge_table, features, options, labels=True)
    stakes = NamedStakes(weight_column, loss_column, review_cost)
    moved, summary = moved_threshold(student, reader, Move(aim, stakes, positive, frozen, new_rows))
    # The report is left behind, since its figures are those of the old threshold.
    with atomic_folder(out, ours=(*RUN_FILES, SAMPLE_FILE)) as partial:
        moved.save(partial / "student")
        for name in SAMPLE_FILE, *_SAME_AT_ANY_THRESHOLD:
            if (kept := run_folder(run) / name).exists():
                (shutil.copytree if kept.is_dir() else shutil.copy)(kept, partial / name)
        write_json(partial / "threshold.json", {"source": str(source.resolve())} | summary)
    print(*threshold_lines(summary, str(out)), sep="\n")
