"""Running the commands of a page of the docs, as they are written."""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def script_of(page):
    blocks = re.findall(r"```(sh|python)\n(.*?)```", page.read_text(), re.DOTALL)
    return "".join(
        code if language == "sh" else f"python - <<'END'\n{code}END\n" for language, code in blocks
    )


def printed_by(script, folder):
    """Every line must succeed."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    with (folder / "printed").open("w") as out:
        shell = subprocess.Popen(
            ["sh", "-ec", script],
            cwd=folder,
            env=os.environ | {"PATH": path},
            stdout=out,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    try:
        status = shell.wait(timeout=900)
    finally:
        with suppress(ProcessLookupError):  # a failed line may leave a server running
            os.killpg(shell.pid, signal.SIGTERM)
    printed = (folder / "printed").read_text()
    assert status == 0, printed[-3000:]
    return printed
