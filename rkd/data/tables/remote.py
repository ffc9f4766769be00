"""Files at an address such as `s3://bucket/rows.csv`, through Arrow's own file systems."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, TypeAlias
from urllib.parse import quote, unquote

import pyarrow as pa

from rkd.base.addresses import ADDRESS, MANGLED, without_secrets
from rkd.base.errors import RkdError


class _Info(NamedTuple):
    """Unlike Arrow's own `FileInfo`, this can be pickled for a worker."""

    is_file: bool
    is_dir: bool
    size: int

    @classmethod
    def of(cls, info: Any) -> "_Info":
        return cls(info.is_file, info.type.name == "Directory", info.size or 0)


@dataclass(frozen=True)
class Remote:
    """As much of `Path` as reading a table needs. It never shows its credentials or options.

    `store` is as in `s3://bucket`, and `key` is the rest, from its slash. `root` is the store's
    path in `filesystem`. `listed` is what its folder's listing said of it, which saves a request.
    """

    store: str
    key: PurePosixPath
    root: str = field(compare=False)
    filesystem: Any = field(compare=False, repr=False)
    listed: _Info | None = field(default=None, compare=False, repr=False)

    def __str__(self) -> str:
        return f"{self.store}{self.key}"

    def __truediv__(self, name: str) -> "Remote":
        return replace(self, key=self.key / name, listed=None)

    @property
    def name(self) -> str:
        return self.key.name or self.store.rpartition("/")[2]

    @property
    def suffix(self) -> str:
        return self.key.suffix

    @property
    def parts(self) -> tuple[str, ...]:
        return self.key.parts

    @property
    def parent(self) -> "Remote":
        return replace(self, key=self.key.parent, listed=None)

    @property
    def parents(self) -> list["Remote"]:
        return [replace(self, key=key, listed=None) for key in self.key.parents]

    @property
    def inner_path(self) -> str:
        """What `filesystem` calls it."""
        return f"{self.root}{self.key}".strip("/") if self.root else str(self.key)

    @cached_property
    def info(self) -> _Info:
        with self._asking():
            return self.listed or _Info.of(self.filesystem.get_file_info(self.inner_path))

    def resolve(self) -> "Remote":
        return self

    def is_symlink(self) -> bool:
        return False

    def is_file(self) -> bool:
        return self.info.is_file

    def is_dir(self) -> bool:
        return self.info.is_dir

    def exists(self) -> bool:
        return self.is_file() or self.is_dir()

    def iterdir(self) -> list["Remote"]:
        from pyarrow import fs

        with self._asking():
            found = self.filesystem.get_file_info(fs.FileSelector(self.inner_path))
        return [replace(self, key=self.key / one.base_name, listed=_Info.of(one)) for one in found]

    def read_bytes(self) -> bytes:
        with opened(self) as file:
            return bytes(file.read())

    @contextmanager
    def _asking(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError) as error:
            raise RkdError(f"{self} cannot be read: {error}") from None


Location: TypeAlias = Path | Remote


def located(told: str | os.PathLike[str] | Remote) -> Location:
    """Use this for what a user names, since `Path` would mangle an address."""
    if isinstance(told, Remote):
        return told
    if not (address := ADDRESS.fullmatch(text := os.fspath(told))):
        if MANGLED.match(text):
            raise RkdError(f"{without_secrets(text)} lacks a slash. Give an address as a str.")
        return Path(told)
    from pyarrow import fs

    scheme, credentials, host, path, options = address.groups("")
    credentials = credentials and quote(unquote(credentials), safe=":") + "@"
    uri = f"{scheme}{credentials}{host}/{options}"
    try:
        filesystem, root = fs.FileSystem.from_uri(uri)
    except (pa.ArrowException, OSError, ValueError, ImportError) as error:
        why = without_secrets(str(error))
        raise RkdError(f"{scheme}{host}{path} cannot be read: {why}") from None
    return Remote(scheme + host, PurePosixPath("/", path), root.strip("/"), filesystem)


def opened(path: Location) -> Any:
    """An Arrow file, which can seek."""
    if isinstance(path, Path):
        return pa.OSFile(str(path))
    return path.filesystem.open_input_file(path.inner_path)


def size_of(path: Location) -> int:
    return path.stat().st_size if isinstance(path, Path) else path.info.size
