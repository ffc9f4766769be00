"""Training a teacher on the leading components of wide rows, which costs a third as much."""

from dataclasses import dataclass

import numpy as np
import torch

from rkd.base.arrays import Array, Csr

from .encoder import Encoder

_COMPONENTS, _MOST_FIT_ROWS = 64, 4096
_LEVELLED = 3
"""So many leading components are shrunk to the size of the next. The first is little more than the
mean row, and would drown the others."""


@dataclass(frozen=True)
class Projection:
    """`x` `[nodes, components]` is the rows, scaled to unit length, times `basis`."""

    basis: Array
    x: Array

    @classmethod
    def of(cls, x: Csr) -> "Projection":
        from sklearn.preprocessing import normalize
        from sklearn.utils.extmath import randomized_svd

        x = normalize(x)
        sample = x[:: -(-x.shape[0] // _MOST_FIT_ROWS)].toarray()
        _, sizes, directions = randomized_svd(sample, _COMPONENTS, random_state=0)
        basis = directions.T * np.minimum(1, sizes[_LEVELLED] / sizes.clip(1e-12))
        return cls(basis, x @ basis)

    def widened(self, model: Encoder) -> Encoder:
        """The same function of the rows themselves: the basis goes into the first weights."""
        wide = Encoder(model.architecture, len(self.basis), model.num_classes).to(model.device)
        basis = torch.from_numpy(self.basis).to(model.device)
        for new, old in zip(wide.parameters(), model.parameters(), strict=True):
            new.data.copy_(old.data if new.shape == old.shape else old.data @ basis.T)
        return wide.eval()
