"""scikit-learn estimators over `rkd.distill.fit`. Only fitting imports torch."""

import inspect
import warnings
from dataclasses import fields, make_dataclass, replace
from typing import Any, Self, cast

import numpy as np

from .base.arrays import Array
from .base.errors import RkdError, needing

with needing("train"):
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import (
        check_array,
        check_consistent_length,
        check_is_fitted,
        column_or_1d,
        validate_data,
    )

    from .data.tables.frames import is_frame, table_of
    from .data.tables.splits import SPLIT_COLUMNS
    from .data.tables.table import Table, plain_name

from .distill import fit
from .runtime.predictor import is_table
from .runtime.student import Student
from .student.head import Classes, Regression
from .training.settings import Settings, check_choice

__all__ = ["StudentClassifier", "StudentRegressor"]

_SETTLED_BY_Y = "task", "unlabelled", "label_case", "teacher_logits"
_NAME_COLUMNS = "_column", "label_time", "link", "categorical", "text", "ignore"
"""The endings of the keywords whose values are columns."""
_WEIGHTS = "sample_weight"
_FEATURES = {"accept_sparse": "csr", "dtype": (np.float32, np.float64)}


def _constructor() -> Any:
    """With the keywords of `fit` by name, since scikit-learn reads them from the signature."""
    own = inspect.signature(fit).parameters.values()
    defaults = {field.name: field.default for field in fields(Settings)}
    defaults |= {one.name: one.default for one in own if one.kind is one.KEYWORD_ONLY}
    kept = [(name, Any, value) for name, value in defaults.items() if name not in _SETTLED_BY_Y]
    return make_dataclass("Keywords", kept, kw_only=True).__init__  # type: ignore[misc]


class _StudentEstimator(BaseEstimator):  # type: ignore[misc]
    __init__ = _constructor()
    student_: Student

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _targets(self, y: Any, dtype: Any = None) -> Array:
        if y is None:
            raise RkdError(
                f"{type(self).__name__} requires y to be passed, but the target y is None."
            )
        y = column_or_1d(y, warn=True)
        checked: Array = check_array(y, ensure_2d=False, dtype=dtype, input_name="y")
        return checked

    def _student(self, X: Any, y: Array, sample_weight: Any, **told: Any) -> Student:
        """`y` `[rows]` holds numbers, or each class's place. `told` overrules the keywords."""
        settings, weights = self.get_params(deep=False) | told, {}
        named = _names_in(settings)
        if sample_weight is not None:
            if settings["weight_column"] is not None:
                raise RkdError("Give sample_weight or weight_column, not both.")
            settings["weight_column"] = _WEIGHTS
            weights[_WEIGHTS] = _checked_weights(sample_weight, len(y))
        if not is_frame(X):
            if unknown := named - {Settings.id_column, plain_name(settings["label_column"])}:
                raise RkdError(f"X is no data frame, so it has no column {min(unknown)!r}.")
            x = validate_data(self, X, ensure_min_samples=2, **_FEATURES)
            check_consistent_length(x, y)
            no_edges = np.empty((2, 0), np.int64)
            return fit({"x": x, "y": y, "edge_index": no_edges, **weights}, **settings)
        table = self._table(X, named)
        student = fit(_with(table, {str(settings["label_column"]): y, **weights}), **settings)
        _warn_of_left_out(table, student, named)
        return student

    def _table(self, frame: Any, named: set[str]) -> Table:
        """As everywhere in scikit-learn, a pandas index is no feature. A keyword may name it."""
        table = table_of(frame)
        names = list(frame.columns if hasattr(type(frame), "iloc") else table.columns)
        self._columns, self.n_features_in_ = list(map(str, names)), len(names)
        self.__dict__.pop("feature_names_in_", None)
        if all(isinstance(name, str) for name in names):
            self.feature_names_in_ = np.array(names, object)
        wanted = named | set(map(plain_name, names))
        columns = {n: cells for n, cells in table.columns.items() if plain_name(n) in wanted}
        return replace(table, source="X", columns=columns)

    def _rows(self, X: Any) -> Any:
        """A student of a frame finds columns by name, so an array's get the names of those."""
        check_is_fitted(self, "student_")
        if self.student_.encoding is None:
            return validate_data(self, X, reset=False, **_FEATURES)
        if is_frame(X) or is_table(X):
            return X
        cells = X if isinstance(X, np.ndarray) else np.array(X, object)
        cells = validate_data(self, cells, reset=False, dtype=None, ensure_all_finite=False)
        return [dict(zip(self._columns, row, strict=True)) for row in cells.tolist()]


