"""Refusing a refresh that would ruin the store or the memory."""

from collections.abc import Iterator

import numpy as np

from rkd.base.arrays import Array
from rkd.base.errors import RkdError
from rkd.data.graph import Graph
from rkd.data.summary import listed
from rkd.data.tables.table import Table
from rkd.predict.events import Events
from rkd.predict.other_tables import GivenTables
from rkd.runtime.memory_state import MemoryState
from rkd.student.encoding import Encoding
from rkd.student.head import Head
from rkd.student.node_vectors import tallies_of
from rkd.student.operations import Pool

_LEAST_KEPT = 0.5
"""Of the old store's rows, and of its labels."""
_LEAST_KEPT_OF_A_CLASS, _ENOUGH_OF_A_CLASS = 0.25, 10
"""A class's share varies more by chance, and that of a very rare class says nothing."""
_MOST_STRANGE = 0.1
"""Labels that name no class, as a share of the labels of the rarest class."""
_MOST_SHIFT = 3.0
"""Of the mean of a numeric label, in the training labels' standard deviations."""
_ENOUGH_ROWS = 100
"""To judge rows that are added."""
_GIVE_ALL = "A refresh forgets what --data lacks, so give it all the rows, old and new."


def check_loses_little(graph: Graph, label_column: str, old: Pool, new: Pool) -> None:
    """`new` is the pool that `graph` gives, and `old` the one that it would replace."""
    _refuse(_graph_label_problems(graph, label_column))
    _refuse(_store_problems(graph, old, new))


def check_events(events: Events, old: MemoryState, adding: bool) -> None:
    """If `adding`, the rows may be few, and may have no labels or only those of one class."""
    _refuse(_event_problems(events, old, adding))


def check_other_tables(
    others: GivenTables, old: MemoryState, encoding: Encoding, adding: bool
) -> None:
    _refuse(_other_tables_problems(others, old, encoding, adding))


def _other_tables_problems(
    others: GivenTables, old: MemoryState, encoding: Encoding, adding: bool
) -> Iterator[str]:
    if others.absent and not adding:
        yield (
            f"A refresh starts from an empty memory, and would lose the events of "
            f"{others.absent[0]}. Give them in --events, or to add only new rows, pass --add."
        )
    for number, rows in others.lookups.items():
        held, name = old.held(number), list(encoding.lookups)[number]
        if len(held) and (kept := np.isin(held, old.hidden(rows.keys)).mean()) < _LEAST_KEPT:
            yield (
                f"The new lookup {name} has only {kept:.0%} of the old one's keys. It replaces the "
                "old one whole, so give it every row, with its keys written as in training."
            )


def _refuse(problems: Iterator[str]) -> None:
    for problem in problems:
        raise RkdError(f"{problem} Nothing was written. If this is meant, pass --allow-loss.")


def _no_label_column(table: Table, column: str) -> str:
    return (
        f"{table.source} has no column {column!r}; name its labels with --label-column. "
        f"It has {listed([repr(table.written(name)) for name in table.names])}."
    )


def _strange_labels(name: str, head: Head, y: Array, count: int, first: object) -> Iterator[str]:
    """`y` are the labels that are classes, `count` the others, and `first` one of those or None."""
    if count > _MOST_STRANGE * head.counts(y).min():
        example = "" if first is None else f", such as {first!r},"
        yield (
            f"{count:,} labels in {name}{example} are none of the student's "
            f"classes, which are {listed(list(map(repr, head.names)))}. Spell them as in "
            "training, or name those that mean no label with --unlabelled."
        )


def _graph_label_problems(graph: Graph, column: str) -> Iterator[str]:
    table, head = graph.raw.table if graph.raw else None, graph.head
    known, strange = head.known(graph.y), graph.strange_labels
    if table and column not in table:
        yield _no_label_column(table, column)
    elif len(strange):
        first = table[column][strange[0]].as_py() if table else None
        yield from _strange_labels(graph.name, head, graph.y[known], len(strange), first)
    elif not known.any():
        yield f"{graph.name} has no labels."


