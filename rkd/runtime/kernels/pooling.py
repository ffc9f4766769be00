"""The operation `Pool`: each row's neighbours, looked up and summarised by relation."""

from typing import Any

import numpy as np

from rkd.base.jit import helper

from .. import layout
from ..layout import LANES
from .addresses import clear, doubles_at, floats_at, ints_at, longs_at, part, prefetch, record_at
from .build import separate
from .vectors import filled, first_lanes, load, load_some, log1p, maximum, store

_HEARD = np.dtype(
    [("count", "f4"), ("weight", "f4"), ("vector", "i8"), ("relation", "i8")], align=True
)
"""A known neighbour. It begins with what it adds to its relation's totals."""
_table_at, _heard_at = record_at(layout.TABLE), record_at(_HEARD)
_TABLE_BYTES, _HEARD_BYTES = layout.TABLE.itemsize, _HEARD.itemsize
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
"""2**64 over the golden ratio, which spreads consecutive numbers over a hash table."""
_COUNT, _WEIGHT, _LABELLED = range(3)
"""A relation's totals."""


@helper
def most_neighbors(request: Any, start: int, stop: int) -> int:
    """Of any one of these rows, or -1 if the offsets do not fit the keys."""
    offsets, most = longs_at(request.offsets), request.neighbor_width
    for row in range(start, stop if request.offsets else start):
        if not 0 <= offsets[row] <= offsets[row + 1] <= request.listed:
            return -1
        most = max(most, offsets[row + 1] - offsets[row])
    return int(most)


@helper
def _vector_of(request: Any, key: int, width: int) -> int:
    """The address of a key's vector in the newest table that has it, or 0."""
    for number in range(request.table_count if key >= 0 else 0):
        table = _table_at(request.tables + number * _TABLE_BYTES)
        bucket = np.int64(np.uint64(key) % np.uint64(table.buckets))
        starts, keys = ints_at(table.starts), longs_at(table.keys)
        for node in range(starts[bucket], starts[bucket + 1]):
            if keys[node] == key:
                return int(table.vectors + 4 * width * node)
    return 0


@helper
def _list_known(work: Any, pool: Any, request: Any, row: int) -> int:
    """List the row's known neighbours and links; give their number, or minus a status."""
    start, stop = row * request.neighbor_width, (row + 1) * request.neighbor_width
    if request.offsets:
        start, stop = longs_at(request.offsets)[row], longs_at(request.offsets)[row + 1]
    known, links = 0, pool.link_count if request.links else 0
    for place in range(start, stop + links):
        relation, weight = 0, 1.0
        if place >= stop:
            key = longs_at(request.links)[row * links + place - stop]
            relation = ints_at(part(pool, pool.link_relations))[place - stop]
        else:
            key = longs_at(request.keys)[place]
            relation = ints_at(request.relations)[place] if request.relations else 0
            weight = floats_at(request.weights)[place] if request.weights else 1.0
        if key < 0:
            continue
        if not 0 <= relation < pool.relations:
            return -layout.BAD_RELATION
        unit = doubles_at(part(pool, pool.units))[relation]
        weight = weight / unit if unit else 1.0
        if not 0 <= weight <= layout.LARGEST_FLOAT:
            return -layout.BAD_WEIGHT
        heard = _heard_at(work.heard + known * _HEARD_BYTES)
        heard.vector = _vector_of(request, key, pool.width)
        heard.relation, heard.count, heard.weight = relation, 1, weight
        prefetch(heard.vector)
        prefetch(heard.vector + 4 * pool.width - 1)
        known += heard.vector != 0
    return known


@helper
def _drop_repeats(work: Any, pool: Any, known: int) -> None:
    """A repeat keeps only its weight, and not even that in a relation without weights."""
    size, table = 4, work.heard + known * _HEARD_BYTES
    while size < 4 * known:
        size *= 2
    clear(table, 8 * size)
    seen, relations, units = longs_at(table), pool.relations, doubles_at(part(pool, pool.units))
    for address in range(work.heard, table, _HEARD_BYTES):
        heard = _heard_at(address)
        tag = (heard.vector >> 2) * relations + heard.relation
        slot = np.int64(np.uint64(tag) * _GOLDEN >> np.uint64(32)) & (size - 1)
        while seen[slot] and seen[slot] != tag:
            slot = (slot + 1) & (size - 1)
        if seen[slot]:
            heard.count, heard.weight = 0, heard.weight if units[heard.relation] else 0
        seen[slot] = tag


@helper
def _add_up(pool: Any, first: int, end: int, sums: int) -> None:
    """Add a run of neighbours of one relation, a vector of columns at a time, in registers."""
    maxima, totals = sums + 4 * pool.maxima_at, sums + 4 * pool.totals_at
    for column in range(0, pool.width, LANES):
        at, left, maxed = 4 * column, pool.width - column, pool.maxed - column
        summed, counted, top = load(sums + at), load(totals), filled(-np.inf)
        if maxed > 0 and floats_at(totals)[_COUNT]:
            top = load(maxima + at)
        for address in range(first, end, _HEARD_BYTES):
            heard = _heard_at(address)
            value = load_some(heard.vector + at, left, 0)
            summed, top = summed + value * heard.weight, maximum(value, top)
            counted = counted + load_some(address, 2, 0)
        store(sums + at, summed)
        if maxed > 0:
            store(maxima + at, first_lanes(maxed, top, 0))
        if left <= LANES:
            store(totals, counted)


@helper
def _summarise(pool: Any, sums: int) -> None:
    """Turn a relation's sums into means, and its totals into logarithms."""
    at_totals = sums + 4 * pool.totals_at
    totals, labelled = floats_at(at_totals), floats_at(sums)[pool.width - 1] if pool.labels else 0
    weight, shrunk = totals[_WEIGHT] if totals[_WEIGHT] else 1, labelled + pool.shrinkage
    for column in range(0, pool.width, LANES):
        means = load(sums + 4 * column) / first_lanes(pool.plain - column, weight, shrunk)
        store(sums + 4 * column, first_lanes(pool.plain + pool.labels - column, means, 0))
    three = first_lanes(_LABELLED, load(at_totals), first_lanes(_LABELLED + 1, labelled, 0))
    logs = log1p(three) + 0 * three  # so that a sum that overflowed does not pass as finite
    store(at_totals, first_lanes(LANES if pool.counts or pool.labels else 0, logs, 0))


@separate
def pool_rows(work: Any, pool: Any, request: Any, start: int, rows: int) -> int:
    """Fill `work.pooled` with the inputs of rows `start` onwards, and give a status."""
    size = 4 * pool.relation_width
    clear(work.pooled, rows * pool.relations * size)
    for row in range(rows):
        known = _list_known(work, pool, request, start + row)
        if known < 0:
            return -known
        if request.keys and known > 1:
            _drop_repeats(work, pool, known)
        first, last = work.heard, work.heard + known * _HEARD_BYTES
        while first < last:
            relation, end = _heard_at(first).relation, first + _HEARD_BYTES
            while end < last and _heard_at(end).relation == relation:
                end += _HEARD_BYTES
            _add_up(pool, first, end, work.pooled + (row * pool.relations + relation) * size)
            first = end
    for group in range(rows * pool.relations):
        if floats_at(work.pooled + group * size)[pool.totals_at + _COUNT]:
            _summarise(pool, work.pooled + group * size)
    return layout.OK
