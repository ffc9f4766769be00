"""A run's settings: defaults, then a TOML file, then flags. Importing this is cheap."""

import difflib
import math
from dataclasses import dataclass, fields
from types import NoneType
from typing import Any, Literal, Self, get_args, get_origin

from rkd.base.errors import RkdError
from rkd.data.options import DataOptions


@dataclass(frozen=True, kw_only=True)
class Common(DataOptions):
    """What pretraining and distilling share."""

    seed: int = 0
    """Seeds the weights, the batches and any split that the data lacks."""
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """Where to train."""
    teacher: str = "auto"
    """auto, gcn, sage, gat, appnp, sgc, sampled-sage, cluster-gcn or graphsaint."""
    effort: float = 1.0
    """Scales how long each model trains, and above 1, how many rows of a large table it learns."""
    recipe: Literal["default", "paper"] = "default"
    """`paper` follows the method's own paper."""

    @property
    def most_rows(self) -> int:
        return round(super().most_rows * max(self.effort, 1))

    def __post_init__(self) -> None:
        for field in fields(self):
            if not _fits(value := getattr(self, field.name), field.type):
                wanted = (
                    getattr(field.type, "__name__", "")
                    if isinstance(field.type, type)
                    else field.type
                )
                raise RkdError(
                    f"{field.name} cannot be {value!r}; "
                    f"it takes {str(wanted).replace('typing.', '')}."
                )
        bounds = {
            "seed": (0, 2**63),
            "layers": (1, 16),
            "hidden": (1, 8192),
            "fold": (0, 4),
            "effort": (0.001, 1000),
        }
        for name, (low, high) in bounds.items():
            if (value := getattr(self, name, None)) is not None and not low <= value <= high:
                raise RkdError(f"{name} must be from {low} to {high}, not {value}.")

    @classmethod
    def of(cls, values: dict[str, Any]) -> Self:
        names = [field.name for field in fields(cls)]
        for name in values:
            check_choice("setting", name, names)
        values = {k: tuple(v) if isinstance(v, list) else v for k, v in values.items()}
        return cls(**values)


@dataclass(frozen=True, kw_only=True)
class Settings(Common):
    init: str | None = None
    """Pretrain the teacher by graphmae2, graphmae, s2gae, perturbgcl or gpa, or start it from
    the folder that `rkd pretrain` wrote."""
    method: str = "rkd"
    """rkd, glnn, entropy, cluster, reweight, mlp, or the ablations rkd-iso and rkd-rand."""
    student: Literal["mlp", "context"] = "mlp"
    """A context student also takes neighbour ids, and stores a vector for each known node."""
    layers: int | None = None
    """The student's weight matrices. By default 2, or 3 for dense features or a large graph."""
    hidden: int | None = None
    """The student's width. By default 256, or the teacher's in the paper recipe."""
    refit: bool = True
    """Once everything is chosen, teachers and student learn the validation labels too. Without,
    these still choose models and fit the refinement, the policy and the calibration."""
    setting: Literal["transductive", "inductive"] | None = None
    """Inductive hides a fifth of the test nodes; the default, except in the paper recipe."""
    fold: int = 0
    """Which fifth to hide, 0 to 4."""
    positive: str | None = None
    """Of two classes, the one to flag. By default the rarer."""
    aim: str | None = None
    """What the threshold is chosen for: f1, precision=0.9, recall=0.8, fpr=0.01, share=0.02,
    alerts=50 (a day), or the least cost."""
    review_cost: float | None = None
    """What flagging one row costs, in the units of --loss-column."""
    report_by: str | None = None
    """Also report the scores for each value of this column."""

    @property
    def context(self) -> bool:
        return self.student == "context" or bool(self.link)

    @property
    def hidden_fold(self) -> int | None:
        inductive = self.setting == "inductive" if self.setting else self.recipe == "default"
        return self.fold if inductive else None

    def epochs(self, usual: int) -> int:
        return math.ceil(usual * self.effort)


def _fits(value: Any, kind: Any) -> bool:
    if get_origin(kind) is Literal:
        return value in get_args(kind)
    if get_origin(kind) is tuple:
        return isinstance(value, tuple) and all(isinstance(item, str) for item in value)
    if get_args(kind):
        return any(_fits(value, option) for option in get_args(kind))
    return (
        value is None
        if kind is NoneType
        else type(value) is kind or (kind, type(value)) == (float, int)
    )


def check_choice(what: str, value: str, choices: Any) -> None:
    if value not in choices:
        close = difflib.get_close_matches(value, list(choices), 1)
        hint = f"Did you mean {close[0]}?" if close else f"Choose from {', '.join(choices)}."
        raise RkdError(f"There is no {what} {value!r}. {hint}")
