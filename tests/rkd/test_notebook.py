"""What a notebook shows of a student."""

import json
import pickle
import shutil
from dataclasses import replace
from xml.etree import ElementTree

import pytest

import rkd
from builders import python
from memories import fed_student
from networks import HEADS
from rkd.runtime.student import Student
from rkd.student.encoding import Column
from table_students import table_student

HOSTILE = "<img src=x onerror=alert(1)> & $a$"


def shown(student):
    """Parsing it as XML also shows that every tag is closed."""
    page = ElementTree.fromstring(student._repr_html_())
    facts = {row.find("th").text: row.find("td").text for row in page.iter("tr")}
    return page, "\n".join(page.itertext()), facts


def test_a_run_shows_its_verdict_without_torch(demo_run):
    verdict = json.loads((demo_run / "report.json").read_text())["verdict"]
    lines = shown(student := rkd.load(demo_run))[1].splitlines()
    assert {verdict["headline"], *verdict["concerns"], *verdict["reasons"]} < set(lines)
    code = "import sys, rkd; sys.modules['torch'] = sys.modules['jinja2'] = None; "
    code += "print(ascii(rkd.load(sys.argv[1])._repr_html_()))"
    assert python("-c", code, demo_run).stdout.strip() == ascii(student._repr_html_())


@pytest.mark.parametrize("report", ["", "[]", '{"verdict": "Ship it."}'])
def test_a_damaged_report_only_costs_the_verdict(demo_run, tmp_path, report):
    shutil.copytree(demo_run / "student", tmp_path / "student")
    (tmp_path / "report.json").write_text(report)
    assert "carries no verdict" in shown(rkd.load(tmp_path))[1]


@pytest.mark.parametrize("head", HEADS)
def test_with_no_report_it_says_what_it_takes_and_gives(head):
    _, text, facts = shown(student := table_student(head))
    assert "carries no verdict" in text
    assert all(str(name) in facts["Predicts"] for name in student.classes[:3])
    assert (facts["Categories"], facts["Links"]) == ('a "city"', "card")
    assert facts["Neighbours"] == "by relation: in, out"


def test_a_memory_shows_its_clock_and_a_wide_table_is_cut_short():
    assert shown(fed_student(rows=40))[2]["Memory"].endswith("records, as of 19")
    columns = [Column(f"n{n}", "number", 1, fill=[0.0]) for n in range(500)]
    assert shown(table_student(columns=columns))[2]["Numbers"].endswith("n11 and 488 more")


def test_users_text_stays_text_and_a_pickle_keeps_the_verdict():
    network = table_student(columns=[Column(HOSTILE, "number", 1, fill=[0.0])]).network
    student = Student(replace(network, head=replace(network.head, names=[HOSTILE, HOSTILE[1:]])))
    lines = {"headline": HOSTILE, "concerns": [HOSTILE], "reasons": [HOSTILE]}
    student.report = {"verdict": {"tone": '"><script>', **lines}}
    page, text, _ = shown(pickle.loads(pickle.dumps(student)))
    assert text.count(HOSTILE) >= 5
    assert not {"img", "script"} & {element.tag for element in page.iter()}
    assert "mathjax_ignore" in page.get("class")
