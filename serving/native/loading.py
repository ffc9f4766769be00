"""Loading and unloading a model: `plan.bin`, checked, becomes the model's state."""

from typing import Any

from rkd.base.jit import helper
from rkd.runtime import layout
from rkd.runtime.block import CACHE_LINE
from rkd.runtime.kernels.addresses import (
    copy,
    free,
    longs_at,
    part,
    record_at,
    stack_words,
)
from rkd.runtime.kernels.build import separate

from ..request_rules import NO_CACHE
from . import c_api as c
from . import records
from .build import build_number
from .c_api import c_string
from .checksums import crc32
from .constants import API_MAJOR, API_MINOR, OUT_OF_MEMORY, PATH_WORDS, UNSUPPORTED
from .image import memory_of, write_memory
from .log import head_at
from .log_layout import STATE_VARIABLE
from .metrics import add_metrics
from .opening import close_memory, open_memory
from .paths import joined, numbered
from .records import PLAN_FILE

model_at, _table_at = record_at(records.MODEL), record_at(layout.TABLE)
_BUILD = build_number(layout.CPU_NAME)
_MODEL_WORDS = records.MODEL.itemsize // 8
_DAMAGED = f"{PLAN_FILE} was truncated or altered. Publish the student again."
_OTHER_BUILD = (
    f"{PLAN_FILE} was not written for this library. Publish the student again, or "
    "restart a server that has held another version of the same number."
)
_UNREADABLE = f"{PLAN_FILE} cannot be opened in the version's folder."
_CONFIG_VERSION, _CACHE_ON = 1, '"response_cache":{"enable":true}'
"""As Triton writes a config in JSON. Users' text cannot match, since its quotes are escaped."""
_CACHE_ON_BYTES = len(_CACHE_ON)


@helper
def _read(file: int, result: int) -> int:
    """Put the address of the file's checked contents in `result`."""
    start, known = stack_words(_MODEL_WORDS), 8 * _MODEL_WORDS
    header = model_at(start)
    if c.fread(start, 1, known, file) != known:
        return int(c_string(_DAMAGED))
    if header.build != _BUILD:
        return int(c_string(_OTHER_BUILD))
    if header.size < known or header.size % CACHE_LINE:
        return int(c_string(_DAMAGED))
    block = c.aligned_alloc(CACHE_LINE, header.size)
    if not block:
        return int(c_string(OUT_OF_MEMORY))
    copy(block, start, known)
    whole = c.fread(block + known, 1, header.size - known, file) == header.size - known
    if not whole or crc32(0, block + 8, header.size - 8) != header.checksum:
        free(block)
        return int(c_string(_DAMAGED))
    model = model_at(block)
    if model.table:
        table = _table_at(part(model, model.table))
        table.starts, table.keys = part(table, table.starts), part(table, table.keys)
        table.vectors = part(table, table.vectors)
    longs_at(result)[0] = block
    return 0


@separate
def read_plan(folder: int, result: int) -> int:
    """From a version's folder. Gives the text of a problem, or 0."""
    file = c.fopen(joined(stack_words(PATH_WORDS), folder, c_string(PLAN_FILE)), c_string("rb"))
    if not file:
        return int(c_string(_UNREADABLE))
    problem = _read(file, result)
    c.fclose(file)  # nothing was written, so nothing can be lost
    return problem


@helper
def _open(handle: int, model: Any, version: int) -> int:
    name = stack_words(1)
    folder = stack_words(PATH_WORDS)
    states = c.getenv(c_string(STATE_VARIABLE))
    error = c.model_name(handle, name)
    if error:
        return int(error)
    if states:
        joined(folder, states, longs_at(name)[0])
    problem, memory = open_memory(model, version, folder, 0), memory_of(model)
    if problem:
        return c.refusal(problem)
    if memory.head:
        head_at(memory.head).serving = memory.origin
    add_metrics(model, longs_at(name)[0])
    return 0


@separate
def _load(model: int, result: int) -> int:
    kind, folder, version = stack_words(1), stack_words(1), stack_words(1)
    error = c.model_repository(model, kind, folder) or c.model_version(model, version)
    if error:
        return int(error)
    own = numbered(stack_words(PATH_WORDS), longs_at(folder)[0], c_string(""), longs_at(version)[0])
    problem = read_plan(own, result)
    if problem or not model_at(longs_at(result)[0]).memory:
        return c.refusal(problem) if problem else 0
    return _open(model, model_at(longs_at(result)[0]), own)


@helper
def unload(block: int) -> None:
    if block and model_at(block).memory:
        close_memory(model_at(block))
    free(block)


def snapshot(version: int, state_folder: int, until: int, target: int) -> int:
    """For `rkd.serving.state`, without Triton: write a version's memory as of a position.

    Gives the text of a problem, or 0.
    """
    block = stack_words(1)
    problem = read_plan(version, block)
    problem = problem or open_memory(model_at(longs_at(block)[0]), version, state_folder, until)
    problem = problem or write_memory(model_at(longs_at(block)[0]), target)
    unload(longs_at(block)[0])
    return int(problem)


@helper
def _check_config(model: int) -> int:
    config, text, size = stack_words(1), stack_words(1), stack_words(1)
    error = c.model_config(model, _CONFIG_VERSION, config)
    if error:
        return int(error)
    error = c.message_json(longs_at(config)[0], text, size)
    if not error and c.memmem(
        longs_at(text)[0], longs_at(size)[0], c_string(_CACHE_ON), _CACHE_ON_BYTES
    ):
        error = c.refusal(c_string(NO_CACHE))
    c.discard(c.message_delete(longs_at(config)[0]))
    return int(error)


def initialize(model: int) -> int:
    major, minor, block = stack_words(1), stack_words(1), stack_words(1)
    error = c.api_version(major, minor)
    if error:
        return int(error)
    if longs_at(major)[0] != API_MAJOR or longs_at(minor)[0] < API_MINOR:
        return int(c.error_new(UNSUPPORTED, c_string("This Triton has another backend API.")))
    error = _check_config(model) or _load(model, block)
    error = error or c.model_set_state(model, longs_at(block)[0])
    if error:
        unload(longs_at(block)[0])
    return int(error)


def finalize(model: int) -> int:
    """Triton calls this after a failed `initialize` too, when the state is 0."""
    block = stack_words(1)
    error = c.model_state(model, block)
    unload(longs_at(block)[0])
    return int(error)
