"""What one row does with its values' records: recall them, and add an event or a label to them.

`entry` is an address. The state's scratch holds each role's record, a track's quantities, and then
all the readings.
"""

from typing import Any

from rkd.base.jit import helper
from rkd.student.keys import NO_NODE
from rkd.student.memory import RATINGS

from .. import memory_layout as layout
from ..layout import LANES
from .addresses import (
    copy,
    doubles_at,
    floats_at,
    ints_at,
    longs_at,
    part,
    prefetch,
    record_at,
    stack_words,
)
from .build import separate
from .ratings import advance_rating, heard_rating, rating_of, set_rating, sigmoid, take_back_rating
from .shelves import find, first_word, header_at, likely_record, make_room, mixed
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
from .tables import recall_tables
from .tracks import add_to_track, latest_count, list_excesses, read_track, track_at, track_bytes
from .vectors import filled, store

_subject_at, _role_at = record_at(layout.SUBJECT), record_at(layout.ROLE)
_SUBJECT_BYTES, _ROLE_BYTES = layout.SUBJECT.itemsize, layout.ROLE.itemsize
_HEADER_BYTES = layout.HEADER.itemsize
_VECTOR_WORDS, _LINE = LANES // 2, 64


@helper
def _role(rules: Any, number: int) -> Any:
    return _role_at(part(rules, rules.roles) + number * _ROLE_BYTES)


@helper
def _subject(rules: Any, role: Any) -> Any:
    return _subject_at(part(rules, rules.subjects) + role.subject * _SUBJECT_BYTES)


@helper
def _key(role: Any, entry: int) -> int:
    first, second = longs_at(entry)[role.first], longs_at(entry)[role.second]
    if first == NO_NODE or not role.second:
        return int(first)
    return NO_NODE if second == NO_NODE else mixed(first, second) & (1 << 62) - 1


@helper
def _events(subject: Any, record: int, place: int) -> Any:
    return track_at(record + subject.tracks_at + place * subject.role_bytes)


@helper
def _labels(subject: Any, record: int, place: int) -> Any:
    return track_at(part(_events(subject, record, place), track_bytes(subject.event_width)))


@separate
def expect(state: Any, soon: int, sooner: int) -> None:
    """Start fetching the index for one question, and the records for one that comes before it."""
    rules = rules_at(state.rules)
    for number in range(rules.role_count):
        role = _role(rules, number)
        shelf = shelf_of(state, role.subject)
        prefetch(first_word(shelf, _key(role, soon)))
        _fetch(shelf, likely_record(shelf, _key(role, sooner)))


@helper
def _fetch(shelf: Any, record: int) -> None:
    for line in range(record, record + shelf.size + _LINE if record else 0, _LINE):
        prefetch(line)


@separate
def locate(state: Any, entry: int) -> None:
    """List the row's records in the scratch, with 0 for a value that has none."""
    rules = rules_at(state.rules)
    for number in range(rules.role_count):
        role = _role(rules, number)
        key, shelf = _key(role, entry), shelf_of(state, role.subject)
        longs_at(state.scratch)[number] = 0 if key == NO_NODE else find(shelf, key)
        _fetch(shelf, longs_at(state.scratch)[number])


@separate
def has_room(state: Any) -> bool:
    """For one more row. Records may move, so this comes before `locate`."""
    rules, fits = rules_at(state.rules), True
    for number in range(rules.subject_count):
        fits &= make_room(shelf_of(state, number), rules.role_count, dead_before(state))
    return fits and make_room(shelf_of(state, rules.ids_shelf), 1, dead_before(state))


@separate
def _writable(state: Any, number: int, entry: int, time: float) -> int:
    """A role's record, or 0 for a gap."""
    rules, records = rules_at(state.rules), longs_at(state.scratch)
    role = _role(rules, number)
    subject, key, shelf = _subject(rules, role), _key(role, entry), shelf_of(state, role.subject)
    if key == NO_NODE:
        return 0
    # One that was not located may just have been made by the row's other role.
    blank = part(subject, subject.blank)
    records[number] = writable(shelf, key, records[number], blank, time, rules.lifetime)
    if role.second:
        keys = longs_at(records[number] + _HEADER_BYTES)
        keys[0], keys[1] = longs_at(entry)[role.first], longs_at(entry)[role.second]
    return int(records[number])


@separate
def latest_heard(state: Any) -> float:
    """The last instant that a row would hear in the located records, however late it is itself."""
    rules, latest = rules_at(state.rules), layout.NEVER
    for number in range(rules.role_count):
        subject, record = _subject(rules, _role(rules, number)), longs_at(state.scratch)[number]
        for place in range(subject.role_count if record else 0):
            latest = max(latest, _labels(subject, record, place).settled)
            if subject.event_width:
                latest = max(latest, _events(subject, record, place).settled)
    return latest


@helper
def _list_numbers(rules: Any, subject: Any, entry: int, out: int) -> int:
    numbers = doubles_at(entry + 8 * (layout.FIRST_KEY + rules.keys))
    count = subject.event_width // 2
    for place in range(count):
        floats_at(out)[place] = numbers[ints_at(part(subject, subject.numbers))[place]]
    return int(count)


