import numpy as np
import onnx
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto, numpy_helper

from builders import network_of, random_rows, random_student, sample_of, save_run
from rkd.export import onnx_export
from rkd.export.onnx_graph import build_graph
from rkd.export.onnx_runtime import OnnxRunner
from rkd.export.parity import check_parity
from rkd.export.write import export
from rkd.runtime.student import Student
from rkd.student.keys import padded_keys

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
no_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="tests a machine without a GPU")
IDS = [*range(0, 300, 3), "a", "b", 10**15]
TENSORRT_OPERATORS = {
    *("Abs", "Add", "And", "Cast", "DequantizeLinear", "Div", "Equal", "Gather", "Gemm", "Greater"),
    *("Less", "Log", "MatMul", "Max", "Min", "Mul", "Or", "QuantizeLinear", "ReduceMax"),
    *("ReduceSum", "Relu", "Sign", "Squeeze", "Sub", "Unsqueeze", "Where"),
}


def neighbors_for(rows):
    pool = [*IDS[-8:], 1, "unknown"]
    return padded_keys([pool[n % 10 : n % 10 + n % 4] for n in range(rows)])


def runner_of(student, inputs):
    return OnnxRunner(build_graph(student, inputs).SerializeToString(), inputs)


@given(
    widths=st.lists(st.integers(1, 40), min_size=2, max_size=4),
    rows=st.integers(1, 20),
    density=st.sampled_from([0, 0.2, 1]),
    centred=st.sampled_from([None, 0, 1]),
    context=st.booleans(),
    inputs=st.sampled_from(["dense", "sparse"]),
)
def test_matches_the_float64_reference(widths, rows, density, centred, context, inputs):
    student = random_student(widths, centred=centred, ids=IDS if context else None)
    sample = sample_of(
        random_rows(rows, widths[0], density), neighbors_for(rows) if context else None
    )
    runner = runner_of(student, inputs)
    expected = student.network.activations(sample.x, sample.listed)[-1]
    np.testing.assert_allclose(runner.infer(*runner.prepare(sample)), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("index", "value"), [(10, 1), (-1, 1), (2**31 - 1, 1), (3, np.nan), (3, -np.inf)]
)
def test_a_bad_row_gets_nan_and_spares_the_others(index, value):
    student = random_student([10, 8, 3])
    tensors = {
        "indices": np.int32([[2, -1], [index, 1]]),
        "values": np.float32([[1, 0], [value, 1]]),
    }
    logits = runner_of(student, "sparse").infer(tensors)
    np.testing.assert_allclose(logits[0], student.logits(np.eye(10)[2])[0], atol=1e-5)
    assert np.isnan(logits[1]).all()


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
@pytest.mark.parametrize("inputs", ["dense", "sparse"])
def test_graphs_follow_tensorrts_rules(precision, inputs):
    student = random_student([12, 12, 12, 3], centred=0.5, ids=IDS)
    student.network.layers[1].weight[:, 0] = 0
    model = build_graph(student, inputs, precision, [5.0, 0.0, 5.0])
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
    student = Student(network_of([np.ones((64, 2), "f4")], [np.zeros(2, "f4")]))
    runner = OnnxRunner(build_graph(student, "dense", "int8", [1.0]).SerializeToString(), "dense")
    x = np.ones((2, 64), "f4")
    x[1, 5] = np.nan
    np.testing.assert_allclose(
        runner.infer({"features": x}), [[64, 64], [np.nan, np.nan]], rtol=1e-5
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
    monkeypatch.setattr(
        onnx_export, "build_graph", lambda *_: build_graph(random_student([20, 30, 30], seed=1))
    )
    with pytest.raises(ValueError, match="logits differ"):
        export(run, out, "onnx", "fp32", "dense")
    assert not out.exists()


@no_gpu
def test_asking_for_a_gpu_never_falls_back(tmp_path, demo_run, cli):
    with pytest.raises(ValueError, match="CUDA"):
        OnnxRunner(build_graph(random_student([3, 2])).SerializeToString(), "dense", cuda=True)
    for command in (
        ["export", demo_run, "--format", "tensorrt", "--out", tmp_path / "p"],
        ["bench", demo_run, "--device", "cuda"],
    ):
        with pytest.raises(SystemExit, match="needs a CUDA GPU"):
            cli(*command)
    assert not list(tmp_path.iterdir())


@needs_gpu
@pytest.mark.parametrize(
    ("name", "module"),
    [("torch-cuda", "torch"), ("onnxruntime-cuda", "onnxruntime"), ("tensorrt", "tensorrt")],
)
def test_gpu_runners_match(name, module):
    from rkd.bench.runners import RUNNERS

    imported = pytest.importorskip(module)
    if module == "onnxruntime" and imported.get_device() != "GPU":
        pytest.skip("needs onnxruntime-gpu")
    student = random_student([40, 64, 64, 5], centred=0.5)
    with RUNNERS[name].make(student, 1) as runner:
        assert (
            check_parity(
                runner, student.network, sample_of(random_rows(300, 40)), True, name
            ).agreement
            > 0.99
        )


@needs_gpu
def test_training_on_a_gpu():
    from builders import QUICK
    from rkd.distill import distill

    report = distill(
        "demo", **QUICK | {"device": "cuda", "effort": 0.5, "student": "context"}
    ).report
    assert report["device"] == "cuda" and report["student"]["test_accuracy"] > 0.6
