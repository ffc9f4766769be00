"""A memory's work on a feed of rows: put them in order, check them all, then take each in turn."""

import math
from typing import Any

from rkd.base.jit import helper
from rkd.student.encoding import DAY
from rkd.student.keys import NO_NODE
from rkd.student.memory import IDS_KEPT

from .. import layout as statuses
from .. import memory_layout as layout
from .addresses import (
    c_function,
    copy,
    doubles_at,
    floats_at,
    free,
    ints_at,
    longs_at,
    malloc,
    part,
    prefetch,
    record_at,
    try_lock,
    unlock,
)
from .build import separate
from .forgetting import forget
from .records import (
    add_event,
    add_label,
    code_of,
    expect,
    has_room,
    latest_heard,
    locate,
    recall,
    take_back_label,
)
from .shelves import SHELF_BYTES, add, find, first_word, header_at, mixed, release, tidy
from .siphash import hidden
from .sorting import order_by_time
from .state import clock_of, dead_before, fed_words, quantities_of, rules_at, shelf_of, state_at
from .tables import add_table_event, latest_in_tables, rules_of_table

feed_at = record_at(layout.FEED)
_seconds_now = c_function("time", 1)
_HEADER_BYTES = layout.HEADER.itemsize
_LOOK_AHEAD = 3


@separate
def prepare(state: Any, feed: Any) -> None:
    """Fill in the entries' keys, numbers and expected labels, from CSR features and link keys."""
    size = rules_at(state.rules).entry_bytes
    rules = rules_of_table(rules_at(state.rules), feed.table)
    slots = ints_at(part(rules, rules.slots))
    weights = floats_at(part(rules, rules.feature_weights))
    gain, center = floats_at(part(rules, rules.gain)), floats_at(part(rules, rules.center))
    scale, first_number = floats_at(part(rules, rules.scale)), layout.FIRST_KEY + rules.keys
    for row in range(feed.count):
        entry, base = feed.entries + row * size, rules.base
        words, numbers = longs_at(entry), doubles_at(entry + 8 * first_number)
        for key in range(rules.keys):
            given = longs_at(feed.links)[row * rules.links + key] if key < rules.links else NO_NODE
            words[layout.FIRST_KEY + key] = hidden(state, given)
        for number in range(rules.numbers):
            numbers[number] = 0
        for place in range(ints_at(feed.indptr)[row], ints_at(feed.indptr)[row + 1]):
            feature, value = ints_at(feed.indices)[place], floats_at(feed.values)[place]
            base += value * weights[feature]
            if slots[feature] >= first_number:
                numbers[slots[feature] - first_number] = value
            elif slots[feature] and value:
                words[slots[feature]] = feature
        for number in range(rules.numbers):
            value = numbers[number]
            if gain[number] > 0:
                value = math.copysign(math.log1p(abs(value) * gain[number]), value)
            value = (value - center[number]) * scale[number]
            numbers[number] = min(max(value, -rules.largest), rules.largest)
            base += numbers[number] * floats_at(part(rules, rules.number_weights))[number]
        doubles_at(entry)[layout.BASE], words[layout.TABLE] = base, feed.table
        doubles_at(entry)[layout.TIME] += rules.delay


@helper
def _id_key(entry: int, of_label: bool) -> int:
    """With the time, so that a feed whose ids start again from 0 loses nothing."""
    words = longs_at(entry)
    return mixed(mixed(words[layout.ID], words[layout.TIME]), 2 * words[layout.TABLE] + of_label)


@separate
def _id_record(state: Any, entry: int, of_label: bool) -> int:
    if longs_at(entry)[layout.ID] == NO_NODE:
        return 0
    key, recent = _id_key(entry, of_label), rules_at(state.rules).ids_shelf
    return int(find(shelf_of(state, recent), key) or find(shelf_of(state, recent + 1), key))


@separate
def _note_id(state: Any, entry: int, of_label: bool, time: float) -> int:
    """A new record among the recent ids, or 0 for a row with no id."""
    if longs_at(entry)[layout.ID] == NO_NODE:
        return 0
    key, recent = _id_key(entry, of_label), shelf_of(state, rules_at(state.rules).ids_shelf)
    record = add(recent, key)
    for word in range(0, recent.size, 8):
        longs_at(record + word)[0] = 0
    header_at(record).key, header_at(record).touched = key, time
    return int(record)


@separate
def _make_room(state: Any) -> bool:
    """For one more row. Once the recent ids are many, they replace the older ones."""
    first = rules_at(state.rules).ids_shelf
    recent, older = shelf_of(state, first), shelf_of(state, first + 1)
    if recent.count >= IDS_KEPT:
        state.horizon = state.older_ids_end
        state.older_ids_end = clock_of(state)
        release(older)
        copy(part(older, 0), part(recent, 0), SHELF_BYTES)
        recent.index = recent.extra = 0
        release(recent)
    return has_room(state)