class StudentClassifier(ClassifierMixin, _StudentEstimator):  # type: ignore[misc]
    """A student that chooses one class a row, with the keywords of `rkd.distill.distill`.

    `X` is a data frame of raw columns, or an array or sparse matrix of finite features. Once it is
    fitted, `student_` is the student, which can be saved, exported and served.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        check_classification_targets(y := self._targets(y))
        classes, places = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise RkdError(f"y has only one class, {classes[0]}.")
        names = [n.item() if isinstance(n, np.generic) else n for n in classes]
        positive = self._place_of_positive(names)
        # The student learns places, because a table's reader would take a class `NA` for a gap.
        student = self._student(X, places, sample_weight, task=Classes.task, positive=positive)
        self.classes_, self._learned = classes, np.array(student.classes, np.int64)
        self.student_ = _renamed(student, [names[place] for place in self._learned])
        return self

    def _place_of_positive(self, names: list[Any]) -> int | None:
        if self.positive is None:
            return None
        if self.positive in names:
            return names.index(self.positive)
        check_choice("class", str(self.positive), texts := list(map(str, names)))
        return texts.index(str(self.positive))

    def predict_proba(self, X: Any) -> Array:
        """float32 `[rows, classes]`, in the order of `classes_`. A class of no weight gets 0."""
        rows = self._rows(X)
        learned = self.student_.predict_proba(rows)
        chances = np.zeros((len(learned), len(self.classes_)), np.float32)
        chances[:, self._learned] = learned
        return chances

    def predict(self, X: Any) -> Array:
        """The likeliest class, or of two classes the one that the student's threshold gives."""
        rows = self._rows(X)
        decided = self.student_.head.decide(self.student_.predict_proba(rows))
        chosen: Array = self.classes_[self._learned[decided]]
        return chosen


class StudentRegressor(RegressorMixin, _StudentEstimator):  # type: ignore[misc]
    """A student that predicts one number a row. It is otherwise as `StudentClassifier`."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        y = self._targets(y, np.float64)
        self.student_ = self._student(X, y, sample_weight, task=Regression.task)
        return self

    def predict(self, X: Any) -> Array:
        rows = self._rows(X)
        numbers: Array = self.student_.predict(rows)
        return numbers


def _checked_weights(given: Any, rows: int) -> Array:
    weights: Array = check_array(
        np.full(rows, given) if np.isscalar(given) else given,
        ensure_2d=False,
        dtype=np.float64,
        ensure_non_negative=True,
        input_name=_WEIGHTS,
    )
    if weights.shape != (rows,):
        raise RkdError(f"{_WEIGHTS} has shape {list(weights.shape)}; it needs [{rows}].")
    if not weights.any():
        raise RkdError(f"Every {_WEIGHTS} is zero.")
    return weights


def _names_in(settings: dict[str, Any]) -> set[str]:
    """The plain names of the columns that the keywords may mention, as in `link="payer,payee"`."""
    given = (value for name, value in settings.items() if name.endswith(_NAME_COLUMNS))
    texts = [str(one) for value in given if value is not None for one in np.ravel(value)]
    return {plain_name(part) for text in texts for part in (text, *text.split(","))}


def _with(table: Table, added: dict[str, Array]) -> Table:
    """With the labels and weights, and with no split of its own, which would hold rows back."""
    for name, cells in added.items():
        if name in table:
            raise RkdError(f"X has a column {table.written(name)!r}; drop it or rename it.")
        if len(cells) != table.rows:
            raise RkdError(f"X has {table.rows:,} rows, and y has {len(cells):,}.")
    blank = {table.names[name]: [""] * table.rows for name in SPLIT_COLUMNS if name in table}
    return replace(table, columns={**table.columns, **blank, **added})


def _warn_of_left_out(table: Table, student: Student, named: set[str]) -> None:
    """A run's report would say so, and an estimator has none."""
    assert student.encoding is not None
    used = named | {plain_name(column.name) for column in student.encoding.columns}
    if left_out := [table.written(name) for name in table.names if name not in used]:
        warnings.warn(
            f"The student leaves out the columns {left_out}: they are empty, all different, of a "
            "type that it cannot read, or named as a split or a label. Name them in ignore= to "
            "accept that, or in text=, link= or categorical= to say what they are.",
            stacklevel=4,
        )


def _renamed(student: Student, names: list[Any]) -> Student:
    head = replace(cast(Classes, student.head), names=names)
    return Student(replace(student.network, head=head), student.profile, memory=student.memory)
