"""Triton's inference protocol over gRPC."""

import os
from typing import Any

import numpy as np

from rkd.base.errors import RkdError, require
from rkd.runtime.schema import NamedTensors

from .protocol import Endpoint, Refused, Request, ServedModel, form_of

_OPTIONS = [
    ("grpc.max_send_message_length", -1),
    ("grpc.max_receive_message_length", -1),
    # Otherwise a forked process's new channel takes up its parent's connection.
    ("grpc.use_local_subchannel_pool", 1),
]


class Grpc:
    def __init__(self, endpoint: Endpoint, name: str, timeout: float) -> None:
        self._grpc = require("grpc", "triton")
        self._messages = require("tritonclient.grpc.service_pb2", "triton")
        self._endpoint, self._name, self._timeout = endpoint, name, timeout
        self._metadata = tuple(endpoint.headers.items())
        self._channels: dict[int, tuple[Any, Any]] = {}
        """Each process's channel and stub. A forked process must not even close its parent's."""

    def describe(self) -> ServedModel:
        messages, name = self._messages, self._name
        config = self._call("ModelConfig", messages.ModelConfigRequest(name=name)).config
        metadata = self._call("ModelMetadata", messages.ModelMetadataRequest(name=name))
        return ServedModel(
            [tensor.name for tensor in config.input],
            config.max_batch_size,
            {key: value.string_value for key, value in config.parameters.items()},
            [int(version) for version in metadata.versions],
        )

    def infer(self, request: Request, outputs: tuple[str, ...]) -> NamedTensors:
        message = self._messages.ModelInferRequest(
            model_name=self._name, raw_input_contents=request.data
        )
        for name, datatype, shape in request.inputs:
            message.inputs.add(name=name, datatype=datatype, shape=shape)
        for name in outputs:
            message.outputs.add(name=name)
        reply = self._call("ModelInfer", message)
        return {
            output.name: np.ndarray(*form_of(output.datatype, output.shape, len(data)), data)
            for output, data in zip(reply.outputs, reply.raw_output_contents, strict=True)
        }

    def close(self) -> None:
        if opened := self._channels.pop(os.getpid(), None):
            opened[0].close()

    def _open(self) -> tuple[Any, Any]:
        grpc, address = self._grpc, self._endpoint.address
        channel = (
            grpc.secure_channel(address, grpc.ssl_channel_credentials(), _OPTIONS)
            if self._endpoint.secure
            else grpc.insecure_channel(address, _OPTIONS)
        )
        stubs = require("tritonclient.grpc.service_pb2_grpc", "triton")
        opened = channel, stubs.GRPCInferenceServiceStub(channel)
        return self._channels.setdefault(os.getpid(), opened)

    def _call(self, method: str, request: Any) -> Any:
        _, stub = self._channels.get(os.getpid()) or self._open()
        try:
            return getattr(stub, method)(request, timeout=self._timeout, metadata=self._metadata)
        except self._grpc.RpcError as error:
            address, code = self._endpoint.address, error.code().name
            problem = {
                "UNAVAILABLE": f"Cannot reach Triton at {address} over gRPC",
                "DEADLINE_EXCEEDED": f"Triton at {address} timed out after {self._timeout} s",
            }.get(code, "Triton refused the request")
            kind = Refused if code == "INVALID_ARGUMENT" else RkdError
            raise kind(f"{problem}: {error.details()}") from None
