"""Learning the node encoder, which makes the stored vectors, by predicting labels through it."""

import math
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor, nn
from torch.nn import functional

from rkd.base.arrays import Array, Csr
from rkd.student.node_store import NodeStore
from rkd.student.node_vectors import NodeEncoder, statistics_of, surroundings
from rkd.student.operations import Pool
from rkd.teachers.checkpoint import State
from rkd.teachers.collective import workers
from rkd.teachers.loop import Objective, Session, fit
from rkd.teachers.noise import feature_dropout
from rkd.teachers.sparse import Features, Sparse, as_features

from ..examples import Examples
from ..model import Design, Mlp, Tensors, as_array, random_weight
from .entities import Entities
from .episodes import LABEL_SHRINKAGE, Episode, compacted, episodes, only
from .groups import NeighborGroups, by_query

_MESSAGE, _SUMMARY, _MAXED = 8, 8, 4
"""The learned columns of a stored vector, and how many are also pooled by their maximum."""
_FEWEST_QUERIES, _MOST_HEARD = 64, 100_000
_MOST_GATHERED, _MOST_SENDERS = 200_000, 24_000
"""The second hop is sampled down to so many edges and rows."""
_MOST_JUDGED = 4
_EPOCHS_A_PASS = 2
_MOST_KEPT = 8
"""`Hops` are large and slow to make, so training goes round a few at a time."""
_MANY_ROWS, _LONGER = 50_000, 3
"""On so many rows, an encoder that was still improving is trained so many times as long."""
_AT_ONCE, _QUIETER = 1, (0.25, 0.06)
"""If no epoch after that one was better, the features are tried with these gains."""


@dataclass(frozen=True)
class Hops:
    """An episode's queries, the entities that they hear, and the *senders* that those hear."""

    queries: Tensors
    targets: Tensor
    weights: Tensor
    senders: Features
    sender_labels: Tensor
    """`[senders, ...]`: their labels and surroundings."""
    gather: Sparse
    """`[entities, senders]`: takes the mean over each entity's own neighbours."""
    sender_of: Tensor
    """For the entities that are rows, their places among the senders. Linked values come after."""
    statistics: Tensor
    pool: Sparse
    """`[groups, entities]`: takes each group's weighted mean."""
    label_summaries: Tensor
    layout: Sparse | None
    """Where the groups' inputs go, if the empty groups are left out."""


def _means(matrix: Csr) -> Csr:
    totals = np.repeat(matrix.sum(axis=1), np.diff(matrix.indptr))
    shares = (matrix.data / np.where(totals > 0, totals, 1)).astype(np.float32)
    return sp.csr_array((shares, matrix.indices, matrix.indptr), matrix.shape)


def second_hop(episode: Episode, heard: Array, rng: np.random.Generator) -> Csr:
    """`[heard, rows]`: the present neighbours of each, or of a busy one an even sample."""
    members = episode.entities.members
    starts = members.indptr[heard].astype(np.int64)
    degrees = members.indptr[heard + 1] - starts
    most = _MOST_GATHERED if members.shape[1] <= _MOST_SENDERS else _MOST_SENDERS
    fanouts = (round(2 ** (n / 2)) for n in range(2, 32))
    fanout = max(f for f in fanouts if f == 2 or degrees.clip(max=f).sum() <= most)
    counts = degrees.clip(max=fanout)
    bounds, owner = np.r_[0, counts.cumsum()], np.repeat(np.arange(len(heard)), counts)
    turns = np.arange(bounds[-1]) - bounds[owner] + rng.random(len(heard))[owner]
    taken = starts[owner] + (turns * degrees[owner] / counts[owner]).astype(np.int64)
    parts = members.data[taken], members.indices[taken], bounds
    return only(sp.csr_array(parts, (len(heard), members.shape[1])), episode.present)


