"""Shelves: the records of a memory, found by key."""

import sys
from typing import Any

from rkd.base.jit import helper

from .. import memory_layout as layout
from .addresses import c_function, copy, free, longs_at, record_at
from .build import separate

shelf_at, header_at = record_at(layout.SHELF), record_at(layout.HEADER)
SHELF_BYTES = layout.SHELF.itemsize
_calloc, _realloc = c_function("calloc", 2), c_function("realloc", 2)
_madvise, _HAS_HUGE_PAGES = c_function("madvise", 3), sys.platform == "linux"
_PAGE_BYTES, _LARGE_BYTES, _HUGE_PAGES = 4096, 8 << 20, 14
_GOLDEN = 0x1E3779B97F4A7C15
_LOW_WORD = 0xFFFFFFFF
_LEAST_ROOM, _MOST_RECORDS = 64, 1 << 30


@helper
def use_huge_pages(address: int, size: int) -> None:
    """Reads at random places of a large block otherwise wait for their pages' addresses."""
    if _HAS_HUGE_PAGES and size >= _LARGE_BYTES:
        _madvise(address - address % _PAGE_BYTES, size + address % _PAGE_BYTES, _HUGE_PAGES)


@helper
def mixed(first: int, second: int) -> int:
    """One key for two, which depends on their order."""
    key = first * _GOLDEN
    key = ((key ^ key >> 29) + second) * _GOLDEN
    return key ^ key >> 32


@helper
def _tag(key: int) -> int:
    """A word of the index is this, and then the record's place counted from 1."""
    return key * _GOLDEN >> 33 & 0x7FFFFFFF


@helper
def record_of(shelf: Any, place: int) -> int:
    if place < shelf.mapped_count:
        return int(shelf.mapped + place * shelf.size)
    return int(shelf.extra + (place - shelf.mapped_count) * shelf.size)


@helper
def first_word(shelf: Any, key: int) -> int:
    """Where a search for the key starts."""
    return int(shelf.index + 8 * (_tag(key) & shelf.mask))


@helper
def likely_record(shelf: Any, key: int) -> int:
    """What `find` probably gives, without touching the record; or 0."""
    if not shelf.index:
        return 0
    tag, index = _tag(key), longs_at(shelf.index)
    position = tag & shelf.mask
    while index[position] and index[position] >> 32 != tag:
        position = position + 1 & shelf.mask
    return record_of(shelf, (index[position] & _LOW_WORD) - 1) if index[position] else 0


@separate
def find(shelf: Any, key: int) -> int:
    """The record's address, or 0."""
    if not shelf.index:
        return 0
    tag, index = _tag(key), longs_at(shelf.index)
    position = tag & shelf.mask
    while index[position]:
        if index[position] >> 32 == tag:
            address = record_of(shelf, (index[position] & _LOW_WORD) - 1)
            if header_at(address).key == key:
                return address
        position = position + 1 & shelf.mask
    return 0


@helper
def _list(shelf: Any, key: int, place: int) -> None:
    tag, index = _tag(key), longs_at(shelf.index)
    position = tag & shelf.mask
    while index[position]:
        position = position + 1 & shelf.mask
    index[position] = tag << 32 | place + 1


@separate
def add(shelf: Any, key: int) -> int:
    """The address of a new record, which the caller fills. There must be room."""
    _list(shelf, key, shelf.count)
    shelf.count += 1
    return record_of(shelf, shelf.count - 1)


@separate
def tidy(shelf: Any, more: int, dead_before: float) -> bool:
    """Drop the records last touched before a time, and index the others with room for `more`."""
    words = _LEAST_ROOM
    while words < 2 * (shelf.count + more):
        words *= 2
    index = _calloc(words, 8)
    if not index:
        return False
    use_huge_pages(index, 8 * words)
    free(shelf.index)
    shelf.index, shelf.mask, place = index, words - 1, 0
    while place < shelf.count:
        address = record_of(shelf, place)
        if header_at(address).touched >= dead_before:
            _list(shelf, header_at(address).key, place)
            place += 1
        else:
            shelf.count -= 1
            if place < shelf.count:
                copy(address, record_of(shelf, shelf.count), shelf.size)
    return True


@helper
def make_room(shelf: Any, more: int, dead_before: float) -> bool:
    """Records may move."""
    if 4 * (shelf.count + more) > 3 * shelf.mask and not tidy(shelf, more, dead_before):
        return False
    needed = shelf.count + more - shelf.mapped_count
    if needed > shelf.extra_room:
        room = max(needed + needed // 2, _LEAST_ROOM)
        extra = _realloc(shelf.extra, room * shelf.size) if room < _MOST_RECORDS else 0
        if not extra:
            return False
        use_huge_pages(extra, room * shelf.size)
        shelf.extra, shelf.extra_room = extra, room
    return True


@helper
def release(shelf: Any) -> None:
    free(shelf.index)
    free(shelf.extra)
    shelf.index = shelf.extra = shelf.extra_room = shelf.mapped_count = shelf.count = shelf.mask = 0
