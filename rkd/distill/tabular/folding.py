"""A trained `TableNet` as the network that is saved."""

import numpy as np
from torch import Tensor

from rkd.base.arrays import Array
from rkd.distill.context.entities import Entities
from rkd.distill.context.episodes import LABEL_SHRINKAGE
from rkd.distill.examples import Table
from rkd.student.network import Network, round_to_bfloat16
from rkd.student.node_vectors import NodeEncoder
from rkd.student.operations import Input, Linear, Pool
from rkd.teachers.tabular.net import Encoder, TableNet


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
