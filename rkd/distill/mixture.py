"""A weighted sum of logits, fitted on held-out rows. It mixes teachers, and it calibrates."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy.optimize import minimize

from rkd.base.arrays import Array
from rkd.student.head import Head

from .examples import Examples

MOST_FIT_ROWS = 30_000
_LARGEST_WEIGHT, _STEPS = 8.0, 30


@dataclass(frozen=True)
class Prior:
    """A normal prior: its centre for the `weights`, and its deviation for them and for the bias."""

    weights: tuple[float, ...] = (1.0,)
    spread: float = 10.0
    bias_spread: float = 0.0
    least_weight: float = 1 / _LARGEST_WEIGHT


@dataclass(frozen=True)
class Mixture:
    """`weights` `[terms]` and `bias` `[width]`. `loss` is the mean on the rows that fitted it.

    Of one term, this is bias-corrected temperature scaling (Alexandari et al. 2020).
    """

    weights: Array
    bias: Array
    loss: float = 0.0

    @classmethod
    def even(cls, terms: int, head: Head) -> "Mixture":
        return cls(np.full(terms, 1 / terms, np.float32), np.zeros(head.width, np.float32))

    @classmethod
    def of_held_out(cls, examples: Examples, rows: Array, terms: Array, prior: Prior) -> "Mixture":
        """Fitted to the labels and weights of these examples."""
        return cls.fitted(
            examples.head, terms, examples.targets[rows], prior, examples.weights[rows]
        )

    @classmethod
    def fitted(
        cls,
        head: Head,
        terms: Array,
        targets: Array,
        prior: Prior,
        row_weights: Array | None = None,
    ) -> "Mixture":
        """To held-out logits `terms` `[terms, rows, width]`, and `targets` `[rows, width]`."""
        some, count = slice(None, None, -(-len(targets) // MOST_FIT_ROWS)), len(terms)
        given, wanted = (torch.from_numpy(np.float64(a)) for a in (terms[:, some], targets[some]))
        shares = torch.ones(len(wanted)) if row_weights is None else torch.tensor(row_weights[some])
        shares = shares.double() / shares.sum()
        # One imagined mistake keeps a small, perfectly answered sample from claiming certainty.
        undecided = torch.from_numpy(head.activate(np.zeros((1, head.width))))
        wanted = wanted.lerp(undecided, 1 / (len(wanted) + 1))
        center = np.r_[prior.weights, np.zeros(head.width)]
        spreads = np.r_[np.full(count, prior.spread), np.full(head.width, prior.bias_spread or 1)]

        def mean_loss(values: torch.Tensor) -> torch.Tensor:
            mixed = torch.tensordot(values[:count], given, 1) + values[count:]
            return head.loss(mixed, wanted) @ shares

        def penalised(values: Array) -> tuple[float, Array]:
            tensor, pull = torch.tensor(values, requires_grad=True), (values - center) / spreads
            loss = mean_loss(tensor) * len(wanted)
            gradient = torch.autograd.grad(loss, tensor)[0].numpy()
            return float(loss.detach()) + pull @ pull / 2, gradient + pull / spreads

        bounds = [(prior.least_weight, _LARGEST_WEIGHT)] * count
        bounds += [(-np.inf, np.inf) if prior.bias_spread else (0.0, 0.0)] * head.width
        best = minimize(penalised, center, jac=True, bounds=bounds, options={"maxiter": _STEPS}).x
        weights, bias = np.split(best.astype(np.float32), [count])
        return cls(weights, bias, float(mean_loss(torch.from_numpy(best))))

    def __call__(self, terms: Array) -> Array:
        """`terms` is `[terms, ..., width]`."""
        return np.asarray(np.tensordot(self.weights, terms, 1) + self.bias, np.float32)
