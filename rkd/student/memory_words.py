"""What a memory recalls, in words. Readings that a person would not tell apart share a name."""

from .encoding import DAY, WEEK, YEAR, Encoding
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
        who = "memory"
        if reading.subject >= 0:
            roles = role_names(memory, encoding, reading.subject)
            who = roles[reading.role]
            who += f" (as {roles[reading.fed_by]})" * (reading.fed_by != reading.role)
        name = f"{who}: {_phrase(reading, memory, encoding)}"
        while name in encoding.slices:
            name += " (recalled)"
        names.append(name)
    return names


def _phrase(reading: Reading, memory: Memory, encoding: Encoding) -> str:
    if reading.track == "clock":
        return f"time since it was fed {reading.what}"
    if reading.subject < 0:
        return "the label that the row and its links' ratings lead one to expect"
    subject = memory.subjects[reading.subject]
    if not subject.has_events:
        return "their past together"
    match reading.track, reading.what:
        case "rating", _:
            return "rating from its labels"
        case "events", "count":
            return f"number of events {_when(reading, memory)}"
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
            return f"its labels {_when(reading, memory)}"
    return "the rest of its past"


def _when(reading: Reading, memory: Memory) -> str:
    if reading.horizon >= HALF_LIVES:
        return "on the last few occasions"
    longest = (reading.horizon // _HALF_LIVES_A_NAME + 1) * _HALF_LIVES_A_NAME - 1
    if longest >= HALF_LIVES - 1:
        return "in the long run"
    length = duration(memory.half_lives[longest], memory.dated, rough=True)
    return f"in the last {length.removeprefix('1 ')}{' units of time' * (not memory.dated)} or so"
