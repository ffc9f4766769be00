"""The whole pass from features and neighbours' keys to answers, a chunk of rows at a time."""

from rkd.base.jit import helper

from .. import layout
from .addresses import free, layer_at, part, plan_at, request_at, stack_words
from .heads import write_answers
from .inputs import first_layer
from .pooling import most_neighbors, pool_rows
from .products import hidden_layer, input_layer
from .reasons import explain_rows
from .vectors import all_finite
from .workspace import CHUNK_ROWS, MOST_ROWS, WORKSPACE_WORDS, allocate, pool_at, workspace_at

_LAYER_BYTES = layout.LAYER.itemsize


@helper
def forward(plan_address: int, request_address: int, start: int, stop: int) -> int:
    """Answer rows `start` to `stop` of a request that holds no cells, and give a status."""
    plan, request = plan_at(plan_address), request_at(request_address)
    work, pool = workspace_at(stack_words(WORKSPACE_WORDS)), pool_at(part(plan, plan.pool))
    pooled = plan.pool != 0 and (request.keys | request.links) != 0
    degree = most_neighbors(request, start, stop) if pooled else 0
    if degree < 0:
        return layout.BAD_NEIGHBORS
    if not allocate(work, plan, stop - start, degree):
        return layout.NO_MEMORY
    status = layout.OK
    while start < stop and not status:
        rows = stop - start if stop - start <= MOST_ROWS else CHUNK_ROWS
        status = first_layer(work, plan, request, start, rows)
        if pooled and not status:
            status = pool_rows(work, pool, request, start, rows)
        if pooled and not status:
            layer = layer_at(part(pool, pool.layer))
            if not input_layer(work, layer, work.pooled, rows):
                status = layout.OVERFLOW
        if plan.rules and not status:
            layer = layer_at(part(plan, plan.recall_layer))
            if not input_layer(work, layer, request.recalled + 4 * start * layer.inputs, rows):
                status = layout.NOT_FINITE
        if request.reasons and not status:
            status = explain_rows(work, plan, request, start, rows)
        if status:
            break
        for number in range(1, plan.layer_count):
            layer = layer_at(part(plan, plan.layers) + number * _LAYER_BYTES)
            hidden_layer(work, layer, rows)
        for row in range(rows):
            if all_finite(work.current + row * work.stride, plan.width):
                write_answers(plan, request, start + row, work.current + row * work.stride)
            else:
                status = layout.OVERFLOW
        start += rows
    free(work.memory)
    return status
