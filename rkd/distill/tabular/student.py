"""Distilling the teachers into one `TableNet`, and folding that into the network that is saved."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor

from rkd.base.arrays import Array
from rkd.distill.entities import Entities
from rkd.distill.methods import Method
from rkd.student.network import Network, round_to_bfloat16
from rkd.student.node_vectors import NodeEncoder
from rkd.student.operations import Input, Linear, Pool
from rkd.teachers.tabular.net import Encoder, TableNet

from .batches import Batch, Table
from .episodes import LABEL_SHRINKAGE
from .objectives import Learning, Lesson, Training


@dataclass(frozen=True)
class Labelled:
    """A batch with the teachers' activated `answers` `[1 + teachers, queries, width]`.

    The mixture's come first, as means over the folds. `first_fold` is fold 0's mixture alone.
    """

    batch: Batch
    answers: Array
    first_fold: Array


class Distilling(Learning):
    """`method` weighs each row and picks its teacher. `one_pass` holds each row once."""

    def __init__(
        self,
        net: TableNet,
        table: Table,
        labelled: list[Labelled],
        one_pass: list[Batch],
        method: Method,
        training: Training,
    ) -> None:
        lessons = [
            Lesson(
                one.batch,
                table.tensor(one.answers),
                table.tensor(np.ones((1, len(one.batch.queries)))),
            )
            for one in labelled
        ]
        super().__init__(net, table.graph.head, lessons, [], training)
        self.method, self.one_pass = method, one_pass

    def trained_parameters(self) -> list[torch.nn.Parameter]:
        return list(self.net.parameters())

    def own_optimizers(self) -> list[torch.optim.Optimizer]:
        return self.method.own_optimizers()

    @torch.no_grad()
    def _outputs(self) -> list[Tensor]:
        """Logits and hidden vectors, by row."""
        parts = zip(*(self.net.eval()(batch.rows) for batch in self.one_pass), strict=True)
        rows, by_row = np.concatenate([batch.queries for batch in self.one_pass]), []
        for part in parts:
            by_row.append(part[0].new_zeros(len(self.method.weights), part[0].shape[2]))
            by_row[-1][rows] = torch.cat(part, dim=1)[0]
        return by_row

    def begin_epoch(self, epoch: int, rng: np.random.Generator) -> None:
        super().begin_epoch(epoch, rng)
        method, outputs = self.method, cache(self._outputs)
        method.turn(epoch, lambda rows: (outputs()[0][rows], outputs()[1][rows]))
        self.weights = method.weights.maximum(method.learns_label)
        self.choices = torch.from_numpy(method.choices() + 1).to(self.weights.device)

    def prepared(self, lesson: Lesson) -> Lesson:
        rows = lesson.batch.queries
        targets = lesson.targets[self.choices[rows], np.arange(len(rows))]
        return Lesson(lesson.batch, targets, self.weights[rows][None])


def _array(weight: Tensor) -> Array:
    array: Array = weight.detach().cpu().double().numpy()
    return array


def _node_encoder(table: Table, encoder: Encoder) -> NodeEncoder:
    labels = _array(encoder.labels.flat)
    features = _array(encoder.features.flat) * table.inputs.gain[:, None]
    first = np.r_[_array(encoder.messages.weight[0]), _array(encoder.statistics.flat)]
    parts = (
        (np.r_[features, labels[:-1]], labels[-1], encoder.message),
        (first, _array(encoder.messages.bias[0, 0]), encoder.summary),
    )
    message, summary = (
        tuple(
            a.astype(np.float32)
            for a in (weight, bias, _array(last.weight[0]), _array(last.bias[0, 0]))
        )
        for weight, bias, last in parts
    )
    return NodeEncoder(table.code, message, summary)


def network_of(table: Table, net: TableNet, stored: Entities) -> Network:
    """For a `net` of one member. A context student's store has `stored`."""
    inputs: list[Input] = [table.inputs.features]
    first = [_array(net.features.flat) * table.inputs.gain[:, None]]
    if table.inputs.bins:
        inputs.append(table.inputs.bins)
        first.append(table.inputs.by_knot(net.shape.bin_gain * _array(net.bins.flat)))
    if net.encoder and net.listener:
        encoder, maxed = _node_encoder(table, net.encoder), net.shape.maxed
        pool = Pool(
            stored.store(encoder, table.inputs.features.scaling),
            table.graph.relations,
            maxed=maxed,
            labels=table.code.width,
            shrinkage=LABEL_SHRINKAGE,
            counts=True,
            encoder=encoder,
        )
        inputs.append(pool)
        # The net lists learned means, maxima, then the rest; `Pool` has maxima just before counts.
        learned, width = encoder.message_columns.stop, net.listener.weight.shape[2]
        order = np.r_[
            :learned, learned + maxed : width - 2, learned : learned + maxed, width - 2 : width
        ]
        first.append(np.vstack(list(_array(net.listener.weight)[:, 0, order])))
    weights = [np.vstack(first), *(_array(layer.weight[0]) for layer in net.later)]
    biases = [_array(bias[0, 0]) for bias in (net.bias, *(layer.bias for layer in net.later))]
    biases[-1] = biases[-1] + _array(net.prior)
    layers = (
        Linear(round_to_bfloat16(weight), bias.astype(np.float32))
        for weight, bias in zip(weights, biases, strict=True)
    )
    return Network((*inputs, *layers), table.graph.head, table.graph.encoding)
