"""Runs docs/payments.md in one shell, against NVIDIA's real Triton on free loopback ports."""

import importlib.util
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

import rkd
from rkd.serving.server import Address

PAGE = Path(__file__).parents[1] / "docs/payments.md"


def script_of(page, address):
    """Only the ports differ from what the page says."""
    blocks = re.findall(r"```(sh|python)\n(.*?)```", page, re.DOTALL)
    script = "".join(
        code if language == "sh" else f"python - <<'END'\n{code}END\n" for language, code in blocks
    )
    ports = " ".join(f"--{service}-port {port}" for service, port in address.ports.items())
    assert script.count("rkd serve models &") == 1
    script = script.replace("rkd serve models &", f"rkd serve models {ports} > server.log &")
    return script.replace("127.0.0.1:8000", address.url()) + "wait\n"


@pytest.mark.skipif(
    not importlib.util.find_spec("pytriton") or not shutil.which("curl"),
    reason="needs curl and the nvidia-pytriton wheel",
)
def test_the_page_runs_as_written(tmp_path):
    script = script_of(PAGE.read_text(), Address.unused())
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    with (tmp_path / "printed").open("w") as out:
        shell = subprocess.Popen(
            ["sh", "-ec", script],
            cwd=tmp_path,
            env=os.environ | {"PATH": path},
            stdout=out,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    try:
        status = shell.wait(timeout=900)
    finally:
        with suppress(ProcessLookupError):  # a failed line leaves the server running
            os.killpg(shell.pid, signal.SIGTERM)
    printed = (tmp_path / "printed").read_text()
    assert status == 0, printed[-3000:]
    assert re.search(r"runs/april is better than runs/march|ROC AUC differs by \+", printed)
    assert "these figures flatter it" not in printed
    chances = list(map(float, re.findall(r"chance of fraud: (\S+)", printed)))
    assert chances[3] > 5 * chances[0]
    assert re.search(r"^card: .*events", printed, re.MULTILINE)
    request = json.loads((tmp_path / "payment.json").read_text())
    payment = {tensor["name"]: tensor["data"][0] for tensor in request["inputs"]}
    replies = re.findall(r'\{"model_name".*?\}\]\}', printed)
    for run, reply in zip(("march", "april"), replies, strict=True):
        student = rkd.load(tmp_path / "runs" / run)
        outputs = {tensor["name"]: tensor["data"] for tensor in json.loads(reply)["outputs"]}
        assert outputs["probabilities"] == pytest.approx(student.predict_proba(payment)[0], 1e-4)
        assert outputs["label"] == student.predict(payment).astype(str).tolist()
        assert student.head.threshold < 0.5
