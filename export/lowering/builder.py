"""Writing an ONNX graph as arithmetic."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import helper, numpy_helper

_AXES_AS_INPUT = 18
"""The opset from which ReduceMax takes its axes as an input."""


@dataclass(frozen=True)
class Value:
    """A tensor of the graph. Python floats beside it become float32, and Python ints int64."""

    graph: Builder
    name: str
    __array_ufunc__ = None

    def op(self, kind: str, *others: Any, **attributes: Any) -> Value:
        return self.graph.op(kind, self, *others, **attributes)

    def __add__(self, other: Any) -> Value:
        return self.op("Add", other)

    def __sub__(self, other: Any) -> Value:
        return self.op("Sub", other)

    def __mul__(self, other: Any) -> Value:
        return self.op("Mul", other)

    def __truediv__(self, other: Any) -> Value:
        """Whole numbers are rounded towards zero."""
        return self.op("Div", other)

    def __matmul__(self, other: Any) -> Value:
        return self.op("MatMul", other)

    def __gt__(self, other: Any) -> Value:
        return self.op("Greater", other)

    def __lt__(self, other: Any) -> Value:
        return self.op("Less", other)

    def __and__(self, other: Any) -> Value:
        return self.op("And", other)

    def __or__(self, other: Any) -> Value:
        return self.op("Or", other)

    def __invert__(self) -> Value:
        return self.op("Not")

    def equals(self, other: Any) -> Value:
        return self.op("Equal", other)

    def where(self, if_true: Any, if_false: Any) -> Value:
        return self.op("Where", if_true, if_false)

    def cast(self, dtype: Any) -> Value:
        return self.op("Cast", to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def unsqueeze(self, axis: int) -> Value:
        return self.op("Unsqueeze", [axis])

    def sum(self, axis: int) -> Value:
        """The axis stays, with length 1."""
        return self.op("ReduceSum", [axis])

    def max(self, axis: int) -> Value:
        """The axis stays, with length 1."""
        if self.graph.opset < _AXES_AS_INPUT:
            return self.op("ReduceMax", axes=[axis])
        return self.op("ReduceMax", [axis])

    def slice(self, start: int, stop: int, axis: int = 1) -> Value:
        return self.op("Slice", [start], [stop], [axis])

    def clip(self, low: Any, high: Any) -> Value:
        """TensorRT's own Clip takes only floats."""
        return self.op("Max", low).op("Min", high)

    def log1p(self) -> Value:
        return (self + 1.0).op("Log")

    def within(self, count: Any) -> Value:
        """Whether whole numbers of the type of `count` are from 0 up to, but not, `count`."""
        return self.op("Greater", np.full_like(count, -1)) & self.op("Less", count)


class Builder:
    def __init__(self, taken: Iterable[str], opset: int, guarded: bool) -> None:
        """`taken` are the names of inputs and outputs, which users choose."""
        self.nodes: list[Any] = []
        self.constants: list[Any] = []
        self.opset, self.guarded = opset, guarded
        self._taken, self._watched = set(taken), list[Value]()

    def _new_name(self, stem: str) -> str:
        name = f"{stem}_{len(self._taken)}"
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def constant(self, value: Any) -> Value:
        array = np.asarray(value, np.float32 if type(value) is float else None)
        array = array.astype(object) if array.dtype.kind == "U" else array
        self.constants.append(numpy_helper.from_array(array, self._new_name("constant")))
        return Value(self, self.constants[-1].name)

    def ops(
        self, kind: str, count: int, *operands: Any, name: str = "", **attributes: Any
    ) -> list[Value]:
        """Add a node of `count` outputs. An operand that is not a `Value` becomes a constant."""
        inputs = [(one if isinstance(one, Value) else self.constant(one)).name for one in operands]
        outputs = [self._new_name(kind.lower()) for _ in range(count)]
        node = helper.make_node(kind, inputs, outputs, name or f"node_{outputs[0]}", **attributes)
        self.nodes.append(node)
        return [Value(self, output) for output in outputs]

    def op(self, kind: str, *operands: Any, **attributes: Any) -> Value:
        return self.ops(kind, 1, *operands, **attributes)[0]

    def gather(self, table: Any, places: Value) -> Value:
        return self.op("Gather", table, places)

    def concat(self, parts: Iterable[Any], axis: int = 1) -> Value:
        first, *others = parts
        if not others and isinstance(first, Value):
            return first
        return self.op("Concat", first, *others, axis=axis)

    def output(self, name: str, value: Value) -> None:
        self.nodes.append(
            helper.make_node("Identity", [value.name], [name], self._new_name("give"))
        )

    def watch(self, *tensors: Value) -> None:
        """A row with NaN or infinity in any of these float32 `[batch, K]` tensors is bad.

        All are joined, which fails unless their batches agree, where arithmetic would broadcast.
        """
        self._watched += tensors * self.guarded

    def refuse(self, condition: Value) -> None:
        """A row in which `condition` `[batch, K]` holds anywhere is bad."""
        if self.guarded:
            self.watch(condition.where(float("nan"), 0.0))

    def verdicts(self) -> Value | None:
        """`[batch, 1]`: NaN for a bad row, and else from -1 to 1.

        It is not `x - x`, which TensorRT may fold to 0. For one row, each node costs as much as a
        small layer, so there are as few as can be.
        """
        return self.concat(self._watched).sum(1).op("Sin") if self._watched else None