@separate
def recall(state: Any, entry: int, recalled: int) -> None:
    """Write the kept readings of the located records."""
    rules = rules_at(state.rules)
    time = doubles_at(entry)[layout.TIME]
    numbers = quantities_of(state)
    readings = numbers + 4 * (2 * rules.numbers + rules.label_width + LANES)
    fed = fed_words(state, 0)
    events_upto, events_idle = fed_until(rules, fed[layout.LAST], fed[layout.BEFORE], time)
    labels_upto, labels_idle = fed_until(rules, state.last_label, state.label_before, time)
    expected, out = filled(doubles_at(entry)[layout.BASE]), readings + 4 * (2 + RATINGS)
    for number in range(rules.role_count):
        role, record = _role(rules, number), longs_at(state.scratch)[number]
        subject = _subject(rules, role)
        if not record or header_at(record).touched < events_upto - rules.lifetime:
            record = part(subject, subject.blank)
        count, width = _list_numbers(rules, subject, entry, numbers), subject.event_width
        for place in range(subject.role_count):
            if width:
                track = _events(subject, record, place)
                out = read_track(rules, track, width, numbers, count, time, events_upto, out)
            track = _labels(subject, record, place)
            out = read_track(rules, track, rules.label_width, numbers, 0, time, labels_upto, out)
        means, variances = heard_rating(
            rules, subject, record + subject.rating_at, time, labels_upto
        )
        store(out, means)
        store(out + 4 * RATINGS, variances)
        expected, out = expected + role.sign * means, out + 8 * RATINGS
    recall_tables(state, entry, out)
    first, lanes = floats_at(readings), stack_words(_VECTOR_WORDS)
    store(lanes, expected)
    copy(readings + 8, lanes, 4 * RATINGS)
    first[0] = staleness(rules, events_idle - rules.event_grace)
    first[1] = staleness(rules, labels_idle - rules.label_grace)
    kept, result = ints_at(part(rules, rules.kept)), floats_at(recalled)
    low, high = floats_at(part(rules, rules.low)), floats_at(part(rules, rules.high))
    for place in range(rules.kept_count):
        result[place] = min(max(first[kept[place]], low[place]), high[place])


@separate
def add_event(state: Any, entry: int) -> None:
    """To the located records."""
    rules = rules_at(state.rules)
    time = doubles_at(entry)[layout.TIME]
    values = quantities_of(state)
    for number in range(rules.role_count):
        role = _role(rules, number)
        subject = _subject(rules, role)
        record = _writable(state, number, entry, time) if subject.event_width else 0
        if record:
            track, floats_at(values)[0] = _events(subject, record, role.place), 1
            if _list_numbers(rules, subject, entry, values + 4):
                list_excesses(rules, track, subject.event_width, values, time)
            add_to_track(rules, track, subject.event_width, values, time)


@helper
def _rate(state: Any, entry: int, code: float, at: float) -> float:
    """Move the located records' ratings by a label, and give how surprising it was."""
    rules, records = rules_at(state.rules), longs_at(state.scratch)
    expected, doubt = filled(doubles_at(entry)[layout.BASE]), filled(0)
    for number in range(rules.role_count):
        if records[number]:
            role = _role(rules, number)
            subject = _subject(rules, role)
            advance_rating(rules, subject, records[number] + subject.rating_at, at)
            means, variances = rating_of(records[number] + subject.rating_at)
            expected, doubt = expected + role.sign * means, doubt + variances
    slope, surprise = filled(1), code - expected
    if rules.logistic:
        expected = sigmoid(expected)
        slope = expected * (1 - expected)
        surprise = code * rules.label_scale + rules.label_center - expected
    for number in range(rules.role_count):
        if records[number]:
            role = _role(rules, number)
            rating = records[number] + _subject(rules, role).rating_at
            means, variances = rating_of(rating)
            gain = variances / (1 + slope * doubt)
            set_rating(rating, means + role.sign * gain * surprise, variances * (1 - gain * slope))
    lanes = stack_words(_VECTOR_WORDS)
    store(lanes, surprise)
    return float(floats_at(lanes)[0] / (rules.label_scale if rules.logistic else 1.0))


@helper
def code_of(rules: Any, entry: int) -> Any:
    return doubles_at(entry + rules.entry_bytes - 8 * rules.outputs)


@separate
def add_label(state: Any, entry: int) -> None:
    """To the located records. Its quantities stay in the scratch."""
    rules = rules_at(state.rules)
    at = doubles_at(entry)[layout.KNOWN_AT]
    values = quantities_of(state)
    for number in range(rules.role_count):
        _writable(state, number, entry, at)
    floats_at(values)[0] = 1
    for output in range(rules.outputs):
        floats_at(values)[1 + output] = code_of(rules, entry)[output]
    if rules.rated:
        floats_at(values)[2] = _rate(state, entry, code_of(rules, entry)[0], at)
    for number in range(rules.role_count):
        role, record = _role(rules, number), longs_at(state.scratch)[number]
        if record:
            add_to_track(
                rules,
                _labels(_subject(rules, role), record, role.place),
                rules.label_width,
                values,
                at,
            )


@separate
def take_back_label(state: Any, quantities: int, at: float) -> None:
    """From the located records, one that was added at that time with these `quantities`."""
    rules, values = rules_at(state.rules), quantities_of(state)
    floats_at(values)[0] = -1
    for quantity in range(1, rules.label_width):
        floats_at(values)[quantity] = -floats_at(quantities)[quantity - 1]
    for number in range(rules.role_count):
        role, record = _role(rules, number), longs_at(state.scratch)[number]
        subject = _subject(rules, role)
        track = _labels(subject, record, role.place)
        if record and track.latest >= at:  # else the value has been forgotten since
            only = track.latest == at and latest_count(track) == 1
            add_to_track(rules, track, rules.label_width, values, at)
            if rules.rated:
                surprise = floats_at(quantities)[1] * (rules.label_scale if rules.logistic else 1.0)
                take_back_rating(record + subject.rating_at, at, only, role.sign * surprise)
