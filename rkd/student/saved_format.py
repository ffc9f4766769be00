"""The one on-disk form of students, teachers and encoders: KIND.json beside KIND.safetensors."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import numpy as safetensors

from rkd.base.arrays import Array
from rkd.base.errors import RkdError
from rkd.base.files import write_json

from .scaling import Scaling

FORMAT_VERSION = 2


def _checksum(description: Mapping[str, Any], data: bytes) -> str:
    digest = hashlib.sha256(json.dumps(description, sort_keys=True).encode())
    digest.update(data)
    return digest.hexdigest()


def write(
    folder: Path, kind: str, description: Mapping[str, Any], tensors: Mapping[str, Array]
) -> None:
    data = safetensors.save({name: np.require(t, requirements="C") for name, t in tensors.items()})
    description = {"format": f"rkd-{kind}", "format_version": FORMAT_VERSION, **description}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{kind}.safetensors").write_bytes(data)
    write_json(folder / f"{kind}.json", {**description, "sha256": _checksum(description, data)})


def read(path: Path, kind: str) -> tuple[dict[str, Any], dict[str, Array]]:
    """From `path` or from its subfolder named `kind`."""
    folder = path / kind if (path / kind / f"{kind}.json").exists() else path
    text, weights = folder / f"{kind}.json", folder / f"{kind}.safetensors"
    for file in (text, weights):
        if not file.is_file():
            raise RkdError(f"{path} holds no {kind}: {file.name} is missing.")
    try:
        description = json.loads(text.read_bytes())
        version = description["format_version"]
    except (ValueError, KeyError, TypeError) as error:
        raise RkdError(f"{text} is damaged or is not an rkd {kind}: {error}") from None
    if version not in (1, FORMAT_VERSION):
        raise RkdError(
            f"{text} has format version {version}; this rkd reads up to {FORMAT_VERSION}. "
            "A newer rkd wrote it: upgrade."
        )
    data = weights.read_bytes()
    if description.pop("sha256", None) != _checksum(description, data):
        raise RkdError(
            f"{weights} and {text.name} fail their checksum: one was truncated or altered. "
            f"Copy the {kind} again."
        )
    if version == FORMAT_VERSION:
        return description, safetensors.load(data)
    from .migration import from_format_1

    with understood(text):
        return from_format_1(kind, description, safetensors.load(data))


@contextmanager
def understood(path: Path) -> Iterator[None]:
    """Refuse a whole file whose contents this release cannot run."""
    try:
        yield
    except (ValueError, KeyError) as error:
        raise RkdError(f"This rkd does not understand {path}: {error}.") from None


def scaling_tensors(scaling: Scaling | None) -> dict[str, Array]:
    return {f"scaling.{name}": array for name, array in vars(scaling).items()} if scaling else {}


def stored_scaling(tensors: Mapping[str, Array]) -> Scaling | None:
    if "scaling.scale" not in tensors:
        return None
    return Scaling(tensors["scaling.gain"], tensors["scaling.center"], tensors["scaling.scale"])
