"""Samplers over one CSR graph, in Numba, so that they need no compiled PyG extra."""

from collections.abc import Sequence

import numpy as np
import scipy.sparse as sp

from rkd.base.arrays import Array, Csr
from rkd.base.jit import compiled


@compiled
def _expand(
    indptr: Array, indices: Array, targets: Array, fanout: int, grow: bool, local: Array, seed: int
) -> tuple[Array, Array, Array, Array]:
    """Up to `fanout` edges into each target, renumbered; without `grow`, only among the targets.

    `local` is scratch space: all -1 before and after.
    """
    np.random.seed(seed)
    most = 0
    for node in targets:
        most += min(fanout, indptr[node + 1] - indptr[node])
    offsets, columns = np.zeros(len(targets) + 1, np.int32), np.empty(most, np.int32)
    edges, nodes = np.empty(most, np.int64), np.empty(len(targets) + most * grow, np.int64)
    known, found = len(targets), 0
    for row, node in enumerate(targets):
        local[node], nodes[row] = row, node
    for row, node in enumerate(targets):
        start, degree = indptr[node], indptr[node + 1] - indptr[node]
        taken = min(fanout, degree)
        # Systematic sampling: no repeats, and each neighbour equally likely.
        phase = np.random.randint(degree) if taken < degree else 0
        for pick in range(taken):
            edge = start + ((pick * np.int64(degree) + phase) // taken if taken < degree else pick)
            other = indices[edge]
            if local[other] < 0 and grow:
                local[other], nodes[known] = known, other
                known += 1
            if local[other] >= 0:
                columns[found], edges[found] = local[other], edge
                found += 1
        offsets[row + 1] = found
    for node in nodes[:known]:
        local[node] = -1
    return offsets, columns[:found], edges[:found], nodes[:known]


@compiled
def _push(
    indptr: Array, indices: Array, seeds: Array, alpha: float, tolerance: float, size: int
) -> tuple[Array, Array]:
    nodes, scores = np.full((len(seeds), size), -1), np.zeros((len(seeds), size))
    estimate, residual = np.zeros(len(indptr) - 1), np.zeros(len(indptr) - 1)
    for row, seed in enumerate(seeds):
        residual[seed] = 1.0
        queue, touched, head = [np.int64(seed)], [np.int64(seed)], 0
        while head < len(queue):
            node = queue[head]
            head += 1
            mass, degree = residual[node], indptr[node + 1] - indptr[node]
            estimate[node] += alpha * mass if degree else mass
            residual[node] = 0.0
            for other in indices[indptr[node] : indptr[node + 1]]:
                before = residual[other]
                if before == 0 and estimate[other] == 0:
                    touched.append(np.int64(other))
                residual[other] += (1 - alpha) * mass / degree
                if before < tolerance * (indptr[other + 1] - indptr[other]) <= residual[other]:
                    queue.append(np.int64(other))
        ranked = [(-(estimate[node] + alpha * residual[node]), node) for node in touched]
        for place, (score, node) in enumerate(sorted(ranked)[:size]):
            nodes[row, place], scores[row, place] = node, -score
        for node in touched:
            estimate[node] = residual[node] = 0.0
    return nodes, scores


class Sampler:
    """Subgraphs of `matrix`, whose rows are targets. Use each one from a single thread."""

    _ALL = 1 << 40

    def __init__(self, matrix: Csr) -> None:
        self.matrix = matrix
        self._local = np.full(matrix.shape[0], -1, np.int32)

    def _block(
        self, targets: Array, fanout: int, grow: bool, seed: int
    ) -> tuple[Csr, Array, Array]:
        matrix, targets = self.matrix, targets.astype(np.int64, copy=False)
        offsets, columns, edges, nodes = _expand(
            matrix.indptr, matrix.indices, targets, fanout, grow, self._local, seed
        )
        block = sp.csr_array((matrix.data[edges], columns, offsets), (len(targets), len(nodes)))
        return block, nodes, edges

    def neighborhood(
        self, targets: Array, fanouts: Sequence[int | None], rng: np.random.Generator
    ) -> tuple[Array, list[Csr]]:
        """The input nodes and the blocks, outermost first, that answer for distinct `targets`.

        `fanouts[0]` caps the targets' own neighbours; None takes them all.
        """
        blocks = list[Csr]()
        for fanout in fanouts:
            block, targets, _ = self._block(
                targets, fanout or self._ALL, True, int(rng.integers(1 << 31))
            )
            blocks.insert(0, block)
        return targets, blocks

    def induced(self, nodes: Array) -> tuple[Csr, Array]:
        """The edges among distinct `nodes`, and where each of them is in `matrix`."""
        block, _, edges = self._block(nodes, self._ALL, False, 0)
        return block, edges

    def local_clusters(
        self, seeds: Array, size: int, alpha: float = 0.15, tolerance: float = 1e-4
    ) -> tuple[Array, Array]:
        """PPR-Nibble: each seed's top nodes by personalised PageRank, and their scores.

        Both are `[seeds, size]`, padded with -1 and 0. A score is too low by at most `tolerance`
        times its node's degree (Andersen, Chung and Lang 2006).
        """
        matrix = self.matrix
        clusters: tuple[Array, Array] = _push(
            matrix.indptr, matrix.indices, seeds.astype(np.int64), alpha, tolerance, size
        )
        return clusters