@separate
def _take_label(state: Any, entry: int) -> bool:
    """A second label replaces the first, unless it is the same or became known earlier."""
    if not _make_room(state):
        return False
    rules, at = rules_at(state.rules), doubles_at(entry)[layout.KNOWN_AT]
    earlier, same = _id_record(state, entry, True), True
    for output in range(rules.outputs if earlier else 0):
        same &= floats_at(earlier + _HEADER_BYTES)[output] == code_of(rules, entry)[output]
    if earlier and (same or at < header_at(earlier).touched):
        state.repeated += 1
        return True
    locate(state, entry)
    if earlier:
        take_back_label(state, earlier + _HEADER_BYTES, header_at(earlier).touched)
        header_at(earlier).touched = at
    add_label(state, entry)
    noted = earlier or _note_id(state, entry, True, at)
    if noted:
        copy(noted + _HEADER_BYTES, quantities_of(state) + 4, 4 * (rules.label_width - 1))
    state.labels += 1
    state.last_label, state.label_before = _fed(state.last_label, state.label_before, at)
    return True


@helper
def _fed(last: float, before: float, time: float) -> tuple[float, float]:
    """The last two distinct times."""
    if time > last:
        return time, last
    return last, before if time == last else max(before, time)


@helper
def _expect_id(state: Any, entry: int, of_label: bool) -> None:
    """The ids' index is large, and every new id misses the cache."""
    first = rules_at(state.rules).ids_shelf
    for shelf in range(first, first + 2 * (longs_at(entry)[layout.ID] != NO_NODE)):
        prefetch(first_word(shelf_of(state, shelf), _id_key(entry, of_label)))


@separate
def _expect(state: Any, soon: int, sooner: int, of_label: bool) -> None:
    _expect_id(state, soon, of_label)
    if not longs_at(soon)[layout.TABLE] | longs_at(sooner)[layout.TABLE]:
        expect(state, soon, sooner)


@helper
def _take_waiting(state: Any, until: float, including: bool) -> bool:
    size = rules_at(state.rules).entry_bytes
    while state.waiting_count:
        at = doubles_at(state.waiting)[layout.KNOWN_AT]
        if at > until or (at == until and not including):
            break
        if state.waiting_count > 2 * _LOOK_AHEAD:
            ahead = _LOOK_AHEAD * size
            _expect(state, state.waiting + 2 * ahead, state.waiting + ahead, True)
        if not _take_label(state, state.waiting):
            return False
        state.waiting, state.waiting_count = state.waiting + size, state.waiting_count - 1
    return True


@helper
def _entry(state: Any, feed: Any, order: int, turn: int) -> int:
    row = longs_at(order)[turn] if order else turn
    return int(feed.entries + row * rules_at(state.rules).entry_bytes)


@separate
def _refusal(state: Any, feed: Any, order: int, word: int) -> int:
    """Why some row cannot be taken, before anything has changed."""
    rules, clock = rules_at(state.rules), clock_of(state)
    reached = max(clock, rules.end)
    for turn in range(feed.count):
        entry = _entry(state, feed, order, turn)
        feed.failed = longs_at(order)[turn] if order else turn
        time = doubles_at(entry)[word]
        if time > reached + rules.ahead and not (rules.dated and time < _seconds_now(0) + DAY):
            return statuses.TOO_FAR_AHEAD
        reached = max(reached, time)
        if word == layout.KNOWN_AT or feed.lenient or time >= clock - rules.lateness:
            continue
        if feed.recalled or not _id_record(state, entry, False):
            heard = _latest_heard(state, feed, entry)
            if heard > time + rules.lateness or _may_be_forgotten(state, feed, entry):
                return statuses.TOO_OLD
    return statuses.OK


@helper
def _latest_heard(state: Any, feed: Any, entry: int) -> float:
    """Another table's event hears nothing, so it may come at any time."""
    if longs_at(entry)[layout.TABLE]:
        return layout.NEVER
    locate(state, entry)
    return max(
        latest_heard(state), latest_in_tables(state, entry) if feed.recalled else layout.NEVER
    )


@helper
def _may_be_forgotten(state: Any, feed: Any, entry: int) -> bool:
    """Whether an event could be a repeat of one whose id is no longer kept."""
    old = doubles_at(entry)[layout.TIME] < max(state.horizon, dead_before(state))
    return bool(old and feed.observes and longs_at(entry)[layout.ID] != NO_NODE)


