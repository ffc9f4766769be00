"""Sizing a table, and refusing work that there is no room for."""

import gzip
from types import SimpleNamespace

import numpy as np
import psutil
import pyarrow as pa
import pytest
from pyarrow import csv, feather, parquet

from rkd import RkdError
from rkd.base.room import check_disk, check_memory
from rkd.data.tables.file import TableFile
from rkd.distill import distill, pipeline


def test_too_little_room_is_refused_with_both_amounts(tmp_path):
    check_memory(1000, "Little")
    check_disk(tmp_path / "not" / "yet", 1000, "Little")
    free = r", and [\d,.]+ [MG]B is free\.$"
    with pytest.raises(RkdError, match=r"^Much needs about 5,000,000\.0 GB of memory" + free):
        check_memory(5e15, "Much")
    with pytest.raises(RkdError, match=r"5,000,000\.0 GB of disk space in .*yet" + free):
        check_disk(tmp_path / "not" / "yet", 5e15, "Much")


def test_a_containers_limit_counts(monkeypatch):
    monkeypatch.setattr("rkd.base.room.memory_limit", lambda: 1000)
    with pytest.raises(RkdError, match="1 MB of memory, and 0 MB is free"):
        check_memory(1e6, "Little")


def test_a_table_too_wide_for_the_memory_is_refused_before_any_training(tmp_path, monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=4e9))
    monkeypatch.delattr(pipeline, "make_examples")
    wide = {f"t{n}": [[1, 64_999], [2]] * 20 for n in range(15)}
    wide |= {"label": ["a", "b"] * 20, "amount": np.arange(40) / 7}
    with pytest.raises(RkdError, match=r"975,001 features .* 6\.5 GB of memory, and 4\.0 GB is"):
        distill(wide, tmp_path / "run", device="cpu")
    assert not list(tmp_path.iterdir())


def test_rows_are_estimated_from_footers_or_from_the_start(tmp_path):
    rows = 200_000
    table = pa.table(dict(zip("ab", np.random.default_rng(0).random((2, rows)), strict=True)))
    (tmp_path / "parts").mkdir()
    for part in range(2):
        parquet.write_table(table, tmp_path / "parts" / f"{part}.parquet")
    assert TableFile(tmp_path / "parts").estimated_rows() == 2 * rows

    csv.write_csv(table, tmp_path / "t.csv")
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress((tmp_path / "t.csv").read_bytes(), 1))
    feather.write_feather(table, tmp_path / "t.feather", chunksize=10_000)
    (tmp_path / "copy.csv").hardlink_to(tmp_path / "t.csv")
    assert TableFile(tmp_path / "*.csv").estimated_rows() == pytest.approx(2 * rows, rel=0.05)
    for name in "t.csv", "t.csv.gz", "t.feather":
        assert TableFile(tmp_path / name).estimated_rows() == pytest.approx(rows, rel=0.05)

    (tmp_path / "cut.parquet").write_bytes(b"PAR1")
    with pytest.raises(RkdError, match=r"cut\.parquet cannot be read"):
        TableFile(tmp_path / "cut.parquet").estimated_rows()
