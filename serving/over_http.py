"""Triton's inference protocol over HTTP/1.1, with binary tensors.

A general client takes longer than Triton itself. But requests of one shape differ only in their
tensors' bytes, and so do the replies: all that comes before them is written and parsed once.
"""

import http.client
import io
import json
import os
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote

import numpy as np

from rkd.base.errors import RkdError
from rkd.runtime.schema import NamedTensors

from .protocol import Endpoint, Refused, Request, ServedModel, form_of

_JSON_LENGTH = "Inference-Header-Content-Length"
_RECEIVED_BYTES, _MOST_REMEMBERED = 1 << 16, 1024
_SIZE = "\0" * 10
"""Holds the place of a size, in a text that can have no other NUL."""
_Reply = TypeVar("_Reply")


class _ReplyLayout(NamedTuple):
    """A reply of one length that starts with `head` has these tensors."""

    head: bytes
    tensors: list[tuple[str, list[int], np.dtype[Any], int]]
    """Name, shape, type and offset."""


class _Resumed(io.RawIOBase):
    """A socket for `http.client` to read, after the bytes already taken from it."""

    def __init__(self, connection: socket.socket, taken: bytes) -> None:
        self.connection, self.pending = connection, io.BytesIO(taken)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self.pending.readinto(buffer) or self.connection.recv_into(buffer)

    def makefile(self, mode: str) -> io.BufferedReader:
        return io.BufferedReader(self)


