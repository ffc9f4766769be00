"""How a table's columns become the student's features."""

from dataclasses import asdict, dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class Column:
    """One input column, and the `width` features that it fills.

    number: its value, or `fill` where missing, then if `width` is 2 a flag for missing.
    vector: a list of `width` numbers; a missing list is `fill`.
    category: one-hot over `values`, where "" stands for missing; an unseen value is all zeros.
    tokens: a set of `values`, or with no `values` of the whole numbers below `width`.
    """

    name: str
    kind: Literal["number", "vector", "category", "tokens"]
    width: int
    fill: list[float] = field(default_factory=list)
    values: list[str] = field(default_factory=list)
    had_gaps: bool = False


@dataclass(frozen=True)
class Encoding:
    id_column: str
    columns: list[Column]

    @property
    def width(self) -> int:
        return sum(column.width for column in self.columns)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Encoding":
        return cls(stored["id_column"], [Column(**column) for column in stored["columns"]])
