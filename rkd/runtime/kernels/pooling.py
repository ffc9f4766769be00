"""The operation `Pool`: each row's neighbours, looked up and summarised by relation."""

from typing import Any

import numpy as np

from rkd.base.jit import helper

from .. import layout
from ..layout import LANES
from .build import separate
from .memory import clear, doubles_at, floats_at, ints_at, longs_at, part, record_at
from .vectors import first_lanes, load, load_some, log1p, maximum, store

_HEARD = np.dtype([("vector", "i8"), ("relation", "i4"), ("weight", "f4")], align=True)
_table_at, _heard_at = record_at(layout.TABLE), record_at(_HEARD)
_TABLE_BYTES, _HEARD_BYTES = layout.TABLE.itemsize, _HEARD.itemsize
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
"""2**64 over the golden ratio, which spreads consecutive numbers over a hash table."""
_LARGEST_FLOAT = float(np.finfo(np.float32).max)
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
        if not 0 <= weight <= _LARGEST_FLOAT:
            return -layout.BAD_WEIGHT
        heard = _heard_at(work.heard + known * _HEARD_BYTES)
        heard.vector = _vector_of(request, key, pool.width)
        heard.relation, heard.weight = relation, weight
        known += heard.vector != 0
    return known


@helper
def _add_up(work: Any, pool: Any, known: int, out: int) -> None:
    size, width, maxed = 2, pool.width, pool.maxed
    while size < 2 * known:
        size *= 2
    seen = longs_at(work.heard + known * _HEARD_BYTES)
    clear(work.heard + known * _HEARD_BYTES, 8 * size)
    for number in range(known):
        heard = _heard_at(work.heard + number * _HEARD_BYTES)
        vector, weight = heard.vector, heard.weight
        tag = vector // 4 * pool.relations + heard.relation
        slot = np.int64(np.uint64(tag) * _GOLDEN >> np.uint64(32)) & (size - 1)
        while seen[slot] and seen[slot] != tag:
            slot = (slot + 1) & (size - 1)
        new, seen[slot] = not seen[slot], tag
        if not new and not doubles_at(part(pool, pool.units))[heard.relation]:
            continue
        sums = out + 4 * pool.relation_width * heard.relation
        maxima, totals = sums + 4 * pool.maxima_at, floats_at(sums + 4 * pool.totals_at)
        for column in range(0, width, LANES):
            value, at = load_some(vector + 4 * column, width - column, 0), 4 * column
            store(sums + at, load(sums + at) + value * weight)
            if column < maxed:
                value = first_lanes(maxed - column, value, 0)
                store(maxima + at, maximum(value, load(maxima + at)) if totals[_COUNT] else value)
        totals[_COUNT] += np.float32(new)
        totals[_WEIGHT] += weight


@helper
def _summarise(pool: Any, sums: int) -> None:
    """Turn a relation's sums into means, and its totals into logarithms."""
    at_totals = sums + 4 * pool.totals_at
    totals, labelled = floats_at(at_totals), np.float32(0)
    if pool.labels:
        labelled = totals[_LABELLED] = floats_at(sums)[pool.width - 1]
    weight, shrunk = totals[_WEIGHT] if totals[_WEIGHT] else 1, labelled + pool.shrinkage
    for column in range(0, pool.width, LANES):
        means = load(sums + 4 * column) / first_lanes(pool.plain - column, weight, shrunk)
        store(sums + 4 * column, first_lanes(pool.plain + pool.labels - column, means, 0))
    # The second term keeps a sum that overflowed from passing as finite.
    logs = log1p(load(at_totals)) + 0 * load(at_totals)
    store(at_totals, first_lanes(LANES if pool.counts or pool.labels else 0, logs, 0))


@separate
def pool_rows(work: Any, pool: Any, request: Any, start: int, rows: int) -> int:
    """Fill `work.pooled` with the inputs of rows `start` onwards, and give a status."""
    size = 4 * pool.relation_width
    clear(work.pooled, rows * pool.relations * size)
    for row in range(rows):
        known, out = _list_known(work, pool, request, start + row), work.pooled
        if known < 0:
            return -known
        out += row * pool.relations * size
        _add_up(work, pool, known, out)
        for relation in range(pool.relations):
            if floats_at(out + relation * size)[pool.totals_at + _COUNT]:
                _summarise(pool, out + relation * size)
    return layout.OK
