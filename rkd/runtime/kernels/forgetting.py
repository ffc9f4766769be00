"""Erasing linked values from a memory."""

from typing import Any

from rkd.base.jit import helper
from rkd.student.keys import NO_NODE

from .. import layout as statuses
from .. import memory_layout as layout
from .addresses import clear, longs_at, part, record_at, stack_words
from .build import separate
from .shelves import SHELF_BYTES, add, find, header_at, make_room, record_of, release, shelf_at
from .state import rules_at, shelf_of

_role_at, _ROLE_BYTES = record_at(layout.ROLE), layout.ROLE.itemsize
_HEADER_BYTES, _SHELF_WORDS = layout.HEADER.itemsize, SHELF_BYTES // 8


@helper
def _erased(shelf: Any, record: int) -> int:
    """1, or 0 if there is no record. The next tidying drops what is left of it."""
    if record:
        clear(record, shelf.size)
        header_at(record).touched = layout.NEVER
    return int(record != 0)


@helper
def _erased_pairs(shelf: Any, unwanted: Any) -> int:
    erased = 0
    for place in range(shelf.count):
        record = record_of(shelf, place)
        keys = longs_at(record + _HEADER_BYTES)
        if header_at(record).touched > layout.NEVER and (
            find(unwanted, keys[0]) or find(unwanted, keys[1])
        ):
            erased += _erased(shelf, record)
    return erased


@separate
def forget(state: Any, feed: Any) -> int:
    """Erase the `feed.count` keys at `feed.links`, and give a status. The caller holds the lock."""
    rules, keys = rules_at(state.rules), longs_at(feed.links)
    unwanted = shelf_at(stack_words(_SHELF_WORDS))
    unwanted.size, feed.erased = _HEADER_BYTES, 0
    if not make_room(unwanted, feed.count + 1, layout.NEVER):
        release(unwanted)
        return statuses.NO_MEMORY
    for place in range(feed.count):
        header_at(add(unwanted, keys[place])).key = keys[place]
    for number in range(rules.role_count):
        role = _role_at(part(rules, rules.roles) + number * _ROLE_BYTES)
        if role.second and not role.place:
            feed.erased += _erased_pairs(shelf_of(state, role.subject), unwanted)
    for number in range(rules.ids_shelf):  # no pair has the key of a single value
        shelf = shelf_of(state, number)
        for place in range(feed.count):
            record = find(shelf, keys[place])
            if record and header_at(record).touched > layout.NEVER:
                feed.erased += _erased(shelf, record)
    for row in range(state.waiting_count):
        links = longs_at(state.waiting + row * rules.entry_bytes + 8 * layout.FIRST_KEY)
        for link in range(rules.links):
            links[link] = NO_NODE if find(unwanted, links[link]) else links[link]
    release(unwanted)
    return statuses.OK
