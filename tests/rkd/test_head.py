"""Code outside the heads asks a head to do things, and never which kind it is."""

import ast
import re
from pathlib import Path

import numpy as np
import pytest

from rkd.student.head import HEADS, Classes, Labels, Regression

ROOT = Path(__file__).parents[2]
KINDS = {kind.__name__ for kind in HEADS.values()}
KIND = rf"\b({'|'.join([*KINDS, 'Named'])})\b"
NAME = "|".join({name for kind in HEADS.values() for name in (kind.task, kind.output)})
QUESTIONS = (
    rf"^(isinstance|issubclass)\(.*{KIND}",
    rf"^type\(.*\) (is|==|!=|in|not in) .*{KIND}",
    r"^(getattr|hasattr)\((?!model\.)\S*head,",  # a teacher's `model.head` is a layer
    rf"^\S*(task|output)\S* (==|!=|in|not in) .*('({NAME})'|{KIND})",
    r"^(\S*\.)?y\.ndim ",
)
EXEMPT = (
    "rkd/student/head/",
    # These choose the head, from the labels and `--task`.
    "rkd/data/array_labels.py",
    "rkd/data/load.py",
    "rkd/data/tables/labels.py",
)


def nodes_in_source():
    """Teachers are left out: they may not import the heads, and are told the task's name."""
    for folder in "rkd", "export", "serving", "bench":
        for path in (ROOT / folder).rglob("*.py"):
            for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
                yield path.relative_to(ROOT).as_posix(), node


def asks_the_kind(node):
    if isinstance(node, ast.MatchClass):
        return bool(re.search(KIND, ast.unparse(node.cls)))
    if not isinstance(node, ast.Call | ast.Compare):
        return False
    code = ast.unparse(node)
    return any(re.search(question, code) for question in QUESTIONS)


def test_no_code_asks_which_kind_of_head_it_has():
    found = [
        f"{path}:{node.lineno}: {ast.unparse(node)}"
        for path, node in nodes_in_source()
        if not path.startswith(EXEMPT) and asks_the_kind(node)
    ]
    assert not found, "Give the heads a method, or the layer a table of heads."


@pytest.mark.parametrize(
    "code",
    [
        "isinstance(graph.head, Classes | Labels)",
        "type(head) is Regression",
        "getattr(network.head, 'names', [])",
        "head.task == 'multilabel'",
        "report['task'] != Classes.task",
        "head.output in ('prediction',)",
        "graph.y.ndim == 1",
        "match head:\n  case Labels(): pass",
    ],
)
def test_each_way_of_asking_is_noticed(code):
    assert any(map(asks_the_kind, ast.walk(ast.parse(code))))


def test_every_table_of_heads_has_them_all():
    tables = {
        f"{path}:{node.lineno}": keys
        for path, node in nodes_in_source()
        if isinstance(node, ast.Dict)
        and (keys := {key.id for key in node.keys if isinstance(key, ast.Name)}) & KINDS
    }
    assert tables
    assert [where for where, keys in tables.items() if keys != KINDS] == []


def test_a_head_is_fitted_to_the_teaching_labels_alone():
    nodes = np.array([0, 1])
    y, head = Classes(["a", "b", "c"]).fit(np.array([2, 0, 1, -1]), nodes)
    assert (y.tolist(), head) == ([1, 0, -1, -1], Classes(["a", "c"]))
    y, head = Labels(["a", "b"]).fit(np.array([[0, 1], [0, 0], [1, 1]]), nodes)
    assert (y.tolist(), head) == ([[1], [0], [1]], Labels(["b"]))
    _, head = Regression().fit(np.array([1.0, 5.0, 100.0]), nodes)
    assert (head, head.names) == (Regression(3.0, 2.0), [])
