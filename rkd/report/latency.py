"""How long one row takes, through the call that this student's users make."""

from typing import Any

from rkd.data.graph import Graph
from rkd.runtime.example_rows import sample_of_graph, user_calls
from rkd.runtime.student import Student
from rkd.training.trained import Trained

from .profile import observed_nodes
from .timing import percentiles, time_calls

_WARM_UP_SECONDS, _SECONDS = 0.01, 0.05


def latency(graph: Graph, student: Student, trained: Trained) -> dict[str, Any]:
    sample = sample_of_graph(graph, student.network, observed_nodes(graph))
    call, inputs = user_calls(student, sample)
    time_calls(call, inputs, _WARM_UP_SECONDS)
    edges = sample.edges()
    return percentiles(time_calls(call, inputs, _SECONDS)) | {
        "call": call.__name__,
        "row": "features" if sample.cells is None else "columns",
        "neighbors": None if edges is None else len(edges.keys) / len(sample),
        "trees": None,
    }
