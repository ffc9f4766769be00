"""Tracks: sums of a few quantities over each horizon. A vector holds one quantity's horizons."""

from typing import Any

from rkd.base.jit import helper
from rkd.student.memory import HALF_LIVES, HORIZONS, LARGEST_QUANTITY, SHRINKAGE, USUAL
from rkd.student.other_tables import MEAN_SHRINKAGE

from .. import memory_layout as layout
from ..layout import LANES
from .addresses import floats_at, part, record_at, stack_words
from .build import separate
from .vectors import (
    Vector,
    binade,
    exp_of_negative,
    filled,
    first_lanes,
    load,
    load_some,
    log1p,
    maximum,
    store,
    store_some,
    where_less,
)

track_at = record_at(layout.TRACK)
_LATEST, _ROW = layout.TRACK.itemsize, layout.HORIZON_BYTES
_VECTOR_WORDS = LANES // 2
_SMALL = 0.02
_LARGEST_GAP = LARGEST_QUANTITY**0.5
_ONE_ULP, _TURN = 2.0**-23, 40_503


@helper
def track_bytes(width: int) -> int:
    return (_LATEST + width * (4 + _ROW) + 7 & -8) * (width > 0)


@helper
def latest_count(track: Any) -> int:
    """The events of the latest instant. It has none if they have all been taken back."""
    return int(floats_at(part(track, _LATEST))[0] + 0.5)


@helper
def _kept(rules: Any, age: float) -> Vector:
    return exp_of_negative(load(part(rules, rules.rates)) * min(-age, 0.0))


@helper
def _shares(rules: Any, track: Any, time: float, upto: float) -> tuple[Vector, Vector]:
    """What a row of this time hears of the settled sums and of the latest instant's."""
    settled = _kept(rules, upto - track.settled)
    if track.latest >= time or not latest_count(track):
        return settled, filled(0)
    return settled * (1 - load(part(rules, rules.steps))), _kept(rules, upto - track.latest)


@helper
def _heard(track: Any, width: int, quantity: int, shares: tuple[Vector, Vector]) -> Vector:
    sums = load_some(part(track, _LATEST + 4 * width + quantity * _ROW), HORIZONS, 0)
    return sums * shares[0] + floats_at(part(track, _LATEST))[quantity] * shares[1]


@helper
def _is_high(values: int, width: int) -> bool:
    return width > 1 and bool(floats_at(values)[1] > 0)


@helper
def _read_counts(
    rules: Any,
    track: Any,
    width: int,
    shares: tuple[Vector, Vector],
    time: float,
    upto: float,
    out: int,
) -> tuple[int, Vector]:
    """Write its three ages and then its counts. Gives where those start, and the counts."""
    ages, since = floats_at(out), max(upto - track.settled, 0.0)
    ages[1], ages[2] = since + track.high, since + track.low
    if track.latest < time and latest_count(track):
        since = max(upto - track.latest, 0.0)
        ages[1 if _is_high(part(track, _LATEST), width) else 2] = since
    ages[0] = since
    held = load_some(out, 3, 0)
    store(out, log1p(where_less(held, rules.lifetime, held, rules.lifetime) * (1 / rules.unit)))
    out += 12
    counts = maximum(_heard(track, width, 0, shares), 0)
    store(out, log1p(counts))
    return out, counts


@separate
def read_track(
    rules: Any, track: Any, width: int, numbers: int, count: int, time: float, upto: float, out: int
) -> int:
    """Write its readings, with the gaps of the row's `count` `numbers`, and give where they end."""
    shares = _shares(rules, track, time, upto)
    out, counts = _read_counts(rules, track, width, shares, time, upto, out)
    each = 1 / (counts + SHRINKAGE)
    for quantity in range(1, width):
        store(out + quantity * _ROW, _heard(track, width, quantity, shares) * each)
    for number in range(count):
        gap = floats_at(numbers)[number] * counts - _heard(track, width, 1 + number, shares)
        store(out + (width + number) * _ROW, gap * each)
    return out + (width + count) * _ROW


@helper
def signed_log(values: Vector) -> Vector:
    sizes = log1p(maximum(values, 0 - values))
    return where_less(values, 0, 0 - sizes, sizes)


