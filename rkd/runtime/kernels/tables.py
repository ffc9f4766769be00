"""What a memory does with other tables: take their events, and recall them and the lookups."""

from typing import Any

from rkd.base.jit import helper
from rkd.student.keys import NO_NODE

from .. import memory_layout as layout
from ..layout import LANES
from .addresses import doubles_at, floats_at, ints_at, longs_at, part, record_at
from .build import separate
from .shelves import find, header_at, make_room
from .state import (
    dead_before,
    fed_until,
    fed_words,
    quantities_of,
    rules_at,
    shelf_of,
    staleness,
    writable,
)
from .tracks import add_to_track, read_amounts, signed_log, track_at
from .vectors import load_some, store

_table_at, _lookup_at = record_at(layout.EVENT_TABLE), record_at(layout.LOOKUP)
_TABLE_BYTES, _LOOKUP_BYTES = layout.EVENT_TABLE.itemsize, layout.LOOKUP.itemsize
_HEADER_BYTES = layout.HEADER.itemsize


@helper
def _table(rules: Any, number: int) -> Any:
    """The questions are table 0, which has no such record."""
    return _table_at(part(rules, rules.tables) + (number - 1) * _TABLE_BYTES)


@helper
def _lookup(rules: Any, number: int) -> Any:
    return _lookup_at(part(rules, rules.lookups) + number * _LOOKUP_BYTES)


@helper
def rules_of_table(rules: Any, number: int) -> Any:
    if not number:
        return rules
    table = _table(rules, number)
    return rules_at(part(table, table.rules))


@helper
def _record(state: Any, shelf: int, key: int) -> int:
    return 0 if key == NO_NODE else int(find(shelf_of(state, shelf), key))


@separate
def _looked_up(state: Any, number: int, key: int) -> int:
    """The address of a key's amounts, or of a gap's."""
    lookup = _lookup(rules_at(state.rules), number)
    record = _record(state, lookup.shelf, key)
    return record + _HEADER_BYTES if record else int(part(lookup, lookup.gap))


@separate
def add_table_event(state: Any, entry: int) -> bool:
    """False if there is no room."""
    words, time, values = longs_at(entry), doubles_at(entry)[layout.TIME], quantities_of(state)
    table = _table(rules_at(state.rules), words[layout.TABLE])
    own, joined = rules_at(part(table, table.rules)), ints_at(part(table, table.joined))
    floats_at(values)[0], found = 1, 0
    for number in range(own.numbers):
        floats_at(values)[1 + number] = doubles_at(entry)[layout.FIRST_KEY + own.keys + number]
    for number in range(table.width - 1 - own.numbers):
        link, lookup = joined[3 * number], joined[3 * number + 1]
        if not number or link != joined[3 * number - 3] or lookup != joined[3 * number - 2]:
            found = _looked_up(state, lookup, words[layout.FIRST_KEY + link])
        floats_at(values)[1 + own.numbers + number] = floats_at(found)[joined[3 * number + 2]]
    for number in range(table.shelf_count):
        key = words[layout.FIRST_KEY + ints_at(part(table, table.remembered_by))[number]]
        shelf = shelf_of(state, table.first_shelf + number)
        if not make_room(shelf, 1, dead_before(state)):
            return False
        if key != NO_NODE:
            record = writable(shelf, key, 0, part(table, table.blank), time, own.lifetime)
            add_to_track(own, track_at(record + _HEADER_BYTES), table.width, values, time)
    return True


@helper
def _heard(state: Any, table: Any, number: int, entry: int) -> int:
    """The record that a question reads in one of the table's ways, or 0."""
    heard = ints_at(part(table, table.heard))
    key = longs_at(entry)[layout.FIRST_KEY + heard[2 * number + 1]]
    return _record(state, heard[2 * number], key)


@separate
def latest_in_tables(state: Any, entry: int) -> float:
    """The last instant that a question would hear, however late it is itself."""
    rules, latest = rules_at(state.rules), layout.NEVER
    for number in range(1, rules.table_count + 1):
        table = _table(rules, number)
        for way in range(table.heard_count):
            record = _heard(state, table, way, entry)
            if record:
                latest = max(latest, track_at(record + _HEADER_BYTES).settled)
    return latest


@separate
def recall_tables(state: Any, entry: int, out: int) -> None:
    """Write a question's readings of each table of events, and then of each lookup."""
    rules, time = rules_at(state.rules), doubles_at(entry)[layout.TIME]
    for number in range(1, rules.table_count + 1):
        table, fed = _table(rules, number), fed_words(state, number)
        own, usual = rules_at(part(table, table.rules)), part(table, table.usual)
        upto, idle = fed_until(own, fed[layout.LAST], fed[layout.BEFORE], time)
        floats_at(out)[0], out = staleness(own, idle - own.event_grace), out + 4
        for way in range(table.heard_count):
            record = _heard(state, table, way, entry)
            if not record or header_at(record).touched < upto - own.lifetime:
                record = part(table, table.blank)
            track = track_at(record + _HEADER_BYTES)
            out = read_amounts(own, track, table.width, usual, time, upto, out)
    for number in range(rules.lookup_count):
        lookup = _lookup(rules, number)
        for place in range(lookup.place_count):
            key = longs_at(entry)[layout.FIRST_KEY + ints_at(part(lookup, lookup.places))[place]]
            found = _looked_up(state, number, key)
            for start in range(0, lookup.width, LANES):
                held = load_some(found + 4 * start, lookup.width - start, 0)
                store(out + 4 * start, signed_log(held))
            out += 4 * lookup.width
