"""A model's memory, as a `memory.bin`. Functions give the text of a problem, or 0."""

from typing import Any

from rkd.base.jit import helper
from rkd.runtime import memory_layout as layout
from rkd.runtime.kernels.addresses import (
    copy,
    free,
    longs_at,
    malloc,
    part,
    plan_at,
    record_at,
    stack_words,
)
from rkd.runtime.kernels.build import separate
from rkd.runtime.kernels.shelves import SHELF_BYTES, release, shelf_at, tidy, use_huge_pages
from rkd.runtime.kernels.state import dead_before, rules_at, shelf_of, state_at

from . import c_api as c
from . import records
from .c_api import c_string
from .checksums import word_sum
from .constants import OUT_OF_MEMORY, PATH_WORDS
from .paths import joined
from .records import MEMORY_FILE

_memory_at, image_at = record_at(records.MEMORY), record_at(records.IMAGE)
_IMAGE_BYTES, _STATE_BYTES = records.IMAGE.itemsize, layout.STATE.itemsize
_table_at, _TABLE_BYTES = record_at(records.LOGGED_TABLE), records.LOGGED_TABLE.itemsize
_IMAGE_WORDS, _STATE_WORDS = _IMAGE_BYTES // 8, _STATE_BYTES // 8
_SPARE_BYTES = 64
"""For vectors that reach past the last record."""
_BYTES_AT_ONCE = 16 << 20
"""More unwritten data would make the kernel hold up the log's writes and flushes."""
_NOT_WRITTEN = "A snapshot cannot be written; is the state folder's disk full?"
_DAMAGED = f"{MEMORY_FILE} is missing, truncated or altered. Publish the student again."


@helper
def memory_of(model: Any) -> Any:
    return _memory_at(part(model, model.memory))


@helper
def state_of(model: Any) -> Any:
    memory = memory_of(model)
    return state_at(part(memory, memory.state))


@helper
def table_of(model: Any, number: int) -> Any:
    memory = memory_of(model)
    return _table_at(part(memory, memory.tables) + number * _TABLE_BYTES)


@helper
def _contents(path: int, origin: int) -> int:
    """The checked file, for the caller to free; or 0 if it is not whole, and -1 without memory."""
    file, image = c.fopen(path, c_string("rb")), 0
    size = c.size_of(file) if file else 0
    if size >= _IMAGE_BYTES + _STATE_BYTES:
        image = malloc(size + _SPARE_BYTES) or -1
    if image > 0:
        header = image_at(image)
        use_huge_pages(image, size)
        whole = c.fread(image, 1, size, file) == size and header.size == size
        if not (
            whole
            and header.origin == origin
            and header.checksum == word_sum(image + 8, size - 8, 0)
        ):
            free(image)
            image = 0
    if file:
        c.fclose(file)
    return image


@separate
def load_memory(model: Any, folder: int) -> int:
    memory, state, plan = memory_of(model), state_of(model), plan_at(part(model, model.plan))
    image = _contents(joined(stack_words(PATH_WORDS), folder, c_string(MEMORY_FILE)), memory.origin)
    if image <= 0:
        return int(c_string(OUT_OF_MEMORY) if image else c_string(_DAMAGED))
    memory.image, counts = image, image + _IMAGE_BYTES + _STATE_BYTES
    header, secret = image_at(image), (state.secret_low, state.secret_high)
    memory.position, memory.stream_time = header.position, header.stream_time
    memory.stream_part, memory.stream_number = header.stream_part, header.stream_number
    copy(part(state, 0), image + _IMAGE_BYTES, _STATE_BYTES)
    state.secret_low, state.secret_high = secret
    state.rules, state.shelves = part(plan, plan.rules), part(memory, memory.shelves)
    state.scratch, state.lock = part(memory, memory.scratch), 0
    state.waiting = counts + 8 * memory.shelf_count
    for number in range(memory.shelf_count):
        shelf = shelf_of(state, number)
        shelf.mapped = state.waiting
        shelf.count = shelf.mapped_count = longs_at(counts)[number]
        state.waiting += shelf.count * shelf.size
        if not tidy(shelf, 0, dead_before(state)):
            return int(c_string(OUT_OF_MEMORY))
    return 0


@separate
def unload_memory(model: Any) -> None:
    memory = memory_of(model)
    for number in range(memory.shelf_count):
        release(shelf_at(part(memory, memory.shelves) + number * SHELF_BYTES))
    free(memory.image)
    memory.image = 0


@separate
def _add(file: int, header: Any, data: int, size: int) -> bool:
    header.checksum += word_sum(data, size, header.size // 8 - 1)
    header.size += size
    for start in range(0, size, _BYTES_AT_ONCE):
        length = min(size - start, _BYTES_AT_ONCE)
        if c.fwrite(data + start, 1, length, file) != length:
            return False
        if length == _BYTES_AT_ONCE and (c.fflush(file) or c.fdatasync(c.fileno(file))):
            return False
    return True


@helper
def _write_contents(model: Any, file: int, header: Any) -> bool:
    state, saved = state_of(model), state_at(stack_words(_STATE_WORDS))
    copy(part(saved, 0), part(state, 0), _STATE_BYTES)
    saved.secret_low = saved.secret_high = 0
    whole, count = _add(file, header, part(saved, 0), _STATE_BYTES), stack_words(1)
    for number in range(memory_of(model).shelf_count):
        whole &= tidy(shelf_of(state, number), 0, dead_before(state))
        longs_at(count)[0] = shelf_of(state, number).count
        whole &= _add(file, header, count, 8)
    for number in range(memory_of(model).shelf_count):
        shelf = shelf_of(state, number)
        mapped = min(shelf.count, shelf.mapped_count)
        whole &= _add(file, header, shelf.mapped, mapped * shelf.size)
        whole &= _add(file, header, shelf.extra, (shelf.count - mapped) * shelf.size)
    waiting = state.waiting_count * rules_at(state.rules).entry_bytes
    return whole and _add(file, header, state.waiting, waiting)


@separate
def write_memory(model: Any, path: int) -> int:
    memory, header = memory_of(model), image_at(stack_words(_IMAGE_WORDS))
    file, header.size = c.fopen(path, c_string("wb")), _IMAGE_BYTES
    if not file:
        return int(c_string(_NOT_WRITTEN))
    header.origin, header.position = memory.origin, memory.position
    header.stream_time, header.stream_part = memory.stream_time, memory.stream_part
    header.stream_number = memory.stream_number
    whole = not c.fseek(file, _IMAGE_BYTES, 0) and _write_contents(model, file, header)
    header.checksum += word_sum(part(header, 8), _IMAGE_BYTES - 8, 0)
    whole = (
        whole and not c.fseek(file, 0, 0) and c.fwrite(part(header, 0), _IMAGE_BYTES, 1, file) == 1
    )
    return 0 if not c.fclose(file) and whole else int(c_string(_NOT_WRITTEN))