@separate
def read_amounts(
    rules: Any, track: Any, width: int, usual: int, time: float, upto: float, out: int
) -> int:
    """`read_track` for a table of events: its means less the `usual` ones, and then its totals."""
    shares = _shares(rules, track, time, upto)
    out, counts = _read_counts(rules, track, width, shares, time, upto, out)
    each = 1 / (counts + MEAN_SHRINKAGE)
    for quantity in range(1, width):
        excess = _heard(track, width, quantity, shares) - floats_at(usual)[quantity - 1] * counts
        store(out + quantity * _ROW, signed_log(excess * each))
    for quantity in range(1, width):
        store(
            out + (width - 1 + quantity) * _ROW, signed_log(_heard(track, width, quantity, shares))
        )
    return out + (2 * width - 1) * _ROW


@separate
def list_excesses(rules: Any, track: Any, width: int, values: int, time: float) -> None:
    """`values` has a count and the row's numbers. Add how far each stands above the usual one."""
    shares, gaps, count = _shares(rules, track, time, time), stack_words(_VECTOR_WORDS), width // 2
    counts = maximum(_heard(track, width, 0, shares), 0)
    for number in range(1, count + 1):
        gap = floats_at(values)[number] * counts - _heard(track, width, number, shares)
        store(gaps, gap / (counts + SHRINKAGE))
        floats_at(values)[count + number] = min(max(floats_at(gaps)[USUAL], 0), _LARGEST_GAP) ** 2


@helper
def _plus(sums: Vector, change: Vector, dither: float) -> Vector:
    """Rounded up or down at random, so that a change under a float's precision still counts."""
    return sums + (change + binade(sums) * dither)


@helper
def _add_sums(
    track: Any, width: int, values: int, lost: Vector, share: Vector, dither: float
) -> None:
    for quantity in range(width):
        address = part(track, _LATEST + 4 * width + quantity * _ROW)
        sums = load_some(address, HORIZONS, 0)
        change = floats_at(values)[quantity] * share
        # What loses much of itself needs no dither, and the last instant must lose all.
        sums = where_less(
            lost, _SMALL, _plus(sums, change - sums * lost, dither), sums * (1 - lost) + change
        )
        store_some(address, HORIZONS, sums)


@helper
def _settle(rules: Any, track: Any, width: int, values: int, time: float, dither: float) -> None:
    """Make `time`, with these values, the last of the settled instants."""
    age = time - track.settled
    decay = load(part(rules, rules.rates)) * age
    series = decay * (1 - decay * (1 / 2 - decay * (1 / 6)))  # 1 - exp(-decay) would round to 0
    lost = where_less(decay, _SMALL, series, 1 - exp_of_negative(0 - decay))
    _add_sums(track, width, values, lost + load(part(rules, rules.steps)), filled(1), dither)
    high = _is_high(values, width)
    track.high, track.low = 0 if high else track.high + age, track.low + age if high else 0
    track.settled = time


@separate
def add_to_track(rules: Any, track: Any, width: int, values: int, time: float) -> None:
    """`values` are float32 quantities. With a count of -1, they take back what was added."""
    latest, count = part(track, _LATEST), floats_at(values)[0]
    track.turns = track.turns + _TURN & 0xFFFF
    dither = (track.turns / 0x10000 - 0.5) * _ONE_ULP
    if time > track.latest:
        if latest_count(track):
            _settle(rules, track, width, latest, track.latest, dither)
        track.latest = time
        for quantity in range(width):
            floats_at(latest)[quantity] = floats_at(values)[quantity]
    elif time == track.latest:
        for start in range(0, width, LANES):
            sums = load_some(latest + 4 * start, width - start, 0)
            change = load_some(values + 4 * start, width - start, 0)
            store_some(latest + 4 * start, width - start, _plus(sums, change, dither))
    elif time > track.settled:
        _settle(rules, track, width, values, time, dither)
    else:  # exact but for the last few instants, where its place is no longer known
        age = track.settled - time
        behind = 1 - load(part(rules, rules.steps)) * (1.0 if age > 0 else 0.0)
        share = first_lanes(HALF_LIVES, _kept(rules, age), behind)
        _add_sums(track, width, values, filled(0), share, dither)
        if count > 0 and _is_high(values, width):
            track.high = min(track.high, age)
        elif count > 0:
            track.low = min(track.low, age)
        elif not _is_high(values, width) and age <= track.high * (1 + _SMALL):
            track.high = -layout.NEVER  # the high label is taken back, and none before it is known
