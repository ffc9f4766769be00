"""A GCN teacher and a GLNN student as PyG's examples would train them: the peer for training.

Run as `python stock_pyg.py GRAPH.npz TEACHER_EPOCHS STUDENT_EPOCHS`.
"""

import sys
from collections.abc import Callable

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch_geometric.nn import GCN, MLP


def main(path: str, teacher_epochs: str, student_epochs: str) -> None:
    arrays = np.load(path)
    rows = arrays["x_data"], arrays["x_indices"], arrays["x_indptr"]
    x = torch.from_numpy(sp.csr_array(rows, tuple(arrays["x_shape"])).toarray())
    edge_index, y, train, val = (
        torch.from_numpy(arrays[key]) for key in ("edge_index", "y", "train_mask", "val_mask")
    )

    def fit(
        model: nn.Module, inputs: tuple[Tensor, ...], loss: Callable[[Tensor], Tensor], epochs: int
    ) -> Tensor:
        optimizer, best = torch.optim.Adam(model.parameters(), 0.01, weight_decay=5e-4), (-1.0, x)
        for _ in range(epochs):
            optimizer.zero_grad()
            loss(model.train()(*inputs)).backward()
            optimizer.step()
            with torch.no_grad():
                logits = model.eval()(*inputs)
            best = max(
                best,
                (float((logits[val].argmax(1) == y[val]).float().mean()), logits),
                key=lambda pair: pair[0],
            )
        return best[1]

    classes = int(y.max()) + 1
    teacher = GCN(x.shape[1], 128, 2, classes, dropout=0.5, cached=True)
    soft = fit(
        teacher,
        (x, edge_index),
        lambda out: functional.cross_entropy(out[train], y[train]),
        int(teacher_epochs),
    ).softmax(1)
    student = MLP([x.shape[1], 128, classes], dropout=0.5, norm=None)
    fit(
        student,
        (x,),
        lambda out: functional.kl_div(out.log_softmax(1), soft, reduction="batchmean"),
        int(student_epochs),
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
