"""Labels that are in the table only because their class is known sooner than another.

A booking is cancelled long before it would have been stayed, so the latest labels are nearly all
cancellations. A row is *mature* if its label would be known by now whatever its class. That depends
on the row's columns and not on its label, so mature rows are a fair sample to learn and judge by.
"""

import numpy as np

from rkd.base.arrays import Array, to_dense

from .graph import Graph

_FEWEST_OF_A_CLASS, _UNEVEN = 20, 1.25
"""Classes are uneven if one's mean delay is so many times another's."""
_SURE = 0.9
"""The quantile of the slowest class's delay, given a row's columns, that must have passed."""
_MOST_ROWS, _MOST_FEATURES = 20_000, 256
_LEAST_MATURE = 0.3


def immature(graph: Graph) -> Array:
    """The labelled nodes that are not mature. Only the earlier half of the labels is read."""
    times, known_at, encoding = graph.times, graph.known_at, graph.encoding
    labelled = np.flatnonzero(graph.head.known(graph.y))
    if times is None or known_at is None or encoding is None or not len(labelled):
        return labelled[:0]
    early = graph.train[times[graph.train] <= np.median(times[labelled])]
    delays, strata = known_at - times, graph.head.strata(graph.y[early])
    classes = [early[strata == one] for one in np.unique(strata)]
    classes = sorted(
        (rows for rows in classes if len(rows) >= _FEWEST_OF_A_CLASS),
        key=lambda rows: delays[rows].mean(),
    )
    if len(classes) < 2 or delays[classes[-1]].mean() <= _UNEVEN * delays[classes[0]].mean():
        return labelled[:0]
    from sklearn.ensemble import HistGradientBoostingRegressor

    slow = classes[-1][:: 1 + len(classes[-1]) // _MOST_ROWS]
    usable = np.ones(encoding.width, np.float32)
    for column in encoding.time_columns:
        usable[encoding.slices[column.name]] = 0
    x = to_dense(graph.x[:, :_MOST_FEATURES]) * usable[:_MOST_FEATURES]
    unit = delays[slow].mean() / 100
    logs = np.log1p(delays[slow] / unit)
    model = HistGradientBoostingRegressor(learning_rate=0.2, max_iter=50, early_stopping=False)
    model.fit(x[slow], logs)
    margin = np.quantile(logs - model.predict(x[slow]), _SURE)
    due = times[labelled] + unit * np.expm1(model.predict(x[labelled]) + margin)
    too_soon = due > max(times.max(), known_at[labelled].max())
    return np.asarray(labelled[too_soon & (too_soon.mean() <= 1 - _LEAST_MATURE)])
