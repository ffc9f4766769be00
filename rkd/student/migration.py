"""Older formats to the current one, at load. Nothing past this module knows of old formats."""

from dataclasses import replace
from typing import Any

from rkd.base.arrays import Array

from .encoding import Encoding
from .head import Classes
from .keys import FIRST_HASHED_KEY
from .network import Network
from .node_store import NodeStore
from .operations import Features, Linear, Operation, Pool
from .saved_network import described
from .scaling import Scaling
from .spelling import VERBATIM

Stored = tuple[dict[str, Any], dict[str, Array]]


def migrated(
    kind: str, version: int, description: dict[str, Any], tensors: dict[str, Array]
) -> Stored:
    """Teachers and encoders are stored as they were."""
    if kind != "student":
        return description, tensors
    stored = description["encoding"]
    description = description | {"encoding": stored and encoding_of_format_2(stored)}
    return _from_format_1(description, dict(tensors)) if version == 1 else (description, tensors)


def encoding_of_format_2(stored: dict[str, Any]) -> dict[str, Any]:
    """It had one decimal mark for all columns, took any unit, and folded only A to Z."""
    old = dict(stored)
    decimal, columns = old.pop("decimal", None), []
    for column in map(dict, old["columns"]):
        dates = {True: "dmy", False: "mdy", None: None}[column.pop("day_first", None)]
        mark = decimal if column["kind"] == "number" else None
        columns.append(column | {"decimal": mark, "dates": dates, "folding": "ascii"})
    return old | {"columns": columns}


def _from_format_1(old: dict[str, Any], left: dict[str, Array]) -> Stored:
    if old["activation"] != "relu":
        raise ValueError(f"its activation is {old['activation']!r}")
    scaling = None
    if "scaling.scale" in left:
        scaling = Scaling(*(left.pop(f"scaling.{name}") for name in ("gain", "center", "scale")))
    operations: list[Operation] = [Features(old["layers"][0], scaling)]
    encoding = old["encoding"] and Encoding.from_json(old["encoding"])
    if "context.keys" in left:
        keys = left.pop("context.keys")
        operations.append(Pool(NodeStore.of(keys, left.pop("context.vectors"))))
        # Format 1 hashed an id such as `52.0` as it stood, so only that spelling finds it.
        if encoding and keys.max(initial=0) >= FIRST_HASHED_KEY:
            encoding = replace(encoding, id_digits=VERBATIM)
    for n in range(len(old["layers"]) - 1):
        operations.append(Linear(left.pop(f"weight.{n}"), left.pop(f"bias.{n}")))
    description, tensors = described(Network(tuple(operations), Classes(old["classes"]), encoding))
    return description | {"profile": old["profile"]}, tensors | left