@helper
def _count_event(state: Any, entry: int, time: float) -> None:
    fed = fed_words(state, longs_at(entry)[layout.TABLE])
    state.events, state.late = state.events + 1, state.late + (time < fed[layout.LAST])
    fed[layout.LAST], fed[layout.BEFORE] = _fed(fed[layout.LAST], fed[layout.BEFORE], time)
    state.last_event = max(state.last_event, time)
    key = longs_at(entry)[layout.ID]
    kind = layout.NAMED if key > NO_NODE else layout.MADE_UP if key < NO_NODE else layout.UNNAMED
    fed[kind] = max(fed[kind], time)


@separate
def _take_events(state: Any, feed: Any, order: int) -> bool:
    rules = rules_at(state.rules)
    for turn in range(feed.count):
        entry = _entry(state, feed, order, turn)
        time = doubles_at(entry)[layout.TIME]
        if feed.observes and not (_take_waiting(state, time, False) and _make_room(state)):
            return False
        if turn + 2 * _LOOK_AHEAD < feed.count:
            soon = _entry(state, feed, order, turn + 2 * _LOOK_AHEAD)
            _expect(state, soon, _entry(state, feed, order, turn + _LOOK_AHEAD), False)
        elif feed.observes:
            _expect_id(state, entry, False)
        table = longs_at(entry)[layout.TABLE]
        if not table:
            locate(state, entry)
        row = longs_at(order)[turn] if order else turn
        row = longs_at(feed.places)[row] if feed.places else row
        if feed.recalled and not table and row >= 0:
            recall(state, entry, feed.recalled + 4 * row * rules.kept_count)
        if not feed.observes or (feed.observes == layout.OTHER_TABLES and not table):
            continue
        if _id_record(state, entry, False) or _may_be_forgotten(state, feed, entry):
            state.repeated += 1
            continue
        _note_id(state, entry, False, time)
        if not table:
            add_event(state, entry)
        elif not add_table_event(state, entry):
            return False
        _count_event(state, entry, time)
    return not feed.observes or _take_waiting(state, state.last_event, True)


@separate
def _take_labels(state: Any, feed: Any, order: int) -> bool:
    for turn in range(feed.count):
        entry = _entry(state, feed, order, turn)
        at = doubles_at(entry)[layout.KNOWN_AT]
        if not (_take_waiting(state, at, True) and _take_label(state, entry)):
            return False
    return True


@separate
def take(state: Any, feed: Any, word: int) -> int:
    """The feed's events, if `word` is `TIME`, or its labels, if `KNOWN_AT`. Gives a status.

    The caller holds the lock.
    """
    size, order, in_order = rules_at(state.rules).entry_bytes, 0, True
    for row in range(feed.count):
        time = doubles_at(feed.entries + row * size)[word]
        if not abs(time) < -layout.NEVER / 4:
            feed.failed = row
            return statuses.NO_TIME
        in_order &= row == 0 or time >= doubles_at(feed.entries + (row - 1) * size)[word]
    if not in_order:
        order = malloc(16 * feed.count)
        if not order:
            return statuses.NO_MEMORY
        order_by_time(feed.entries + 8 * word, size, feed.count, order)
    status: int = _refusal(state, feed, order, word)
    if not status and not feed.only_checks:
        done = (
            _take_events(state, feed, order)
            if word == layout.TIME
            else _take_labels(state, feed, order)
        )
        status = statuses.OK if done else statuses.NO_MEMORY
    free(order)
    return status


@helper
def operate(state_address: int, operation: int, feed_address: int, unused: int) -> int:
    """For Python. It holds the lock, unless the operation is `PREPARE`, `HIDE` or `LOCK`."""
    state, feed = state_at(state_address), feed_at(feed_address)
    rules = rules_at(state.rules)
    if operation == layout.PREPARE:
        prepare(state, feed)
    elif operation == layout.HIDE:
        for place in range(feed.count):
            longs_at(feed.links)[place] = hidden(state, longs_at(feed.links)[place])
    elif operation == layout.FORGET:
        return forget(state, feed)
    elif operation == layout.LOCK:
        while not try_lock(state_address):
            pass
    elif operation == layout.UNLOCK:
        unlock(state_address)
    elif operation == layout.EVENTS or operation == layout.LABELS:
        return take(state, feed, layout.TIME if operation == layout.EVENTS else layout.KNOWN_AT)
    else:
        for number in range(rules.ids_shelf + 2):
            if operation == layout.RELEASE:
                release(shelf_of(state, number))
            elif not tidy(shelf_of(state, number), 0, dead_before(state)):
                return statuses.NO_MEMORY
    return statuses.OK
