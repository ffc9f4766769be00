"""The columns of weights and losses, which a student remembers so as to be judged alike later."""

from dataclasses import asdict, dataclass
from typing import Any

from rkd.data.tables.table import Table


@dataclass(frozen=True)
class NamedStakes:
    """None is left unsaid, and an empty name says that there is no such column."""

    weight_column: str | None = None
    loss_column: str | None = None
    review_cost: float | None = None

    @classmethod
    def of(cls, profile: dict[str, Any]) -> "NamedStakes":
        return cls(**profile.get("stakes", {}))

    def or_else(self, trained: "NamedStakes", table: Table | None) -> "NamedStakes":
        """What is unsaid is as in training, if the table has that column."""

        def column(told: str | None, before: str | None) -> str | None:
            return before if told is None and before and table and before in table else told or None

        losses = column(self.loss_column, trained.loss_column)
        cost = trained.review_cost if losses and self.review_cost is None else self.review_cost
        return NamedStakes(column(self.weight_column, trained.weight_column), losses, cost)

    def kept_in(self, profile: dict[str, Any]) -> dict[str, Any]:
        named = {key: value for key, value in asdict(self).items() if value is not None}
        return profile | {"stakes": named}
