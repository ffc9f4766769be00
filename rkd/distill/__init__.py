"""Training: `from rkd.distill import distill`."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rkd.base.errors import needing
from rkd.training.settings import Settings

if TYPE_CHECKING:
    from rkd.runtime.student import Student

__all__ = ["distill", "fit"]


def distill(
    data: Any,
    out: str | os.PathLike[str] | None = None,
    *,
    teacher_logits: Any = None,
    overwrite: bool = False,
    progress: bool = True,
    **settings: Any,
) -> Student:
    """Train a student, with its measurements in `student.report`, and save the run to `out`.

    `data` is a PyG `Data` or anything that `--data` takes, and `settings` are the flags of
    `rkd distill` with underscores. `teacher_logits` `[nodes, classes]` replaces the teacher by
    one that you trained on the training labels.
    """
    with needing("train"):
        from .run import run

    folder = None if out is None else Path(out)
    return run(
        _with_tables(data, settings),
        folder,
        _settings(settings),
        teacher_logits,
        overwrite,
        progress,
    )


def fit(
    data: Any, *, teacher_logits: Any = None, progress: bool = False, **settings: Any
) -> Student:
    """Train a student as `distill` does, on every labelled row. Nothing is measured or written."""
    with needing("train"):
        from .run import fit_only

    return fit_only(_with_tables(data, settings), _settings(settings), teacher_logits, progress)


def _with_tables(data: Any, settings: dict[str, Any]) -> Any:
    """Other tables that are given by name, as frames must be, move from `settings` to the data."""
    from rkd.data.tables.frames import is_columns

    named = {
        key: one for key in ("events", "lookup") if isinstance(one := settings.get(key), Mapping)
    }
    settings |= {key: tuple(map(str, tables)) for key, tables in named.items()}
    is_graph = isinstance(data, Mapping) and not is_columns(data)
    return ({**data} if is_graph else {"nodes": data}) | named if named else data


def _settings(given: dict[str, Any]) -> Settings:
    kinds = {field.name: field.type for field in fields(Settings)}
    return Settings.of({name: _as_flag(value, kinds.get(name)) for name, value in given.items()})


def _as_flag(value: Any, kind: Any) -> Any:
    """In Python a number may name a column or a class, and a grid search gives NumPy's values."""
    value = value.tolist() if hasattr(value, "tolist") else value
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    if kind == tuple[str, ...] and isinstance(value, str | list | tuple):
        return (value,) if isinstance(value, str) else tuple(_as_flag(one, str) for one in value)
    return str(value) if kind in (str, str | None) and isinstance(value, int | float) else value
