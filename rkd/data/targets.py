"""Labels with their split: which nodes teach, which judge, and which are hidden from training."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from rkd.base.arrays import Array
from rkd.student.head import Head

from .forecasts import reaching
from .splits import SPLITS, and_copies, complete_split, hidden_nodes, one_of_each, split_of_groups

_NO_NODES = np.empty(0, np.int64)


@dataclass(frozen=True)
class Targets:
    """The fields of `Graph` that have these names."""

    y: Array
    head: Head
    train: Array
    val: Array
    test: Array
    hidden: Array
    notes: tuple[str, ...] = ()
    strange_labels: Array = field(default_factory=lambda: _NO_NODES)


def split_targets(
    y: Array,
    head: Head,
    given: Mapping[str, Array],
    seed: int,
    fold: int | None = None,
    times: Array | None = None,
    hide_all: bool = False,
    copies: Array | None = None,
    tested: bool = True,
    unused: Array = _NO_NODES,
    window_ends: Array | None = None,
) -> Targets:
    """Complete the `given` split, and fit `head` to the training and validation labels alone.

    With no `fold` nothing is hidden. With `hide_all` or `times`, every test node is.
    `copies` are as in `Graph`. Unless `tested`, every label outside a given test split teaches.
    The labels of the nodes `unused` stay in `y`, and are in no split. Nor are those of forecasts,
    which have `window_ends`, whose windows overlap a test node's.
    """
    if not tested:
        given = {name: nodes for name, nodes in given.items() if name != "train"}
    known = head.known(y)
    strata = head.strata(y).copy()
    known[unused], strata[unused] = False, -1
    notes = []

    def split(parts: Mapping[str, Array]) -> tuple[dict[str, Array], list[Array]]:
        labelled = {name: nodes[known[nodes]] for name, nodes in parts.items()}
        if copies is None:
            splits = complete_split(strata, labelled, seed, times, tested)
        else:
            splits = split_of_groups(strata, labelled, seed, times, copies, tested)
        return labelled, [splits[name] for name in SPLITS]

    labelled, (train, val, test) = split(given)
    if window_ends is not None and times is not None:
        overlapping = reaching(np.r_[train, val], test, times, window_ends)
        known[overlapping], strata[overlapping] = False, -1
        if len(overlapping):
            labelled, (train, val, test) = split({"test": test, **given})
            notes.append(
                f"The windows of {len(overlapping):,} labels overlap those of the test rows. The "
                "memory hears them once they are known, but they are neither learned nor tested."
            )
    if len(teaching := np.r_[train, val]):
        y, head = head.fit(y, teaching)
    hidden, testable = _NO_NODES, given.get("test", test)
    if copies is not None:
        testable = np.setdiff1d(
            one_of_each(testable, copies), and_copies(np.r_[train, val], copies)
        )
    if fold is not None:
        all_hidden = hide_all or times is not None
        hidden = testable if all_hidden else to_hide(y, head, train, testable, fold)
        if times is not None and len(hidden) and len(teaching):
            # Unlabelled rows among the test rows would hear a history with holes in it.
            start = max(times[hidden].min(), np.nextafter(times[teaching].max(), np.inf))
            hidden = np.union1d(hidden, np.flatnonzero(times >= start))
        hidden = and_copies(hidden, copies)
    if parted := sum(
        np.isin(n, np.r_[train, val, test], invert=True).sum() for n in labelled.values()
    ):
        notes.append(
            f"The given split parts rows from their copies. Each group stays in one part, and its "
            f"{parted:,} labels in other parts are neither learned nor tested."
        )
    if lost := int((~head.known(y)[test]).sum()):
        notes.append(
            f"{lost:,} test nodes have a class that no training label has. The student cannot "
            "give it, and the figures leave those nodes out."
        )
    return Targets(y, head, train, val, test[head.known(y)[test]], hidden, tuple(notes))


def to_hide(y: Array, head: Head, train: Array, test: Array, fold: int) -> Array:
    return hidden_nodes(test, fold, head.class_shares(y[train]), len(y))


def known_targets(y: Array, head: Head, given: Mapping[str, Array], unused: Array) -> Targets:
    """For a trained head: labels outside a `given` test split are known, and nothing is hidden.

    The labels of the nodes `unused` stay in `y`, and are in no split.
    """
    notes, strange = [], _NO_NODES
    if (new := head.strange(y)).any():
        notes.append(
            f"{new.sum():,} nodes have a class that the student lacks, so count as unlabelled."
        )
        y, strange = np.where(new, -1, y), np.flatnonzero(new)
    known = np.setdiff1d(np.flatnonzero(head.known(y)), unused)
    val, test = (np.intersect1d(given.get(split, _NO_NODES), known) for split in ("val", "test"))
    train = np.setdiff1d(known, np.r_[val, test])
    return Targets(y, head, train, val, test, _NO_NODES, (*notes,), strange)