class LearningEncoder(nn.Module):
    """`NodeEncoder` in torch. `gain` is that of `Inputs`."""

    gain: Tensor

    def __init__(self, entities: Entities, gain: Array, hidden: int, input_dropout: float) -> None:
        super().__init__()
        self.entities, self.input_dropout = entities, input_dropout
        nobody = np.zeros((0, entities.code.width + 2), np.float32)
        sides = bool(entities.graph.edges) + len(entities.graph.links)
        labels = entities.code.width + 1 + surroundings([nobody] * sides).shape[1]
        self.statistics = statistics_of(nobody).shape[1]
        self.register_buffer("gain", torch.from_numpy(gain[:, None]), persistent=False)
        self.of_features = random_weight(len(gain), hidden, fan_in=min(len(gain), 32) + labels)
        self.of_labels, self.message = nn.Linear(labels, hidden), nn.Linear(hidden, _MESSAGE)
        self.of_messages = nn.Linear(2 * _MESSAGE + self.statistics, hidden)
        self.summary = nn.Linear(hidden, _SUMMARY)

    def forward(self, hops: Hops) -> Features:
        """What `pool` gives the queries."""
        features = feature_dropout(hops.senders, self.input_dropout * self.training)
        hidden = self.of_labels(hops.sender_labels).add_(features @ (self.of_features * self.gain))
        sent = self.message(hidden.relu_())
        heard = hops.gather @ sent
        own = torch.cat([sent.index_select(0, hops.sender_of), heard[len(hops.sender_of) :]])
        hidden = self.of_messages(torch.cat([own, heard, hops.statistics], dim=1))
        summaries, pattern = self.summary(hidden.relu_()), hops.pool.pattern
        largest = functional.embedding_bag(
            pattern.indices, summaries[:, :_MAXED], pattern.indptr[:-1], mode="max"
        )
        means, fixed = hops.pool @ torch.cat([summaries, own], dim=1), hops.label_summaries
        pooled = torch.cat([means, fixed[:, :-2], largest, fixed[:, -2:]], dim=1)
        if hops.layout:
            return hops.layout.with_values(pooled.flatten())
        return pooled.view(len(hops.targets), -1)

    def pool(self) -> Pool:
        """With an empty store."""

        def arrays(*layers: nn.Linear) -> list[Array]:
            return [as_array(part) for layer in layers for part in (layer.weight.T, layer.bias)]

        message = arrays(self.of_labels, self.message)
        message[0] = np.r_[as_array(self.of_features * self.gain), message[0]]
        parts = message, arrays(self.of_messages, self.summary)
        code = self.entities.code
        width = _SUMMARY + _MESSAGE + self.statistics + code.width + 1
        return Pool(
            NodeStore.of(np.empty(0, np.int64), np.empty((0, width))),
            self.entities.graph.relations,
            maxed=_MAXED,
            labels=code.width,
            shrinkage=LABEL_SHRINKAGE,
            counts=True,
            encoder=NodeEncoder(code, *(tuple(a.astype(np.float32) for a in one) for one in parts)),
        )


