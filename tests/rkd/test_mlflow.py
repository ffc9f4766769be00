"""The MLflow flavour, on local folders only."""

import json
import os
import pickle
import sys
from dataclasses import replace

import mlflow
import numpy as np
import pandas as pd
import pytest
from mlflow.exceptions import MlflowException
from mlflow.pyfunc.scoring_server import invocations

import rkd
from builders import python
from memories import fed_student, payments
from networks import HEADS, random_pool, table_network
from rkd import RkdError
from rkd.runtime.student import Student
from rkd.student.neighbors import Relation
from table_students import IDS, SIMPLE, table_rows, table_student

CHANCES = {"method": "predict_proba"}
WITHOUT_TORCH = """
import pickle, sys
for name in "torch", "lightgbm", "sklearn", "rkd.teachers":
    sys.modules[name] = None
import mlflow.pyfunc
model = mlflow.pyfunc.load_model(sys.argv[1])
rows = pickle.loads(open(sys.argv[2], "rb").read())
print(model.predict(rows, params={"method": "predict_proba"}).tolist())
print(sys.modules["rkd"].__file__)
"""


def saved(student, folder, **options):
    rkd.mlflow.save_model(student, folder / "model", **options)
    return mlflow.pyfunc.load_model(folder / "model")


@pytest.fixture(autouse=True)
def _own_path(monkeypatch):
    """MLflow puts each model's code on the path, where later tests' workers would find it."""
    monkeypatch.setattr("sys.path", list(sys.path))


def test_a_model_with_a_memory_answers_in_a_fresh_process_without_torch(tmp_path):
    student, rows = fed_student(), pd.DataFrame(payments(100, 40))
    rkd.mlflow.save_model(student, model := tmp_path / "model")
    (tmp_path / "rows").write_bytes(pickle.dumps(rows))
    printed = python("-c", WITHOUT_TORCH, model, tmp_path / "rows", cwd=tmp_path).stdout
    chances, code = printed.splitlines()
    np.testing.assert_allclose(json.loads(chances), student.predict_proba(rows), atol=1e-6)
    assert code.startswith(str(model))
    required = {line.split("==")[0] for line in (model / "requirements.txt").read_text().split()}
    assert "numba" in required and not {"rkd", "torch"} & required
    key = os.environ["RKD_KEY"].encode()
    assert not any(key in file.read_bytes() for file in model.rglob("*") if file.is_file())


@pytest.mark.parametrize("head", HEADS)
def test_a_model_answers_as_its_student_in_python_and_over_json(tmp_path, head):
    student, rows = table_student(head), pd.DataFrame(table_rows(6))
    model, neighbors = saved(student, tmp_path), [{"in": IDS[:n]} for n in range(6)]
    np.testing.assert_equal(model.predict(rows), student.predict(rows))
    request = {"params": {"method": "logits"}}
    request["dataframe_records"] = json.loads(
        rows.assign(neighbors=neighbors).to_json(orient="records")
    )
    schema = model.metadata.get_input_schema()
    reply = invocations(json.dumps(request), "application/json", model, schema).response
    expected = student.logits(rows, neighbors)
    np.testing.assert_allclose(json.loads(reply)["predictions"], expected, atol=1e-4)


def test_the_signature_names_the_columns_and_takes_what_training_took(tmp_path):
    student = table_student(columns=SIMPLE, edges=())
    model = saved(student, tmp_path)
    assert model.metadata.signature.inputs.input_names() == [column.name for column in SIMPLE]
    rows = pd.DataFrame(table_rows(70, SIMPLE)).astype("category")
    rows = rows.assign(spend=range(70), when=pd.Timestamp("2024-03-25", tz="Europe/Oslo"))
    np.testing.assert_array_equal(model.predict(rows, CHANCES), student.predict_proba(rows))
    with pytest.raises(MlflowException, match=r"missing inputs \['spend'\]"):
        model.predict(rows.drop(columns="spend"))
    with pytest.raises(RkdError, match="no method 'save'"):
        model.predict(rows, {"method": "save"})


def test_students_of_arrays_take_tensors(tmp_path):
    x, ids = np.random.default_rng(0).normal(size=(3, 5)), np.array([[1, 2], [3, -1], [-1, -1]])
    plain = Student(table_network(5, HEADS["classes"], (8,), [0]))
    model = saved(plain, tmp_path / "plain", input_example=x)
    np.testing.assert_array_equal(model.predict(x, CHANCES), plain.predict_proba(x))
    pool = random_pool(np.arange(9), relations=(Relation(),))
    context = Student(table_network(5, HEADS["classes"], (8,), [0], pool))
    answers = saved(context, tmp_path).predict(
        {"features": np.float32(x), "neighbors": ids}, CHANCES
    )
    np.testing.assert_array_equal(answers, context.predict_proba(x, ids))


def test_a_logged_model_comes_back_as_the_student(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "store").as_uri())
    monkeypatch.chdir(tmp_path)
    student, rows = fed_student(), payments(5, 40)
    with mlflow.start_run() as run:
        logged = rkd.mlflow.log_model(student, "fraud", registered_model_name="fraud")
    for uri in logged.model_uri, f"runs:/{run.info.run_id}/fraud", "models:/fraud/1":
        np.testing.assert_array_equal(rkd.mlflow.load_model(uri).logits(rows), student.logits(rows))


def test_mistakes_are_named_and_lose_nothing(tmp_path):
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(MlflowException, match="already exists"):
        rkd.mlflow.save_model(fed_student(), tmp_path)
    with pytest.raises(RkdError, match="Expected a student, not str"):
        rkd.mlflow.save_model("runs/fraud", tmp_path / "model")
    clashing = table_student(columns=[replace(SIMPLE[0], name="neighbors")])
    with pytest.raises(RkdError, match="rename it"):
        rkd.mlflow.save_model(clashing, tmp_path / "model")
    typed = Student(table_network(5, HEADS["classes"], (8,), [0], random_pool(np.arange(9))))
    with pytest.raises(RkdError, match="several kinds of neighbour"):
        rkd.mlflow.save_model(typed, tmp_path / "model")
    assert [path.name for path in tmp_path.iterdir()] == ["notes"]
    mlflow.models.Model().save(tmp_path / "MLmodel")
    with pytest.raises(RkdError, match="not of a student"):
        rkd.mlflow.load_model(tmp_path)
