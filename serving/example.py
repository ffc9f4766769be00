"""A request to try, with made-up values: a model's folder holds none of the user's rows."""

import json
import os
import shlex
from pathlib import Path
from typing import Any

from rkd.base.errors import RkdError
from rkd.student.encoding import Column

from . import config as configs

NEXT_TIME_FILE = "next_time.json"
"""In a version that has a memory: time cells that are just after its clock."""
_MOST_FEATURES, _MOST_COLUMNS = 32, 300
_MADE_UP_TEXT = {"time": "2025-01-31T12:00:00Z", "link": "example-1"}


def example_lines(model: Path, url: str) -> list[str]:
    """A line of Python, and a `curl` command unless that would be too long to read."""
    config = configs.read(model)
    try:
        contract = configs.contract_in(config)
    except RkdError:  # Triton serves models that rkd did not write, too
        return [f"curl {url}/v2/models/{model.name}"]
    student = contract.newest()
    tensors: dict[str, tuple[str, list[Any]]]
    columns = student.encoding.columns if student.encoding and "columns" in contract.forms else []
    raw = bool(columns) and (len(columns) <= _MOST_COLUMNS or "sparse" not in contract.forms)
    if raw:
        tensors = {column.name: _made_up(column) for column in columns}
        for file in sorted(model.glob(f"*/{NEXT_TIME_FILE}"), key=os.path.getmtime)[-1:]:
            times = json.loads(file.read_bytes()).items()
            tensors |= {name: (tensors[name][0], [time]) for name, time in times}
    elif "sparse" in contract.forms:
        tensors = {"indices": ("INT32", [0]), "values": ("FP32", [1])}
    elif student.num_features <= _MOST_FEATURES:
        tensors = {"features": ("FP32", [0] * student.num_features)}
    else:
        tensors = {}
    lines = [f'rkd.connect("{url}", "{model.name}").predict(x)']
    if tensors:
        declared = {tensor.name for tensor in config.input} - tensors.keys()
        tensors |= _neighbor(declared, as_text=raw)
        inputs = [
            {"name": name, "datatype": datatype, "shape": [1, len(data)], "data": data}
            for name, (datatype, data) in tensors.items()
        ]
        body = shlex.quote(json.dumps({"inputs": inputs}))
        lines.append(f"curl {shlex.quote(f'{url}/v2/models/{model.name}/infer')} -d {body}")
    return lines


def _made_up(column: Column) -> tuple[str, list[Any]]:
    if column.kind in {"number", "vector"}:
        return "FP64", [column.origin + 1.0] * (column.width if column.kind == "vector" else 1)
    return "BYTES", [_MADE_UP_TEXT.get(column.kind, "example")]


def _neighbor(declared: set[str], as_text: bool) -> dict[str, tuple[str, list[Any]]]:
    ids = {"neighbor_ids": ("BYTES", ["1"])} if as_text else {"neighbors": ("INT64", [-1])}
    if not declared >= ids.keys():
        return {}
    details = {"neighbor_relations": ("INT32", [0]), "neighbor_weights": ("FP32", [1])}
    return {name: tensor for name, tensor in (ids | details).items() if name in declared}