class Http:
    """Each call takes an idle connection or opens one."""

    def __init__(self, endpoint: Endpoint, name: str, timeout: float) -> None:
        self._endpoint, self._timeout = endpoint, timeout
        self._path = f"{endpoint.prefix}/v2/models/{quote(name, safe='')}"
        self._tls = ssl.create_default_context() if endpoint.secure else None
        self._idle: list[socket.socket] = []
        self._process = os.getpid()
        self._heads: dict[tuple[Any, ...], tuple[bytes, int]] = {}
        self._layouts: dict[int, _ReplyLayout] = {}

    def describe(self) -> ServedModel:
        config, metadata = (
            self._exchange(self._head("GET", action, {}).encode(), self._read_json)
            for action in ("/config", "")
        )
        return ServedModel(
            [tensor["name"] for tensor in config.get("input", [])],
            config.get("max_batch_size", 0),
            {key: value["string_value"] for key, value in config.get("parameters", {}).items()},
            [int(version) for version in metadata.get("versions", [])],
        )

    def infer(self, request: Request, outputs: tuple[str, ...]) -> NamedTensors:
        return self._exchange(self.written(request, outputs), self.read_outputs)

    def written(self, request: Request, outputs: tuple[str, ...]) -> bytes:
        inputs, data = request
        head, json_length = self._heads.get((inputs, outputs)) or _remembered(
            self._heads, (inputs, outputs), self._infer_head(request, outputs)
        )
        sizes = tuple(map(len, data))
        return b"".join([head % (json_length + sum(sizes), *sizes), *data])

    def connect(self) -> socket.socket:
        host = self._endpoint.host
        connection = socket.create_connection((host, self._endpoint.port), self._timeout)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return self._tls.wrap_socket(connection, server_hostname=host) if self._tls else connection

    def read_outputs(self, connection: socket.socket) -> NamedTensors:
        data = connection.recv(_RECEIVED_BYTES)
        layout = self._layouts.get(len(data))
        if layout is None or not data.startswith(layout.head):
            layout, data = self._parse_outputs(connection, data)
        return {
            name: np.ndarray(shape, dtype, data, offset)
            for name, shape, dtype, offset in layout.tensors
        }

    def close(self) -> None:
        idle, self._idle = self._idle, []
        for connection in idle:
            connection.close()

    def _exchange(self, request: bytes, read: Callable[[socket.socket], _Reply]) -> _Reply:
        # On a shared connection, replies go to whoever reads first.
        if self._process != os.getpid():
            self.close()
            self._process = os.getpid()
        while True:
            try:
                connection, reused = self._idle.pop(), True
            except IndexError:
                connection, reused = None, False
            try:
                connection = connection or self.connect()
                connection.sendall(request)
                reply = read(connection)
            except BaseException as error:
                if connection:
                    connection.close()
                if not isinstance(error, OSError | http.client.HTTPException):
                    raise
                if reused and not isinstance(error, TimeoutError):
                    continue  # the far end closed it while it was idle
                raise self._unreachable(error) from None
            self._idle.append(connection)
            return reply

    def _unreachable(self, error: Exception) -> RkdError:
        address = self._endpoint.address
        if isinstance(error, TimeoutError):
            return RkdError(f"Triton at {address} timed out after {self._timeout} s.")
        if isinstance(error, http.client.BadStatusLine):
            return RkdError(f"{address} hung up or does not speak HTTP; is this the gRPC port?")
        return RkdError(f"Cannot reach Triton at {address} over HTTP: {error}")

    def _head(self, verb: str, action: str, headers: dict[str, Any]) -> str:
        headers = {"host": self._endpoint.address} | self._endpoint.headers | headers
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        return f"{verb} {self._path}{action} HTTP/1.1\r\n{lines}\r\n"

    def _infer_head(self, request: Request, outputs: tuple[str, ...]) -> tuple[bytes, int]:
        """A format, to be given the body's size and each tensor's; and the length of its JSON."""
        inputs = (
            f'{{"name":{json.dumps(name)},"datatype":"{datatype}","shape":{list(shape)},'
            f'"parameters":{{"binary_data_size":{_SIZE}}}}}'
            for name, datatype, shape in request.inputs
        )
        wanted = [{"name": name, "parameters": {"binary_data": True}} for name in outputs]
        text = f'{{"inputs":[{",".join(inputs)}],"outputs":{json.dumps(wanted)}}}'
        head = self._head("POST", "/infer", {"content-length": _SIZE, _JSON_LENGTH: len(text)})
        return (head + text).replace("%", "%%").replace(_SIZE, f"%-{len(_SIZE)}d").encode(), len(
            text
        )

    def _read_json(self, connection: socket.socket) -> Any:
        return self._parse(connection, b"")[0]

    def _parse(self, connection: socket.socket, taken: bytes) -> tuple[Any, bytes]:
        """A reply's JSON, and the bytes that follow it."""
        reply = http.client.HTTPResponse(_Resumed(connection, taken))  # type: ignore[arg-type]
        reply.begin()
        body, message = reply.read(), None
        if reply.status == http.HTTPStatus.REQUEST_TIMEOUT:  # how some proxies end an idle one
            raise ConnectionResetError("the connection was idle for too long")
        with suppress(ValueError):
            split = int(reply.getheader(_JSON_LENGTH, len(body)))
            message = json.loads(body[:split])
        if not isinstance(message, dict):
            raise RkdError(
                f"{self._endpoint.address} answered with HTTP {reply.status} {reply.reason} and "
                "no JSON. Is it Triton, and does it need other headers?"
            )
        if reply.status != http.HTTPStatus.OK:
            kind = Refused if reply.status == http.HTTPStatus.BAD_REQUEST else RkdError
            raise kind(f"Triton refused the request: {message.get('error', reply.status)}")
        return message, body[split:]

    def _parse_outputs(self, connection: socket.socket, taken: bytes) -> tuple[_ReplyLayout, bytes]:
        message, data = self._parse(connection, taken)
        whole = 0 < len(data) < len(taken) and taken.endswith(data)
        head = taken[: -len(data)] if whole else b""
        offset, tensors = len(head), []
        for output in message["outputs"]:
            size = output["parameters"]["binary_data_size"]
            shape, dtype = form_of(output["datatype"], output["shape"], size)
            tensors.append((output["name"], shape, dtype, offset))
            offset += size
        layout = _ReplyLayout(head, tensors)
        if whole and head.endswith(b"}") and b"chunked" not in head.lower():
            _remembered(self._layouts, offset, layout)
        return layout, head + data


def _remembered(known: dict[Any, _Reply], key: Any, value: _Reply) -> _Reply:
    if len(known) >= _MOST_REMEMBERED:
        known.clear()
    known[key] = value
    return value
