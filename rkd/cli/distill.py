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
        data: A folder with nodes and edges tables, an .npz file, a data set's name, or demo.
        out: The run folder to write.
        config: A TOML file of these settings; flags win over it.
        overwrite: Replace the run in --out.
    """
    from rkd.distill.run import run

    report = run(data, out, settings or Settings(), None, overwrite, progress=True).report
    if report and os.environ.get("RANK", "0") == "0":
        verdict, folder = report["verdict"], shlex.quote(str(out))
        print(f"Distilled a student for {report['data']['name']} in {report['seconds']:.0f} s.")
        print(*report["data"]["notes"], *verdict["reasons"], verdict["headline"], sep="\n")
        print(
            f"Report: {out / 'report.html'}\n"
            f"Next: rkd bench {folder}, or rkd predict {folder} NEW_NODES.csv"
        )
