"""The one on-disk form of students, teachers and encoders: KIND.json beside KIND.safetensors."""

import hashlib
import json
import mmap
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors import numpy as safetensors

from rkd.base.addresses import check_local
from rkd.base.arrays import Array
from rkd.base.errors import RkdError
from rkd.base.files import read_despite_replacing, write_json

from .scaling import Scaling

FORMAT_VERSION = 3
MAPPED_BYTES = 64 << 20
_LENGTH_BYTES = 8
"""A safetensors file starts with the length of its JSON header."""
_DTYPES = {"BOOL": "?"} | {
    f"{kind}{8 * size}": f"<{kind.lower()}{size}" for kind in "FIU" for size in (1, 2, 4, 8)
}


def _checksum(description: Mapping[str, Any], weights: BufferedReader) -> str:
    digest = hashlib.sha256(json.dumps(description, sort_keys=True).encode())
    return hashlib.file_digest(weights, lambda: digest).hexdigest()


def write(
    folder: Path, kind: str, description: Mapping[str, Any], tensors: Mapping[str, Array]
) -> None:
    description = {"format": f"rkd-{kind}", "format_version": FORMAT_VERSION, **description}
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{kind}.safetensors"
    path.touch()
    mode = path.stat().st_mode  # the library's own file ignores the umask
    try:
        safetensors.save_file(
            {n: np.require(t, requirements="C") for n, t in tensors.items()}, path
        )
    except SafetensorError as error:
        raise OSError(f"{path} cannot be written: {error}") from None
    path.chmod(mode)
    with path.open("rb") as weights:
        checksum = _checksum(description, weights)
    write_json(folder / f"{kind}.json", {**description, "sha256": checksum})


def read(path: Path, kind: str, mapped: bool = False) -> tuple[dict[str, Any], dict[str, Array]]:
    """From `path` or from its subfolder named `kind`.

    If `mapped`, large tensors stay on disk. Writing to one changes only this process's copy.
    """
    check_local(path, f"load its {kind} from")
    mapped &= os.name != "nt"  # Windows cannot replace a file while it is mapped
    return read_despite_replacing(lambda: _read(path, kind, mapped), path, path / kind)


def folder_of(path: Path, kind: str) -> Path:
    return path / kind if (path / kind / f"{kind}.json").exists() else path


def _read(path: Path, kind: str, mapped: bool) -> tuple[dict[str, Any], dict[str, Array]]:
    folder = folder_of(path, kind)
    text, weights = folder / f"{kind}.json", folder / f"{kind}.safetensors"
    for file in (text, weights):
        if not file.is_file():
            raise RkdError(f"{path} holds no {kind}: {file.name} is missing.")
    try:
        description = json.loads(text.read_bytes())
        version = description["format_version"]
    except (ValueError, KeyError, TypeError) as error:
        raise RkdError(f"{text} is damaged or is not an rkd {kind}: {error}") from None
    if version not in range(1, FORMAT_VERSION + 1):
        raise RkdError(
            f"{text} has format version {version}; this rkd reads up to {FORMAT_VERSION}. "
            "A newer rkd wrote it: upgrade."
        )
    with weights.open("rb") as opened:
        if description.pop("sha256", None) != _checksum(description, opened):
            raise RkdError(
                f"{weights} and {text.name} fail their checksum: one was truncated or altered. "
                f"Copy the {kind} again."
            )
        with understood(weights):
            tensors = _tensors(weights, opened, mapped)
    if version == FORMAT_VERSION:
        return description, tensors
    from .migration import migrated

    with understood(text):
        return migrated(kind, version, description, tensors)


def _tensors(path: Path, file: BufferedReader, mapped: bool) -> dict[str, Array]:
    """The library checks the file's layout, but can only copy its tensors."""
    with safe_open(path, "numpy"):
        data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
    body = _LENGTH_BYTES + int.from_bytes(data[:_LENGTH_BYTES], "little")
    header, tensors = json.loads(data[_LENGTH_BYTES:body]), {}
    header.pop("__metadata__", None)
    for name, entry in header.items():
        start, stop = entry["data_offsets"]
        cells = np.frombuffer(data, np.uint8, stop - start, body + start)
        tensor = cells.view(_DTYPES[entry["dtype"]]).reshape(entry["shape"])
        stays = mapped and tensor.nbytes >= MAPPED_BYTES and tensor.flags.aligned
        tensors[name] = tensor if stays else tensor.copy()
    return tensors


@contextmanager
def understood(path: Path) -> Iterator[None]:
    """Refuse a whole file whose contents this release cannot run."""
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError, SafetensorError) as error:
        raise RkdError(f"This rkd does not understand {path}: {error}.") from None


def scaling_tensors(scaling: Scaling | None) -> dict[str, Array]:
    return {f"scaling.{name}": array for name, array in vars(scaling).items()} if scaling else {}


def stored_scaling(tensors: Mapping[str, Array]) -> Scaling | None:
    if "scaling.scale" not in tensors:
        return None
    return Scaling(tensors["scaling.gain"], tensors["scaling.center"], tensors["scaling.scale"])
