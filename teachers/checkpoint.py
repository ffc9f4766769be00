"""A training's state as one safetensors file."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save as serialized
from torch import Tensor, nn

from rkd.base.files import atomic_file

from .adam import Adam


@dataclass
class State:
    losses: list[float] = field(default_factory=list)
    scores: list[tuple[int, float]] = field(default_factory=list)
    best_epoch: int = 0
    best_score: float = 0.0
    finished: bool = False
    best_weights: dict[str, Tensor] = field(default_factory=dict)


def portable(tensors: Mapping[str, Tensor], prefix: str = "") -> dict[str, Tensor]:
    """Contiguous CPU copies, as safetensors needs them."""
    return {prefix + name: t.detach().cpu().contiguous().clone() for name, t in tensors.items()}


def save(path: Path, state: State, model: nn.Module, optimizers: Sequence[Adam]) -> None:
    tensors = portable(model.state_dict(), "model/") | portable(state.best_weights, "best/")
    for number, optimizer in enumerate(optimizers):
        for index, parameter in enumerate(optimizer.parameters):
            tensors |= portable(optimizer.state.get(parameter, {}), f"{number}/{index}/")
    scalars = {name: value for name, value in vars(state).items() if name != "best_weights"}
    with atomic_file(path) as partial:
        partial.write_bytes(serialized(tensors, {"state": json.dumps(scalars)}))


def restore(path: Path, model: nn.Module, optimizers: Sequence[Adam]) -> State:
    """A training whose checkpoint is missing or damaged starts from the beginning."""
    try:
        opened = safe_open(path, "pt")
    except (OSError, SafetensorError):
        return State()
    with opened as file:
        names = file.keys()

        def section(prefix: str) -> dict[str, Tensor]:
            return {
                n.removeprefix(prefix): file.get_tensor(n) for n in names if n.startswith(prefix)
            }

        model.load_state_dict(section("model/"))
        for number, optimizer in enumerate(optimizers):
            for index, parameter in enumerate(optimizer.parameters):
                for name, value in section(f"{number}/{index}/").items():
                    # The fused Adam walks memory, so moments need their parameter's layout.
                    like = parameter.detach().clone() if name != "step" else value.clone()
                    optimizer.state[parameter][name] = like.copy_(value).to(parameter.device)
        return State(**json.loads(file.metadata()["state"]), best_weights=section("best/"))
