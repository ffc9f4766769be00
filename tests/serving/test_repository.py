import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import onnx
import pytest

import rkd
from builders import random_student, renamed, save_run
from rkd.runtime.student import Student
from rkd.serving import config as configs
from rkd.serving.repository import Deployment, publish, versions
from rkd.student.keys import padded_keys


def config_of(model):
    return configs.from_text((model / "config.pbtxt").read_text())


@pytest.mark.parametrize("backend", ["onnxruntime", "tensorrt"])
@pytest.mark.parametrize("inputs", ["dense", "sparse"])
@pytest.mark.parametrize("context", [False, True])
def test_the_config_matches_the_graph(tmp_path, backend, inputs, context):
    student = random_student([10, 8, 3], ids=[1, 2] if context else None)
    run = save_run(tmp_path / "run", student, padded_keys([[1]] * 300) if context else None)
    version = publish(run, tmp_path / "models", "m", Deployment(backend, inputs))
    config, graph = config_of(version.parent), onnx.load(version / "model.onnx").graph
    for declared, real in zip(
        [*config.input, *config.output], [*graph.input, *graph.output], strict=True
    ):
        batch, width = real.type.tensor_type.shape.dim
        assert (declared.name, list(declared.dims), batch.dim_param) == (
            real.name,
            [width.dim_value or -1],
            "batch",
        )
    assert (
        config.HasField("dynamic_batching")
        and not config.dynamic_batching.max_queue_delay_microseconds
    )
    assert all(tensor.zero_data for tensor in config.model_warmup[0].inputs.values())
    assert set(config.model_warmup[0].inputs) == {tensor.name for tensor in config.input}
    assert config.instance_group[0].count == 1
    assert configs.contract_in(config).pad_to.get("indices") == (8 if inputs == "sparse" else None)
    if backend == "tensorrt":
        script = version / "build_plan.sh"
        subprocess.run(["sh", "-n", script], check=True)
        assert f"--maxShapes={config.input[0].name}:1024x10" in script.read_text()
    else:
        assert config.parameters["intra_op_thread_count"].string_value == "1"


def test_publishers_each_get_a_version_and_other_students_are_refused(tmp_path):
    run, models, python = (
        save_run(tmp_path / "run", random_student([10, 8, 3])),
        tmp_path / "models",
        Deployment("python"),
    )
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: publish(run, models, "m", python), range(4)))
    others = {
        "inputs": random_student([11, 3]),
        "classes": renamed(rkd.load(run), ["a", "b", "c"]),
    }
    for what, other in others.items():
        with pytest.raises(ValueError, match=f"in its {what}"):
            publish(save_run(tmp_path / what, other), models, "m", python)
    with pytest.raises(ValueError, match="in its backend"):
        publish(run, models, "m", Deployment())
    assert versions(models / "m") == [1, 2, 3, 4]
    assert [path.name for path in models.iterdir()] == ["m"]
    assert "torch" not in (models / "m/requirements.txt").read_text()


@pytest.mark.parametrize("name", ["../out", "a/b", 'a"b', "a\nb", ".", "", "a\n"])
def test_a_name_cannot_leave_the_folder(tmp_path, demo_run, name):
    with pytest.raises(ValueError, match="cannot name a model"):
        publish(demo_run, tmp_path / "models", name, Deployment())
    assert not list(tmp_path.iterdir())


def test_labels_cannot_break_the_config(tmp_path):
    classes = ['a"}\nbackend: "x', "b\\\r\n", "é:/"]
    run = save_run(tmp_path / "run", renamed(random_student([4, 3]), classes))
    model = publish(run, tmp_path / "models", "m", Deployment("python")).parent
    assert config_of(model).backend == "python"
    assert configs.contract_in(config_of(model)).classes == classes
    assert len((model / "labels.txt").read_text().splitlines()) == 3


def test_each_version_keeps_its_own_fill_values(tmp_path, table_run):
    student = rkd.load(table_run[1])
    first, *others = student.encoding.columns
    refilled = replace(student.encoding, columns=[replace(first, fill=[9.0]), *others])
    Student(replace(student.network, encoding=refilled), student.profile).save(tmp_path / "next")
    for run in (table_run[1], tmp_path / "next"):
        model = publish(run, tmp_path / "models", "m", Deployment("python")).parent
    contract = configs.contract_in(config_of(model))
    assert (contract.encoding(1), contract.encoding(2)) == (student.encoding, refilled)
