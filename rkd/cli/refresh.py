"""`rkd refresh`."""

from pathlib import Path
from typing import Annotated

from rkd.data.options import DataOptions

from .shared import FLATTENED, SWITCH


def refresh(
    run: Path,
    /,
    *,
    out: Path,
    data: str | None = None,
    add: Annotated[bool, SWITCH] = False,
    overwrite: Annotated[bool, SWITCH] = False,
    allow_loss: Annotated[bool, SWITCH] = False,
    options: Annotated[DataOptions | None, FLATTENED] = None,
) -> None:
    """Give a student's memory or store today's rows, edges and labels, with no training.

    Args:
        run: A run folder, or its student folder.
        out: The run folder to write.
        data: All the rows that it should know, old and new, in the form that trained it.
        add: Keep the student's memory, and take --data and --events as only what is new.
        overwrite: Replace the run in --out.
        allow_loss: Write the run even if it loses most of its rows or labels.
    """
    from rkd.distill.refresh import refresh as recompute

    done = recompute(run, data, out, options or DataOptions(), overwrite, allow_loss, add)
    print(*done["notes"], sep="\n", end="\n" * bool(done["notes"]))
    rows, entries = f"{done['nodes']:,} rows with {done['labels']:,} labels", done["entries"]
    held = f"Its store has {entries:,} entries, from {rows}."
    if "clock" in done:
        held = f"Its memory took {rows}, has {entries:,} records, and stands at {done['clock']}."
    print(f"Wrote {out} in {done['seconds']:.1f} s. {held}")
