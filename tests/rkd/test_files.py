import pytest

from rkd.base import files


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
