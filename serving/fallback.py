"""The backend of a new model where the native one cannot be built."""

from contextlib import suppress
from typing import Any

from rkd.base.errors import RkdError
from rkd.base.kinds import InputForm
from rkd.export.onnx_graph import build_graph
from rkd.student.network import Network

from .deployment import Deployment
from .install import Installation, find_triton


def fallback_flags(network: Network, triton: Installation | None) -> dict[str, Any]:
    """Fields of `Deployment` with which a table's student still takes raw rows.

    ONNX Runtime comes first, since only the wheel's Python backend is sure to import rkd. With no
    Triton on this machine, the model is taken to be for NVIDIA's container, which has both.
    """
    with suppress(RkdError):
        triton = triton or find_triton()
    if not triton or "onnxruntime" in triton.backends:
        inputs: InputForm = "columns" if network.encoding else "dense"
        with suppress(RkdError):  # ONNX cannot read every kind of column
            build_graph(network, Deployment("onnxruntime", inputs).schemas(network)[0])
            return {"backend": "onnxruntime", "inputs": inputs}
    return {"backend": "python"}
