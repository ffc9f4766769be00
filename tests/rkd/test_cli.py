import io
import json
import re

import pytest
import torch

from builders import QUICK_FLAGS, write_folder
from rkd import RkdError
from rkd.cli import app
from rkd.teachers.progress import RunProgress


def settings_from(tmp_path, text, *flags):
    (tmp_path / "c.toml").write_bytes(text.encode())
    command = ["distill", "--data", "d", "--out", "o", "--config", str(tmp_path / "c.toml"), *flags]
    return app.parse_args(command, exit_on_error=False)[1].arguments["settings"]


@pytest.mark.parametrize(
    "text",
    [
        'seed = 3\nlabel_column = "é"\nrefit = false\nignore = ["a b", "c"]\neffort = 2\nlink = []',
        '\ufeff[distill]\r\nseed = 3\r\nlabel-column = "é"\r\nrefit = false\r\n'
        'ignore = ["a b", "c"]\r\neffort = 2.0\r\n',
        'seed = 1\nlabel_column = "é"\neffort = 2\n[pretrain]\neffort = 9\n'
        '[distill]\nseed = 3\nrefit = false\nignore = ["a b", "c"]\n',
    ],
)
def test_a_config_file_is_applied_and_flags_win(tmp_path, text):
    settings = settings_from(tmp_path, text)
    read = settings.seed, settings.label_column, settings.refit, settings.ignore, settings.effort
    assert read == (3, "é", False, ("a b", "c"), 2.0)
    settings = settings_from(tmp_path, text, "--seed", "4", "--refit", "--ignore", "z")
    assert (settings.seed, settings.refit, settings.ignore) == (4, True, ("z",))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("hiden = 3", "'hiden'. Did you mean hidden"),
        ("[distill]\nhiden = 3", "'hiden'. Did you mean hidden"),
        ("[distil]\nhidden = 3", "'distil'. Did you mean distill"),
        ("[pretrain]\nseed = 3", r"lacks a \[distill\] section"),
        ("[distill.teacher]\nseed = 3", "teacher cannot be"),
        ('predict = "x"', "named 'predict'"),
        ('config = "other.toml"', "named 'config'"),
        ("hidden = 2.5", "hidden cannot be 2.5"),
        ("hidden = true", "hidden cannot be True"),
        ("hidden = [1, 2]", "hidden cannot be"),
        ("label_column = 2024-01-01", "label-column cannot be"),
        ('id_column = "a"\nid-column = "b"', "sets id-column twice"),
        ("hidden: 3", "not valid TOML.*line 1"),
    ],
)
def test_nothing_in_a_config_file_is_ignored(tmp_path, text, message):
    with pytest.raises(RkdError, match=message):
        settings_from(tmp_path, text)


def test_a_run_prints_a_line_for_each_stage_and_says_what_is_next(tmp_path, capfd):
    from rkd.cli import main

    data, out = write_folder(tmp_path / "g"), tmp_path / "run"
    main(["distill", "--data", str(data), "--out", str(out), *QUICK_FLAGS])
    printed = capfd.readouterr()
    assert json.loads((out / "report.json").read_text())["settings"]["hidden"] == 32
    assert printed.out.splitlines()[-1].startswith("Next: rkd ")
    assert 1 < len(re.findall(r"\.\.\.$", printed.err, re.MULTILINE)) < 9


def test_a_terminal_gets_one_bar_that_only_advances(monkeypatch):
    terminal = io.StringIO()
    monkeypatch.setattr(terminal, "isatty", lambda: True)
    monkeypatch.setattr("sys.stderr", terminal)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    bar, seen = RunProgress(shown=True), []
    for name, share, trainings in [("teachers", 0.4, 2), ("[red]student", 0.6, 1)]:
        with bar.stage(name, share, trainings):
            for _ in range(2):  # the second stage trains more than it said
                with bar.training("twin 1"):
                    bar.reach(0.5)
                    seen.append(bar.done)
    assert seen == pytest.approx([0.1, 0.3, 0.7, 1.0])
    drawn = terminal.getvalue()
    assert "[red]student" in drawn and "left" in drawn and "twin" not in drawn


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--data", "nowhere"], "nowhere does not exist"),
        (["--data", "demo", "--config", "nowhere.toml"], "No such file.*nowhere.toml"),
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


@pytest.mark.parametrize(
    ("error", "status", "blames_rkd"),
    [
        (MemoryError(), "rkd: Out of memory.", False),
        (OSError("disk full"), "rkd: disk full", False),
        (ValueError("shapes differ"), 70, True),
    ],
)
def test_only_rkd_is_blamed_for_its_own_faults(monkeypatch, cli, capfd, error, status, blames_rkd):
    def fail(*arguments, **options):
        raise error

    monkeypatch.setattr("rkd.cli.app", fail)
    with pytest.raises(SystemExit) as stopped:
        cli("anything")
    printed = capfd.readouterr().err
    assert stopped.value.code == status
    assert ("a fault in rkd" in printed) == ("Traceback" in printed) == blames_rkd


def test_only_a_run_is_overwritten_and_only_when_asked(tmp_path, cli, demo_run):
    with pytest.raises(SystemExit, match="Pass --overwrite"):
        cli("distill", "--data", "demo", "--out", demo_run)
    (tmp_path / "thesis.tex").write_text("years of work")
    with pytest.raises(SystemExit, match="is not a run"):
        cli("distill", "--data", "demo", "--out", tmp_path, "--overwrite")
