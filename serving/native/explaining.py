"""A request's wish for reasons, as the kernels' `layout.REASONS`."""

from typing import Any

from rkd.base.jit import helper
from rkd.runtime import layout
from rkd.runtime.kernels.addresses import ints_at, part, plan_at
from rkd.runtime.kernels.build import separate
from rkd.runtime.kernels.reasons import explainer_at, reasons_at

from ..reason_tensors import BAD_TARGET, BAD_TOP
from . import c_api as c
from .c_api import c_string
from .reading import tensor_of
from .records import TARGET, TOP

_REASONS_BYTES = layout.REASONS.itemsize


@helper
def asks_for_reasons(tensors: int) -> bool:
    return bool(tensor_of(tensors, TOP).data | tensor_of(tensors, TARGET).data)


@separate
def read_reasons(model: Any, tensors: int, work: Any, pool: int) -> int:
    """Fill in `work.reasons`, with room for the results. Gives a Triton error, or 0."""
    tops, targets = tensor_of(tensors, TOP).data, tensor_of(tensors, TARGET).data
    for row in range(work.rows):
        if not tops or ints_at(tops)[row] < 1 or ints_at(tops)[row] != ints_at(tops)[0]:
            return c.refusal(c_string(BAD_TOP))
        if targets and not 0 <= ints_at(targets)[row] < plan_at(part(model, model.plan)).width:
            return c.refusal(c_string(BAD_TARGET))
    explainer = part(model, model.explainer)
    count = min(ints_at(tops)[0], explainer_at(explainer).count)
    size = 8 * work.rows * count
    work.reasons = c.allocate(pool, _REASONS_BYTES + 2 * size)
    if not work.reasons:
        return c.out_of_memory()
    reasons = reasons_at(work.reasons)
    reasons.explainer, reasons.targets, reasons.count = explainer, targets, count
    reasons.places = work.reasons + _REASONS_BYTES
    reasons.contributions = reasons.places + size
    return 0
