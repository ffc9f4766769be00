"""What the tests of distilling share."""

import numpy as np
import torch
from torch_geometric.data import Data

from rkd.data.load import load_graph
from rkd.distill.observed import observe
from rkd.student import saved_network


def data_of(arrays):
    return Data(**{name: torch.from_numpy(array) for name, array in arrays.items()})


def observed_of(arrays):
    return observe(load_graph(data_of(arrays)))


def assert_same_weights(first, second):
    """Everything that a student saves: layers, scaling, store, head and threshold."""
    np.testing.assert_equal(*(saved_network.described(one.network) for one in (first, second)))
