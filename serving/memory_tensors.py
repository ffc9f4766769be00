"""The tensors by which a request changes the memory of a model on the native backend."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from rkd.base.errors import RkdError
from rkd.runtime.schema import Schema, TensorSpec, column_spec
from rkd.student.encoding import Encoding
from rkd.student.network import Network

OBSERVE, LABEL, LABEL_TIME = "memory.observe", "memory.label", "memory.label_time"
FORGET = "memory.forget"
ONCE = "memory.once"
POSITION = "memory.position"
RECEIPT = "memory.receipt"


class Receipt(NamedTuple):
    """Each row of the output `RECEIPT`. The last three say how far a stream has been followed."""

    erased: int
    clock: int
    """Rounded down."""
    stream_time: int
    stream_part: int
    stream_number: int


POSITION_WIDTH = 4
"""The `stream_number` that the memory must be at, and then the three that the request leads to."""


def tensor_name(table: str | None, column: str) -> str:
    """A column of the questions goes by its own name."""
    return column if table is None else f"{table}.{column}"


def input_names(encoding: Encoding) -> list[tuple[str, list[str]]]:
    """For the questions and each table of events: its id's input, if any, and its columns'."""
    return [
        (
            own.id_column and tensor_name(table, own.id_column),
            [tensor_name(table, c.name) for c in own.columns],
        )
        for table, own in zip([None, *encoding.events], encoding.timed, strict=True)
    ]


def with_memory_tensors(schema: Schema, network: Network) -> Schema:
    assert network.encoding is not None
    columns, outputs = {s.name: s for s in schema.inputs}, {s.name: s for s in schema.outputs}
    added = [
        TensorSpec(OBSERVE, "BOOL"),
        replace(outputs.get("label") or outputs[network.head.output], name=LABEL),
        replace(columns[network.encoding.time_columns[0].name], name=LABEL_TIME),
        TensorSpec(FORGET, "BOOL"),
        TensorSpec(ONCE, "INT64"),
        TensorSpec(POSITION, "INT64", POSITION_WIDTH),
    ]
    added += [TensorSpec(name, "BYTES") for name, _ in input_names(network.encoding) if name]
    for table, own in network.encoding.events.items():
        added += [replace(column_spec(c), name=tensor_name(table, c.name)) for c in own.columns]
    counts = Counter([*columns, *(spec.name for spec in added)])
    if clash := [name for name, count in counts.items() if count > 1]:
        raise RkdError(f"The column {min(clash)!r} has the name of a memory's tensor; rename it.")
    receipt = TensorSpec(RECEIPT, "INT64", len(Receipt._fields))
    return replace(schema, inputs=(*schema.inputs, *added), outputs=(*schema.outputs, receipt))
