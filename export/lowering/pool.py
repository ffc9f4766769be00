"""`Pool` as ONNX nodes: look the neighbours up, drop repeats, and summarise each relation."""

from functools import cache

import numpy as np

from rkd.student.keys import NO_NODE
from rkd.student.node_store import HashTable
from rkd.student.operations import Pool

from .builder import Value
from .rows import RequestValues

_LARGEST = float(np.finfo(np.float32).max)
_ROOT_OF_A_LARGE_KEY = 2**30


def pooled(pool: Pool, request: RequestValues) -> Value:
    """The operation's block, `[batch, pool.width]`."""
    assert request.keys is not None
    graph, table, count = request.keys.graph, pool.store.merged(), len(pool.relations)
    if graph.guarded:
        _guard(request.keys, request, count)
    # A code stands for a stored node in a relation. Sorted, a repeat follows its first.
    codes = _rows_in(table, request.keys).cast(np.int64)
    if request.relations is not None:
        relations = request.relations.cast(np.int64).clip(0, count - 1)
        codes = (codes < 0).where(-1, codes * count + relations)
    codes, order = graph.ops("TopK", 2, codes, codes.op("Shape").slice(1, 2, axis=0), axis=1)
    known = codes > -1
    before = codes.op("Pad", [0, 1, 0, 0], -1).slice(0, -1)
    once = (known & ~codes.equals(before)).cast(np.float32)
    codes = codes.op("Max", 0)
    rows = codes / count if count > 1 else codes
    member = None
    if count > 1:
        member = (codes - rows * count).unsqueeze(1).equals(np.arange(count)[:, None])

    def by_relation(each: Value) -> Value:
        """`[batch, K]` as `[batch, relations, K]`, with zeros outside each neighbour's own."""
        return each.unsqueeze(1) if member is None else member.where(each.unsqueeze(1), 0.0)

    once = weights = by_relation(once)
    if request.weights is not None:
        given = known.where(request.weights.op("GatherElements", order, axis=1), 0.0)
        units = np.array([[one.weight_unit or 0] for one in pool.relations], np.float32)
        divided = by_relation(given) / np.where(units > 0, units, np.float32(1))
        weights = graph.op("Where", units > 0, divided, once)
    return _summary(pool, graph.gather(table.vectors, rows), weights, once).op("Flatten")


def _summary(pool: Pool, vectors: Value, weights: Value, once: Value) -> Value:
    """From `vectors` `[batch, K, width]`; `once` is 1 for each distinct neighbour."""
    graph, width = vectors.graph, pool.store.width
    sums, total = weights @ vectors, weights.sum(2)
    plain, parts = width - pool.labels - bool(pool.labels), []
    if plain:
        means = sums.slice(0, plain, axis=2) if pool.labels else sums
        parts.append(means / (total > 0.0).where(total, 1.0))
    if pool.labels:
        labelled = sums.slice(width - 1, width, axis=2)
        parts.append(sums.slice(plain, width - 1, axis=2) / (labelled + float(pool.shrinkage)))
        parts.append(labelled.log1p())
    if pool.maxed:
        # One relation at a time, so that memory does not grow with their number.
        candidates = vectors.slice(0, pool.maxed, axis=2)
        sunk = ((once - 1.0) * _LARGEST).op("Transpose", perm=[0, 2, 1])  # 0 for a neighbour
        relations = range(len(pool.relations))
        maxima = [(candidates + sunk.slice(n, n + 1, axis=2)).max(1) for n in relations]
        parts.append((once.sum(2) > 0.0).where(graph.concat(maxima), 0.0))
    if pool.counts:
        parts += [once.sum(2).log1p(), total.log1p()]
    return graph.concat(parts, axis=2)


def _rows_in(table: HashTable, keys: Value) -> Value:
    """Each key's row as int32, or -1 for an unknown key or padding."""
    graph, key = keys.graph, keys.op("Max", 0)
    bucket = key - key / table.buckets * table.buckets
    window = np.arange(table.window, dtype=np.int32)
    places = graph.gather(table.starts, bucket).unsqueeze(2) + window
    places = places.op("Min", np.int32(len(table.keys) - 1))
    matches = graph.gather(table.keys, places).equals(keys.unsqueeze(2))
    return matches.where(places, np.int32(-1)).max(2).op("Squeeze", [2])


def _guard(keys: Value, request: RequestValues, relations: int) -> None:
    graph, alike = keys.graph, [_needs_64_bits(keys)]
    listed = cache(lambda: ~keys.equals(NO_NODE))
    if request.relations is not None:
        alike.append(request.relations.cast(np.float32))
        graph.refuse(listed() & ~request.relations.within(np.int32(relations)))
    if request.weights is not None:
        alike.append(request.weights)
        graph.refuse(listed() & (request.weights < 0.0))
    if len(alike) > 1:  # this fails unless their widths agree too
        alike = [graph.concat([one.unsqueeze(2) for one in alike], 2).op("Flatten")]
    graph.watch(*alike)


def _needs_64_bits(keys: Value) -> Value:
    """Zeros shaped like `keys`; but an error, or else NaN, where INT64 is computed in 32 bits.

    OpenVINO does that, and would find the wrong nodes. Neither INT32 nor FP32 can work out that
    (r² + r) / r - r is 1, which leaves an index out of range. r comes from the input, so that the
    sum is not done ahead of time in other arithmetic.
    """
    root = keys.clip(_ROOT_OF_A_LARGE_KEY, _ROOT_OF_A_LARGE_KEY + 1)
    exact = ((root * root + root) / root - root).equals(1)
    zeros, index = exact.where(0.0, float("nan")), exact.where(0, _ROOT_OF_A_LARGE_KEY)
    name = "this_runtime_lacks_the_64_bit_integers_that_neighbor_keys_need"
    return zeros.op("ScatterElements", index, zeros, axis=1, name=name)
