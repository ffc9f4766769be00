"""A network as JSON and tensors: each part is its type's name and its fields."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np

from rkd.base.arrays import Array

from .encoding import Encoding
from .head import HEADS
from .ledger import Ledger
from .memory import Memory, Subject
from .neighbors import Relation
from .network import Network
from .node_store import HashTable, NodeStore
from .node_vectors import LabelCode, NodeEncoder
from .operations import OPERATIONS
from .other_tables import EventTable, Lookup
from .scaling import Scaling

_PARTS = {
    part.__name__: part
    for part in (
        *OPERATIONS,
        *HEADS.values(),
        Scaling,
        Relation,
        NodeStore,
        HashTable,
        NodeEncoder,
        LabelCode,
        Ledger,
        Memory,
        Subject,
        EventTable,
        Lookup,
    )
}


def described(network: Network) -> tuple[dict[str, Any], dict[str, Array]]:
    tensors: dict[str, Array] = {}

    def describe(value: Any, name: str) -> Any:
        if isinstance(value, np.ndarray):
            tensors[name] = value
            return {"tensor": name}
        if isinstance(value, tuple):
            return [describe(item, f"{name}.{n}") for n, item in enumerate(value)]
        if isinstance(value, NodeStore):
            value = NodeStore((value.merged(),))
        if is_dataclass(value):
            parts = {
                f.name: describe(getattr(value, f.name), f"{name}.{f.name}") for f in fields(value)
            }
            return {"type": type(value).__name__, **parts}
        return value

    return {
        "operations": describe(network.operations, "operations"),
        "head": describe(network.head, "head"),
        "encoding": network.encoding.to_json() if network.encoding else None,
    }, tensors


def rebuilt(description: Mapping[str, Any], tensors: Mapping[str, Array]) -> Network:
    """Raises ValueError, with a clause saying why, for anything that it does not understand."""
    unused = dict(tensors)

    def build(value: Any) -> Any:
        if isinstance(value, list) and value and isinstance(value[0], dict):
            return tuple(map(build, value))
        if not isinstance(value, dict):
            return value
        if "tensor" in value:
            return unused.pop(value["tensor"])
        if value["type"] not in _PARTS:
            raise ValueError(f"it has a part of type {value['type']!r}")
        return _PARTS[value["type"]](**{k: build(v) for k, v in value.items() if k != "type"})

    try:
        encoding = description["encoding"] and Encoding.from_json(description["encoding"])
        network = Network(build(description["operations"]), build(description["head"]), encoding)
    except KeyError as error:
        raise ValueError(f"it lacks {error}") from None
    except TypeError as error:
        raise ValueError(str(error)) from None
    if unused:
        raise ValueError(f"it has a tensor {min(unused)!r} that nothing uses")
    return network
