from dataclasses import replace
from importlib.util import find_spec
from unittest.mock import Mock

import numpy as np
import onnx
import pytest
import scipy.sparse as sp
import torch
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto, numpy_helper

from networks import (
    HEADS,
    any_network,
    any_pool,
    network_of,
    network_on,
    random_sample,
    random_student,
    save_run,
)
from rkd.base.errors import RkdError
from rkd.export import onnx_export, tensorrt_engine
from rkd.export.onnx_export import checked_onnx, unchecked_onnx
from rkd.export.onnx_graph import build_graph
from rkd.export.onnx_runtime import OnnxRunner
from rkd.export.parity import check_parity
from rkd.export.write import export
from rkd.runtime.example_rows import Sample
from rkd.runtime.runner import outputs_of, tensors_of
from rkd.runtime.schema import schema_of
from rkd.runtime.student import Student
from rkd.student.head import Classes
from rkd.student.neighbors import Relation
from rkd.student.operations import Features
from rkd.student.scaling import fit_scaling

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
no_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="tests a machine without a GPU")
# Those that rkd uses of the operators in onnx-tensorrt's docs/operators.md.
TENSORRT_OPERATORS = {
    *("Abs", "Add", "And", "ArgMax", "Cast", "Concat", "DequantizeLinear", "Div", "Equal"),
    *("Expand", "Flatten", "Gather", "GatherElements", "Gemm", "Greater", "GreaterOrEqual"),
    *("Identity", "IsInf", "IsNaN", "Less", "Log", "MatMul", "Max", "Min", "Mul", "Not", "Or"),
    *("Pad", "QuantizeLinear", "ReduceMax", "ReduceSum", "Relu", "ScatterElements", "Shape"),
    *("Sigmoid", "Sign", "Slice", "Softmax", "Squeeze", "Sub", "TopK", "Transpose", "Unsqueeze"),
    *("Sin", "Where"),
}
TYPED = (Relation("in", weight_unit=2.0), Relation("out"))


def runner_of(network, inputs, **options):
    schema = schema_of(network, inputs)
    return OnnxRunner(build_graph(network, schema, **options).SerializeToString(), schema)


def typed_network(head="classes"):
    rng = np.random.default_rng(0)
    return network_on([Features(10), any_pool(rng, TYPED)], HEADS[head])


@given(
    seed=st.integers(0, 10**6),
    head=st.sampled_from(list(HEADS)),
    parts=st.fixed_dictionaries(dict.fromkeys(["scaled", "bins", "pool"], st.booleans())),
    hidden=st.lists(st.integers(1, 20), max_size=2),
    rows=st.integers(1, 12),
    density=st.sampled_from([0, 0.3, 1]),
    inputs=st.sampled_from(["dense", "sparse"]),
)
def test_matches_the_float64_reference(seed, head, parts, hidden, rows, density, inputs):
    rng = np.random.default_rng(seed)
    network = any_network(rng, head, int(rng.integers(1, 12)), hidden=hidden, **parts)
    sample, runner = random_sample(network, rows, density, seed), runner_of(network, inputs)
    logits = network.activations(sample.x, sample.neighbors)[-1]
    outputs = runner.run(tensors_of(sample, runner.schema))
    for name, expected in outputs_of(network.head, logits, runner.schema).items():
        assert outputs[name].dtype == expected.dtype
        np.testing.assert_allclose(outputs[name], expected, rtol=0, atol=1e-3, err_msg=name)


@pytest.mark.parametrize(("precision", "error"), [("fp16", 0.01), ("int8", 0.15)])
@pytest.mark.parametrize("inputs", ["dense", "sparse"])
@pytest.mark.parametrize("seed", range(3))
def test_lower_precisions_are_near_the_reference(precision, error, inputs, seed):
    rng = np.random.default_rng(seed)
    network = any_network(rng)
    sample, schema = random_sample(network), schema_of(network, inputs)
    runner = OnnxRunner(unchecked_onnx(network, sample, schema, precision), schema)
    logits = runner.run(tensors_of(sample, schema))["logits"]
    assert 1e-5 < abs(logits - network.activations(sample.x, sample.neighbors)[-1]).max() < error


