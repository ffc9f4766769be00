"""Triton's inference protocol over HTTP and gRPC, with binary tensors."""

import json
import socket
import ssl
import threading
from dataclasses import dataclass
from typing import Any, Protocol
from urllib.parse import quote, urlsplit

import numpy as np

from rkd.base.arrays import Array
from rkd.base.errors import RkdError, require

_DATATYPES = {"features": "FP32", "values": "FP32", "indices": "INT32", "neighbors": "INT64"}


@dataclass(frozen=True)
class ServedModel:
    inputs: list[str]
    max_batch: int
    parameters: dict[str, str]


class Transport(Protocol):
    def describe(self) -> ServedModel: ...

    def infer(self, tensors: dict[str, Array]) -> tuple[Array, int]:
        """The logits, and the version of the model that gave them."""

    def close(self) -> None: ...


class _Connection:
    """One kept-alive HTTP/1.1 connection. General clients take longer than Triton itself."""

    def __init__(self, host: str, port: int, secure: bool, timeout: float) -> None:
        self.socket = socket.create_connection((host, port), timeout)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if secure:
            self.socket = ssl.create_default_context().wrap_socket(
                self.socket, server_hostname=host
            )
        self.reader = self.socket.makefile("rb", 1 << 16)

    def exchange(self, request: bytes) -> tuple[int, dict[bytes, bytes], bytes]:
        self.socket.sendall(request)
        status, headers = self.reader.readline(1024), {}
        if not status.startswith(b"HTTP/"):
            raise ConnectionResetError(
                "the connection was closed, or is not HTTP; is this the gRPC port?"
            )
        while line := self.reader.readline(1 << 16).strip():
            name, _, value = line.partition(b":")
            headers[name.lower()] = value
        if b"transfer-encoding" not in headers:
            return (
                int(status.split()[1]),
                headers,
                self._read(int(headers.get(b"content-length", 0))),
            )
        chunks = []  # as a proxy may send
        while size := int(self.reader.readline(1024).split(b";")[0], 16):
            chunks.append(self._read(size + 2)[:-2])
        self.reader.readline(1024)
        return int(status.split()[1]), headers, b"".join(chunks)

    def _read(self, size: int) -> bytes:
        if len(data := self.reader.read(size)) < size:
            raise ConnectionResetError("the reply was cut short")
        return data

    def close(self) -> None:
        self.reader.close()
        self.socket.close()


class Http:
    """Safe across threads: each call takes an idle connection or opens one."""

    def __init__(self, address: str, name: str, secure: bool, timeout: float) -> None:
        parts = urlsplit(f"//{address}")
        self._target = (
            parts.hostname or "",
            parts.port or (443 if secure else 8000),
            secure,
            timeout,
        )
        self._address, self._path = (
            parts.netloc,
            f"{quote(parts.path.rstrip('/'))}/v2/models/{quote(name, safe='')}",
        )
        self._idle: list[_Connection] = []
        self._lock = threading.Lock()

    def _exchange(self, request: bytes) -> tuple[int, dict[bytes, bytes], bytes]:
        while True:
            with self._lock:
                idle = self._idle.pop() if self._idle else None
            connection = idle or _Connection(*self._target)
            try:
                reply = connection.exchange(request)
            except BaseException as error:
                connection.close()
                if idle and isinstance(
                    error, ConnectionError
                ):  # the server had closed it meanwhile
                    continue
                raise
            self._idle.append(connection)
            return reply

    def _call(self, verb: str, action: str, headers: str = "", *body: Any) -> tuple[Any, bytes]:
        head = f"{verb} {self._path}/{action} HTTP/1.1\r\nHost: {self._address}\r\n{headers}\r\n"
        try:
            status, received, reply = self._exchange(b"".join([head.encode(), *body]))
        except TimeoutError:
            raise RkdError(
                f"Triton at {self._address} timed out after {self._target[3]} s."
            ) from None
        except OSError as error:
            raise RkdError(f"Cannot reach Triton at {self._address} over HTTP: {error}") from None
        split = int(received.get(b"inference-header-content-length", len(reply)))
        try:
            message = json.loads(reply[:split].decode())
        except ValueError:
            raise RkdError(
                f"{self._address} answered with HTTP {status} and no JSON; is it Triton?"
            ) from None
        if status != 200:
            raise RkdError(f"Triton refused the request: {message.get('error', status)}")
        return message, reply[split:]

    def describe(self) -> ServedModel:
        config = self._call("GET", "config")[0]
        parameters = {
            key: value["string_value"] for key, value in config.get("parameters", {}).items()
        }
        return ServedModel(
            [tensor["name"] for tensor in config["input"]], config["max_batch_size"], parameters
        )

    def infer(self, tensors: dict[str, Array]) -> tuple[Array, int]:
        inputs = [
            {
                "name": name,
                "shape": array.shape,
                "datatype": _DATATYPES[name],
                "parameters": {"binary_data_size": array.nbytes},
            }
            for name, array in tensors.items()
        ]
        header = json.dumps({"inputs": inputs, "parameters": {"binary_data_output": True}}).encode()
        length = len(header) + sum(array.nbytes for array in tensors.values())
        headers = f"Content-Length: {length}\r\nInference-Header-Content-Length: {len(header)}\r\n"
        message, data = self._call("POST", "infer", headers, header, *tensors.values())
        return np.frombuffer(data, np.float32).reshape(message["outputs"][0]["shape"]), int(
            message["model_version"]
        )

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()


