"""`rkd.student.spelling` on UTF-8 bytes. Text is an address and a size, and may hold any bytes."""

import numpy as np

from rkd.base.jit import helper
from rkd.student.spelling import GAPS

from .addresses import bytes_at
from .build import separate

ZERO, POINT, MINUS, PLUS, COLON, SPACE, COMMA = b"0.-+: ,"
WHOLE_BYTES = 24
"""Room for the digits of any 64-bit integer."""
_T, _Z, _UPPER_A, _CASE_BIT = *b"TZA", 0x20
_TAB, _RETURN = b"\t\r"
_NO_BREAK_FIRST, _NO_BREAK_SECOND = "\N{NO-BREAK SPACE}".encode()
_LONGEST_GAP = max(map(len, GAPS))
_GAPS = np.array(sorted(int.from_bytes(b"\x01" + gap.encode()) for gap in GAPS))
"""Each gap's bytes as one number, behind a 1 that keeps leading zero bytes apart."""
_MOMENT = np.frombuffer(b"0000-00-00 00:00:00", np.uint8)
_UTC = np.frombuffer(b"+00:00", np.uint8)
DATE_BYTES, _MOMENT_BYTES = 10, len(_MOMENT)


@helper
def is_digit(byte: int) -> bool:
    return ZERO <= byte <= ZERO + 9


@helper
def is_space(byte: int) -> bool:
    return byte == SPACE or _TAB <= byte <= _RETURN


@helper
def lowered(byte: int) -> int:
    return byte + _CASE_BIT if _UPPER_A <= byte <= _Z else byte + 0


@helper
def trimmed(text: int, size: int) -> tuple[int, int]:
    here, start = bytes_at(text), 0
    while start < size:
        wide = start + 1 < size and here[start] == _NO_BREAK_FIRST
        if wide and here[start + 1] == _NO_BREAK_SECOND:
            start += 2
        elif is_space(here[start]):
            start += 1
        else:
            break
    while size > start:
        wide = size - 1 > start and here[size - 1] == _NO_BREAK_SECOND
        if wide and here[size - 2] == _NO_BREAK_FIRST:
            size -= 2
        elif is_space(here[size - 1]):
            size -= 1
        else:
            break
    return text + start, size - start


@helper
def is_gap(text: int, size: int) -> bool:
    if size > _LONGEST_GAP:
        return False
    number, found = 1, False
    for place in range(size):
        number = number << 8 | bytes_at(text)[place]
    for place in range(len(_GAPS)):
        found |= _GAPS[place] == number
    return found


@helper
def past_digits(text: int, place: int, size: int) -> int:
    while place < size and is_digit(bytes_at(text)[place]):
        place += 1
    return place


@helper
def past_zeros(text: int, place: int, size: int) -> int:
    while place < size and bytes_at(text)[place] == ZERO:
        place += 1
    return place


@separate
def written(number: int, buffer: int) -> tuple[int, int]:
    """An integer's text, in a buffer of `WHOLE_BYTES`."""
    out, place = bytes_at(buffer), WHOLE_BYTES
    rest = np.uint64(-number if number < 0 else number)
    while rest or place == WHOLE_BYTES:
        place -= 1
        out[place], rest = ZERO + np.int64(rest % np.uint64(10)), rest // np.uint64(10)
    if number < 0:
        place -= 1
        out[place] = MINUS
    return buffer + place, WHOLE_BYTES - place


@helper
def _moment_size(text: int, size: int) -> int:
    """The bytes that the canonical form of a UTC time keeps, or 0 for other text."""
    here, midnight = bytes_at(text), True
    if size < _MOMENT_BYTES:
        return 0
    for place in range(_MOMENT_BYTES):
        byte, form = here[place], _MOMENT[place]
        if not (is_digit(byte) if form == ZERO else byte == form or (form, byte) == (SPACE, _T)):
            return 0
        midnight &= place <= DATE_BYTES or byte == form
    end = _MOMENT_BYTES
    if end + 1 < size and here[end] == POINT and here[end + 1] == ZERO:
        end = past_zeros(text, end + 1, size)
    utc = end == size or (end + 1 == size and here[end] == _Z)
    if end + len(_UTC) == size:
        utc = True
        for place in range(len(_UTC)):
            utc &= here[end + place] == _UTC[place]
    return 0 if not utc else DATE_BYTES if midnight else _MOMENT_BYTES


@separate
def folded(text: int, size: int, buffer: int, lower: bool) -> int:
    """Write the folded form, which is never longer, to `buffer`, and give its size."""
    if is_gap(text, size):
        return 0
    here, out = bytes_at(text), bytes_at(buffer)
    sign = int(here[0] == MINUS)
    point, skipped = past_digits(text, sign, size), 0
    fraction = point < size and here[point] == POINT
    moment = 0
    if point > sign and (past_digits(text, point + 1, size) if fraction else point) == size:
        skipped = past_zeros(text, sign, point - 1) - sign
        while size > point and (here[size - 1] == ZERO or here[size - 1] == POINT):
            size -= 1
    else:
        moment = _moment_size(text, size)
    size = moment if moment else size - skipped
    out[0] = MINUS
    for place in range(sign, size):
        out[place] = lowered(here[place + skipped]) if lower else here[place + skipped]
    if moment > DATE_BYTES:
        out[DATE_BYTES] = SPACE
    return size
