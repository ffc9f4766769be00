"""Where a table's bytes are: one file, compressed or not, or a folder of part files."""

import lzma
import zipfile
from collections import Counter
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from rkd.base.errors import RkdError

PARQUET = (".parquet", ".pq", ".parq")
FEATHER = (".feather", ".arrow", ".ipc")
JSON_LINES = (".jsonl", ".ndjson", ".json")
EXCEL = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_FORMATS = (".csv", ".tsv", ".txt", ".edgelist", *PARQUET, *FEATHER, *JSON_LINES, *EXCEL)
ARROW_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
_COMPRESSED = (*ARROW_CODECS, ".xz", ".zip")
DAMAGED = (pa.ArrowException, OSError, EOFError, lzma.LZMAError, zipfile.BadZipFile)
"""What reading a file that is cut short or mislabelled raises."""
_LOGS = {"Delta": "_delta_log", "Hudi": ".hoodie", "Iceberg": "metadata/*metadata.json*"}
"""These tables keep the files of old and deleted rows. Only the log says which files count."""


def stem_and_format(path: Path) -> tuple[str, str]:
    """`nodes` and `.csv` for `Nodes.CSV.gz`."""
    name = Path(path.name.lower())
    name = Path(name.stem) if name.suffix in _COMPRESSED else name
    return name.stem, name.suffix


def is_parquet(path: Path) -> bool:
    return stem_and_format(path)[1] in PARQUET


def is_table(path: Path) -> bool:
    """Whether it is named as a table, or is a folder of one table's parts."""
    if stem_and_format(path)[1] in _FORMATS:
        return True
    if not path.is_dir() or tables_named(path, "edges") or (path / "features.json").exists():
        return False
    return any(map(_looks_like_part, path.rglob("*")))


def _looks_like_part(path: Path) -> bool:
    """Spark, Hive and Redshift may give a part no suffix, but they number it."""
    numbered = path.name.startswith("part") or (path.name[0].isdigit() and "_" in path.name)
    return path.is_file() and (numbered or stem_and_format(path)[1] in _FORMATS)


def tables_named(folder: Path, stem: str) -> list[Path]:
    named = (path for path in folder.iterdir() if stem_and_format(path)[0] == stem)
    return sorted(path for path in named if is_table(path) or path.is_dir())


def find_table(folder: Path, stem: str) -> Path:
    """Of several, one that is plainly CSV, TSV or Parquet wins over its archive or its notes."""
    found = tables_named(folder, stem)
    found = [path for path in found if path.suffix.lower() in (".csv", ".tsv", *PARQUET)] or found
    if len(found) != 1:
        has = " and ".join(path.name for path in found) or "none"
        raise RkdError(f"{folder} needs one of {stem}.csv, .parquet or the like; it has {has}.")
    return found[0]


def is_graph_folder(path: Path) -> bool:
    return path.is_dir() and bool(tables_named(path, "nodes"))


def parts_of(path: Path) -> list[tuple[Path, dict[str, str | None]]]:
    """Each file in order, with the columns that folders such as `day=3` give to all its rows."""
    if not path.exists():
        raise RkdError(f"{path} does not exist.")
    if not path.is_dir():
        return [(path, {})]
    files = [
        file
        for file in sorted(path.rglob("*"), key=lambda file: (len(str(file)), str(file)))
        if file.is_file() and file.stat().st_size and not _is_aside(file.relative_to(path))
    ]
    _check_no_log({folder for file in files for folder in file.parents} | {*path.resolve().parents})
    if not files:
        raise RkdError(f"{path} is a folder with no part files.")
    named = (file for file in files if stem_and_format(file)[1] in _FORMATS)
    copies = Counter(file.parent / stem_and_format(file)[0] for file in named)
    if copies.total() > len(copies):
        stem = copies.most_common(1)[0][0]
        raise RkdError(f"{stem} is there in more than one form. Name the file to read.")
    return [(file, _partition(file.relative_to(path))) for file in files]


def _is_aside(file: Path) -> bool:
    """Whether it is hidden, or is about the parts and holds no rows."""
    stem, form = stem_and_format(file)
    about = stem == "readme" or stem.endswith("manifest") or form in (".md", ".manifest", ".crc")
    return about or any(step.startswith(("_", ".", "~$")) for step in file.parts)


def _partition(file: Path) -> dict[str, str | None]:
    pairs = (unquote(step).split("=", 1) for step in file.parts[:-1] if "=" in step)
    return {name: None if value == "__HIVE_DEFAULT_PARTITION__" else value for name, value in pairs}


def _check_no_log(folders: set[Path]) -> None:
    for folder in folders:
        for kind, log in _LOGS.items():
            if any(folder.glob(log)):
                raise RkdError(
                    f"{folder} is a table in {kind} format, whose files may hold old and deleted "
                    f"rows too. Read it with a {kind} library, and save its rows as Parquet."
                )


def decompressed(path: Path, file: Any) -> Any:
    """A stream of the bytes that `file`, opened at `path`, stands for."""
    suffix = path.suffix.lower()
    if suffix in ARROW_CODECS:
        return pa.CompressedInputStream(file, ARROW_CODECS[suffix])
    if suffix == ".xz":
        return lzma.LZMAFile(file)
    if suffix != ".zip":
        return file
    archive = zipfile.ZipFile(file)
    members = [n for n in archive.namelist() if not n.startswith("__MACOSX") and n[-1] != "/"]
    if len(members) != 1:
        raise RkdError(f"{path} holds {len(members)} files; unzip it and name one.")
    return archive.open(members[0])
