import json

import numpy as np
import pytest

from builders import QUICK_FLAGS, small_graph
from rkd.student import saved_format


def test_a_saved_encoder_starts_the_teacher_and_others_are_refused(tmp_path, cli):
    arrays = small_graph()
    np.savez(tmp_path / "g.npz", **arrays)
    np.savez(tmp_path / "unlabelled.npz", x=arrays["x"], edge_index=arrays["edge_index"])
    cli(
        "pretrain",
        "--data",
        tmp_path / "unlabelled.npz",
        "--method",
        "s2gae",
        "--out",
        tmp_path / "e",
        "--effort",
        0.1,
        "--seed",
        5,
    )
    assert len(np.load(tmp_path / "e/embeddings.npy")) == 240
    start = "distill", "--init", tmp_path / "e", "--out", tmp_path / "run"
    with pytest.raises(SystemExit, match="made for 12 features"):
        cli(*start, "--data", "demo")
    with pytest.raises(SystemExit, match="has gcn layers"):
        cli(*start, "--data", tmp_path / "g.npz", "--teacher", "gat")
    with pytest.raises(SystemExit, match="cannot be called unseen"):
        cli(*start, "--data", tmp_path / "g.npz", "--setting", "inductive")
    assert "unseen" not in cli(*start, "--data", tmp_path / "g.npz", *QUICK_FLAGS)
    before, after = (
        saved_format.read(tmp_path / "e", "encoder")[1],
        saved_format.read(tmp_path / "run", "teacher")[1],
    )
    change = np.abs(after["0.convs.0.conv.lin.weight"] - before["convs.0.conv.lin.weight"])
    assert 0 < change.max() < 0.01


@pytest.mark.parametrize("protocol", ["probe", "links", "finetune"])
def test_evaluate_on_one_graph(tmp_path, cli, protocol):
    np.savez(tmp_path / "g.npz", **small_graph())
    cli(
        "evaluate",
        "--data",
        tmp_path / "g.npz",
        "--method",
        "s2gae",
        "--protocol",
        protocol,
        "--effort",
        0.2,
        "--json",
        tmp_path / "s.json",
    )
    ((scores,),) = [json.loads((tmp_path / "s.json").read_text())]
    assert scores.keys() == {"untrained", "pretrained"}
    assert min(scores["pretrained"].values()) > 0.65


@pytest.mark.parametrize("protocol", ["svm", "finetune"])
def test_evaluate_on_mutag(real_data, cli, protocol):
    printed = cli(
        "evaluate",
        "--data",
        "mutag",
        "--method",
        "graphcl",
        "--protocol",
        protocol,
        "--effort",
        0.1,
    )
    assert float(printed.splitlines()[-1].split("|")[2]) > 70
