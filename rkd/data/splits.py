"""Seeded splits of the labelled nodes."""

from collections.abc import Mapping

import numpy as np

from rkd.base.arrays import Array

SPLITS = ("train", "val", "test")
FOLDS = 5


def rank_in_class(y: Array, nodes: Array, seed: int) -> tuple[Array, Array]:
    """For each of `nodes`: its place in a random order of its class, and that class's size."""
    labels = y[nodes]
    order = np.lexsort((np.random.default_rng(seed).random(len(nodes)), labels))
    sizes = np.bincount(labels)
    rank = np.empty(len(nodes), np.int64)
    rank[order] = np.arange(len(nodes)) - (sizes.cumsum() - sizes)[labels[order]]
    return rank, sizes[labels]


def complete_split(y: Array, given: Mapping[str, Array], seed: int) -> dict[str, Array]:
    """Fill in what is missing, by class: 60/20/20 from nothing, else a quarter for validation.

    A class's first node always goes to training, however rare the class.
    """
    splits = {split: given.get(split, np.empty(0, np.int64)) for split in SPLITS}
    free = np.setdiff1d(np.flatnonzero(y >= 0), np.concatenate(list(splits.values())))
    if not given:
        rank, size = rank_in_class(y, free, seed)
        splits["test"] = free[rank >= size - (size + 1) // 5]
        free = np.setdiff1d(free, splits["test"])
    if "train" not in given:
        splits["train"] = free
    if not len(splits["val"]):
        nodes = splits["train"]
        rank, size = rank_in_class(y, nodes, seed + 1)
        held = rank >= size - (size + 2) // 4
        splits["train"], splits["val"] = nodes[~held], nodes[held]
    return splits


def few_label_masks(y: Array, seed: int, train: int = 20, val: int = 30) -> dict[str, Array]:
    """So many training and validation nodes a class, for benchmark graphs with no public split.

    Test nodes are the same three quarters of the graph for every seed, less those drawn. The
    other quarter is never tested, so defaults can be developed on it.
    """
    labelled = np.flatnonzero(y >= 0)
    rank = np.full(len(y), -1)
    rank[labelled] = rank_in_class(y, labelled, seed)[0]
    testable = np.random.default_rng(0).permutation(len(y)) % 4 > 0
    return {
        "train": (rank >= 0) & (rank < train),
        "val": (rank >= train) & (rank < train + val),
        "test": (rank >= train + val) & testable,
    }


def hidden_fifth(test: Array, fold: int) -> Array:
    """The test nodes that an inductive run hides. Folds 0 to 4 cover each node once."""
    return np.sort(np.random.default_rng(0).permutation(test)[fold % FOLDS :: FOLDS])
