"""A memory's state: its shelves, its scratch and its clocks."""

import math
from typing import Any

from rkd.base.jit import helper

from .. import memory_layout as layout
from .addresses import copy, doubles_at, part, record_at
from .build import separate
from .shelves import SHELF_BYTES, add, find, header_at, shelf_at

state_at, rules_at = record_at(layout.STATE), record_at(layout.RULES)


@helper
def shelf_of(state: Any, number: int) -> Any:
    return shelf_at(state.shelves + number * SHELF_BYTES)


@helper
def quantities_of(state: Any) -> int:
    return int(state.scratch + 8 * rules_at(state.rules).role_count)


@helper
def fed_words(state: Any, table: int) -> Any:
    return doubles_at(part(state, layout.FED_AT + 8 * layout.FED_WORDS * table))


@helper
def clock_of(state: Any) -> float:
    return float(max(state.last_event, state.last_label))


@helper
def dead_before(state: Any) -> float:
    rules = rules_at(state.rules)
    return float(max(state.last_event - rules.lifetime - rules.lateness, layout.NEVER / 2))


@helper
def fed_until(rules: Any, last: float, before: float, time: float) -> tuple[float, float]:
    """The time as of which tracks are read, and how long none had been fed by then."""
    fed = last if last < time else min(before, time)
    fed = time if fed <= layout.NEVER else fed
    return min(time, fed + rules.oldest), min(time - fed, rules.oldest)


@helper
def staleness(rules: Any, overdue: float) -> float:
    return math.log1p(overdue / rules.unit) if overdue > 0 else 0.0


@separate
def writable(shelf: Any, key: int, located: int, blank: int, time: float, lifetime: float) -> int:
    """A key's record, made anew if it has none or has been idle too long. There must be room."""
    record = located or find(shelf, key)
    if not record or header_at(record).touched < time - lifetime:
        record = record or add(shelf, key)
        copy(record, blank, shelf.size)
        header_at(record).key = key
    header_at(record).touched = max(header_at(record).touched, time)
    return int(record)
