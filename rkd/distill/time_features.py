"""Which features of a date carry over to later rows.

A model can use a date to learn each busy afternoon by heart. That fits the training rows and harms
every new one, so a date's features stay only if they help on periods that were held out.
"""

import numpy as np

from rkd.base.arrays import Array
from rkd.data.graph import Graph
from rkd.teachers.trees import boost

from .context.statistics import commonest
from .examples import Examples
from .teachers.trees import TreesTeacher

_MOST_ROWS, _MOST_COLUMNS, _ROUNDS, _MOST_OUTPUTS = 30_000, 512, 100, 8
_MOST_GROUPS, _PERIODS = 12, 5


def _groups(graph: Graph) -> list[Array]:
    """Each date's elapsed time, and the sine and cosine of each of its cycles."""
    encoding, groups = graph.encoding, []
    for column in encoding.columns if encoding else []:
        if encoding and column.kind == "time":
            first = encoding.slices[column.name].start
            groups += [np.array([first])]
            groups += [first + 1 + 2 * n + np.arange(2) for n in range(len(column.periods))]
    return groups[:_MOST_GROUPS]


def misleading(examples: Examples) -> Array:
    """The features to leave out. Quick boosted trees try each group of them in turn."""
    groups, head, times = _groups(examples.graph), examples.head, examples.times
    if times is None or not groups or head.width > _MOST_OUTPUTS:
        return np.empty(0, np.int64)
    rows = np.random.default_rng(0).permutation(np.r_[examples.train, examples.val])[:_MOST_ROWS]
    rows = rows[np.argsort(times[rows], kind="stable")]
    columns = commonest(examples.features, _MOST_COLUMNS, examples.inputs.gain > 0)
    x = TreesTeacher(examples, columns, _ROUNDS).read(examples.batch(rows))
    places = np.arange(len(rows))
    periods = np.array_split(places, min(_PERIODS, len(rows)))
    splits = [(np.setdiff1d(places, held), held) for held in periods]

    def loss(without: list[Array]) -> float:
        kept = x.copy()
        kept[:, np.flatnonzero(np.isin(columns, np.concatenate([[], *without])))] = 0
        weights, total = examples.weights[rows], 0.0
        models = boost(kept, examples.targets[rows], head.task, splits, _ROUNDS, 0, weights)
        for trees, held in zip(models, periods, strict=True):
            answers = head.activate(trees.logits(kept[held]))
            total += float(head.errors(answers, examples.y[rows[held]]) @ weights[held])
        return total

    bare = loss(groups)
    useless = (one for n, one in enumerate(groups) if loss(groups[:n] + groups[n + 1 :]) >= bare)
    return np.concatenate([np.empty(0, np.int64), *useless])