def test_sparse_rows_keep_the_digits_of_epoch_seconds():
    rng = np.random.default_rng(0)
    x = sp.csr_array(np.float32(np.c_[1.7e9 + 3600 * rng.random(50), rng.random((50, 3)) < 0.3]))
    network = network_on([Features(4, fit_scaling(x))], HEADS["classes"])
    _, parity = checked_onnx(Student(network), Sample(x), "sparse", "fp32")
    assert parity.max_error < 1e-5


@pytest.mark.parametrize("rows", [0, 2])
def test_tensors_may_be_empty(rows):
    rng = np.random.default_rng(0)
    pool = replace(any_pool(rng, TYPED), maxed=1, counts=True)
    network = network_on([*any_network(rng).inputs[:2], pool], HEADS["threshold"])
    runner = runner_of(network, "sparse")
    tensors = {spec.name: np.zeros((rows, 0), spec.dtype) for spec in runner.schema.inputs}
    expected = network.activations(np.zeros((2, network.num_features)))[-1][:rows]
    np.testing.assert_allclose(runner.run(tensors)["logits"], expected, atol=1e-5)


def two_rows():
    return {
        "indices": np.int32([[2, -1], [3, 1]]),
        "values": np.float32([[1, 0], [1, 1]]),
        "neighbors": np.int64([[3, -1], [3, 6]]),
        "neighbor_relations": np.int32([[1, 9], [0, 1]]),
        "neighbor_weights": np.float32([[1, 0], [1, 1]]),
    }


@pytest.mark.parametrize("head", ["threshold", "multilabel", "regression"])
def test_a_bad_row_gets_nan_and_spares_the_others(head):
    runner = runner_of(typed_network(head), "sparse")
    good = runner.run(two_rows())
    assert np.isfinite(good["logits"]).all()
    for name, faults in {
        "indices": [10, -1, 2**31 - 1],
        "values": [np.nan, -np.inf],
        "neighbor_relations": [-1, 2],
        "neighbor_weights": [np.nan, np.inf, -1],
    }.items():
        for fault in faults:
            tensors = two_rows()
            tensors[name][1, 0] = fault
            for output, (first, second) in runner.run(tensors).items():
                np.testing.assert_array_equal(first, good[output][0])
                blank = {"f": np.nan, "i": -1, "b": False}[second.dtype.kind]
                np.testing.assert_array_equal(second, blank)


@pytest.mark.parametrize("name", two_rows())
@pytest.mark.parametrize("part", [np.s_[:, :1], np.s_[:1]])
def test_tensors_of_unequal_shape_are_never_broadcast(name, part):
    runner, tensors = runner_of(typed_network(), "sparse"), two_rows()
    tensors[name] = tensors[name][part].copy()
    with pytest.raises(RkdError, match="this model takes"):
        runner.run(tensors)
    with pytest.raises(Exception, match="ONNXRuntimeError"):
        runner.infer(tensors)


@pytest.mark.skipif(not find_spec("openvino"), reason="needs openvino")
def test_openvino_fails_rather_than_find_the_wrong_nodes():
    from rkd.bench.runners import OpenVinoRunner

    rng = np.random.default_rng(0)
    for pool in (False, True):
        network = any_network(rng, pool=pool)
        sample, schema = random_sample(network), schema_of(network, "dense")
        runner = OpenVinoRunner(build_graph(network, schema).SerializeToString(), schema, 2)
        if not pool:
            assert check_parity(runner, network, sample, True, "OpenVINO").max_error < 1e-4
    try:  # on one thread, OpenVINO turns any error into empty outputs
        assert runner.run(tensors_of(sample, schema))["logits"].size == 0
    except RuntimeError as error:
        assert "lacks_the_64_bit_integers" in str(error)


def test_parity_refuses_a_runtime_that_answers_a_bad_row():
    rng = np.random.default_rng(0)
    network = any_network(rng, pool=False)
    sample = random_sample(network)
    runner = runner_of(network, "dense")
    runner.infer = lambda tensors, infer=runner.infer: infer(
        {"features": np.nan_to_num(tensors["features"])}
    )
    with pytest.raises(RkdError, match="answers a row with nan in features"):
        check_parity(runner, network, sample, True, "It")


