"""A first memory of the other tables, with everything that might be worth remembering."""

from dataclasses import replace

import numpy as np

from rkd.base.arrays import Array, Matrix, places_among, to_dense
from rkd.data.graph import Graph
from rkd.data.others import EventRows, LookupRows
from rkd.student.encoding import Encoding
from rkd.student.memory import HALF_LIVES, Memory
from rkd.student.other_tables import EventTable, Lookup, amounts
from rkd.student.scaling import Scaling

from .statistics import commonest
from .table_windows import looked_up, quantities
from .windows import Past

_SAMPLE_ROWS = 50_000
_MOST_OWN, _MOST_LOOKED_UP, _MOST_JOINED = 24, 64, 16
_OFF_CENTRE = 3.0
"""A number whose mean is so many deviations from 0, as a year's is, has no meaningful total."""
_YOUNGEST, _OLDEST = 0.02, 0.9
"""Quantiles over the questions, of the ages of the last and of the first event that they hear."""
_SHORTEST_IN_ROUNDS = 1 / 8
"""Of the time between questions."""
_LEAST_RANGE = 32
_USUAL_SILENCE = 0.999


def with_other_tables(memory: Memory, graph: Graph) -> Memory:
    encoding = graph.encoding
    assert encoding is not None and graph.times is not None
    lookups = tuple(
        _lookup(own, rows, encoding)
        for own, rows in zip(encoding.lookups.values(), graph.lookups, strict=True)
    )
    memory = replace(memory, lookups=lookups)
    described = zip(encoding.events.values(), graph.events, strict=True)
    return replace(memory, tables=tuple(_event_table(*one, graph, memory) for one in described))


def usual_silence(times: Array, span: float) -> float:
    """The longest between two times, but for a few. It is the `span` if there is only one."""
    gaps = np.diff(np.unique(times))
    return float(np.quantile(gaps, _USUAL_SILENCE)) if len(gaps) else span


def _chosen(x: Matrix, encoding: Encoding, most: int) -> tuple[Array, Scaling]:
    """The commonest features, and what makes amounts of them."""
    usable = np.ones(encoding.width, bool)
    for column in (*encoding.time_columns, *encoding.links):
        usable[encoding.slices[column.name]] = False
    features = commonest(x, most, usable)
    sample = to_dense(x[:, features]).astype(float)
    varies = _varies(sample)
    features, sample = features[varies], sample[:, varies]
    if not len(features):
        return features, Scaling(*np.empty((3, 0), np.float32))
    mean = sample.mean(axis=0)
    center = np.where((abs(mean) > _OFF_CENTRE * sample.std(axis=0)) & (mean > 1), mean, 0)
    sizes = np.abs(sample - center)
    typical = sizes.sum(axis=0) / np.count_nonzero(sizes, axis=0)
    return features, Scaling(*(a.astype(np.float32) for a in (0 * center, center, 1 / typical)))


def _varies(sample: Array) -> Array:
    return np.asarray((sample != sample[:1]).any(axis=0))


def _some(count: int) -> Array:
    return np.arange(0, count, 1 + count // _SAMPLE_ROWS)


def _lookup(own: Encoding, rows: LookupRows, questions: Encoding) -> Lookup:
    features, scaling = _chosen(rows.x[_some(len(rows.keys))], own, _MOST_LOOKED_UP)
    gap = np.r_[np.float32(0), amounts(rows.x[-1:], features, scaling)[0]]
    return Lookup(features, scaling, gap, np.array(questions.links_like(own.links[0]), int))


def _event_table(own: Encoding, rows: EventRows, graph: Graph, memory: Memory) -> EventTable:
    assert graph.encoding is not None and graph.times is not None
    some, questions, joined = rows.take(_some(len(rows.times))), graph.encoding, []
    heard = np.array([(n, m) for n, one in enumerate(own.links) for m in questions.links_like(one)])
    for number, lookup in enumerate(questions.lookups.values()):
        for link in own.links_like(lookup.links[0]):
            if set(heard[:, 0]) != {link}:  # else each event says what its questions look up
                found = looked_up(memory, graph, number, some.links[:, link])
                places = commonest(found, _MOST_JOINED, _varies(found))
                joined += [(link, number, place) for place in places]
    numbers, scaling = _chosen(some.x, own, _MOST_OWN)
    half_lives = _half_lives(rows, heard, graph)
    table = EventTable(
        features=own.width,
        links=len(own.links),
        heard=heard,
        numbers=numbers,
        scaling=scaling,
        joined=np.array(joined, int).reshape(-1, 3),
        usual=np.empty(0),
        half_lives=half_lives,
        grace=max(usual_silence(rows.times, memory.oldest), float(half_lives[0])),
        delay=rows.delay,
    )
    return replace(
        table, usual=quantities(memory, graph, table, some).sum(axis=0) / max(len(some.times), 1)
    )


def _half_lives(rows: EventRows, heard: Array, graph: Graph) -> Array:
    """From the age of the freshest events that questions hear, to that of the oldest."""
    assert graph.times is not None
    some, (own, asking) = _some(graph.num_nodes), heard[0]
    keys, asked = np.unique(rows.links[:, own]), graph.links[asking].row_keys[some]
    values, asked = places_among(rows.links[:, own], keys), places_among(asked, keys)
    past = Past.of(values[None], rows.times, [np.empty((len(values), 0))])
    last = past.before(asked, graph.times[some], np.array([np.inf]))[0][:, 0]
    np.minimum.at(begun := np.full(len(keys) + 1, np.inf), values, rows.times)
    first, last = (graph.times[some] - begun[asked])[last > 0], last[last > 0]
    span = float(np.ptp(np.r_[rows.times, graph.times])) or 1.0
    if not len(last):
        return np.geomspace(span / _LEAST_RANGE, span, HALF_LIVES)
    between = np.diff(np.unique(graph.times))
    shortest = np.quantile(last, _YOUNGEST)
    shortest = max(shortest, _SHORTEST_IN_ROUNDS * np.median(between) if len(between) else 0)
    longest = max(np.quantile(first, _OLDEST), _LEAST_RANGE * shortest)
    return np.geomspace(shortest, longest, HALF_LIVES)
