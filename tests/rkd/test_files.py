import signal
import stat
from pathlib import Path

import numpy as np
import pytest

from builders import python
from rkd import RkdError
from rkd.base import files
from rkd.student import saved_format


@pytest.mark.parametrize("can_swap", [True, False])
def test_a_folder_is_replaced_whole_or_not_at_all(tmp_path, monkeypatch, can_swap):
    if not can_swap:
        monkeypatch.setattr(files, "_RENAME_EXCHANGE", 1 << 20)
    out = tmp_path / "out"
    out.mkdir()
    (out / "a").write_text("old")
    (out / "notes").write_text("mine")
    with pytest.raises(OSError, match="full"), files.atomic_folder(out) as partial:
        (partial / "a").write_text("half")
        raise OSError("disk full")
    assert (out / "a").read_text() == "old"
    with files.atomic_folder(out) as partial:
        (partial / "a").write_text("new")
    assert [(out / name).read_text() for name in ("a", "notes")] == ["new", "mine"]
    assert list(tmp_path.iterdir()) == [out]


def fill(folder, texts):
    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def contents(folder):
    return {str(p.relative_to(folder)): p.read_text() for p in folder.rglob("*") if p.is_file()}


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_users_files_are_kept_at_any_depth_and_stale_outputs_are_not(tmp_path):
    out, mine = tmp_path / "out", {"student/notes": "1", "student/a/b/c": "2", "teacher/.x": "3"}
    fill(out, mine | {"student/weights": "old", "student/store": "stale"})
    (out / "student/link").symlink_to("nowhere")
    (out / "student/a").chmod(0o555)
    with files.atomic_folder(out, ours=["student/store"]) as partial:
        fill(partial, {"student/weights": "new"})
    assert contents(out) == mine | {"student/weights": "new"}
    assert (out / "student/link").is_symlink()
    assert list(tmp_path.iterdir()) == [out]


@pytest.mark.parametrize(("old", "new"), [("a/mine", "a"), ("a", "a/ours")])
def test_a_file_and_a_folder_of_one_name_lose_nothing(tmp_path, old, new):
    fill(tmp_path / "out", {old: "mine"})
    with pytest.raises(RkdError, match="Move it"), files.atomic_folder(tmp_path / "out") as partial:
        fill(partial, {new: "ours"})
    assert contents(tmp_path) == {f"out/{old}": "mine"}


def test_replacing_keeps_permissions_and_shows_nothing_meanwhile(tmp_path):
    out, modes = tmp_path / "out", {".": 0o750, "student": 0o700, "student/w": 0o600, "p": 0o640}
    fill(out, {"student/w": "old", "p": "old"})
    for name, bits in modes.items():
        (out / name).chmod(bits)
    with files.atomic_folder(out) as partial:
        assert mode(partial) == 0o700
        fill(partial, {"student/w": "new"})
    with files.atomic_file(out / "p") as partial:
        partial.write_text("new")
        assert mode(partial) == 0o600
    assert {name: mode(out / name) for name in modes} == modes
    assert set(contents(out).values()) == {"new"}


@pytest.mark.parametrize("writer", ["atomic_file", "atomic_folder"])
def test_sigterm_leaves_nothing_behind(tmp_path, writer):
    script = f"""
import os, pathlib, signal, time
from rkd.base.files import {writer}
with {writer}(pathlib.Path("out")) as partial:
    partial.touch()
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(60)
"""
    assert python("-c", script, cwd=tmp_path, check=False).returncode == 128 + signal.SIGTERM
    assert not list(tmp_path.iterdir())


_SIGTERM_AT_EACH_STEP = """
import itertools, os, pathlib, signal, sys
from rkd.base import files

def save(text):
    with files.atomic_folder(pathlib.Path("out")) as partial:
        for name in "ab":
            (partial / name).write_text(text)

def count_down(event, arguments):
    if event in ("os.mkdir", "os.rename", "os.remove", "os.rmdir") and next(left) == 0:
        signal.raise_signal(signal.SIGTERM)

files._RENAME_EXCHANGE = {flag}
save("old")
sys.addaudithook(count_down)
for step in itertools.count():
    left = itertools.count(step, -1)
    try:
        save(str(step))
        break
    except SystemExit:
        assert os.listdir() == ["out"], (step, os.listdir())
        assert pathlib.Path("out/a").read_text() == pathlib.Path("out/b").read_text()
assert step >= 4
"""


@pytest.mark.parametrize("flag", [files._RENAME_EXCHANGE, 1 << 20], ids=["swap", "no swap"])
def test_sigterm_at_any_step_of_replacing_leaves_one_whole_folder(tmp_path, flag):
    python("-c", _SIGTERM_AT_EACH_STEP.format(flag=flag), cwd=tmp_path)


def test_an_empty_folder_is_replaced(tmp_path):
    (tmp_path / "out").mkdir()
    with files.atomic_folder(tmp_path / "out") as partial:
        fill(partial, {"a": "new"})
    assert contents(tmp_path) == {"out/a": "new"}


def save(folder, number):
    with files.atomic_folder(folder) as partial:
        saved_format.write(partial, "student", {"number": number}, {"w": np.full(3, number)})


@pytest.mark.parametrize("opened", ["run", "run/student"])
def test_a_save_between_reading_the_two_files_gives_the_new_pair(tmp_path, monkeypatch, opened):
    save(tmp_path / "run/student", 1)
    read_bytes = Path.read_bytes

    def read_then_save(path):
        monkeypatch.undo()
        text = read_bytes(path)
        save(tmp_path / "run/student", 2)
        return text

    monkeypatch.setattr(Path, "read_bytes", read_then_save)
    description, tensors = saved_format.read(tmp_path / opened, "student")
    assert (description["number"], tensors["w"].tolist()) == (2, [2, 2, 2])


def test_a_reader_waits_for_a_folder_that_is_set_aside(tmp_path, monkeypatch):
    save(out := tmp_path / "out[1]", 1)
    aside = out.rename(files._sibling(out))
    monkeypatch.setattr(files.time, "sleep", lambda seconds: aside.rename(out))
    assert saved_format.read(out, "student")[0]["number"] == 1
    with pytest.raises(RkdError, match="is missing"):
        saved_format.read(tmp_path / "other", "student")
