"""Training: `from rkd.distill import distill`."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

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
    from .run import run

    folder = None if out is None else Path(out)
    return run(data, folder, _settings(settings), teacher_logits, overwrite, progress)


def fit(
    data: Any, *, teacher_logits: Any = None, progress: bool = False, **settings: Any
) -> Student:
    """Train a student as `distill` does, on every labelled row. Nothing is measured or written."""
    from .run import fit_only

    return fit_only(data, _settings(settings), teacher_logits, progress)


def _settings(given: dict[str, Any]) -> Settings:
    return Settings.of(
        {k: os.fspath(v) if isinstance(v, os.PathLike) else v for k, v in given.items()}
    )
