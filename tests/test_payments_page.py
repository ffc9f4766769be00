"""Runs docs/payments.md in one shell, against NVIDIA's real Triton on free loopback ports."""

import importlib.util
import json
import re
import shutil

import pytest
from pages import DOCS, printed_by, script_of

import rkd
from rkd.serving.server import Address


def on_ports(script, address):
    """Only the ports differ from what the page says."""
    ports = " ".join(f"--{service}-port {port}" for service, port in address.ports.items())
    assert script.count("rkd serve models &") == 1
    script = script.replace("rkd serve models &", f"rkd serve models {ports} > server.log &")
    return script.replace("127.0.0.1:8000", address.url()) + "wait\n"


@pytest.mark.skipif(
    not importlib.util.find_spec("pytriton") or not shutil.which("curl"),
    reason="needs curl and the nvidia-pytriton wheel",
)
def test_the_page_runs_as_written(tmp_path):
    printed = printed_by(on_ports(script_of(DOCS / "payments.md"), Address.unused()), tmp_path)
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
