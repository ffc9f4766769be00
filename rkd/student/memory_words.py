"""What a memory recalls, in words. Readings that a person would not tell apart share a name."""

from rkd.base.arrays import Array

from .encoding import DAY, DENSE_KINDS, WEEK, YEAR, Encoding
from .memory import HALF_LIVES, Memory, Reading
from .network import Network

_UNITS = {"year": YEAR, "day": DAY, "hour": DAY / 24, "minute": 60.0, "second": 1.0}
_ROUGH_UNITS = {"year": YEAR, "month": YEAR / 12, "week": WEEK} | _UNITS
_HALF_LIVES_A_NAME = 2


def duration(length: float, dated: bool, rough: bool = False) -> str:
    """Such as `7 days`; or a plain number, where times are counts."""
    digits = 1 if rough else 3
    if not dated:
        return f"{float(f'{length:.{digits}g}'):,.12g}"
    units = _ROUGH_UNITS if rough else _UNITS
    unit = next((name for name, size in units.items() if length >= size), "second")
    count = f"{length / units[unit]:.{digits + (rough and length >= 9.5 * units[unit])}g}"
    return f"{count} {unit}{'s' * (count != '1')}"


def column_of(encoding: Encoding, feature: int) -> str:
    return next(name for name, own in encoding.slices.items() if own.start <= feature < own.stop)


def role_names(memory: Memory, encoding: Encoding, subject: int) -> list[str]:
    """Such as `card`, or for a pair `card with merchant`."""
    keys = [link.name for link in encoding.links]
    keys += [column_of(encoding, start) for start, _ in memory.categories]
    return [
        " with ".join(keys[place] for place in role if place >= 0)
        for role in memory.subjects[subject].roles
    ]


def reading_names(network: Network) -> list[str]:
    """For each recalled input, such as `card: number of events in the last hour or so`."""
    recall, encoding = network.recall, network.encoding
    assert recall and encoding
    memory, names = recall.memory, []
    for reading in (memory.readings[place] for place in recall.kept):
        name = _name(reading, memory, encoding)
        while name in encoding.slices:
            name += " (recalled)"
        names.append(name)
    return names


def feature_name(encoding: Encoding, feature: int) -> str:
    """Such as `amount`, `brand = Private` or `rank is empty`."""
    column = next(one for one in encoding.columns if one.name == column_of(encoding, feature))
    place = int(feature - encoding.slices[column.name].start)
    if column.kind in DENSE_KINDS:
        return column.name + " is empty" * (place >= len(column.fill))
    value = column.values[place] if column.values else str(place)
    return f"{column.name} = {value}" if value else f"{column.name} is empty"


def lookup_names(memory: Memory, encoding: Encoding, number: int) -> list[str]:
    """For each place in a lookup's records."""
    name, own = list(encoding.lookups.items())[number]
    return [
        f"found in {name}",
        *(feature_name(own, one) for one in memory.lookups[number].features),
    ]


def quantity_names(memory: Memory, encoding: Encoding, number: int) -> list[str]:
    """Those of a table of events."""
    table, own = memory.tables[number], encoding.timed[1 + number]
    joined = (lookup_names(memory, encoding, lookup)[place] for _, lookup, place in table.joined)
    return [*(feature_name(own, feature) for feature in table.numbers), *joined]


def _name(reading: Reading, memory: Memory, encoding: Encoding) -> str:
    number, links = reading.subject, encoding.links
    if reading.track == "lookup":
        what = lookup_names(memory, encoding, number)[reading.quantity].partition(" = ")[0]
        return f"{links[reading.role].name}: {what}"
    if reading.track == "clock":
        fed = list(encoding.events)[number] if reading.what == "table" else reading.what
        return f"memory: time since it was fed {fed}"
    if number < 0:
        return "memory: the label that the row and its links' ratings lead one to expect"
    if reading.track == "table":
        who = links[reading.role].name
        as_whom = encoding.timed[1 + number].links[reading.fed_by].name
        phrase = _table_phrase(reading, memory, encoding)
    else:
        roles, phrase = role_names(memory, encoding, number), _phrase(reading, memory, encoding)
        who, as_whom = roles[reading.role], roles[reading.fed_by]
    return f"{who}{f' (as {as_whom})' * (as_whom != who)}: {phrase}"


def _table_phrase(reading: Reading, memory: Memory, encoding: Encoding) -> str:
    name, table = list(encoding.events)[reading.subject], memory.tables[reading.subject]
    if reading.what == "count":
        return f"number of {name} {_when(reading, table.half_lives, memory.dated)}"
    if reading.what.startswith("since"):
        return f"time since its last {name}"
    return f"its {name}, by {quantity_names(memory, encoding, reading.subject)[reading.quantity]}"


def _phrase(reading: Reading, memory: Memory, encoding: Encoding) -> str:
    subject = memory.subjects[reading.subject]
    when = _when(reading, memory.half_lives, memory.dated)
    if not subject.has_events:
        return "their past together"
    match reading.track, reading.what:
        case "rating", _:
            return "rating from its labels"
        case "events", "count":
            return f"number of events {when}"
        case "events", "since" | "since high" | "since low":
            return "time since its last events"
        case "events", "mean" | "excess" | "gap":
            number = column_of(encoding, memory.numbers[subject.numbers[reading.quantity]])
            return {
                "mean": f"its earlier {number}",
                "excess": f"how often its {number} was unusually high",
                "gap": f"this {number} against its earlier ones",
            }[reading.what]
        case "labels", "count":
            return "number of labels known"
        case "labels", "since" | "since high" | "since low":
            return "time since its last label of each kind"
        case "labels", "mean" | "surprise":
            return f"its labels {when}"
    return "the rest of its past"


def _when(reading: Reading, half_lives: Array, dated: bool) -> str:
    if reading.horizon >= HALF_LIVES:
        return "on the last few occasions"
    longest = (reading.horizon // _HALF_LIVES_A_NAME + 1) * _HALF_LIVES_A_NAME - 1
    if longest >= HALF_LIVES - 1:
        return "in the long run"
    length = duration(half_lives[longest], dated, rough=True)
    return f"in the last {length.removeprefix('1 ')}{' units of time' * (not dated)} or so"
