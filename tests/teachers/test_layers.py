import numpy as np
import pytest
import scipy.sparse as sp
import torch
from torch_geometric.nn import APPNP, GATConv

from builders import random_rows
from rkd.teachers import catalog
from rkd.teachers.encoder import KINDS, Architecture, Encoder
from rkd.teachers.inference import infer
from rkd.teachers.noise import keep_mask
from rkd.teachers.operators import adjacency_of
from rkd.teachers.sparse import as_features

NODES, CPU = 40, torch.device("cpu")
ADJACENCY = adjacency_of(np.random.default_rng(0).integers(NODES - 2, size=(2, 90)), NODES)


def model_of(kind, **options):
    torch.manual_seed(0)
    model = Encoder(Architecture(kind, 16, 3, steps=3, **options), 9, 4).eval()
    for parameter in model.parameters():
        parameter.data.add_(0.1 * torch.randn(parameter.shape))  # biases start at zero
    return model


def by_pyg(model, x):
    edge_index = torch.from_numpy(np.array(ADJACENCY.nonzero(), np.int64))
    for layer, activation in zip(model.layers, model.activations, strict=True):
        conv = getattr(layer, "conv", None)
        x = layer.lin(x) if conv is None or isinstance(conv, APPNP) else x
        x = activation(x if conv is None else conv(x, edge_index))
    return x


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_outputs_and_gradients_match_pygs_own_layers(kind, form):
    model, x = model_of(kind), random_rows(NODES, 9, 0.4)
    outputs = (
        model(as_features(form(x), CPU), model.hops(ADJACENCY)),
        by_pyg(model, torch.from_numpy(x)),
    )
    torch.testing.assert_close(*outputs, rtol=1e-4, atol=1e-4)
    gradients = [
        torch.autograd.grad(out.square().mean(), list(model.parameters())) for out in outputs
    ]
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_layerwise_and_fetched_answers_equal_the_full_batch(kind, form):
    from rkd.bench.teacher import ServedTeacher

    model, x = model_of(kind, unit_rows=True), form(random_rows(NODES, 9, 0.4))
    expected = model(as_features(model.prepared(x), CPU), model.hops(ADJACENCY)).detach().numpy()
    np.testing.assert_allclose(infer(model, x, ADJACENCY, chunk=7), expected, rtol=1e-4, atol=1e-4)
    nodes = np.array([39, 3, 17])
    np.testing.assert_allclose(
        ServedTeacher(model, x, ADJACENCY).logits(nodes), expected[nodes], rtol=1e-4, atol=1e-4
    )


def test_gat_uses_several_heads():
    assert [
        isinstance(layer.conv, GATConv) and layer.conv.heads for layer in model_of("gat").layers
    ] == [4, 4, 1]


def test_dropout_masks_are_unbiased_and_fresh():
    torch.manual_seed(0)
    masks = torch.stack([keep_mask(500, 0.3, CPU) for _ in range(2000)])
    assert float((masks == 0).float().mean()) == pytest.approx(0.3, abs=0.01)
    assert float((masks.mean(0) - 1).abs().max()) < 0.07


def test_a_teacher_that_cannot_fit_is_refused_naming_one_that_can():
    size = catalog.Size(10**9, 10**10, 10**11, sparse=False)
    with pytest.raises(ValueError, match="Use --teacher sage, cluster-gcn or graphsaint"):
        catalog.check_fits(catalog.plain("gcn", size), size, CPU)
    sampled = catalog.plain("sage", size)
    shape = sampled.architecture
    assert (sampled.sampler, shape.num_layers, shape.hidden_channels) == ("neighbors", 3, 256)
