"""Answering requests. Each gets one response, with its own error if it fails, and is released."""

from typing import Any

from rkd.base.jit import helper
from rkd.runtime import layout
from rkd.runtime.kernels.addresses import (
    copy,
    ints_at,
    longs_at,
    part,
    record_at,
    request_at,
    stack_words,
)
from rkd.runtime.kernels.answer import answer
from rkd.runtime.kernels.build import separate
from rkd.runtime.kernels.reasons import reasons_at

from ..reason_tensors import BAD_TOP
from ..request_rules import NEW_FEATURES
from . import c_api as c
from . import records
from .c_api import c_string
from .changes import read_change
from .constants import FINAL_RESPONSE, GPU_MEMORY, INTERNAL, RELEASE_ALL, UNAVAILABLE
from .explaining import asks_for_reasons, read_reasons
from .image import table_of
from .loading import model_at
from .log_layout import EVENTS
from .reading import input_of, read_rows_and_neighbors, read_tensors
from .records import ANSWER, CONTRIBUTIONS, FIRST_COLUMN, LABEL, LOGITS, REASON_NAMES, RECEIPT, TAG
from .remembering import PROBLEM, use_memory

_output_at = record_at(records.OUTPUT)
_OUTPUT_BYTES, _OUTPUTS = records.OUTPUT.itemsize, CONTRIBUTIONS + 1
_REQUEST_WORDS = layout.REQUEST.itemsize // 8
_LABEL_PLACE_BYTES = 8
_change_at, _CHANGE_WORDS = record_at(records.CHANGE), records.CHANGE.itemsize // 8
_UINT32 = 0xFFFFFFFF
_ORDER_FOR_FEATURES = LOGITS, ANSWER, LABEL, TAG, RECEIPT, REASON_NAMES, CONTRIBUTIONS
_ORDER_FOR_COLUMNS = ANSWER, LABEL, LOGITS, TAG, RECEIPT, REASON_NAMES, CONTRIBUTIONS


@helper
def _output(model: Any, slot: int) -> Any:
    return _output_at(part(model, model.outputs) + slot * _OUTPUT_BYTES)


@helper
def _slot_of(model: Any, name: int) -> int:
    """Or -1, for an output that only another version has."""
    for slot in range(_OUTPUTS):
        spec = _output(model, slot)
        if spec.name and not c.strcmp(part(spec, spec.name), name):
            return slot
    return -1


@separate
def _make_room(model: Any, request: int, work: Any, results: Any, pool: int) -> int:
    """Put a buffer in `results` for each output that the request asks for."""
    count, name, answers, of_reasons = stack_words(1), stack_words(1), 0, 0
    error = c.request_output_count(request, count)
    if error:
        return int(error)
    for number in range(longs_at(count)[0]):
        error = c.request_output_name(request, number, name)
        if error:
            return int(error)
        slot = _slot_of(model, longs_at(name)[0])
        if slot >= REASON_NAMES:
            of_reasons += 1
            if work.reasons:
                reasons = reasons_at(work.reasons)
                results[slot] = reasons.places if slot == REASON_NAMES else reasons.contributions
        elif slot >= 0:
            spec, answers = _output(model, slot), answers + 1
            size = work.rows * spec.width * (spec.item_size or _LABEL_PLACE_BYTES)
            results[slot] = c.allocate(pool, size)
            if not results[slot]:
                return c.out_of_memory()
    work.logits, work.outputs, work.labels = results[LOGITS], results[ANSWER], results[LABEL]
    # A request that names no output is given them all, so only a choice shows a caller's care.
    chosen = answers < model.output_count
    if chosen and of_reasons and not work.reasons:
        return c.refusal(c_string(BAD_TOP))
    checks_tag = results[TAG] and chosen
    if model.new_features and not (work.cells or model.memory) and not checks_tag:
        return c.refusal(c_string(NEW_FEATURES))
    return 0


@helper
def _failure(model: Any, work: Any, change: Any, status: int) -> int:
    if status == layout.NO_MEMORY:
        return c.out_of_memory()
    first = table_of(model, work.table).first_column if model.memory else FIRST_COLUMN
    if status == layout.UNUSUAL_CELL and 0 <= work.column < model.input_count - first:
        spec = input_of(model, first + work.column)
        return c.refusal(part(spec, spec.bad_cell))
    if status == PROBLEM and change.row:
        return c.row_refusal(change.row, change.problem)
    if status == PROBLEM:  # the request is sound, and may be sent again
        return int(c.error_new(UNAVAILABLE, change.problem))
    if not 0 < status < model.failure_count:
        return int(c.error_new(INTERNAL, c_string("The kernel gave an unknown status.")))
    texts = part(model, model.failures)
    text = texts + longs_at(texts)[status]
    return c.row_refusal(change.row, text) if change.row else c.refusal(text)


