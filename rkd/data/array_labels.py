"""The array `y`: what kind of target it holds, and each node's label."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from rkd.base.arrays import Array
from rkd.base.errors import RkdError
from rkd.base.limits import check_limit
from rkd.student.head import Classes, Head, Labels, Regression

from .options import DataOptions
from .tables.labels import fit_labels
from .tables.table import Table


def fit_array_labels(name: str, y: Any, count: int, options: DataOptions) -> tuple[Array, Head]:
    """`y` in a head's form, with a head that has every class in it."""
    task = options.task
    if y is None:
        return Classes([]).no_labels(count), Classes([])
    y = np.asarray(y)
    several = y.ndim == 2 and y.shape[1] > 1
    if y.ndim not in (1, 2) or len(y) != count or (task and several != (task == Labels.task)):
        wanted = "a row of 0 and 1" if task == Labels.task else "one label"
        raise RkdError(
            f"{name}: y must hold {wanted} for each of {count} nodes, not shape {list(y.shape)}."
        )
    if y.dtype.kind not in "biuf":
        if several or task == Regression.task:
            raise RkdError(f"{name}: y must hold numbers, not {y.dtype}.")
        table = Table(name, {"y": y.ravel().tolist()}, count)
        return fit_labels(table, replace(options, label_column="y"))
    if several:
        return _label_sets(name, y)
    kind, y = bool if y.dtype.kind == "b" else int, y.ravel().astype(np.float64)
    if task == Regression.task and not np.isinf(y).any():
        return y, Regression()
    y = np.where(np.isnan(y), -1, y)
    if len(bad := y[(y < -1) | (y != np.floor(y)) | np.isinf(y)]):
        raise RkdError(
            f"{name}: y holds {bad[0]}; use class numbers, and -1 for no label, or pass "
            "--task regression for finite numbers."
        )
    present = np.unique(y[y >= 0])
    check_limit("classes", len(present), name)
    return np.where(y >= 0, np.searchsorted(present, y), -1), Classes(list(map(kind, present)))


def _label_sets(name: str, y: Array) -> tuple[Array, Head]:
    check_limit("classes", y.shape[1], name)
    y = np.where(y == -1, np.nan, y).astype(np.float32)
    if not (np.isin(y, (0, 1)).all(axis=1) | np.isnan(y).all(axis=1)).all():
        raise RkdError(f"{name}: each row of y must be 0s and 1s, or all NaN for no labels.")
    return y, Labels(list(range(y.shape[1])))


def read_array_labels(name: str, y: Any, count: int, trained: Head) -> Array:
    """For a trained head. A class that it lacks is number `trained.width`."""
    told: dict[str, Any] = {"task": trained.task, "unlabelled": ("",), "label_case": "keep"}
    found, head = fit_array_labels(name, y, count, DataOptions(**told))
    if not head.width:
        return trained.no_labels(len(found))
    return _AS_TRAINED[type(trained)](found, head, trained)


def _renumbered(y: Array, head: Classes, trained: Classes) -> Array:
    places = map(trained.place, head.names)
    return np.array([*(trained.width if place < 0 else place for place in places), -1])[y]


def _trained_columns(y: Array, head: Labels, trained: Labels) -> Array:
    if int(trained.names[-1]) >= head.width:
        raise RkdError(f"y has {head.width} labels, fewer than this student was trained on.")
    return y[:, np.array(trained.names)]


_AS_TRAINED: dict[type, Callable[[Array, Any, Any], Array]] = {
    Classes: _renumbered,
    Labels: _trained_columns,
    Regression: lambda y, head, trained: y,
}
"""From `y` in the form of the head that it gave, to the form of a trained one."""
