"""Teachers that train on samples of the graph: neighbour sampling, ClusterGCN and GraphSAINT."""

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from rkd.base.arrays import Array, Csr

from .encoder import Encoder
from .inference import infer
from .loop import Objective
from .operators import averaging, random_neighbors, reweighted
from .partition import partition
from .sampling import Sampler
from .sparse import Sparse, as_features
from .supervised import GnnDesign, Task

_MOST_NODES_TO_SCORE = 50_000
_BATCH_NODES = 12_000
_BATCH_TARGETS = 512
_CLUSTERS_IN_A_BATCH = 64


class Sampled(Objective):
    """A SAGE stack on batches. Large graphs are scored once, at the end, not every epoch."""

    steps_per_epoch = 10

    def __init__(self, model: Encoder, task: Task, teacher: GnnDesign, seed: int) -> None:
        super().__init__()
        self.model, self.task, self.seed = model, task, seed
        self.sampler = Sampler(task.adjacency)
        self.labelled = np.zeros(len(task.y), bool)
        self.labelled[task.train] = True
        self.prepare(teacher.schedule.epochs * self.steps_per_epoch)

    def prepare(self, total_steps: int) -> None:
        pass

    def loss(self, nodes: Array, blocks: list[Csr], weights: Array | None = None) -> Tensor:
        """The loss of the last block's labelled targets: the mean, or a weighted sum."""
        device = self.model.device
        hops = {id(block): Sparse.of(block, device) for block in blocks}
        logits = self.model(
            as_features(self.model.prepared(self.task.x[nodes]), device),
            [hops[id(b)] for b in blocks],
        )
        rows = np.flatnonzero(self.labelled[nodes[: len(logits)]])
        weights = np.full(len(rows), 1 / max(1, len(rows))) if weights is None else weights[rows]
        losses = self.task.losses(logits[torch.from_numpy(rows).to(device)], nodes[rows])
        return losses @ torch.from_numpy(weights).to(device, torch.float32)

    def score(self) -> float | None:
        task = self.task
        if len(task.y) > _MOST_NODES_TO_SCORE or not len(task.val):
            return None
        return task.score(infer(self.model, task.x, task.adjacency)[task.val])


def fanouts_for(num_hops: int) -> list[int | None]:
    return [25, 10] if num_hops == 2 else [10, *[5] * (num_hops - 1)]


class NeighborSampled(Sampled):
    """Hamilton et al. (2017), algorithm 2.

    A pretrained encoder of another kind gets an unbiased sample of its own propagation matrix,
    in which every node keeps its loop.
    """

    loops: Array | None = None

    def prepare(self, total_steps: int) -> None:
        if self.model.operator is not averaging:
            matrix = self.model.operator(self.task.adjacency)
            self.loops = matrix.diagonal()
            self.sampler = Sampler(matrix - sp.diags_array(self.loops))

    def propagation(self, nodes: Array, block: Csr) -> Csr:
        """The model's matrix for a block whose targets are the first of `nodes`."""
        if self.loops is None:
            return averaging(block)
        targets, taken = nodes[: block.shape[0]], np.diff(block.indptr)
        degrees = self.sampler.matrix.indptr[targets + 1] - self.sampler.matrix.indptr[targets]
        scaled = reweighted(block, block.data * np.repeat(degrees / np.maximum(taken, 1), taken))
        return scaled + sp.diags_array(self.loops[targets], shape=block.shape)

    def forward(self, step: int, rng: np.random.Generator) -> Tensor:
        train = self.task.train
        targets = rng.choice(train, self.my_share(min(_BATCH_TARGETS, len(train))), replace=False)
        nodes, blocks = self.sampler.neighborhood(targets, fanouts_for(self.model.num_hops), rng)
        return self.loss(nodes, [self.propagation(nodes, block) for block in blocks])


class ClusterGcn(Sampled):
    """A batch is a few random METIS clusters and the edges between them (Chiang et al. 2019).

    Like their precomputed AX, the first layer also hears neighbours outside the batch: where METIS
    cuts most edges, the model would otherwise learn to ignore the graph.
    """

    def prepare(self, total_steps: int) -> None:
        count = len(self.labelled)
        batch_nodes = min(_BATCH_NODES, count // 2)
        clusters = partition(
            self.task.adjacency,
            max(2, min(count // 8, _CLUSTERS_IN_A_BATCH * count // batch_nodes)),
            self.seed,
        )
        self.clusters = [nodes for nodes in clusters if self.labelled[nodes].any()]
        self.per_batch = min(len(self.clusters), max(1, len(clusters) * batch_nodes // count))

    def forward(self, step: int, rng: np.random.Generator) -> Tensor:
        chosen = rng.choice(len(self.clusters), self.my_share(self.per_batch), replace=False)
        nodes = np.concatenate([self.clusters[index] for index in chosen])
        block = averaging(self.sampler.induced(nodes)[0])
        inputs, (first,) = self.sampler.neighborhood(nodes, [25], rng)
        return self.loss(inputs, [averaging(first), *[block] * (self.model.num_hops - 1)])


class GraphSaint(Sampled):
    """Random-walk subgraphs, normalised as in Zeng et al. (2020), eq. 2 and 3.

    Training draws from the very subgraphs that were counted, so over them the loss and each
    node's mean of its sampled neighbours are exactly unbiased.
    """

    def prepare(self, total_steps: int) -> None:
        adjacency = self.task.adjacency
        self.pool_size = min(max(total_steps, 100), np.iinfo(np.uint16).max)
        self.node_counts = np.zeros(len(self.labelled), np.float32)
        self.edge_counts = np.zeros(adjacency.nnz, np.uint16)
        self.sampled_degree = np.zeros(len(self.labelled), np.float32)
        for index in range(self.pool_size):
            nodes = self._walked(index)
            block, edges = self.sampler.induced(nodes)
            self.node_counts[nodes] += 1
            self.sampled_degree[nodes] += reweighted(block, self.edge_counts[edges] == 0).sum(
                axis=1
            )
            self.edge_counts[edges] += 1

    def _walked(self, index: int) -> Array:
        rng, length = np.random.default_rng([self.seed, index]), self.model.num_hops
        roots = self.my_share(min(_BATCH_NODES, len(self.labelled)) // (length + 1))
        steps = [rng.choice(self.task.train, roots)]
        for _ in range(length):
            steps.append(random_neighbors(self.task.adjacency, steps[-1], rng))
        return np.unique(steps)

    def subgraph(self, index: int) -> tuple[Array, Csr, Array]:
        """Its nodes, its aggregation matrix, and each node's weight in the loss."""
        nodes = self._walked(index)
        block, edges = self.sampler.induced(nodes)
        per_node = self.node_counts[nodes] / np.maximum(self.sampled_degree[nodes], 1)
        values = np.repeat(per_node, np.diff(block.indptr)) / self.edge_counts[edges]
        weights = self.pool_size / (self.node_counts[nodes] * len(self.task.train))
        return nodes, reweighted(block, values), weights

    def forward(self, step: int, rng: np.random.Generator) -> Tensor:
        nodes, block, weights = self.subgraph(int(rng.integers(self.pool_size)))
        return self.loss(nodes, [block] * self.model.num_hops, weights)


SAMPLERS: dict[str, type[Sampled]] = {
    "neighbors": NeighborSampled,
    "clusters": ClusterGcn,
    "walks": GraphSaint,
}
