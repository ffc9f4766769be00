"""The whole path from a request of any form, raw cells included, to its answers."""

from rkd.base.jit import helper

from .. import layout
from .addresses import copy, free, ints_at, part, plan_at, request_at, stack_words
from .cells import CELL_BYTES
from .encode import encode, encoded_at, encoding_at
from .forward import forward

_REQUEST_WORDS, _ENCODED_WORDS = layout.REQUEST.itemsize // 8, layout.ENCODED.itemsize // 8
_BLOCK_ROWS = 192
"""Few enough that their features are still in the cache when the first layer reads them."""


@helper
def answer_rows(plan_address: int, request_address: int, start: int, stop: int) -> int:
    """Answer rows `start` to `stop` of a `layout.REQUEST`, and give a status."""
    plan, request = plan_at(plan_address), request_at(request_address)
    if not request.cells:
        return forward(plan_address, request_address, start, stop)
    if not plan.encoding:
        return layout.UNUSUAL_CELL
    encoding, status = encoding_at(part(plan, plan.encoding)), layout.OK
    out, block = encoded_at(stack_words(_ENCODED_WORDS)), request_at(stack_words(_REQUEST_WORDS))
    copy(part(block, 0), request_address, 8 * _REQUEST_WORDS)
    while start < stop and not status:
        rows = min(_BLOCK_ROWS, stop - start)
        cells = request.cells + start * encoding.count * CELL_BYTES
        status = encode(part(encoding, 0), cells, rows, part(out, 0))
        if status:
            request.column = out.column
        else:  # `forward` counts rows from the request's first, so these start before the block
            block.indptr = out.indptr - 4 * start
            block.links = out.links - 8 * start * encoding.link_count if encoding.link_count else 0
            block.indices, block.values = out.indices, out.values
            block.stored = ints_at(out.indptr)[rows]
            status = forward(plan_address, part(block, 0), start, start + rows)
        free(out.links)
        start += rows
    return status


@helper
def answer(plan: int, request: int) -> int:
    return answer_rows(plan, request, 0, request_at(request).rows)


@helper
def encode_only(encoding: int, cells: int, rows: int, encoded: int) -> int:
    return encode(encoding, cells, rows, encoded)
