"""Writing `plan.bin`: the packed network, its node store, and the names of its tensors."""

import zlib
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from rkd.base.arrays import Array
from rkd.runtime import layout
from rkd.runtime.block import Block, Record
from rkd.runtime.explainer import packed_explainer
from rkd.runtime.plan import packed
from rkd.runtime.schema import TensorSpec
from rkd.runtime.student import Student
from rkd.student.encoding import Column
from rkd.student.network import Network

from .. import reason_tensors
from .. import request_rules as rules
from ..contract import TAG_OUTPUT, Interface
from ..memory_tensors import LABEL, RECEIPT, input_names
from ..own_schemas import inputs_of, own_schemas
from ..protocol import raw_texts
from . import records
from .build import build_number
from .constants import DATATYPE_CODES
from .cpu import lanes
from .memory_file import add_memory


def write_plan(folder: Path, student: Student, cpu: str, new_features: bool) -> None:
    network = student.network
    block, schemas, interface = Block(), own_schemas(network, remembers=True), Interface.of(network)
    model = block.record(records.MODEL).set(
        build=build_number(cpu),
        plan=packed(network, lanes(cpu)),
        tag=interface.tag,
        id_digits=network.encoding.id_digits if network.encoding else 0,
        new_features=new_features,
        needs_relations=rules.needs_relations(interface.relations),
    )
    inputs = inputs_of(schemas) | {spec.name: spec for spec in reason_tensors.INPUTS}
    _add_inputs(model, network, inputs, schemas[-1].form == "columns")
    _add_outputs(model, network, {spec.name: spec for spec in schemas[0].outputs})
    _add_failures(model, network)
    names, explainer = packed_explainer(network, student.profile.get("baseline"), lanes(cpu))
    texts, starts = _texts(names)
    model.set(explainer=explainer, reason_names=texts, reason_starts=starts)
    if network.pool:
        nodes = network.pool.store.merged()
        table = block.record(layout.TABLE).set(
            buckets=nodes.buckets,
            starts=nodes.starts.astype(np.int32, copy=False),
            keys=nodes.keys.astype(np.int64, copy=False),
            vectors=nodes.vectors.astype(np.float32, copy=False),
        )
        model.set(table=table)
    if student.memory:
        add_memory(model, student, folder, int(inputs_of(schemas)[LABEL].width))
    model.set(size=block.size)
    data = block.joined()
    data[:8].view(np.int64)[0] = zlib.crc32(data[8:].data)
    (folder / records.PLAN_FILE).write_bytes(data.data)


def _c_string(text: str) -> Array:
    return np.frombuffer(text.encode() + b"\0", np.uint8)


def _describe(record: Record, spec: TensorSpec) -> None:
    record.set(
        name=_c_string(spec.name),
        datatype=DATATYPE_CODES[spec.datatype],
        item_size=0 if spec.datatype == "BYTES" else spec.dtype.itemsize,
        width=-1 if isinstance(spec.width, str) else spec.width,
    )


def _add_inputs(
    model: Record, network: Network, specs: Mapping[str, TensorSpec], takes_columns: bool
) -> None:
    encoding = network.encoding if takes_columns else None
    tables = input_names(encoding) if encoding else [("", [])]
    taken = {*tables[0][1], tables[0][0] if network.recall else ""}
    slots = [None if name in taken else specs.get(name) for name in records.FIXED_INPUTS]
    columns: list[Column | None] = [None] * len(slots)
    for number, (row_id, names) in enumerate(tables):
        slots += [specs.get(row_id) if network.recall else None, *(specs[name] for name in names)]
        columns += [None, *(encoding.timed[number].columns if encoding else ())]
    inputs = model.block.records(records.INPUT, len(slots))
    for record, spec, column in zip(inputs, slots, columns, strict=True):
        if spec:
            _describe(record, spec)
            expected = f"{spec.datatype} of shape [rows, {spec.width}]"
            record.set(misshapen=_c_string(f"The input {spec.name!r} must be {expected}."))
        if spec and column:
            record.set(
                vector=column.kind == "vector",
                missing=_c_string(rules.missing_column(spec.name)),
                bad_cell=_c_string(rules.bad_cell(spec.name, column.kind)),
            )
    model.set(inputs=inputs[0], input_count=len(inputs), column_count=len(tables[0][1]))


def _add_outputs(model: Record, network: Network, specs: Mapping[str, TensorSpec]) -> None:
    head, outputs = network.head, model.block.records(records.OUTPUT, records.CONTRIBUTIONS + 1)
    own = map(specs.get, ("logits", head.output, "label", TAG_OUTPUT, RECEIPT))
    for record, spec in zip(outputs, (*own, *reason_tensors.OUTPUTS), strict=True):
        if spec:
            _describe(record, spec)
    model.set(outputs=outputs[0], output_count=len(specs))
    if any(spec.datatype == "BYTES" for spec in specs.values()):
        texts, starts = _texts(map(str, head.names))
        model.set(class_names=texts, class_starts=starts)


def _texts(names: Iterable[str]) -> tuple[Array, Array]:
    """As a BYTES tensor holds them, and where each starts."""
    texts = [raw_texts([name]) for name in names]
    starts = np.cumsum([0, *map(len, texts)], dtype=np.int64)
    return np.frombuffer(b"".join(texts), np.uint8), starts


def _add_failures(model: Record, network: Network) -> None:
    offsets = np.zeros(max(layout.FAILURES) + 1, np.int64)
    model.set(failures=offsets, failure_count=len(offsets))
    for status in range(len(offsets)):
        text = layout.FAILURES.get(status, "").format(features=network.num_features)
        offsets[status] = model.block.add(_c_string(text)) - model["failures"]
