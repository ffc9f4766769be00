"""Putting rows in order of time."""

from .addresses import copy, doubles_at, longs_at
from .build import separate


@separate
def order_by_time(times: int, stride: int, count: int, order: int) -> None:
    """A stable merge sort. `order` has room for twice `count` words; the first are the result."""
    source, target, width = order, order + 8 * count, 1
    for row in range(count):
        longs_at(order)[row] = row
    while width < count:
        rows = longs_at(source)
        for start in range(0, count, 2 * width):
            middle, stop = min(start + width, count), min(start + 2 * width, count)
            left, right = start, middle
            for place in range(start, stop):
                from_left = left < middle and (
                    right == stop
                    or doubles_at(times + rows[left] * stride)[0]
                    <= doubles_at(times + rows[right] * stride)[0]
                )
                longs_at(target)[place] = rows[left if from_left else right]
                left, right = left + from_left, right + (not from_left)
        source, target, width = target, source, 2 * width
    if source != order:
        copy(order, source, 8 * count)
