"""Which columns and relations the student leans on."""

from typing import Any

import numpy as np

from rkd.base.arrays import Array
from rkd.data.graph import Graph
from rkd.runtime.student import Student

from .profile import some_of
from .scores import Hears
from .stakes import Stakes

_EXPLAINED_ROWS = 500
_MOST_RANKED = 100


def importance(graph: Graph, student: Student, nodes: Array, hears: Hears) -> list[dict[str, Any]]:
    """Columns and relations by their mean absolute contribution to the scores of `nodes`."""
    explainer, nodes = student.explainer, some_of(nodes, _EXPLAINED_ROWS)
    parts = explainer.contributions(graph.x[nodes], hears(nodes))
    sizes = np.average(np.abs(parts), 0, Stakes(graph.weights).of(nodes).weights)
    return [
        {
            "name": explainer.names[place],
            "contribution": float(sizes[place]),
            "share": float(sizes[place] / (sizes.sum() or 1)),
        }
        for place in np.argsort(-sizes, kind="stable")[:_MOST_RANKED]
    ]
