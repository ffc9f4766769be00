"""What the tests of distilling share."""

import numpy as np
import torch
from torch_geometric.data import Data

from rkd.data.load import load_graph
from rkd.distill.observed import Observed
from rkd.distill.pipeline import make_examples, teach
from rkd.distill.plan import plan_for
from rkd.student import saved_network
from rkd.teachers.loop import Session
from rkd.training.settings import Settings


def data_of(arrays):
    return Data(**{name: torch.from_numpy(array) for name, array in arrays.items()})


def taught_on(data, **options):
    """A graph, or its arrays, with small teachers."""
    graph = load_graph(data_of(data)) if isinstance(data, dict) else data
    settings = Settings(**{"teacher": "gcn", "hidden": 32, "effort": 0.1} | options)
    return teach(graph, settings, Session()), settings


def examples_of(graph, **options):
    observed = Observed.of(graph)
    settings = Settings(**options)
    return make_examples(observed, plan_for(observed, settings), settings, Session())


def assert_same_weights(first, second):
    """Everything that a student saves: layers, scaling, store, head and threshold."""
    np.testing.assert_equal(*(saved_network.described(one.network) for one in (first, second)))
