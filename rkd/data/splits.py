"""Seeded splits of the labelled nodes."""

import math
from collections.abc import Mapping

import numpy as np

from rkd.base.arrays import Array

SPLITS = ("train", "val", "test")
FOLDS = 5
_ROUNDING = {5: 1, 4: 2}
"""A class gives its first test node at four nodes, and its first validation node at two."""
_ENOUGH_NODES, _ENOUGH_UNCOMMON, _ENOUGH_RAREST = 200, 100, 20
"""To judge by: in all, outside the commonest class, and in the rarest."""
_ENOUGH_LATEST = 750
_MOST_HIDDEN_SHARE = 0.25
"""Of all nodes. Beyond it, training would lose too much of the graph."""


def rank_in_class(y: Array, nodes: Array, seed: int) -> tuple[Array, Array]:
    """For each of `nodes`: its place in a random order of its class, and that class's size."""
    labels = y[nodes]
    order = np.lexsort((np.random.default_rng(seed).random(len(nodes)), labels))
    sizes = np.bincount(labels)
    rank = np.empty(len(nodes), np.int64)
    rank[order] = np.arange(len(nodes)) - (sizes.cumsum() - sizes)[labels[order]]
    return rank, sizes[labels]


def complete_split(
    y: Array, given: Mapping[str, Array], seed: int, times: Array | None = None, tested: bool = True
) -> dict[str, Array]:
    """Fill in what is missing: 60/20/20 from nothing, else a quarter of training for validation.

    `y` has a class for each node, or -1. Nodes are drawn by class, and a class's first node always
    goes to training. With `times`, the latest are taken instead. Unless `tested`, no test nodes are
    drawn, and a fifth is for validation.
    """

    def held_out(nodes: Array, parts: int, seed: int) -> Array:
        if times is not None:
            return _latest(times[nodes], parts)
        rank, size = rank_in_class(y, nodes, seed)
        return np.asarray(rank >= size - (size + _ROUNDING[parts]) // parts)

    splits = {split: given.get(split, np.empty(0, np.int64)) for split in SPLITS}
    free = np.setdiff1d(np.flatnonzero(y >= 0), np.concatenate(list(splits.values())))
    if tested and not given:
        splits["test"] = free[held_out(free, _test_parts(len(free), times), seed)]
        free = np.setdiff1d(free, splits["test"])
    if "train" not in given:
        splits["train"] = free
    if not len(splits["val"]):
        nodes = splits["train"]
        held = held_out(nodes, 4 if tested else 5, seed + 1)
        if not held.any():  # every class may be too small to give a fifth
            held = held_out(nodes, 4, seed + 1)
        splits["train"], splits["val"] = nodes[~held], nodes[held]
    return splits


def _test_parts(labelled: int, times: Array | None) -> int:
    """The latest rows teach the most, so no more of them are tested on than it takes."""
    return 5 if times is None else int(np.clip(labelled // _ENOUGH_LATEST, 5, 10))


def leaders(nodes: Array, copies: Array | None) -> Array:
    """For each of `nodes`, the place among them of the first that is it or a copy of it."""
    if copies is None:
        return np.arange(len(nodes))
    _, first, group = np.unique(copies[nodes], return_index=True, return_inverse=True)
    return np.asarray(first[group])


def in_parts(nodes: Array, count: int, copies: Array | None) -> list[Array]:
    """`nodes` cut into at most `count` runs of like size, each copy going with the first one."""
    places = leaders(nodes, copies)
    distinct = np.unique(places)
    runs = np.array_split(distinct, min(count, len(distinct)))
    return [nodes[(run[0] <= places) & (places <= run[-1])] for run in runs]


def one_of_each(nodes: Array, copies: Array | None) -> Array:
    """`nodes` without those that are copies of an earlier one."""
    return np.asarray(nodes[leaders(nodes, copies) == np.arange(len(nodes))])


def and_copies(nodes: Array, copies: Array | None) -> Array:
    """`nodes` and all their copies."""
    return nodes if copies is None else np.flatnonzero(np.isin(copies, copies[nodes]))


def split_of_groups(
    y: Array,
    given: Mapping[str, Array],
    seed: int,
    times: Array | None,
    copies: Array,
    tested: bool = True,
) -> dict[str, Array]:
    """`complete_split` of one random row from each group of copies, which the others follow.

    A row that was given another part than its group's is in none, so that no label changes sides.
    """
    part_of = np.full(len(y), "", object)
    for split, nodes in given.items():
        part_of[nodes] = split
    usable = (y >= 0) & ((part_of != "") | ("train" not in given))
    drawn = one_of_each(np.random.default_rng(seed).permutation(np.flatnonzero(usable)), copies)
    alone = np.full(len(y), -1)
    alone[drawn] = y[drawn]
    given_alone = {split: np.intersect1d(nodes, drawn) for split, nodes in given.items()}
    splits = {}
    for split, nodes in complete_split(alone, given_alone, seed, times, tested).items():
        nodes = and_copies(nodes, copies)
        may_join = ["", split, "train"] if split == "val" else ["", split]
        splits[split] = nodes[usable[nodes] & np.isin(part_of[nodes], may_join)]
    return splits


def _latest(times: Array, parts: int) -> Array:
    """As near to the last of so many parts as can be, without parting rows of the same time."""
    distinct, counts = np.unique(times, return_counts=True)
    if len(distinct) < 2:
        return np.zeros(len(times), bool)
    later = len(times) - counts.cumsum()[:-1]
    return np.asarray(times > distinct[np.abs(later - len(times) / parts).argmin()])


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


def hidden_nodes(test: Array, fold: int, shares: Array | None, num_nodes: int) -> Array:
    """Fifth number `fold`, and the next ones until they are enough to judge by. One stays seen.

    `shares` are the classes' among the training labels, so no test label has a say.
    """
    enough = float(_ENOUGH_NODES)
    if shares is not None and len(shares) > 1:
        enough = max(enough, _ENOUGH_UNCOMMON / (1 - shares.max()), _ENOUGH_RAREST / shares.min())
    fifth = max(len(test), 1) / FOLDS
    most = min(FOLDS - 1, int(_MOST_HIDDEN_SHARE * num_nodes / fifth))
    count = max(1, min(most, math.ceil(enough / fifth)))
    return np.sort(np.concatenate([hidden_fifth(test, fold + n) for n in range(count)]))
