"""Which features of a date carry over to later rows.

A model can use a date to learn each busy afternoon by heart. That fits the training rows and harms
every new one, so a date's features stay only if they help on periods that were held out.
"""

import numpy as np

from rkd.base.arrays import Array
from rkd.distill.context.episodes import episodes
from rkd.distill.examples import Table
from rkd.distill.tabular.teachers import splits_of
from rkd.teachers.tabular.trees import boost

_MOST_ROWS, _ROUNDS, _MOST_OUTPUTS = 30_000, 100, 8
_MOST_GROUPS = 12


def _groups(table: Table) -> list[Array]:
    """Each date's elapsed time, and the sine and cosine of each of its cycles."""
    encoding, groups = table.graph.encoding, []
    for column in encoding.columns if encoding else []:
        if encoding and column.kind == "time":
            first = encoding.slices[column.name].start
            groups += [np.array([first])]
            groups += [first + 1 + 2 * n + np.arange(2) for n in range(len(column.periods))]
    return groups[:_MOST_GROUPS]


def misleading(table: Table, folds: Array, rng: np.random.Generator) -> Array:
    """The features to leave out. Quick boosted trees try each group of them in turn."""
    groups, head, reader = _groups(table), table.graph.head, table.tree_inputs
    if table.graph.times is None or not groups or head.width > _MOST_OUTPUTS:
        return np.empty(0, np.int64)
    labelled = rng.permutation(np.flatnonzero(folds >= 0))[:_MOST_ROWS]
    rows, x = reader.rows(episodes(table.entities, labelled, 0, rng), context=True)
    splits = splits_of(folds[rows])

    def loss(without: list[Array]) -> float:
        left_out = np.flatnonzero(np.isin(reader.columns, np.concatenate([[], *without])))
        kept = x.copy()
        kept[:, left_out] = 0
        models, total = boost(kept, table.targets[rows], head.task, splits, _ROUNDS, 0), 0.0
        for trees, (_, held) in zip(models, splits, strict=True):
            answers = head.activate(trees.logits(kept[held]))
            total += float(head.errors(answers, table.graph.y[rows[held]]).sum())
        return total

    bare = loss(groups)
    useless = (one for n, one in enumerate(groups) if loss(groups[:n] + groups[n + 1 :]) >= bare)
    return np.concatenate([np.empty(0, np.int64), *useless])
