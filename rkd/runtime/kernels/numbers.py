"""Numbers and ISO dates from UTF-8 bytes, as the reference reads them.

Text of any other form gives infinity, which no column takes.
"""

import math

import numpy as np

from rkd.base.jit import helper
from rkd.student.spelling import EXACT_FLOATS

from .addresses import bytes_at
from .build import separate
from .spelling import (
    COLON,
    COMMA,
    DATE_BYTES,
    MINUS,
    PLUS,
    POINT,
    SPACE,
    ZERO,
    lowered,
    past_digits,
    past_zeros,
)

_E, _T, _Z = b"eTZ"
_FULL_MANTISSA = 10**17
"""Digits after this many are beyond a float64."""
_WIDEST_EXPONENT = 10**15
_POWERS = np.array([float(10**n) for n in range(23)])
"""Those of ten that a float64 holds exactly."""
_MONTH_DAYS = np.array([0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31])
_DAYS_BEFORE = _MONTH_DAYS.cumsum() - _MONTH_DAYS
_DAYS_TO_1970 = 719_162


@separate
def number_of(text: int, size: int, mark: int) -> float:
    """`size` is at least 1, and `mark` is the decimal mark."""
    here, mantissa, exponent = bytes_at(text), 0, 0
    start = int(here[0] == MINUS or here[0] == PLUS)
    end = point = past_digits(text, start, size)
    if point < size and here[point] == mark and mark in (POINT, COMMA):
        end = past_digits(text, point + 1, size)
    if end - start <= (end > point):
        return math.inf
    for place in range(start, end):
        if place != point and mantissa < _FULL_MANTISSA:
            mantissa, exponent = 10 * mantissa + here[place] - ZERO, exponent - (place > point)
        else:
            exponent += place < point
    if end + 1 < size and lowered(here[end]) == _E:
        first, power = end + 1 + (here[end + 1] == MINUS or here[end + 1] == PLUS), 0
        if first == size or past_digits(text, first, size) < size:
            return math.inf
        for place in range(first, size):
            power = min(10 * power + here[place] - ZERO, _WIDEST_EXPONENT)
        exponent += -power if here[end + 1] == MINUS else power
    elif end < size:
        return math.inf
    if abs(exponent) < len(_POWERS):
        scale = float(_POWERS[abs(exponent)])
    else:
        scale = math.pow(10.0, float(abs(exponent))) if mantissa else 1.0
    value = mantissa * scale if exponent >= 0 else mantissa / scale
    return -value if here[0] == MINUS else value


@helper
def has_lost_digits(text: int, size: int) -> bool:
    """Whether `spelling.linked` refuses this as an id that was written as a float."""
    here = bytes_at(text)
    start = int(size > 0 and here[0] == MINUS)
    end = point = past_digits(text, start, size)
    if point in (start, size):
        return False
    if here[point] in (POINT, COMMA):
        end = past_digits(text, point + 1, size)
    if end == size:
        zeros = end > point + 1 and past_zeros(text, point + 1, size) == size
        return zeros and abs(number_of(text, point, POINT)) >= EXACT_FLOATS
    plus = end + 1 < size and here[end + 1] == PLUS
    exponent = end + 1 + plus < size and past_digits(text, end + 1 + plus, size) == size
    return (
        point == start + 1 and lowered(here[end]) == _E and exponent and (plus or end > point + 1)
    )


@helper
def _field(text: int, size: int, place: int, before: int, most: int) -> int:
    """Two digits at `place` after the byte `before`, if that is not 0; or -1."""
    here = bytes_at(text)
    if past_digits(text, place, min(size, place + 2)) < place + 2:
        return -1
    value: int = 10 * (here[place] - ZERO) + here[place + 1] - ZERO
    return value if value <= most and (not before or here[place - 1] == before) else -1


@separate
def seconds_of(text: int, size: int) -> float:
    """Since 1970."""
    here = bytes_at(text)
    century, year = _field(text, size, 0, 0, 99), _field(text, size, 2, 0, 99)
    month, day = _field(text, size, 5, MINUS, 12), _field(text, size, 8, MINUS, 31)
    if min(century, year, century + year - 1, month - 1, day - 1) < 0:
        return math.inf
    leap, past = (year if year else century) % 4 == 0, 100 * century + year - 1
    if day > _MONTH_DAYS[month] + (leap and month == 2):
        return math.inf
    days = 365 * past + past // 4 - past // 100 + past // 400 - _DAYS_TO_1970
    days += _DAYS_BEFORE[month] + (leap and month > 2) + day - 1
    if size == DATE_BYTES:
        return float(86_400 * days)
    hour = _field(text, size, 11, _T if here[DATE_BYTES] == _T else SPACE, 23)
    minute, second = _field(text, size, 14, COLON, 59), _field(text, size, 17, COLON, 59)
    end, micro, ahead = 16 if second < 0 else 19, 0, 0
    if second >= 0 and end + 1 < size and here[end] == POINT:
        last = past_digits(text, end + 1, size)
        for place in range(end + 1, end + 7):
            micro = 10 * micro + (here[place] - ZERO if place < last else 0)
        end = last if last > end + 1 else end
    if end < size and (here[end] == PLUS or here[end] == MINUS):
        hours, minutes = _field(text, size, end + 1, 0, 23), 0
        if size > end + 3:
            minutes = _field(text, size, size - 2, COLON if size == end + 6 else 0, 59)
        if min(hours, minutes) < 0 or size == end + 4 or size > end + 6:
            return math.inf
        ahead, end = (60 * hours + minutes) * (1 if here[end] == PLUS else -1), size
    if min(hour, minute) < 0 or end + (end < size and here[end] == _Z) != size:
        return math.inf
    return float(86_400 * days + 60 * (60 * hour + minute - ahead) + max(second, 0) + micro / 1e6)
