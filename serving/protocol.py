"""What Triton's inference protocol is made of, over HTTP and gRPC alike."""

import base64
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol
from urllib.parse import quote, unquote, urlsplit

import numpy as np

from rkd.base.arrays import Array
from rkd.base.errors import RkdError
from rkd.runtime.schema import GAPS_ABOVE, NamedTensors

_OBJECT = np.dtype(object)
DATATYPES = {
    np.dtype(np.bool_): "BOOL",
    np.dtype(np.int32): "INT32",
    np.dtype(np.int64): "INT64",
    np.dtype(np.float32): "FP32",
    np.dtype(np.float64): "FP64",
    _OBJECT: "BYTES",
}
DTYPES = {datatype: dtype for dtype, datatype in DATATYPES.items()}
_DEFAULT_PORTS = {"http": 8000, "https": 443, "grpc": 8001, "grpcs": 443}
_URL = re.compile(r"(?:([A-Za-z]+)://)?(?:(.*)@)?(.*)", re.DOTALL)
_HEADER_NAME, _HEADER_VALUE = re.compile(r"[A-Za-z0-9_.-]+"), re.compile(r"[ -~]*")


class Refused(RkdError):
    """The server understood a request and would not answer it."""


class Request(NamedTuple):
    inputs: tuple[tuple[str, str, tuple[int, ...]], ...]
    """Each tensor's name, datatype and shape."""
    data: list[bytes]


def request_of(tensors: NamedTensors) -> Request:
    """Text is an array of `str` objects."""
    inputs = [(name, DATATYPES[array.dtype], array.shape) for name, array in tensors.items()]
    data = [a.tobytes() if a.dtype != _OBJECT else raw_texts(a.flat) for a in tensors.values()]
    return Request(tuple(inputs), data)


def raw_texts(texts: Iterable[str]) -> bytes:
    """As a BYTES tensor holds them: each after its length in 4 bytes."""
    encoded = (text.encode(errors="replace") for text in texts)
    return b"".join([len(text).to_bytes(4, "little") + text for text in encoded])


def texts_in(data: bytes) -> Iterator[str]:
    """The inverse of `raw_texts`."""
    stop = 0
    while (start := stop + 4) <= len(data):
        stop = start + int.from_bytes(data[stop:start], "little")
        yield data[start:stop].decode()


def form_of(datatype: str, shape: Iterable[int], size: int) -> tuple[list[int], np.dtype[Any]]:
    """The shape and type in which to read an output of `size` bytes. Text stays as its bytes."""
    return ([size], np.dtype(np.uint8)) if datatype == "BYTES" else (list(shape), DTYPES[datatype])


def number_tensor(numbers: Array) -> Array:
    """One that is too large is sent as infinite, so that it is not taken for a gap."""
    return np.where(numbers > GAPS_ABOVE, np.inf, numbers)


def time_tensor(seconds: Array) -> Array:
    """Text `[rows, 1]`, as a column of dates is sent."""
    moments = (1e6 * seconds).round().astype("datetime64[us]")
    return np.where(np.isnat(moments), "", np.datetime_as_string(moments)).astype(object)[:, None]


@dataclass(frozen=True)
class ServedModel:
    inputs: list[str]
    max_batch: int
    parameters: dict[str, str]
    versions: list[int]
    """Those that are loaded."""


class Transport(Protocol):
    """Safe to call from many threads, and from processes forked after it was opened."""

    def describe(self) -> ServedModel: ...

    def infer(self, request: Request, outputs: tuple[str, ...]) -> NamedTensors:
        """The named outputs as read-only arrays, each in its `form_of`."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class Endpoint:
    """Where a server is. Only `headers` may hold a secret, and no message shows them."""

    scheme: str
    host: str
    port: int
    prefix: str
    """The path under which a proxy offers the server."""
    headers: dict[str, str] = field(repr=False)

    @classmethod
    def parse(
        cls, url: str, protocol: str | None = None, headers: Mapping[str, str] | None = None
    ) -> "Endpoint":
        """Without a scheme or `protocol`, port 8001 means gRPC, as in Triton's defaults."""
        scheme, login, address = _URL.findall(url)[0]
        scheme = scheme or protocol or ("grpc" if address.endswith(":8001") else "http")
        if scheme not in _DEFAULT_PORTS:
            raise RkdError(f"{scheme!r} is not a protocol; use http, https, grpc or grpcs.")
        try:
            parts = urlsplit(f"//{address}")
            host = (parts.hostname or "").encode("idna").decode()
            port = parts.port or _DEFAULT_PORTS[scheme]
        except ValueError:
            host = ""
        if not host:
            raise RkdError(
                "The server's URL is not of the form [scheme://][user:password@]host:port."
            )
        sent = {"authorization": _basic_authorization(login)} if login else {}
        for name, value in (headers or {}).items():
            texts = isinstance(name, str) and isinstance(value, str)
            if not (texts and _HEADER_NAME.fullmatch(name) and _HEADER_VALUE.fullmatch(value)):
                raise RkdError("Each header's name and value must be one line of ASCII text.")
            sent[name.lower()] = value
        return cls(scheme, host, port, quote(parts.path.rstrip("/"), safe="/%"), sent)

    @property
    def secure(self) -> bool:
        return self.scheme.endswith("s")

    @property
    def address(self) -> str:
        return f"{f'[{self.host}]' if ':' in self.host else self.host}:{self.port}"

    def __str__(self) -> str:
        return f"{self.scheme}://{self.address}{self.prefix}"


def _basic_authorization(login: str) -> str:
    user, _, password = login.partition(":")
    return "Basic " + base64.b64encode(f"{unquote(user)}:{unquote(password)}".encode()).decode()
