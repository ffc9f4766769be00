"""Generated graphs: the small `demo`, and graphs of any size with skewed degrees."""

import numpy as np
import scipy.sparse as sp

from rkd.base.arrays import Array
from rkd.data.from_arrays import build_graph
from rkd.data.graph import Graph


def planted_edges(y: Array, count: int, homophily: float, rng: np.random.Generator) -> Array:
    """`[2, count]` edges with log-normal degrees; about `homophily` of them stay in a class."""
    by_class = np.argsort(y, kind="stable").astype(np.int32)
    degrees = np.maximum(1, rng.lognormal(1.5, 1.1, len(y)).astype(np.int32))
    stubs = np.repeat(by_class, degrees)
    bounds = np.searchsorted(y[stubs], np.arange(y.max() + 2))
    source = stubs[rng.integers(len(stubs), size=count)]
    inside, own = rng.random(count, np.float32) < homophily, y[source]
    low, high = np.where(inside, bounds[own], 0), np.where(inside, bounds[own + 1], len(stubs))
    return np.stack([source, stubs[rng.integers(low, high)]])


def dense_arrays(
    nodes: int, edges: int, features: int, classes: int, seed: int = 0
) -> dict[str, Array]:
    """The arrays of an .npz: each class is three noisy clusters, and a tenth of labels train."""
    rng = np.random.default_rng(seed)
    shares = 1 / np.sqrt(np.arange(1, classes + 1))
    y = rng.choice(classes, nodes, p=shares / shares.sum()).astype(np.int32)
    centres = rng.standard_normal((3 * classes, features), np.float32) * (2.8 / features**0.5)
    x = rng.standard_normal((nodes, features), np.float32)
    x += centres[3 * y + rng.integers(3, size=nodes)]
    role = rng.random(nodes)
    masks = {
        "train_mask": role < 0.1,
        "val_mask": (role >= 0.1) & (role < 0.12),
        "test_mask": role >= 0.12,
    }
    return {"x": x, "y": y, "edge_index": planted_edges(y, edges, 0.65, rng), **masks}


def demo_graph(seed: int) -> Graph:
    """1,500 documents of 20 words from 500, in 5 topics; 200 labels train and validate."""
    rng = np.random.default_rng(0)
    y = rng.integers(5, size=1500)
    topical = rng.random((len(y), 20)) < 0.25
    words = np.where(
        topical,
        60 * y[:, None] + rng.integers(90, size=topical.shape),
        rng.integers(500, size=topical.shape),
    )
    cells = np.repeat(np.arange(len(y)), 20), words.ravel()
    x = sp.csr_array((np.ones(words.size, bool), cells), (len(y), 500))
    role = np.random.default_rng(seed).permutation(len(y))
    masks = {"train": role < 100, "val": (role >= 100) & (role < 200), "test": role >= 200}
    return build_graph("demo (synthetic)", x, planted_edges(y, 4000, 0.75, rng), y, masks)
