"""Adding to the log, and catching up with it. Functions give the text of a problem, or 0."""

import os
from typing import Any

from rkd.base.jit import helper
from rkd.runtime.kernels.addresses import free, malloc, part, record_at, stack_words
from rkd.runtime.kernels.build import separate

from . import c_api as c
from .c_api import c_string
from .constants import OUT_OF_MEMORY, PATH_WORDS
from .entries import checksum_of, entry_at, is_whole
from .image import memory_of
from .log_layout import HEAD, KEPT, KEPT_AT, SEGMENT_PREFIX, SEGMENT_STEP
from .paths import numbered
from .replaying import replay

head_at, _kept_at = record_at(HEAD), record_at(KEPT)
_FOR_WRITING, _OWNER_ONLY = os.O_WRONLY | os.O_CREAT | os.O_CLOEXEC, 0o600
_FOR_READING = os.O_RDONLY | os.O_CLOEXEC
_DAMAGED = (
    "The state folder's log is damaged, or a part of it is missing. Restore the folder from a "
    "copy, or move it away to start again from the published memory."
)
_NOT_WRITTEN = "The state folder's log cannot be written; is its disk full? Nothing was changed."


@helper
def kept_of(memory: Any) -> Any:
    return _kept_at(memory.head + KEPT_AT)


@separate
def _opened(memory: Any, segment: int, flags: int) -> int:
    folder = part(memory, memory.folder)
    path = numbered(stack_words(PATH_WORDS), folder, c_string(SEGMENT_PREFIX), segment)
    return int(c.open_file(path, flags, _OWNER_ONLY))


@helper
def close_log(memory: Any) -> None:
    if memory.open_segment:
        c.close(memory.file)
    memory.open_segment = 0


@separate
def append(memory: Any, entry: Any) -> int:
    """Hold the lock. Once this returns, the entry outlives the process."""
    head = head_at(memory.head)
    segment, offset = head.end // SEGMENT_STEP, head.end % SEGMENT_STEP
    if offset >= head.segment_bytes:
        segment, offset = segment + 1, 0
    if segment != memory.open_segment:
        close_log(memory)
        memory.file = _opened(memory, segment, _FOR_WRITING)
        if memory.file < 0:
            return int(c_string(_NOT_WRITTEN))
        memory.open_segment = segment
    entry.after = head.end
    entry.checksum = checksum_of(entry)
    if c.pwrite(memory.file, part(entry, 0), entry.size, offset) != entry.size:
        c.ftruncate(memory.file, offset)
        return int(c_string(_NOT_WRITTEN))
    head.end = memory.position = segment * SEGMENT_STEP + offset + entry.size
    return 0


@helper
def _replay_all(model: Any, data: int, size: int, start: int) -> int:
    """The entries that were read from the position `start`."""
    memory, done = memory_of(model), 0
    while done < size:
        entry = entry_at(data + done)
        if not is_whole(entry, size - done) or 0 < memory.position != entry.after:
            return int(c_string(_DAMAGED))
        problem = replay(model, data + done)
        if problem:
            return problem
        done += entry.size
        memory.position = start + done
    return 0


@separate
def _replay_segment(model: Any, start: int, until: int) -> int:
    file = _opened(memory_of(model), start // SEGMENT_STEP, _FOR_READING)
    offset = start % SEGMENT_STEP
    if file < 0:
        return int(c_string(_DAMAGED))
    size = min(c.lseek(file, 0, os.SEEK_END) - offset, until - start)
    data, problem = malloc(max(size, 0) + 8), int(c_string(OUT_OF_MEMORY))
    if data:
        whole = size >= 0 and c.pread(file, data, size, offset) == size
        problem = _replay_all(model, data, size, start) if whole else c_string(_DAMAGED)
    free(data)
    c.close(file)
    return problem


@separate
def catch_up(model: Any, first_segment: int, until: int) -> int:
    """A memory at position 0 is as it was published, and starts at `first_segment`."""
    memory = memory_of(model)
    start = memory.position or first_segment * SEGMENT_STEP
    if start == until:
        memory.position = until
    while start < until:
        problem = _replay_segment(model, start, until)
        if problem:
            return problem
        start = (start // SEGMENT_STEP + 1) * SEGMENT_STEP
    return 0 if memory.position == until else int(c_string(_DAMAGED))
