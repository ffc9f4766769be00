"""`rkd distill`."""

import os
import shlex
from pathlib import Path
from typing import Annotated

from rkd.training.settings import Settings

from .shared import FLATTENED, SWITCH


def distill(
    *,
    data: str,
    out: Path,
    config: Path | None = None,
    overwrite: Annotated[bool, SWITCH] = False,
    settings: Annotated[Settings | None, FLATTENED] = None,
) -> None:
    """Train a teacher and distil it into a student.

    Args:
        data: A table, a folder of nodes and edges tables, an .npz file, a data set, or demo.
            A table may be a glob of its parts, or at an address such as s3://.
        out: The run folder to write.
        config: A TOML file of these settings; flags win over it.
        overwrite: Replace the run in --out.
    """
    from rkd.distill.run import run
    from rkd.report.terminal import run_lines

    report = run(data, out, settings or Settings(), None, overwrite, progress=True).report
    if report and os.environ.get("RANK", "0") == "0":
        folder = shlex.quote(str(out))
        print(*run_lines(report), f"Report: {out / 'report.html'}", sep="\n")
        print(f"Next: rkd bench {folder}, or rkd predict {folder} NEW_NODES.csv")