def test_parity_refuses_another_threshold_and_the_loss_of_rare_flags():
    x = np.float32(np.c_[np.zeros(1000), np.r_[np.full(5, 0.01), np.full(995, -5)]])
    network = network_of([np.eye(2, dtype="f4")], [np.zeros(2, "f4")])
    network, sample = replace(network, head=Classes([0, 1], 1, 0.5)), Sample(sp.csr_array(x))
    stricter = runner_of(replace(network, head=Classes([0, 1], 1, 0.6)), "dense")
    with pytest.raises(RkdError, match="do not follow from its logits"):
        check_parity(stricter, network, sample, True, "It")
    shifted = replace(
        network_of([np.eye(2, dtype="f4")], [np.float32([0.02, 0])]), head=network.head
    )
    with pytest.raises(RkdError, match=r"100\.0% of the answers that reach a threshold"):
        check_parity(runner_of(shifted, "dense"), network, sample, False, "It")


def test_a_tag_fills_its_own_output():
    rng = np.random.default_rng(0)
    network = any_network(rng, pool=False, bins=False)
    sample, schema = random_sample(network, 3), schema_of(network, "dense", tagged=True)
    model, _ = checked_onnx(Student(network), sample, "dense", "fp32", tag=-7)
    assert (
        OnnxRunner(model, schema).run(tensors_of(sample, schema))["student"].tolist() == [[-7]] * 3
    )


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
@pytest.mark.parametrize("inputs", ["dense", "sparse"])
@pytest.mark.parametrize("head", HEADS)
def test_graphs_follow_tensorrts_rules(precision, inputs, head):
    rng = np.random.default_rng(0)
    pool = replace(any_pool(rng, TYPED), maxed=1, counts=True)
    network = network_on([*any_network(rng).inputs[:2], pool], HEADS[head], hidden=(12, 12))
    network.layers[1].weight[:, 0] = 0
    schema = schema_of(network, inputs, doubles=False, tagged=True)
    model = build_graph(network, schema, precision, [5.0, 1.0, 1.0, 0.0, 5.0])
    onnx.checker.check_model(model, full_check=True)
    assert (model.ir_version, model.opset_import[0].version) == (8, 17)
    assert {node.op_type for node in model.graph.node} <= TENSORRT_OPERATORS
    assert model.graph.output[0].type.tensor_type.elem_type == TensorProto.FLOAT
    constants = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    assert all(array.dtype not in (np.float64, np.uint8) for array in constants.values())
    quantisers = [
        node for node in model.graph.node if "QuantizeLinear" in node.op_type.replace("Deq", "Q")
    ]
    assert bool(quantisers) == (precision == "int8")
    for node in quantisers:
        scale, zero = (constants[name] for name in node.input[1:])
        assert (
            (scale > 0).all()
            and zero.dtype == np.int8
            and not zero.any()
            and zero.shape == scale.shape
        )
        if (weight := constants.get(node.input[0])) is not None:
            assert (node.attribute[0].name, node.attribute[0].i, scale.shape) == (
                "axis",
                1,
                weight.shape[1:],
            )
            assert np.abs(weight).max() == 63
        else:
            assert scale.ndim == 0


def test_int8_does_not_saturate_or_hide_nan():
    network = network_of([np.ones((64, 2), "f4")], [np.zeros(2, "f4")])
    runner = runner_of(network, "dense", precision="int8", ranges=[1.0])
    x = np.ones((2, 64), "f4")
    x[1, 5] = np.nan
    np.testing.assert_allclose(
        runner.run({"features": x})["logits"], [[64, 64], [np.nan, np.nan]], rtol=1e-5
    )


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
def test_a_trained_student_exports(tmp_path, demo_run, precision):
    parity = export(demo_run, tmp_path / "s.onnx", "onnx", precision, "dense")
    assert parity.real_rows and parity.agreement >= 0.99
    assert onnx.load(tmp_path / "s.onnx").metadata_props[0].value == "[0, 1, 2, 3, 4]"


