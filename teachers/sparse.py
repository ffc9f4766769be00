"""A CSR matrix whose product with a tensor is fast and differentiable on any device."""

from __future__ import annotations

import warnings
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor
from torch.nn import functional

from rkd.base.arrays import Csr, Matrix


class Pattern:
    """Where a matrix's non-zeros are. Matrices that differ only in values share one."""

    def __init__(self, matrix: Csr, device: torch.device) -> None:
        self.matrix = matrix
        self.device = device
        self.indptr = torch.from_numpy(matrix.indptr).to(device)
        self.indices = torch.from_numpy(matrix.indices).to(device)

    @cached_property
    def rows(self) -> Tensor:
        """The row of each non-zero, `[nnz]`."""
        return torch.repeat_interleave(self.indptr.diff().long())

    @cached_property
    def transposed(self) -> tuple[Pattern, Tensor]:
        """The transpose's pattern, and the order in which it lists this one's values."""
        matrix = self.matrix
        positions = np.arange(matrix.nnz, dtype=matrix.indices.dtype)
        flipped = sp.csr_array((positions, matrix.indices, matrix.indptr), matrix.shape).T.tocsr()
        return Pattern(flipped, self.device), torch.from_numpy(flipped.data).to(self.device)

    def multiply(self, values: Tensor, dense: Tensor) -> Tensor:
        # embedding_bag is a vectorised CSR product, several times faster than torch.sparse.mm.
        return functional.embedding_bag(
            self.indices,
            dense.detach().contiguous(),
            self.indptr,
            mode="sum",
            per_sample_weights=values.detach(),
            include_last_offset=True,
        )

    def dot_products(self, left: Tensor, right: Tensor) -> Tensor:
        """`left[row] . right[column]` for each non-zero, without the `[nnz, width]` gathers."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sparse (CSR tensor support|invariant checks)")
            parts = self.indptr, self.indices, left.new_zeros(len(self.indices))
            zeros = torch.sparse_csr_tensor(*parts, self.matrix.shape, check_invariants=False)
        products: Tensor = torch.sparse.sampled_addmm(zeros, left, right.contiguous().T).values()
        return products


class Sparse:
    """`[rows, columns]` in CSR form. Gradients reach both the values and the dense factor."""

    def __init__(self, pattern: Pattern, values: Tensor) -> None:
        self.pattern = pattern
        self.values = values
        self.shape: tuple[int, int] = pattern.matrix.shape

    @classmethod
    def of(cls, matrix: Csr, device: torch.device) -> Sparse:
        values = torch.from_numpy(matrix.data).to(device, torch.float32)
        return cls(Pattern(matrix, device), values)

    @property
    def device(self) -> torch.device:
        return self.pattern.device

    @cached_property
    def transposed_values(self) -> Tensor:
        return self.values.detach().index_select(0, self.pattern.transposed[1])

    def with_values(self, values: Tensor) -> Sparse:
        return Sparse(self.pattern, values)

    def first_rows(self, count: int) -> Sparse:
        pattern = Pattern(self.pattern.matrix[:count], self.device)
        return Sparse(pattern, self.values[: len(pattern.indices)])

    def __matmul__(self, dense: Tensor) -> Tensor:
        product: Tensor = _Product.apply(self.values, dense, self)  # type: ignore[no-untyped-call]
        return product


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, dense: Tensor, matrix: Sparse) -> Tensor:
        ctx.matrix = matrix
        if ctx.needs_input_grad[0]:
            ctx.save_for_backward(dense)
        return matrix.pattern.multiply(values, dense)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        grad, matrix = grads[0].contiguous(), ctx.matrix
        pattern = matrix.pattern
        values_grad = dense_grad = None
        if ctx.needs_input_grad[0]:
            values_grad = pattern.dot_products(grad, ctx.saved_tensors[0])
        if ctx.needs_input_grad[1]:
            dense_grad = pattern.transposed[0].multiply(matrix.transposed_values, grad)
        return values_grad, dense_grad, None


Features: TypeAlias = Tensor | Sparse


def as_features(matrix: Matrix, device: torch.device) -> Features:
    if sp.issparse(matrix):
        return Sparse.of(matrix, device)
    return torch.from_numpy(np.require(matrix, np.float32, ["C", "W"])).to(device)


def first_rows(x: Features, count: int) -> Features:
    if x.shape[0] == count:
        return x
    return x.first_rows(count) if isinstance(x, Sparse) else x[:count]


def scale_rows(x: Features, factors: Tensor) -> Features:
    """Multiply row `i` by `factors[i]`."""
    if isinstance(x, Sparse):
        return x.with_values(x.values * factors.index_select(0, x.pattern.rows))
    return x * factors[:, None]


def linear(x: Features, layer: Any) -> Tensor:
    """Apply a torch or PyG `Linear` to dense or sparse rows."""
    if isinstance(x, Tensor):
        return functional.linear(x, layer.weight, layer.bias)
    product: Tensor = x @ layer.weight.T
    return product if layer.bias is None else product.add_(layer.bias)


def store_by_input(module: torch.nn.Module) -> None:
    """Lay weights out so that a sparse product reads them without a transposing copy."""
    for parameter in module.parameters():
        if parameter.dim() == 2:
            parameter.data = parameter.data.T.contiguous().T
