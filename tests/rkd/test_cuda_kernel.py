"""The GPU kernel without a GPU: in Triton's interpreter, and through its compiler."""

import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from builders import random_rows
from gpu_networks import NETWORKS, interpreted, use_interpreter
from networks import random_network
from rkd.runtime.cuda.packing import Packed

triton = pytest.importorskip("triton")
from triton.backends.compiler import GPUTarget  # noqa: E402

from rkd.runtime.cuda import kernel, layers  # noqa: E402

SHARED_BYTES = {80: 163 * 1024, 90: 227 * 1024}


def packed(network, capability=90):
    return Packed(network, layers.probe_rows(network, 1.0), SHARED_BYTES[capability])


@pytest.fixture(scope="module")
def interpret():
    """Triton reads TRITON_INTERPRET when it is imported, so this takes another process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), use_interpreter) as pool:
        yield lambda network, x, tile: pool.submit(interpreted, packed(network), x, tile).result()


def assert_float32_accuracy(logits, network, x):
    expected = network.activations(x)[-1]
    assert np.abs(logits - expected).max() <= 3e-6 * max(1, np.abs(expected).max())


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("tile", [layers.TILES[0], layers.TILES[-1]], ids=["small", "large"])
def test_the_kernel_matches_the_reference(interpret, name, tile):
    network = NETWORKS[name]()
    x = random_rows(tile.rows + 3, network.num_features, density=0.8)
    logits, failed = interpret(network, x, tile)
    assert not failed
    assert_float32_accuracy(logits, network, x)


@settings(max_examples=15)
@given(st.lists(st.integers(1, 300), min_size=2, max_size=5), st.booleans(), st.integers(1, 20))
def test_any_width_and_depth(interpret, widths, halved, rows):
    network = random_network(widths, halved=halved, centred=0.5)
    x = random_rows(rows, widths[0], density=0.8)
    assert_float32_accuracy(interpret(network, x, layers.TILES[0])[0], network, x)


@pytest.mark.parametrize("name", ["default", "wide"])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 5e3, -1e30])
def test_a_row_out_of_range_is_nan_and_spoils_no_other(interpret, name, value):
    network = NETWORKS[name]()
    x = random_rows(5, network.num_features)
    x[2, -1] = value
    logits, failed = interpret(network, x, layers.TILES[0])
    assert failed and np.isnan(logits[2]).all()
    assert_float32_accuracy(np.delete(logits, 2, 0), network, np.delete(x, 2, 0))


@pytest.mark.parametrize("size", [1e-6, 1e6])
def test_hidden_units_of_any_size_stay_accurate(interpret, size):
    network = random_network([16, 32, 3], halved=False)
    features, first, last = network.operations
    first = replace(first, weight=first.weight * size, bias=first.bias * size)
    network = replace(
        network, operations=(features, first, replace(last, weight=last.weight / size))
    )
    x = random_rows(9, 16)
    assert_float32_accuracy(interpret(network, x, layers.TILES[0])[0], network, x)


@pytest.mark.parametrize(
    "widths", [[1433, 256, 7], [100, 256, 256, 47], [25, 128, 128, 2], [64, *[256] * 6, 121]]
)
def test_usual_students_take_one_launch(widths):
    assert len(packed(random_network(widths)).launches) == 1


def compiled(launch, tile, capability):
    types = ["*fp32", "*fp32", "*fp16", "*fp32", "*i32", "i32", "constexpr", "constexpr"]
    source = triton.compiler.ASTSource(
        kernel.fused_layers,
        dict(zip(kernel.fused_layers.arg_names, types, strict=True)),
        {"LAUNCH": launch, "TILE": tile},
        {(n,): [["tt.divisibility", 16]] for n in range(5)},
    )
    options = {"num_warps": tile.warps, "num_stages": tile.stages}
    return triton.compile(source, GPUTarget("cuda", capability, 32), options)


@pytest.mark.parametrize(
    ("capability", "name", "tile", "instruction"),
    [(80, "default", 0, "mma.sync"), (90, "table with context", -1, "wgmma")],
)
def test_it_compiles_for_tensor_cores(capability, name, tile, instruction):
    (launch,) = packed(NETWORKS[name](), capability).launches
    tile = layers.TILES[tile]
    while (binary := compiled(launch, tile, capability)).metadata.shared > SHARED_BYTES[capability]:
        tile = layers.smaller(tile)  # as at load; it raises when nothing smaller is left
    assert instruction in binary.asm["ptx"]
    assert not re.search(r"wgmma.*\.m64n(8|16|32)k", binary.asm["ptx"])
