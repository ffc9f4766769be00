"""How long one row takes, through the call that this student's users make."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp

from rkd.data.graph import Graph
from rkd.runtime.example_rows import Sample, dated, sample_of_graph, user_calls
from rkd.runtime.student import Student
from rkd.student.network import Network
from rkd.training.saved_trees import TreeAnswers
from rkd.training.trained import Trained

from .profile import observed_nodes
from .timing import percentiles, time_calls

_WARM_UP_SECONDS, _SECONDS = 0.01, 0.05
_LATEST_ROWS = 256


def latency(graph: Graph, student: Student, trained: Trained) -> dict[str, Any]:
    """`neighbors` is how many ids a row names on average; the `trees` get ready-made features."""
    if student.memory:
        sample = _next_rows(graph, student.network)
    else:
        sample = sample_of_graph(graph, student.network, observed_nodes(graph))
    call, inputs = user_calls(student, sample)
    edges, trees = sample.edges(), trained.baselines.get("trees")
    return _timed(call, inputs) | {
        "call": call.__name__,
        "row": "features" if sample.cells is None else "columns",
        "neighbors": None if edges is None else len(edges.keys) / len(sample),
        "trees": _timed(*trees.trees.calls()) if isinstance(trees, TreeAnswers) else None,
    }


def _next_rows(graph: Graph, network: Network) -> Sample:
    """The latest rows with their real linked values, as if they came just after the last."""
    assert graph.times is not None
    nodes = np.argsort(graph.times, kind="stable")[-_LATEST_ROWS:]
    rows = dated(network, graph.raw_rows(nodes) or [], graph.end)
    return Sample(sp.csr_array(graph.x[nodes]), None, nodes, rows)


def _timed(call: Callable[..., Any], inputs: list[tuple[Any, ...]]) -> dict[str, Any]:
    time_calls(call, inputs, _WARM_UP_SECONDS)
    return percentiles(time_calls(call, inputs, _SECONDS))
