"""Loading and unloading a model: `plan.bin`, checked, becomes the model's state."""

from rkd.base.jit import helper
from rkd.runtime import layout
from rkd.runtime.block import CACHE_LINE
from rkd.runtime.kernels.addresses import (
    bytes_at,
    copy,
    free,
    longs_at,
    malloc,
    part,
    record_at,
    stack_words,
)

from ..request_rules import NO_CACHE
from . import c_api as c
from . import records
from .build import build_number
from .c_api import c_string
from .constants import API_MAJOR, API_MINOR, UNSUPPORTED

model_at, _table_at = record_at(records.MODEL), record_at(layout.TABLE)
_BUILD = build_number(layout.CPU_NAME)
_MODEL_WORDS = records.MODEL.itemsize // 8
_FILE = f"/{records.PLAN_FILE}"
_FILE_BYTES, _MOST_DIGITS = len(_FILE) + 1, 20
_SLASH, _ZERO = b"/0"
_CRC_POLYNOMIAL, _CRC_ONES = 0xEDB88320, 0xFFFFFFFF
_DAMAGED = f"{records.PLAN_FILE} was truncated or altered. Publish the student again."
_OTHER_BUILD = (
    f"{records.PLAN_FILE} was not written for this library. Publish the student again, or "
    "restart a server that has held another version of the same number."
)
_UNREADABLE = f"{records.PLAN_FILE} cannot be opened in the version's folder."
_CONFIG_VERSION, _CACHE_ON = 1, '"response_cache":{"enable":true}'
"""As Triton writes a config in JSON. Users' text cannot match, since its quotes are escaped."""
_CACHE_ON_BYTES = len(_CACHE_ON)


@helper
def _crc32(data: int, size: int) -> int:
    table = longs_at(stack_words(256))
    for byte in range(256):
        value = byte
        for _ in range(8):
            value = value >> 1 ^ _CRC_POLYNOMIAL * (value & 1)
        table[byte] = value
    crc = _CRC_ONES
    for place in range(size):
        crc = table[(crc ^ bytes_at(data)[place]) & 255] ^ crc >> 8
    return crc ^ _CRC_ONES


@helper
def _plan_path(folder: int, version: int) -> int:
    """FOLDER/VERSION/plan.bin, for the caller to free; or 0."""
    length, digits, rest = c.strlen(folder), 1, version
    path = malloc(length + 1 + _MOST_DIGITS + _FILE_BYTES)
    if path:
        copy(path, folder, length)
        bytes_at(path)[length] = _SLASH
        while rest >= 10:
            digits, rest = digits + 1, rest // 10
        for place in range(digits):
            bytes_at(path)[length + digits - place], version = _ZERO + version % 10, version // 10
        copy(path + length + 1 + digits, c_string(_FILE), _FILE_BYTES)
    return int(path)


@helper
def _read(file: int, result: int) -> int:
    """Put the address of the file's checked contents in `result`."""
    start, known = stack_words(_MODEL_WORDS), 8 * _MODEL_WORDS
    header = model_at(start)
    if c.fread(start, 1, known, file) != known:
        return c.refusal(c_string(_DAMAGED))
    if header.build != _BUILD:
        return c.refusal(c_string(_OTHER_BUILD))
    if header.size < known or header.size % CACHE_LINE:
        return c.refusal(c_string(_DAMAGED))
    block = c.aligned_alloc(CACHE_LINE, header.size)
    if not block:
        return c.out_of_memory()
    copy(block, start, known)
    whole = c.fread(block + known, 1, header.size - known, file) == header.size - known
    if not whole or _crc32(block + 8, header.size - 8) != header.checksum:
        free(block)
        return c.refusal(c_string(_DAMAGED))
    model = model_at(block)
    if model.table:
        table = _table_at(part(model, model.table))
        table.starts, table.keys = part(table, table.starts), part(table, table.keys)
        table.vectors = part(table, table.vectors)
    longs_at(result)[0] = block
    return 0


@helper
def _load(model: int, result: int) -> int:
    kind, folder, version = stack_words(1), stack_words(1), stack_words(1)
    error = c.model_repository(model, kind, folder) or c.model_version(model, version)
    if error:
        return int(error)
    path = _plan_path(longs_at(folder)[0], max(longs_at(version)[0], 0))
    if not path:
        return c.out_of_memory()
    file = c.fopen(path, c_string("rb"))
    free(path)
    if not file:
        return c.refusal(c_string(_UNREADABLE))
    error = _read(file, result)
    c.fclose(file)  # nothing was written, so nothing can be lost
    return error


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
        free(longs_at(block)[0])
    return int(error)


def finalize(model: int) -> int:
    """Triton calls this after a failed `initialize` too, when the state is 0."""
    block = stack_words(1)
    error = c.model_state(model, block)
    free(longs_at(block)[0])
    return int(error)
