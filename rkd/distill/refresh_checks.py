"""Refusing a refresh that would ruin the store."""

from collections.abc import Iterator

import numpy as np

from rkd.base.arrays import Array
from rkd.base.errors import RkdError
from rkd.data.graph import Graph
from rkd.data.summary import listed
from rkd.student.head import Head
from rkd.student.node_vectors import LabelCode, tallies_of
from rkd.student.operations import Pool

_LEAST_KEPT = 0.5
"""Of the old store's rows, and of its labels."""
_LEAST_KEPT_OF_A_CLASS, _ENOUGH_OF_A_CLASS = 0.25, 10
"""A class's share varies more by chance, and that of a very rare class says nothing."""
_MOST_STRANGE = 0.1
"""Labels that name no class, as a share of the labels of the rarest class."""
_MOST_SHIFT = 3.0
"""Of the mean of a numeric label, in the training labels' standard deviations."""


def check_loses_little(graph: Graph, label_column: str, old: Pool, new: Pool) -> None:
    """`new` is the pool that `graph` gives, and `old` the one that it would replace."""
    for problem in (*_label_problems(graph, label_column), *_store_problems(graph, old, new)):
        raise RkdError(f"{problem} Nothing was written. If this is meant, pass --allow-loss.")


def _label_problems(graph: Graph, column: str) -> Iterator[str]:
    table, head = graph.raw.table if graph.raw else None, graph.head
    known, strange = head.known(graph.y), graph.strange_labels
    if table and column not in table:
        yield (
            f"{table.source} has no column {column!r}; name its labels with --label-column. "
            f"It has {listed([repr(table.written(name)) for name in table.names])}."
        )
    elif len(strange):
        rarest = head.counts(graph.y[known]).min()
        if len(strange) > _MOST_STRANGE * rarest:
            example = f", such as {table[column][strange[0]].as_py()!r}," if table else ""
            yield (
                f"{len(strange):,} labels in {graph.name}{example} are none of the student's "
                f"classes, which are {listed(list(map(repr, head.names)))}. Spell them as in "
                "training, or name those that mean no label with --unlabelled."
            )
    elif not known.any():
        yield f"{graph.name} has no labels."


def _store_problems(graph: Graph, old: Pool, new: Pool) -> Iterator[str]:
    advice = "A refresh forgets what --data lacks, so give it all the rows, old and new."
    for link in graph.links:
        if not len(link.keys):
            yield f"{graph.name} has no value in the linked column {link.name!r}."
    if old.encoder is None:  # its vectors are teachers' answers, which nothing can recompute
        kept = new.store.lookup(old.store.merged().keys)[0].mean()
        if kept < _LEAST_KEPT:
            yield f"{graph.name} has only {kept:.0%} of the nodes in the old store. {advice}"
        return
    before, after = _tally(old), _tally(new)
    for what, place in ("linked rows and edges", -1), ("labels", -2):
        if after[place] < _LEAST_KEPT * before[place]:
            yield (
                f"The new store would have only {after[place] / before[place]:.0%} as many {what} "
                f"as the old one. {advice}"
            )
    if before[-2] and after[-2]:
        yield from _changed_labels(graph.head, old.encoder.code, before, after)


def _tally(pool: Pool) -> Array:
    """The sum of all the tallies in a store: `[label | known | 1]`, as in `node_vectors.py`."""
    assert pool.encoder is not None
    columns = slice(pool.encoder.message_columns.stop, -pool.labels - 1)
    statistics = pool.store.merged().vectors[:, columns]
    return np.asarray(tallies_of(statistics, pool.labels).sum(axis=0))


def _changed_labels(head: Head, code: LabelCode, before: Array, after: Array) -> Iterator[str]:
    old, new = (tally[:-2] / tally[-2] * code.scale + code.center for tally in (before, after))
    if not head.names:
        if (shift := abs(new - old).max() / code.scale) > _MOST_SHIFT:
            yield (
                f"The labels' mean is {shift:,.0f} standard deviations from that in the old store. "
                "Give them in the same unit as in training."
            )
        return
    if code.width < head.width:  # the first of two classes is not stored
        old, new = np.r_[1 - old, old], np.r_[1 - new, new]
    for name, was, now in zip(head.names, old, new, strict=True):
        if was * before[-2] >= _ENOUGH_OF_A_CLASS and now < _LEAST_KEPT_OF_A_CLASS * was:
            yield (
                f"{name!r} is {was:.1%} of the labels in the old store, and would be "
                f"{abs(now):.1%} in the new one. Write the labels as in training."
            )
