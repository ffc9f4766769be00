"""The reasons that one call of a client asks for, gathered from its requests."""

import numpy as np

from rkd.base.arrays import Array
from rkd.runtime.schema import NamedTensors

from . import reason_tensors as names
from .protocol import Request, Transport, request_of, texts_in


class AskedReasons:
    """`place` is the target's place among the outputs, or -1 for the head's own choice."""

    def __init__(self, place: int, top: int | None) -> None:
        self._inputs = {names.TOP: min(top or names.ALL_REASONS, names.ALL_REASONS)}
        if place >= 0:
            self._inputs[names.TARGET] = place
        self._by_row: dict[int, dict[str, float]] = {}

    def infer(
        self, transport: Transport, request: Request, outputs: tuple[str, ...], rows: Array
    ) -> NamedTensors:
        """`transport.infer`, keeping the reasons of these rows of the call."""
        own = request_of({n: np.full((len(rows), 1), v, np.int32) for n, v in self._inputs.items()})
        request = Request(request.inputs + own.inputs, request.data + own.data)
        reply = transport.infer(request, (*outputs, names.NAMES, names.CONTRIBUTIONS))
        texts = texts_in(reply[names.NAMES].tobytes())
        for row, parts in zip(rows.tolist(), reply[names.CONTRIBUTIONS].tolist(), strict=True):
            self._by_row[row] = {next(texts): part for part in parts}
        return reply

    def in_order(self) -> list[dict[str, float]]:
        return [self._by_row[row] for row in range(len(self._by_row))]