def test_unsafe_exports_are_refused_and_leave_no_file(tmp_path, monkeypatch):
    network, out = random_student([20, 30, 30]).network, tmp_path / "s.onnx"
    network.layers[0].weight[0] *= 1e5
    run = save_run(tmp_path / "run", Student(network))
    with pytest.raises(ValueError, match="fp16's limit"):
        export(run, out, "onnx", "fp16", "dense")
    with pytest.raises(ValueError, match=r"changes \d+.\d% of predictions"):
        export(run, out, "onnx", "int8", "dense")
    (run / "rows.safetensors").unlink()
    with pytest.raises(ValueError, match="must be checked on real rows"):
        export(run, out, "onnx", "int8", "dense")
    other = random_student([20, 30, 30], seed=1).network
    monkeypatch.setattr(
        onnx_export, "build_graph", lambda _, schema, *more, tag: build_graph(other, schema)
    )
    with pytest.raises(ValueError, match="logits differ"):
        export(run, out, "onnx", "fp32", "dense")
    assert not out.exists()


def test_int8_is_refused_for_the_cuda_provider():
    with pytest.raises(RkdError, match="int8 is refused on ONNX Runtime's CUDA provider"):
        checked_onnx(random_student([3, 2]), None, "dense", "int8", cuda=True)


def test_no_file_of_a_run_is_overwritten(tmp_path):
    run = save_run(tmp_path / "run", random_student([4, 3]))
    for name in ("report.json", "trees/0.txt", "student/store.bin"):
        (run / name).parent.mkdir(exist_ok=True)
        (run / name).write_text("kept")
    before = {file: file.read_bytes() for file in run.rglob("*") if file.is_file()}
    for number, file in enumerate(before):
        (link := tmp_path / f"{number}.onnx").symlink_to(file)
        for out in (file, link):
            with pytest.raises(RkdError, match=r"own files|not a name"):
                export(run, out, "onnx", "fp32", "dense")
    with pytest.raises(RkdError, match=r"report\.json is one of a run's own files"):
        export(run, run / "report", "tensorrt", "fp32", "dense")
    for _ in range(2):
        export(run, run / "student" / "model.onnx", "onnx", "fp32", "dense")
    assert all(file.read_bytes() == data for file, data in before.items())


@no_gpu
def test_asking_for_a_gpu_never_falls_back(tmp_path, demo_run, cli):
    with pytest.raises(ValueError, match="CUDA"):
        OnnxRunner(b"", schema_of(typed_network(), "dense"), cuda=True)
    for command in (
        ["export", demo_run, "--format", "tensorrt", "--out", tmp_path / "p"],
        ["bench", demo_run, "--device", "cuda"],
    ):
        with pytest.raises(SystemExit, match="needs a CUDA GPU"):
            cli(*command)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("first_call", ["Builder", "Runtime"])
def test_tensorrts_plugins_are_registered_before_a_plan_is_built_or_loaded(monkeypatch, first_call):
    """A mock shows the order of our calls, and nothing about TensorRT."""
    trt = Mock(**{f"{first_call}.side_effect": InterruptedError})
    monkeypatch.setattr(tensorrt_engine, "_tensorrt", lambda: trt)
    monkeypatch.setattr(tensorrt_engine, "_logger", tensorrt_engine._logger.__wrapped__)
    start = {"Builder": tensorrt_engine.build_plan, "Runtime": tensorrt_engine.TensorRtRunner}
    with pytest.raises(InterruptedError):
        start[first_call](b"", None)
    assert [call[0] for call in trt.mock_calls] == ["Logger", "init_libnvinfer_plugins", first_call]


@needs_gpu
@pytest.mark.parametrize("inputs", ["dense", "sparse"])
@pytest.mark.parametrize("head", HEADS)
def test_tensorrt_plans_match(inputs, head):
    pytest.importorskip("tensorrt")
    rng = np.random.default_rng(0)
    network = any_network(rng, head)
    sample = random_sample(network)
    _, parity = tensorrt_engine.checked_plan(Student(network), sample, inputs, "fp32")
    assert parity.max_error < 1e-4


@needs_gpu
def test_training_on_a_gpu():
    from builders import QUICK
    from rkd.distill import distill

    report = distill(
        "demo", **QUICK | {"device": "cuda", "effort": 0.5, "student": "context"}
    ).report
    assert report["device"] == "cuda" and report["student"]["test_accuracy"] > 0.6
