"""The geometry of the page's charts. The template draws them: a plotting library is slow to import.

Places are percentages of the plot, so that a chart takes any width and its text keeps its size.
"""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from rkd.base.arrays import Array

_TICKS = 5
_ROUND_STEPS = (1, 2, 2.5, 5, 10)
_MOST_POINTS = 300
_SUFFIXES = ((1e9, "B"), (1e6, "M"), (1e3, "k"))


@dataclass(frozen=True)
class Series:
    """`points` are pairs of x and y. `style` is a class in the page's style sheet."""

    points: Any
    style: str = "student"
    shape: Literal["line", "dots", "both", "area"] = "line"
    label: str = ""


@dataclass(frozen=True)
class Axis:
    title: str
    low: float
    high: float
    ticks: list[tuple[float, str]]
    """Each one's place and text."""

    @classmethod
    def around(cls, title: str, values: Array, percent: bool) -> "Axis":
        """From the round number below the values to the round number above."""
        low, high = float(values.min()), float(values.max())
        rough = ((high - low) or abs(high) or 1) / _TICKS
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(size * power for size in _ROUND_STEPS if size * power >= rough * (1 - 1e-9))
        first = math.floor(low / step + 1e-9)
        marks = step * np.arange(first, max(math.ceil(high / step - 1e-9), first + 1) + 1)
        texts = [f"{100 * mark:.6g}%" if percent else _short(mark, step) for mark in marks]
        places = np.linspace(0, 100, len(marks)).round(2).tolist()
        return cls(title, marks[0], marks[-1], list(zip(places, texts, strict=True)))

    def places(self, values: Array) -> Array:
        return np.asarray(100 * (values - self.low) / (self.high - self.low)).round(2)


def _short(mark: float, step: float) -> str:
    size, suffix = next((pair for pair in _SUFFIXES if 2 * step >= pair[0] and mark), (1, ""))
    return f"{mark / size + 0.0:.10g}{suffix}"


@dataclass(frozen=True)
class Chart:
    """The points of `series` are places, from the left and from the top."""

    title: str
    x: Axis
    y: Axis
    series: list[Series]


def chart(title: str, x_title: str, y_title: str, *series: Series, percent: str = "") -> Chart:
    """`percent` names the axes that show shares: `x`, `y` or `xy`."""
    points = [np.array(one.points, float)[:, :2] for one in series]
    points = [part[:: math.ceil(len(part) / _MOST_POINTS)] for part in points]
    xs, ys = np.concatenate(points).T
    x, y = Axis.around(x_title, xs, "x" in percent), Axis.around(y_title, ys, "y" in percent)
    placed = [
        Series(
            np.c_[x.places(part[:, 0]), (100 - y.places(part[:, 1])).round(2)].tolist(),
            one.style,
            one.shape,
            one.label,
        )
        for one, part in zip(series, points, strict=True)
    ]
    return Chart(title, x, y, placed)
