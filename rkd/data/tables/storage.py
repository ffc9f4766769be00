"""Where a table's bytes are: one file, compressed or not, or the parts in a folder or a glob."""

import lzma
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from rkd.base.errors import RkdError

from .remote import Location, opened, size_of

PARQUET = (".parquet", ".pq", ".parq")
FEATHER = (".feather", ".arrow", ".ipc")
JSON_LINES = (".jsonl", ".ndjson", ".json")
EXCEL = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_FORMATS = (".csv", ".tsv", ".txt", ".edgelist", *PARQUET, *FEATHER, *JSON_LINES, *EXCEL)
ARROW_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
_COMPRESSED = (*ARROW_CODECS, ".xz", ".zip")
DAMAGED = (pa.ArrowException, OSError, EOFError, lzma.LZMAError, zipfile.BadZipFile)
"""What reading a file that is cut short or mislabelled raises."""
_LOGS = {"_delta_log": "Delta", ".hoodie": "Hudi", "metadata": "Iceberg"}
"""These tables keep the files of old and deleted rows. Only the log says which files count."""
_WILDCARD = re.compile(r"[*?[]")
_ANY_DEPTH = "**"
READ_BYTES = 1 << 20
"""So much is read at once, since each read from an address is a request."""


def stem_and_format(path: Location) -> tuple[str, str]:
    """`nodes` and `.csv` for `Nodes.CSV.gz`."""
    name = Path(path.name.lower())
    name = Path(name.stem) if name.suffix in _COMPRESSED else name
    return name.stem, name.suffix


def is_parquet(path: Location) -> bool:
    return stem_and_format(path)[1] in PARQUET


def is_glob(path: Location) -> bool:
    """A file that has a wildcard in its own name is no glob."""
    return any(map(_WILDCARD.search, path.parts)) and not path.exists()


def root_of(path: Location) -> Location:
    """The folder in which a glob starts. Any other path is its own."""
    return next(one for one in (path, *path.parents) if not is_glob(one))


def is_table(path: Location) -> bool:
    """Whether it is named as a table, or is a glob or a folder of one table's parts."""
    if stem_and_format(path)[1] in _FORMATS or is_glob(path):
        return True
    if not path.is_dir() or tables_named(path, "edges") or (path / "features.json").exists():
        return False
    return not isinstance(path, Path) or any(map(_looks_like_part, path.rglob("*")))


def _looks_like_part(path: Path) -> bool:
    """Spark, Hive and Redshift may give a part no suffix, but they number it."""
    numbered = path.name.startswith("part") or (path.name[0].isdigit() and "_" in path.name)
    return path.is_file() and (numbered or stem_and_format(path)[1] in _FORMATS)


def tables_named(folder: Location, stem: str) -> list[Location]:
    named = (path for path in folder.iterdir() if stem_and_format(path)[0] == stem)
    return sorted((path for path in named if path.is_dir() or is_table(path)), key=str)


def find_table(folder: Location, stem: str) -> Location:
    """Of several, one that is plainly CSV, TSV or Parquet wins over its archive or its notes."""
    found = tables_named(folder, stem)
    found = [path for path in found if path.suffix.lower() in (".csv", ".tsv", *PARQUET)] or found
    if len(found) != 1:
        has = " and ".join(path.name for path in found) or "none"
        raise RkdError(f"{folder} needs one of {stem}.csv, .parquet or the like; it has {has}.")
    return found[0]


def is_graph_folder(path: Location) -> bool:
    return path.is_dir() and bool(tables_named(path, "nodes"))


def parts_of(path: Location) -> list[tuple[Location, dict[str, str | None]]]:
    """Each file in order, with the columns that folders such as `day=3` give to all its rows."""
    root = root_of(path)
    if not root.exists():
        raise RkdError(f"{root} does not exist.")
    if root is path and not path.is_dir():
        return [(path, {})]
    _check_no_log([folder / name for folder in root.resolve().parents for name in _LOGS])
    depth = len(root.parts)
    found = set(_files(root, path.parts[depth:]) if root.is_dir() else ())
    files = sorted(filter(size_of, found), key=lambda file: (len(str(file)), str(file)))
    if not files:
        problem = "is a folder with no part files" if root is path else "matches no file"
        raise RkdError(f"{path} {problem}.")
    named = (file for file in files if stem_and_format(file)[1] in _FORMATS)
    copies = Counter(file.parent / stem_and_format(file)[0] for file in named)
    if copies.total() > len(copies):
        stem = copies.most_common(1)[0][0]
        raise RkdError(f"{stem} is there in more than one form. Name the file to read.")
    return [(file, _partition(file.parts[depth:-1])) for file in files]


def _files(folder: Location, steps: Sequence[str]) -> Iterator[Location]:
    """Those that a glob's `steps` lead to. A folder at their end gives all that it holds."""
    step, *rest = steps or [_ANY_DEPTH]
    entries: list[Location] = list(folder.iterdir())
    _check_no_log(entries)
    if step == _ANY_DEPTH and rest:
        yield from _files(folder, rest)
    for entry in entries:
        if entry.name.startswith(("_", ".", "~$")) or not fnmatchcase(entry.name, step):
            continue
        if entry.is_file() and not rest and not _is_about_parts(entry):
            yield entry
        elif entry.is_dir() and step != _ANY_DEPTH:
            yield from _files(entry, rest)
        elif entry.is_dir() and not entry.is_symlink():
            yield from _files(entry, steps)


def _is_about_parts(file: Location) -> bool:
    stem, form = stem_and_format(file)
    return stem == "readme" or stem.endswith("manifest") or form in (".md", ".manifest", ".crc")


def _partition(folders: Sequence[str]) -> dict[str, str | None]:
    pairs = (unquote(step).split("=", 1) for step in folders if "=" in step)
    return {name: None if value == "__HIVE_DEFAULT_PARTITION__" else value for name, value in pairs}


def _check_no_log(entries: Sequence[Location]) -> None:
    for entry in filter(_is_log, entries):
        kind = _LOGS[entry.name]
        raise RkdError(
            f"{entry.parent} is a table in {kind} format, whose files may hold old and deleted "
            f"rows too. Read it with a {kind} library, and save its rows as Parquet."
        )


def _is_log(entry: Location) -> bool:
    with suppress(RkdError, PermissionError):  # a user may not be shown what is above a table
        if entry.name == "metadata" and entry.is_dir():
            return any("metadata.json" in file.name for file in entry.iterdir())
        return entry.name in _LOGS and entry.is_dir()
    return False


@contextmanager
def decompressed(
    path: Location, read_bytes: int = READ_BYTES
) -> Iterator[tuple[Any, Callable[[], float]]]:
    """A stream of the bytes that a file stands for, and what share of the file it has read."""
    with opened(path) as file:
        size = max(1, file.size())
        stream = file if path.suffix.lower() == ".zip" else pa.BufferedInputStream(file, read_bytes)
        yield _unpacked(path, stream), lambda: file.tell() / size


def _unpacked(path: Location, file: Any) -> Any:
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
