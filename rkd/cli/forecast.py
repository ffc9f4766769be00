"""`rkd forecast`."""

import sys
from pathlib import Path
from typing import Annotated

from .shared import SWITCH


def forecast(
    run: Path,
    /,
    *,
    out: Path | None = None,
    at: str | None = None,
    explain: Annotated[bool, SWITCH] = False,
) -> None:
    """Answer the question for every value that a student knows, such as each customer.

    Args:
        run: A run folder, or its student folder, of a student that was distilled with --events.
        out: A .csv, .tsv or .parquet file; by default CSV on standard output.
        at: The time to answer as of. By default, just after the memory's latest event.
        explain: Also write what each part of a value's past adds to the answer.
    """
    from rkd import load
    from rkd.predict import stream
    from rkd.predict.answers import Scorer
    from rkd.predict.outputs import check_destination

    if out:
        check_destination(out, run, [])
    count, time = stream.forecast(Scorer(load(run, threads=1), explain), out, at)
    print(
        f"Answered for {count:,} values as of {time}{f', in {out}' * bool(out)}.", file=sys.stderr
    )
