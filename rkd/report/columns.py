"""What the columns do: which the student leans on, and whether one gives the label away."""

from typing import Any

import numpy as np
import scipy.sparse as sp

from rkd.base.arrays import Array, Matrix, to_dense
from rkd.data.graph import Graph
from rkd.runtime.student import Student
from rkd.student.explain import Explainer, column_names
from rkd.student.head import Classes
from rkd.student.network import Network

from .estimates import Ranking, roc_auc
from .profile import some_of
from .signals import column_signals, group_edges, groups_of

_EXPLAINED_ROWS = 500
_MOST_RANKED = 100
_LEAK_ROWS, _FEWEST_LEAK_ROWS = 20_000, 30
_LEAK_GROUPS = 50
_SUSPECTS = 10
_LEAKED_SHARE, _LEAKED_AUC = 0.8, 0.98
"""One column that explains this much of the label, or ranks two classes this well, is suspect."""


def importance(graph: Graph, student: Student, nodes: Array) -> list[dict[str, Any]]:
    """Columns and relations by their mean absolute contribution to the scores of `nodes`."""
    network, nodes = student.network, some_of(nodes, _EXPLAINED_ROWS)
    explainer = Explainer(network, student.profile["baseline"])
    neighbors = graph.neighbors(nodes) if network.pool else None
    sizes = np.abs(explainer.contributions(graph.x[nodes], neighbors)).mean(axis=0)
    return [
        {
            "name": explainer.names[place],
            "contribution": float(sizes[place]),
            "share": float(sizes[place] / (sizes.sum() or 1)),
        }
        for place in np.argsort(-sizes, kind="stable")[:_MOST_RANKED]
    ]


def leaks(graph: Graph, network: Network) -> list[dict[str, Any]]:
    """Columns from which alone the label can be read, and the share of it that each `explains`.

    Each half of the known rows is predicted by the mean label of the other half's rows that have
    a like value in the column.
    """
    nodes = some_of(np.r_[graph.train, graph.val], _LEAK_ROWS)
    if len(nodes) < _FEWEST_LEAK_ROWS:
        return []
    x, targets = graph.x[nodes], network.head.targets(graph.y[nodes])
    two = isinstance(network.head, Classes) and network.head.width == 2
    truth = targets[:, 1:] > 0 if two and np.ptp(targets[:, 0]) else None
    sparse = sp.csr_array(targets)
    halves = np.random.default_rng(0).permutation(len(nodes)) % 2
    found: dict[str, float] = {}
    for name, groups in _grouped(network, x, targets):
        explained, predicted = _explained(groups, halves, sparse)
        if explained >= _LEAKED_SHARE or (
            truth is not None
            and min(truth.sum(), (~truth).sum()) >= _FEWEST_LEAK_ROWS
            and roc_auc(Ranking.of(predicted, truth), truth).value >= _LEAKED_AUC
        ):
            found[name] = max(explained, found.get(name, explained))
    ranked = sorted(found, key=lambda name: -found[name])
    return [{"column": name, "explains": found[name]} for name in ranked]


def _grouped(network: Network, x: Matrix, targets: Array) -> list[tuple[str, Array]]:
    """Each row's group, by each simple column and by the features most like the label."""
    kinds = {c.name: c.kind for c in network.encoding.columns} if network.encoding else {}
    signals = [(n, s[:, 0]) for n, s in column_signals(network, x).items() if s.shape[1] == 1]
    grouped = [
        (name, np.nan_to_num(values).astype(np.intp))
        for name, values in signals
        if kinds.get(name) == "category"
    ]
    names, owners = column_names(network)
    suspects = _most_correlated(x, targets)
    signals += zip((names[n] for n in owners[suspects]), to_dense(x[:, suspects]).T, strict=True)
    return grouped + [
        (name, groups_of(values, group_edges(values, min(_LEAK_GROUPS, len(values) // 10))))
        for name, values in signals
    ]


def _most_correlated(x: Matrix, targets: Array) -> Array:
    """The features most correlated with the label's projection on a few random directions."""
    x = sp.csr_array(x, dtype=np.float64)
    directions = np.random.default_rng(0).normal(size=(targets.shape[1], _SUSPECTS))
    covariances = x.T @ ((targets - targets.mean(axis=0)) @ directions)
    variances = x.power(2).sum(axis=0) - x.sum(axis=0) ** 2 / x.shape[0]
    likeness = np.square(covariances).sum(axis=1) / np.where(variances > 0, variances, np.inf)
    return np.argsort(-likeness)[:_SUSPECTS]


def _explained(groups: Array, halves: Array, targets: Matrix) -> tuple[float, Array]:
    """The R² of predicting `targets` by group, and the predictions of their last column."""
    rows, cells = len(groups), 2 * groups + halves
    members = sp.csr_array((np.ones(rows), (cells, np.arange(rows))), (2 * groups.max() + 2, rows))
    sizes, sums = members.sum(axis=1)[:, None], (members @ targets).toarray()
    overall, other = sums.sum(axis=0) / rows, np.arange(len(sizes)) ^ 1
    means = np.where(sizes > 0, sums / np.maximum(sizes, 1), overall)[other] - overall
    gain = (2 * means * (sums - sizes * overall) - sizes * means**2).sum()
    total = np.square(targets.data).sum(dtype=np.float64) - rows * overall @ overall
    return (float(gain / total) if total > 0 else 0.0), means[cells, -1:]
