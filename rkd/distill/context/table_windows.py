"""What a feature store would give of the other tables: exact windows, and looked-up columns."""

from collections.abc import Iterator

import numpy as np

from rkd.base.arrays import Array, places_among
from rkd.data.graph import Graph
from rkd.data.others import EventRows
from rkd.student.memory import Memory
from rkd.student.other_tables import EventTable, amounts

from .windows import Past, divided


def looked_up(memory: Memory, graph: Graph, number: int, keys: Array) -> Array:
    """The records that these keys find in a lookup."""
    lookup, rows = memory.lookups[number], graph.lookups[number]
    places = rows.places(keys)
    return np.where((places >= 0)[:, None], lookup.records(rows.x[places]), lookup.gap)


def quantities(memory: Memory, graph: Graph, table: EventTable, rows: EventRows) -> Array:
    """`[events, quantities]`."""
    ways = {(link, lookup) for link, lookup, _ in table.joined.tolist()}
    found = {way: looked_up(memory, graph, way[1], rows.links[:, way[0]]) for way in ways}
    joined = (found[link, lookup][:, place] for link, lookup, place in table.joined.tolist())
    return np.column_stack([amounts(rows.x, table.numbers, table.scaling), *joined])


def of_other_tables(memory: Memory, graph: Graph, nodes: Array) -> Iterator[Array]:
    """Blocks of float32 `[nodes, features]`, with NaN where there is nothing to average."""
    assert graph.times is not None
    asking = graph.link_keys[0][nodes]
    for table, rows in zip(memory.tables, graph.events, strict=True):
        values = quantities(memory, graph, table, rows)
        lengths = np.append(table.half_lives[1:], np.inf)
        for own, link in table.heard:
            keys, times = np.unique(rows.links[:, own]), rows.times + table.delay
            past = Past.of(places_among(rows.links[:, own], keys)[None], times, [values])
            last, sums = past.before(
                places_among(asking[:, link], keys), graph.times[nodes], lengths
            )
            yield np.hstack([last, *sums, *divided(sums[..., 1:], sums[..., :1])], dtype=np.float32)
    for number, lookup in enumerate(memory.lookups):
        yield from (looked_up(memory, graph, number, asking[:, link]) for link in lookup.places)
