"""The columns of weights and losses, which a student remembers so as to be judged alike later."""

from dataclasses import asdict, dataclass
from typing import Any


@dataclass(frozen=True)
class NamedStakes:
    weight_column: str | None = None
    loss_column: str | None = None
    review_cost: float | None = None

    def kept_in(self, profile: dict[str, Any]) -> dict[str, Any]:
        named = {key: value for key, value in asdict(self).items() if value is not None}
        return profile | {"stakes": named}
