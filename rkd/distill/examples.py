"""The batches that every model of a run learns from: episodes, made once and kept."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch

from rkd.base.arrays import Array, Matrix, is_sparse
from rkd.data.graph import Graph
from rkd.distill.context.entities import Entities
from rkd.distill.context.episodes import Episode, Senders, context_of, episodes
from rkd.distill.inputs import Inputs
from rkd.distill.teachers.tree_inputs import TreeInputs
from rkd.student.node_vectors import LabelCode
from rkd.teachers.sparse import as_features
from rkd.teachers.tabular.net import Context, Rows

_MOST_SWAP_GROUPS, _SAMPLE_ROWS = 512, 10_000


@dataclass(frozen=True)
class Batch:
    queries: Array
    rows: Rows
    for_trees: Array
    """`[queries, ...]`: `TreeInputs.own`, then `TreeInputs.context`."""

    @property
    def alone(self) -> "Batch":
        """Without context, as a plain student sees it."""
        return replace(self, rows=replace(self.rows, context=None))


@dataclass(frozen=True)
class Table:
    """The observed graph, whose `y` holds only labels that may be learned, ready for training."""

    graph: Graph
    inputs: Inputs
    tree_inputs: TreeInputs
    device: torch.device

    @classmethod
    def fitted(cls, graph: Graph, device: torch.device) -> "Table":
        code = LabelCode.fitted(graph.head.targets(graph.y[graph.head.known(graph.y)]))
        return cls(graph, Inputs.fitted(graph), TreeInputs.fitted(Entities(graph, code)), device)

    def without_features(self, unused: Array) -> "Table":
        gain = self.inputs.gain.copy()
        gain[unused] = 0
        reader = self.tree_inputs
        columns, pooled = (np.setdiff1d(c, unused) for c in (reader.columns, reader.pooled_columns))
        reader = replace(reader, columns=columns, pooled_columns=pooled)
        return replace(self, inputs=replace(self.inputs, gain=gain), tree_inputs=reader)

    def over(self, graph: Graph) -> "Table":
        """Another graph, read as this one is."""
        tree_inputs = replace(self.tree_inputs, entities=Entities(graph, self.code))
        return replace(self, graph=graph, tree_inputs=tree_inputs)

    @property
    def entities(self) -> Entities:
        return self.tree_inputs.entities

    @property
    def code(self) -> LabelCode:
        return self.entities.code

    @cached_property
    def scaled(self) -> Matrix:
        return self.inputs.scaled(self.graph.x)

    @cached_property
    def targets(self) -> Array:
        """`[rows, width]`, zeros where there is no label."""
        head, y = self.graph.head, self.graph.y
        targets = np.zeros((len(y), head.width), np.float32)
        targets[head.known(y)] = head.targets(y[head.known(y)])
        return targets

    @property
    def fan_in(self) -> int:
        """The features in a row that are not zero, on average."""
        some = self.scaled[:_SAMPLE_ROWS]
        return 1 + int(some.nnz if is_sparse(some) else np.count_nonzero(some)) // int(
            some.shape[0]
        )

    @cached_property
    def _everyone(self) -> Senders:
        rows = np.arange(self.graph.num_nodes)
        return Senders.of(rows, self.scaled, self.device, np.random.default_rng(0))

    def tensor(self, array: Array) -> torch.Tensor:
        return torch.from_numpy(np.ascontiguousarray(array, np.float32)).to(self.device)

    def batch(self, episode: Episode, rng: np.random.Generator) -> Batch:
        context = None
        if self.graph.links or self.graph.adjacency.nnz:
            context = context_of(self.entities, episode, self.scaled, self._everyone, rng)
        heard = self.tree_inputs.context(episode)
        return self.with_features(episode.queries, self.graph.x[episode.queries], context, heard)

    def with_features(
        self, queries: Array, x: Matrix, context: Context | None, heard: Array
    ) -> Batch:
        bins = self.tensor(self.inputs.filled(x))
        rows = Rows(as_features(self.inputs.scaled(x), self.device), bins, context)
        return Batch(queries, rows, np.hstack([self.tree_inputs.own(x), heard]))

    def one_pass(self, rows: Array, number: int, rng: np.random.Generator) -> list[Batch]:
        return [self.batch(episode, rng) for episode in episodes(self.entities, rows, number, rng)]

    @cached_property
    def _swapped_with(self) -> Array:
        """For each feature, a number that it shares with the features that must change with it."""
        groups, encoding = np.arange(self.graph.x.shape[1]), self.graph.encoding
        for column in encoding.columns if encoding else []:
            if encoding and column.kind in ("number", "time", "category"):
                groups[encoding.slices[column.name]] = encoding.slices[column.name].start
        return np.unique(groups, return_inverse=True)[1] % _MOST_SWAP_GROUPS

    def noisy_copy(self, batch: Batch, rate: float, rng: np.random.Generator) -> Batch:
        """With about `rate` of each row's columns taken from another row, for teachers to label."""
        graph, count, groups = self.graph, len(batch.queries), self._swapped_with
        swapped = rng.random((count, groups.max() + 1)) < rate
        own, others = graph.x[batch.queries], graph.x[rng.integers(graph.num_nodes, size=count)]
        if is_sparse(own):
            for part, wanted in ((own, False), (others, True)):
                part.data *= swapped[part.tocoo().row, groups[part.indices]] == wanted
        x = own + others if is_sparse(own) else np.where(swapped[:, groups], others, own)
        heard = batch.for_trees[:, len(self.tree_inputs.columns) :]
        return self.with_features(batch.queries, x, batch.rows.context, heard)
