import json

import pytest
import torch

from builders import QUICK_FLAGS, write_folder


def test_flags_win_over_the_config_file(tmp_path, cli):
    (tmp_path / "c.toml").write_text(
        'seed = 3\nhidden = 64\nlabel_column = "label"\nrefit = false\n'
    )
    printed = cli(
        "distill",
        "--data",
        write_folder(tmp_path / "g"),
        "--out",
        tmp_path / "run",
        "--config",
        tmp_path / "c.toml",
        *QUICK_FLAGS,
    )
    settings = json.loads((tmp_path / "run/report.json").read_text())["settings"]
    assert (settings["seed"], settings["hidden"], settings["refit"]) == (3, 32, False)
    assert printed.splitlines()[-1].startswith("Next: rkd ")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--data", "nowhere"], "nowhere does not exist"),
        (["--data", "demo", "--teacher", "gcnn"], "Did you mean gcn"),
        (["--data", "demo", "--method", "x"], "Choose from rkd, glnn"),
        (["--data", "demo", "--init", "nowhere"], "no folder or initialiser 'nowhere'"),
        (["--data", "demo", "--layers", "0"], "layers must be from 1"),
        (["--data", "demo", "--init", "s2gae", "--teacher", "sgc"], "sgc has only one"),
        pytest.param(
            ["--data", "demo", "--device", "cuda"],
            "no CUDA GPU",
            marks=pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU"),
        ),
    ],
)
def test_a_mistake_is_one_message(tmp_path, cli, flags, message):
    with pytest.raises(SystemExit, match=message):
        cli("distill", "--out", tmp_path / "run", *flags)
    assert not list(tmp_path.iterdir())


def test_only_a_run_is_overwritten_and_only_when_asked(tmp_path, cli, demo_run):
    with pytest.raises(SystemExit, match="Pass --overwrite"):
        cli("distill", "--data", "demo", "--out", demo_run)
    (tmp_path / "thesis.tex").write_text("years of work")
    with pytest.raises(SystemExit, match="is not a run"):
        cli("distill", "--data", "demo", "--out", tmp_path, "--overwrite")