@helper
def _add_output(response: int, spec: Any, rows: int, width: int, size: int, buffer: int) -> int:
    """Put the address of the response's `size` bytes in `buffer`."""
    shape, output, memory, device = stack_words(2), stack_words(1), stack_words(1), stack_words(1)
    longs_at(shape)[0], longs_at(shape)[1] = rows, width
    error = c.response_output(response, output, part(spec, spec.name), spec.datatype, shape, 2)
    error = error or c.output_buffer(longs_at(output)[0], buffer, size, memory, device)
    if error:
        return int(error)
    if longs_at(memory)[0] == GPU_MEMORY:
        return c.refusal(c_string("The outputs must be in host memory."))
    return 0 if longs_at(buffer)[0] else c.out_of_memory()


@helper
def _names(model: Any, slot: int, places: int, count: int, out: int) -> int:
    """Write the names of classes or reasons to `out`, unless that is 0, and give their size."""
    texts = part(model, model.class_names if slot == LABEL else model.reason_names)
    starts = longs_at(part(model, model.class_starts if slot == LABEL else model.reason_starts))
    done = 0
    for number in range(count):
        place = longs_at(places)[number]
        size = starts[place + 1] - starts[place]
        if out:
            copy(out + done, texts + starts[place], size)
        done += size
    return done


@separate
def _write(model: Any, response: int, slot: int, work: Any, result: int) -> int:
    spec, buffer = _output(model, slot), stack_words(1)
    width = reasons_at(work.reasons).count if slot >= REASON_NAMES else spec.width
    size = work.rows * width * spec.item_size or _names(model, slot, result, work.rows * width, 0)
    error = _add_output(response, spec, work.rows, width, size, buffer)
    if error:
        return error
    if spec.item_size:
        copy(longs_at(buffer)[0], result, size)
    else:
        _names(model, slot, result, work.rows * width, longs_at(buffer)[0])
    return 0


@separate
def _respond(model: Any, request: int, response: int, work: Any, pool: int) -> int:
    results, tensors = longs_at(stack_words(_OUTPUTS)), stack_words(1)
    change = _change_at(stack_words(_CHANGE_WORDS))
    error = read_tensors(model, request, work, pool, tensors)
    if not error and model.memory:
        error = read_change(model, longs_at(tensors)[0], work, change, pool)
    elif not error:
        error = read_rows_and_neighbors(model, longs_at(tensors)[0], work, pool)
    if not error and asks_for_reasons(longs_at(tensors)[0]):
        error = read_reasons(model, longs_at(tensors)[0], work, pool)
    error = error or _make_room(model, request, work, results, pool)
    if error:
        return error
    if model.memory:
        if not work.cells or work.table or change.position or change.kind > EVENTS:
            results[LOGITS] = results[ANSWER] = results[LABEL] = 0  # it asks no question
            results[REASON_NAMES] = results[CONTRIBUTIONS] = 0
            work.logits = work.outputs = work.labels = work.reasons = 0
        status = use_memory(model, work, change, results[RECEIPT])
    else:
        status = answer(part(model, model.plan), part(work, 0))
    if status:
        return _failure(model, work, change, status)
    for row in range(work.rows if results[TAG] else 0):
        ints_at(results[TAG])[row] = model.tag
    for slot in _ORDER_FOR_COLUMNS if work.cells else _ORDER_FOR_FEATURES:
        if results[slot] and not error:
            error = _write(model, response, slot, work, results[slot])
    return error


@helper
def _serve(instance: int, model: Any, request: int) -> int:
    """Give the number of rows that were answered."""
    work, pool, made = request_at(stack_words(_REQUEST_WORDS)), stack_words(1), stack_words(1)
    began = ended = c.nanoseconds()
    failed = c.response_new(made, request)
    if failed:
        c.log(failed)
    else:
        failed = _respond(model, request, longs_at(made)[0], work, pool)
        c.release(pool)
        ended = c.nanoseconds()
        c.log(c.response_send(longs_at(made)[0], FINAL_RESPONSE, failed))
        c.discard(failed)
    c.log(c.report_request(instance, request, not failed, began, began, ended, ended))
    c.log(c.request_release(request, RELEASE_ALL))
    return 0 if failed else int(work.rows)


def execute(instance: int, requests: int, count: int) -> int:
    """An error from here leaves all the requests with Triton."""
    owner, state = stack_words(1), stack_words(1)
    error = c.instance_model(instance, owner) or c.model_state(longs_at(owner)[0], state)
    if error:
        return int(error)
    began, rows = c.nanoseconds(), 0
    for number in range(count & _UINT32):  # the upper half of its register is undefined
        rows += _serve(instance, model_at(longs_at(state)[0]), longs_at(requests)[number])
    if rows:
        ended = c.nanoseconds()
        c.log(c.report_batch(instance, rows, began, began, ended, ended))
    return 0