def _event_problems(events: Events, old: MemoryState, adding: bool) -> Iterator[str]:
    head, name, column = events.head, events.columns.source, events.reader.options.label_column
    strange = head.strange(events.y)
    y = events.y[head.known(events.y) & ~strange]
    if not adding and column not in events.columns:
        yield _no_label_column(events.columns, column)
    if strange.any():
        yield from _strange_labels(name, head, y, int(strange.sum()), events.first_strange)
    if not adding and not len(y):
        yield f"{name} has no labels."
    if not adding or events.rows >= _ENOUGH_ROWS:
        yield from (_no_value(name, link) for link in events.empty_links())
    rows = events.rows + events.others.rows
    for what, before, after in ("rows", "events", rows), ("labels", "labels", len(y)):
        if not adding and after < _LEAST_KEPT * old.counts[before]:
            yield (
                f"The new memory would have only {after / old.counts[before]:.0%} as many {what} "
                f"as the old one. {_GIVE_ALL} To add only new rows, pass --add."
            )
    memory = old.memory
    if len(y) and (not adding or (not head.names and len(y) >= _ENOUGH_ROWS)):
        means = memory.label_center, head.targets(y)[:, memory.outputs].mean(axis=0)
        yield from _changed_labels(
            head, memory.outputs, means, memory.label_scale, len(y), "training"
        )


def _no_value(name: str, link: str) -> str:
    return f"{name} has no value in the linked column {link!r}."


def _store_problems(graph: Graph, old: Pool, new: Pool) -> Iterator[str]:
    yield from (_no_value(graph.name, link.name) for link in graph.links if not len(link.keys))
    if old.encoder is None:  # its vectors are teachers' answers, which nothing can recompute
        kept = new.store.lookup(old.store.merged().keys)[0].mean()
        if kept < _LEAST_KEPT:
            yield f"{graph.name} has only {kept:.0%} of the nodes in the old store. {_GIVE_ALL}"
        return
    before, after = _tally(old), _tally(new)
    for what, place in ("linked rows and edges", -1), ("labels", -2):
        if after[place] < _LEAST_KEPT * before[place]:
            yield (
                f"The new store would have only {after[place] / before[place]:.0%} as many {what} "
                f"as the old one. {_GIVE_ALL}"
            )
    if before[-2] and after[-2]:
        head, code = graph.head, old.encoder.code
        means = tuple(
            tally[:-2] / tally[-2] * code.scale + code.center for tally in (before, after)
        )
        outputs = np.arange(head.width)[-code.width :]
        yield from _changed_labels(head, outputs, means, code.scale, before[-2], "the old store")


def _tally(pool: Pool) -> Array:
    """The sum of all the tallies in a store: `[label | known | 1]`, as in `node_vectors.py`."""
    assert pool.encoder is not None
    columns = slice(pool.encoder.message_columns.stop, -pool.labels - 1)
    statistics = pool.store.merged().vectors[:, columns]
    return np.asarray(tallies_of(statistics, pool.labels).sum(axis=0))


def _changed_labels(
    head: Head, outputs: Array, means: tuple[Array, ...], scale: float, count: float, where: str
) -> Iterator[str]:
    """`means` are the old and the new of the head's `outputs`, among about `count` labels."""
    old, new = means
    if not head.names:
        if (shift := abs(new - old).max() / scale) > _MOST_SHIFT:
            yield (
                f"The labels' mean is {shift:,.0f} standard deviations from that in {where}. "
                "Give them in the same unit as in training."
            )
        return
    if len(outputs) == 1 < head.width:  # the first of two classes is not stored
        old, new, outputs = np.r_[1 - old, old], np.r_[1 - new, new], np.arange(2)
    for output, was, now in zip(outputs, old, new, strict=True):
        if was * count >= _ENOUGH_OF_A_CLASS and now < _LEAST_KEPT_OF_A_CLASS * was:
            yield (
                f"{head.names[output]!r} is {was:.1%} of the labels in {where}, and would be "
                f"{abs(now):.1%} of the new ones. Write the labels as in training."
            )
