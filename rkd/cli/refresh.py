"""`rkd refresh`."""

from pathlib import Path
from typing import Annotated

from rkd.data.options import DataOptions

from .shared import FLATTENED, SWITCH


def refresh(
    run: Path,
    /,
    *,
    data: str,
    out: Path,
    overwrite: Annotated[bool, SWITCH] = False,
    allow_loss: Annotated[bool, SWITCH] = False,
    options: Annotated[DataOptions | None, FLATTENED] = None,
) -> None:
    """Give a context student today's nodes, edges and labels, with no training.

    Args:
        run: A run folder, or its student folder.
        data: All the rows that the store should know, old and new, in the form that trained it.
        out: The run folder to write.
        overwrite: Replace the run in --out.
        allow_loss: Write the store even if it loses most of its rows or labels.
    """
    from rkd.distill.refresh import refresh as recompute

    done = recompute(run, data, out, options or DataOptions(), overwrite, allow_loss)
    print(*done["notes"], sep="\n", end="\n" * bool(done["notes"]))
    print(
        f"Wrote {out} in {done['seconds']:.1f} s. "
        f"Its store has {done['entries']:,} entries, "
        f"from {done['nodes']:,} rows with {done['labels']:,} labels."
    )
