"""Finding a column that gives the label away, such as one filled in after the event."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp
from scipy.stats import rankdata

from rkd.base.arrays import Array, Matrix, to_dense
from rkd.data.graph import Graph
from rkd.student.encoding import Encoding
from rkd.student.explain import column_names
from rkd.student.head import Classes, Labels, Regression

from .estimates import Ranking, roc_auc
from .profile import some_of
from .signals import column_signals, group_edges, groups_of

_ROWS, _FEWEST_ROWS = 20_000, 30
_MOST_GROUPS, _ROWS_A_GROUP = 50, 10
_SUSPECTS = 10
_LEAKED_AUC = 0.98
"""A few stray rows hide a rare class's leak from the variance, but not from the ranking."""


class _Test(NamedTuple):
    """The `share` of the label's variance that a leak explains, and how that is measured."""

    share: float
    by_label: bool = False
    """Giving one label away is enough."""
    in_ranks: bool = False
    """A few huge labels would hold all the variance."""


_TESTS: dict[type, _Test] = {
    Classes: _Test(0.7),
    Labels: _Test(0.7, by_label=True),
    Regression: _Test(0.9, in_ranks=True),
}
"""An honest column often explains most of a number, seldom of a class."""


def leaks(graph: Graph) -> list[dict[str, Any]]:
    """Columns from which alone the label can be read, and the share of it that each `explains`.

    Each half of the known rows is predicted by the mean label of the other half's rows that have
    a like value in the column.
    """
    head, nodes = graph.head, some_of(np.r_[graph.train, graph.val], _ROWS)
    if len(nodes) < _FEWEST_ROWS:
        return []
    x, targets = graph.x[nodes], head.targets(graph.y[nodes])
    test = _TESTS[type(head)]
    if test.in_ranks:
        targets = rankdata(targets, axis=0).astype(np.float64)
    positives = np.count_nonzero(targets, axis=0)
    common = np.minimum(positives, len(nodes) - positives) >= _FEWEST_ROWS
    sparse = sp.csr_array(targets, dtype=np.float64)
    variance = sparse.power(2).sum(axis=0) - sparse.sum(axis=0) ** 2 / len(nodes)
    halves = np.random.default_rng(0).permutation(len(nodes)) % 2
    # A looked-up cell is the same in all of a value's rows, and may single it out.
    if graph.lookups:
        halves = graph.links[0].row_keys[nodes] % 2
    found: dict[str, float] = {}
    for name, groups in _grouped(graph.encoding, x, targets):
        gains, predicted = _predicted_by_group(groups, halves, sparse)
        if test.by_label:
            explained = float((gains[common] / variance[common]).max(initial=0))
        else:
            explained = float(gains.sum() / variance.sum()) if variance.sum() > 0 else 0.0
        leaked = explained >= test.share
        if head.binary and common.all():
            truth = targets[:, 1:] > 0
            alike = np.ones(len(truth))
            leaked |= (
                roc_auc(Ranking.of(predicted, truth, alike), truth, alike).value >= _LEAKED_AUC
            )
        if leaked:
            found[name] = max(explained, found.get(name, explained))
    ranked = sorted(found, key=lambda name: -found[name])
    return [{"column": name, "explains": found[name]} for name in ranked]


def _grouped(encoding: Encoding | None, x: Matrix, targets: Array) -> list[tuple[str, Array]]:
    """Each row's group, by each simple column and by the features most like the label."""
    kinds = {c.name: c.kind for c in encoding.columns} if encoding else {}
    signals = [(n, s[:, 0]) for n, s in column_signals(encoding, x).items() if s.shape[1] == 1]
    grouped = [
        (name, np.nan_to_num(values).astype(np.intp))
        for name, values in signals
        if kinds.get(name) == "category"
    ]
    names, owners = column_names(encoding, x.shape[1])
    suspects = _most_correlated(x, targets)
    signals += zip((names[n] for n in owners[suspects]), to_dense(x[:, suspects]).T, strict=True)
    count = min(_MOST_GROUPS, len(targets) // _ROWS_A_GROUP)
    return grouped + [
        (name, groups_of(values, group_edges(values, count))) for name, values in signals
    ]


def _most_correlated(x: Matrix, targets: Array) -> Array:
    """The features most correlated with the label's projection on a few random directions."""
    x = sp.csr_array(x, dtype=np.float64)
    directions = np.random.default_rng(0).normal(size=(targets.shape[1], _SUSPECTS))
    covariances = x.T @ ((targets - targets.mean(axis=0)) @ directions)
    variances = x.power(2).sum(axis=0) - x.sum(axis=0) ** 2 / x.shape[0]
    likeness = np.square(covariances).sum(axis=1) / np.where(variances > 0, variances, np.inf)
    return np.argsort(-likeness)[:_SUSPECTS]


def _predicted_by_group(groups: Array, halves: Array, targets: Matrix) -> tuple[Array, Array]:
    """The squared error saved on each column of `targets`, and the predictions of the last."""
    rows, cells = len(groups), 2 * groups + halves
    members = sp.csr_array((np.ones(rows), (cells, np.arange(rows))), (2 * groups.max() + 2, rows))
    sizes, sums = members.sum(axis=1)[:, None], (members @ targets).toarray()
    overall, other_half = sums.sum(axis=0) / rows, np.arange(len(sizes)) ^ 1
    shifts = np.where(sizes > 0, sums / np.maximum(sizes, 1) - overall, 0)[other_half]
    gains = 2 * shifts * (sums - sizes * overall) - sizes * shifts**2
    return gains.sum(axis=0), shifts[cells, -1:]
