"""What was read, in a few lines."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np

from rkd.student.encoding import Column

from .graph import Graph

_MOST_LISTED = 12
_UNITS = {"vector": "numbers", "category": "values", "tokens": "values", "text": "terms"}


def listed(items: Sequence[str]) -> str:
    more = len(items) - _MOST_LISTED
    return ", ".join(items[:_MOST_LISTED]) + (f" and {more:,} more" if more > 0 else "")


def summary_of(
    graph: Graph, ends: tuple[str, str] | None = None, order: str = "time"
) -> tuple[str, ...]:
    """`ends` name the edge table's two columns, and `order` says what the graph's times are."""
    by_time = f", in order of {order}" if graph.times is not None and _in_order(graph) else ""
    lines = [
        f"{graph.num_nodes:,} nodes: {len(graph.train):,} to train, {len(graph.val):,} to validate "
        f"and {len(graph.test):,} to test{by_time}.",
        *_labels(graph),
    ]
    if graph.weights is not None:
        zeros = (graph.weights == 0).sum()
        lines.append(f"Rows weigh from {graph.weights.min():g} to {graph.weights.max():g}.")
        lines += [f"{zeros:,} rows weigh nothing, so are neither learned nor tested."] * bool(zeros)
    if graph.num_copies:
        lines.append(f"{graph.num_copies:,} rows are copies of others, and no split parts them.")
    if graph.adjacency.nnz:
        columns = " from {!r} to {!r}".format(*ends) if ends else ""
        relations = [edges.relation for edges in graph.typed_edges]
        weighted = "weighted " * any(relation.weight_unit is not None for relation in relations)
        kinds = f", as the {weighted}relations {listed([r.name for r in relations])}"
        lines.append(f"{graph.adjacency.nnz // 2:,} edges{columns}{kinds if relations else ''}.")
    if graph.links:
        links = [f"{link.name} ({len(link.keys):,} values)" for link in graph.links]
        lines.append(f"Links: {listed(links)}.")
    if graph.encoding is None:
        return (*lines, f"{graph.x.shape[1]:,} features.")
    features = sorted((c for c in graph.encoding.columns if c.width), key=lambda c: c.kind)
    for kind, same in groupby(features, lambda column: column.kind):
        lines.append(f"Read as {kind}: {listed(list(map(_column, same)))}.")
    others = graph.encoding.events | graph.encoding.lookups
    sizes = [f"{len(rows.times):,} events" for rows in graph.events]
    sizes += [f"{len(rows.keys):,} keys" for rows in graph.lookups]
    for (name, own), size in zip(others.items(), sizes, strict=True):
        read = [_column(c) for c in own.columns if c not in (*own.links, *own.time_columns)]
        by = listed([link.name for link in own.links])
        lines.append(f"{name}: {size} by {by}{', with ' * bool(read)}{listed(read)}.")
    return tuple(lines)


def _in_order(graph: Graph) -> bool:
    times = np.asarray(graph.times)
    return bool(times[graph.train].max(initial=-np.inf) <= times[graph.test].min(initial=np.inf))


def _labels(graph: Graph) -> list[str]:
    head, y = graph.head, graph.y[np.r_[graph.train, graph.val]]
    if not len(y):
        return []
    if not head.names:
        return [f"The label is a number, from {y.min():.6g} to {y.max():.6g}."]
    counts = head.counts(y)
    each = [f"{head.names[n]} ({counts[n]:,})" for n in np.argsort(-counts, kind="stable")]
    return [f"{head.width:,} {head.names_are}, counted without the test nodes: {listed(each)}."]


def _column(column: Column) -> str:
    if column.step:
        return f"{column.name} (rounded to {column.step:,.0f}, as it may hold ids)"
    if column.negative:
        return f"{column.name} ({column.negative.upper()} is negative)"
    unit = _UNITS.get(column.kind)
    return f"{column.name} ({column.width:,} {unit})" if unit else column.name
