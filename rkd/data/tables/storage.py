"""Where a table's bytes are: one file, compressed or not, or a folder of part files."""

import lzma
import zipfile
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from rkd.base.errors import RkdError

_PARQUET = (".parquet", ".pq")
_FORMATS = (".csv", ".tsv", ".txt", ".edgelist", *_PARQUET)
ARROW_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
_COMPRESSED = (*ARROW_CODECS, ".xz", ".zip")
DAMAGED = (pa.ArrowException, OSError, EOFError, lzma.LZMAError, zipfile.BadZipFile)
"""What reading a file that is cut short or mislabelled raises."""


def stem_and_format(path: Path) -> tuple[str, str]:
    """`nodes` and `.csv` for `Nodes.CSV.gz`."""
    name = Path(path.name.lower())
    name = Path(name.stem) if name.suffix in _COMPRESSED else name
    return name.stem, name.suffix


def is_parquet(path: Path) -> bool:
    return stem_and_format(path)[1] in _PARQUET


def is_table(path: Path) -> bool:
    """Whether it is named as a table, or is a folder of parts as Spark and its like write them."""
    if stem_and_format(path)[1] in _FORMATS:
        return True
    return path.is_dir() and any(map(_looks_like_part, path.iterdir()))


def _looks_like_part(path: Path) -> bool:
    return path.name.startswith(("part", "_SUCCESS")) or is_parquet(path) or "=" in path.name


def tables_named(folder: Path, stem: str) -> list[Path]:
    named = (path for path in folder.iterdir() if stem_and_format(path)[0] == stem)
    return sorted(path for path in named if is_table(path) or path.is_dir())


def find_table(folder: Path, stem: str) -> Path:
    """Of several, one that is plainly CSV, TSV or Parquet wins over its archive or its notes."""
    found = tables_named(folder, stem)
    found = [path for path in found if path.suffix.lower() in (".csv", ".tsv", *_PARQUET)] or found
    if len(found) != 1:
        has = " and ".join(path.name for path in found) or "none"
        raise RkdError(f"{folder} needs one of {stem}.csv, .tsv, .txt or .parquet; it has {has}.")
    return found[0]


def is_graph_folder(path: Path) -> bool:
    return path.is_dir() and bool(tables_named(path, "nodes"))


def parts_of(path: Path) -> list[tuple[Path, dict[str, str | None]]]:
    """Each file in order, with the columns that folders such as `day=3` give to all its rows."""
    if not path.exists():
        raise RkdError(f"{path} does not exist.")
    if not path.is_dir():
        return [(path, {})]
    parts = []
    for file in sorted(path.rglob("*"), key=lambda file: (len(str(file)), str(file))):
        steps = file.relative_to(path).parts
        hidden = any(step.startswith(("_", ".")) for step in steps)
        if file.is_file() and file.stat().st_size and not hidden:
            pairs = (unquote(step).split("=", 1) for step in steps[:-1] if "=" in step)
            keys = {k: None if v == "__HIVE_DEFAULT_PARTITION__" else v for k, v in pairs}
            parts.append((file, keys))
    if not parts:
        raise RkdError(f"{path} is a folder with no part files.")
    return parts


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