class Grpc:
    def __init__(self, address: str, name: str, secure: bool, timeout: float) -> None:
        self._grpc = require("grpc", "triton")
        self._messages = require("tritonclient.grpc.service_pb2", "triton")
        options = [(f"grpc.max_{way}_message_length", -1) for way in ("send", "receive")]
        self._channel = (
            self._grpc.secure_channel(address, self._grpc.ssl_channel_credentials(), options)
            if secure
            else self._grpc.insecure_channel(address, options)
        )
        self._stub = require(
            "tritonclient.grpc.service_pb2_grpc", "triton"
        ).GRPCInferenceServiceStub(self._channel)
        self._address, self._name, self._timeout = address, name, timeout

    def _call(self, method: Any, request: Any) -> Any:
        try:
            return method(request, timeout=self._timeout)
        except self._grpc.RpcError as error:
            problems = {
                "UNAVAILABLE": f"Cannot reach Triton at {self._address} over gRPC",
                "DEADLINE_EXCEEDED": f"Triton at {self._address} timed out after {self._timeout} s",
            }
            raise RkdError(
                f"{problems.get(error.code().name, 'Triton refused the request')}: "
                f"{error.details()}"
            ) from None

    def describe(self) -> ServedModel:
        config = self._call(
            self._stub.ModelConfig, self._messages.ModelConfigRequest(name=self._name)
        ).config
        parameters = {key: value.string_value for key, value in config.parameters.items()}
        return ServedModel(
            [tensor.name for tensor in config.input], config.max_batch_size, parameters
        )

    def infer(self, tensors: dict[str, Array]) -> tuple[Array, int]:
        request = self._messages.ModelInferRequest(model_name=self._name)
        for name, array in tensors.items():
            request.inputs.add(name=name, datatype=_DATATYPES[name], shape=array.shape)
            request.raw_input_contents.append(array.tobytes())
        reply = self._call(self._stub.ModelInfer, request)
        return np.frombuffer(reply.raw_output_contents[0], np.float32).reshape(
            reply.outputs[0].shape
        ), int(reply.model_version)

    def close(self) -> None:
        self._channel.close()


def open_transport(url: str, name: str, protocol: str | None, timeout: float) -> Transport:
    """Without a scheme or `protocol`, port 8001 means gRPC, as in Triton's defaults."""
    scheme, _, address = url.rpartition("://")
    scheme = scheme or protocol or ("grpc" if address.endswith(":8001") else "http")
    if scheme not in {"http", "https", "grpc", "grpcs"}:
        raise RkdError(f"{scheme!r} is not a protocol; use http, https, grpc or grpcs.")
    return (Http if scheme.startswith("http") else Grpc)(
        address, name, scheme.endswith("s"), timeout
    )