class Listening(Objective):
    """The encoder and an MLP on top of it learn the training labels. Only the encoder is kept.

    Example i is row `rows[i]` of the entities' graph.
    """

    def __init__(
        self, encoder: LearningEncoder, mlp: Mlp, examples: Examples, rows: Array, seed: int
    ) -> None:
        super().__init__()
        self.encoder, self.mlp, self.examples, self.rows = encoder, mlp, examples, rows
        self.steps_per_epoch, self.seed = mlp.design.steps_per_epoch, seed
        entities, rng = encoder.entities, np.random.default_rng(seed)
        degree = sum(matrix.nnz for matrix in entities.heard) / entities.graph.num_nodes
        self.size = int(
            np.clip(_MOST_HEARD / max(degree, 1), _FEWEST_QUERIES, mlp.design.batch_size)
        )
        judged = episodes(entities, rows[examples.val], 1, rng)
        parts = (part for episode in judged for part in self._in_parts(episode))
        self.judged = [self.hops(part, rng) for part in islice(parts, 2 * _MOST_JUDGED)]
        self.made: dict[int, Hops] = {}
        self.number = -1

    def _in_parts(self, episode: Episode) -> list[Episode]:
        parts = np.array_split(episode.queries, -(-len(episode.queries) // self.size))
        return [replace(episode, queries=part) for part in parts]

    def hops(self, episode: Episode, rng: np.random.Generator) -> Hops:
        entities, device = episode.entities, self.mlp.device
        groups = NeighborGroups.of(episode)
        heard, pool = compacted(groups.matrix)
        rows = heard[heard < entities.graph.num_nodes]
        senders, gather = compacted(second_hop(episode, heard, rng), also=rows)
        around = surroundings(entities.around(episode.tallies, senders))
        queries, layout = np.searchsorted(self.rows, episode.queries), None
        if groups.sparse and isinstance(self.mlp.pool, Pool):
            blank = np.zeros((pool.shape[0], self.mlp.pool.relation_width), np.float32)
            layout = Sparse.of(by_query(blank, groups.listed), device)

        def tensor(array: Array) -> Tensor:
            return torch.from_numpy(array).to(device)

        return Hops(
            queries=self.mlp.tensors(self.examples.batch(queries), hears=False),
            targets=tensor(self.examples.targets[queries]),
            weights=tensor(self.examples.weights[queries]),
            senders=as_features(entities.scaled[senders], device),
            sender_labels=tensor(np.c_[entities.own[senders, :-1], around]),
            gather=Sparse.of(_means(gather), device),
            sender_of=tensor(np.searchsorted(senders, rows)),
            statistics=tensor(statistics_of(episode.tallies[heard])),
            pool=Sparse.of(_means(pool), device),
            label_summaries=tensor(episode.label_summaries(groups.matrix)),
            layout=layout,
        )

    def _losses(self, hops: Hops) -> Tensor:
        heard = self.encoder(hops) if hops.pool.shape[1] else None
        logits = self.mlp(replace(hops.queries, heard=heard))[0]
        return self.examples.head.loss(logits, hops.targets) * hops.weights

    def begin_epoch(self, epoch: int, rng: np.random.Generator) -> None:
        number, self.epoch_of_pass = divmod(epoch, _EPOCHS_A_PASS)
        if number == self.number:
            return
        self.number, self.made, rng = number, {}, np.random.default_rng([self.seed, number])
        one_pass = episodes(self.encoder.entities, self.rows[self.examples.train], number, rng)
        self.parts = [part for episode in one_pass for part in self._in_parts(episode)]
        count, shape = len(self.parts), (_EPOCHS_A_PASS, self.steps_per_epoch, self.num_workers)
        hands = np.array_split(rng.permutation(count), -(-count // _MOST_KEPT))
        turns = -(-math.prod(shape) // len(hands))
        self.order = np.resize([np.resize(hand, turns) for hand in hands], shape)

    def forward(self, step: int, rng: np.random.Generator) -> Tensor:
        part = self.order[self.epoch_of_pass, step, workers()[0] * (self.num_workers > 1)]
        if part not in self.made:
            if len(self.made) == _MOST_KEPT:
                del self.made[next(iter(self.made))]
            sampling = np.random.default_rng([self.seed, self.number, part])
            self.made[part] = self.hops(self.parts[part], sampling)
        return self._losses(self.made[part]).mean()

    def trained_parameters(self) -> list[nn.Parameter]:
        return [parameter for parameter in self.parameters() if parameter.numel()]

    def score(self) -> float | None:
        return -float(torch.cat(list(map(self._losses, self.judged))).mean())


@dataclass(frozen=True)
class Listened:
    """A trained encoder, in a `pool` with an empty store. `own_gain` is as in `Context`."""

    pool: Pool
    own_gain: float
    history: State


def listen(
    entities: Entities, examples: Examples, rows: Array, design: Design, session: Session
) -> Listened:
    """The best of a few trainings, by validation loss. Example i is the entities' row `rows[i]`."""

    def train(design: Design, own_gain: float) -> Listened:
        with session.seeded("node encoder"):
            hidden, gain = max(16, design.hidden // 4), examples.inputs.gain * np.float32(own_gain)
            encoder = LearningEncoder(entities, gain, hidden, design.input_dropout)
            mlp = Mlp(design, examples, encoder.pool(), session.device, own_gain)
        objective = Listening(encoder, mlp, examples, rows, session.seed_of("listening"))
        history = fit(objective, design.schedule, session, "node encoder")
        return Listened(encoder.pool(), own_gain, history)

    best = train(design, 1.0)
    if best.history.best_epoch + 1 == design.schedule.epochs and len(examples) >= _MANY_ROWS:
        longer = train(replace(design, steps_per_epoch=_LONGER * design.steps_per_epoch), 1.0)
        return max(best, longer, key=lambda one: one.history.best_score)
    # One that is best at once has then learned the labels by heart, from features that say little.
    for own_gain in _QUIETER:
        if best.history.best_epoch > _AT_ONCE:
            break
        quieter = train(design, own_gain)
        if quieter.history.best_score <= best.history.best_score:
            break
        best = quieter
    return best
