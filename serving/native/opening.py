"""Bringing a version's memory up to date at load. Functions give the text of a problem, or 0."""

import mmap
import os
from typing import Any

from rkd.base.jit import helper
from rkd.runtime.kernels.addresses import bytes_at, part, stack_words
from rkd.runtime.kernels.build import separate
from rkd.runtime.kernels.siphash import hidden
from rkd.runtime.secret import DIGITS, VARIABLE

from . import c_api as c
from .c_api import c_string
from .constants import PATH_WORDS
from .image import load_memory, memory_of, state_of, unload_memory
from .log import catch_up, close_log, head_at, kept_of
from .log_layout import HEAD, HEAD_FILE, SEGMENT_STEP, STUDENT_PREFIX
from .paths import joined, numbered

_HEAD_BYTES, _READ_AND_WRITE = HEAD.itemsize, mmap.PROT_READ | mmap.PROT_WRITE
_FOR_MAPPING, _MAP_SHARED = os.O_RDWR | os.O_CLOEXEC, mmap.MAP_SHARED
_NINE, _LETTER_OFFSET = ord("9"), 9
_OTHER_KEY = (
    f"This model's memory was made with a secret key that {VARIABLE} does not hold. Set it to the "
    "key of the machine that made the student."
)
_OUT_OF_REACH = (
    "The state folder's log no longer reaches back to the end of this student's table, and it has "
    "no whole snapshot there, so it would miss events. Publish a student of more recent rows."
)
_NO_HEAD = "The state folder's head file cannot be mapped."


@helper
def _hexadecimal(text: int) -> int:
    word = 0
    for place in range(DIGITS // 2):
        digit = bytes_at(text)[place]
        word = word << 4 | (digit & 15) + _LETTER_OFFSET * (digit > _NINE)
    return word


@helper
def _has_secret(model: Any) -> bool:
    state, text = state_of(model), c.getenv(c_string(VARIABLE))
    if not text or c.strlen(text) < DIGITS:
        return False
    state.secret_low, state.secret_high = _hexadecimal(text), _hexadecimal(text + DIGITS // 2)
    return bool(hidden(state, 0) == memory_of(model).fingerprint)


@helper
def _restored(model: Any, first_segment: int) -> bool:
    """From its snapshot, if it has a whole one that the log still reaches."""
    memory, folder = memory_of(model), stack_words(PATH_WORDS)
    numbered(folder, part(memory, memory.folder), c_string(STUDENT_PREFIX), memory.origin)
    if not load_memory(model, folder) and memory.position // SEGMENT_STEP >= first_segment:
        return True
    unload_memory(model)
    return False


@separate
def open_memory(model: Any, version: int, state_folder: int, until: int) -> int:
    """Up to a position, or if that is 0 to the log's end. With no state folder, it is frozen."""
    memory, path = memory_of(model), stack_words(PATH_WORDS)
    if not _has_secret(model):
        return int(c_string(_OTHER_KEY))
    file = c.open_file(joined(path, state_folder, c_string(HEAD_FILE)), _FOR_MAPPING, 0)
    if file < 0:
        return load_memory(model, version)
    c.put(part(memory, memory.folder), state_folder)
    memory.head = max(c.mmap(0, _HEAD_BYTES, _READ_AND_WRITE, _MAP_SHARED, file, 0), 0)
    c.close(file)
    if not memory.head:
        return int(c_string(_NO_HEAD))
    first = kept_of(memory).first
    if not _restored(model, first):
        if kept_of(memory).dropped_until > memory.labels_end:
            return int(c_string(_OUT_OF_REACH))
        problem = load_memory(model, version)
        if problem:
            return problem
    problem = catch_up(model, first, until or head_at(memory.head).end)
    # Once more, for what another version took meanwhile, so that no request waits for that.
    return problem or catch_up(model, first, until or head_at(memory.head).end)


@separate
def close_memory(model: Any) -> None:
    memory = memory_of(model)
    unload_memory(model)
    close_log(memory)
    if memory.head:
        c.munmap(memory.head, _HEAD_BYTES)
