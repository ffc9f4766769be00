"""What a notebook shows of a student. A small install has no Jinja, so `_tag` does the escaping."""

from __future__ import annotations

import html
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from .student import Student

_MOST_NAMED, _LONGEST_NAME = 12, 60
_COLOURS = {"good": "#1a9850", "mixed": "#e6a100", "bad": "#d73027"}
_NO_TONE = "#888"
_KINDS = {
    "number": "Numbers",
    "time": "Times",
    "vector": "Vectors",
    "category": "Categories",
    "tokens": "Lists",
    "text": "Text",
    "link": "Links",
}
_NO_MATHS = "tex2jax_ignore mathjax_ignore"
"""Else Jupyter typesets whatever lies between two dollar signs in a user's names."""
_NO_VERDICT = (
    "This student carries no verdict. rkd.distill.distill measures one on rows that it holds "
    "back, and rkd score measures a saved student on new rows."
)


class Verdict(NamedTuple):
    """As `report.json` has it."""

    tone: str
    headline: str
    concerns: list[str]
    reasons: list[str]

    @classmethod
    def of(cls, report: dict[str, Any]) -> Verdict:
        return cls(*(report["verdict"][name] for name in cls._fields))


def verdict_in(run: Path) -> Verdict | None:
    """A student needs nothing else of its run, so a missing or damaged report is no error."""
    try:
        return Verdict.of(json.loads((run / "report.json").read_bytes()))
    except (OSError, ValueError, KeyError, TypeError):
        return None


class _Markup(str):
    """HTML, as opposed to text."""


def _tag(name: str, *children: object, **attributes: str) -> _Markup:
    inside = "".join(c if isinstance(c, _Markup) else html.escape(str(c)) for c in children)
    written = "".join(f' {k.rstrip("_")}="{html.escape(v)}"' for k, v in attributes.items())
    return _Markup(f"<{name}{written}>{inside}</{name}>")


def html_of(student: Student) -> str:
    """Styles are inline and colours inherited, so it suits any theme and changes no other cell."""
    verdict = Verdict.of(student.report) if student.report else student.run_verdict
    cell = "text-align: left; vertical-align: top; padding: .15em .8em .15em 0"
    rows = (
        _tag(
            "tr",
            _tag("th", name, style=f"{cell}; white-space: nowrap"),
            _tag("td", text, style=cell),
        )
        for name, text in _facts(student)
    )
    table = _tag("table", *rows, style="color: inherit; font: inherit; margin-left: 0")
    parts = _tag("code", repr(student)), _verdict_box(verdict), table
    style = "max-width: 60em; overflow-wrap: anywhere"
    return str(_tag("div", *parts, class_=_NO_MATHS, style=style))


def _verdict_box(verdict: Verdict | None) -> _Markup:
    parts, colour = [_tag("div", _NO_VERDICT)], _NO_TONE
    if verdict:
        colour = _COLOURS.get(verdict.tone, _NO_TONE)
        parts = [_tag("div", _tag("b", line)) for line in (verdict.headline, *verdict.concerns)]
        reasons = (_tag("li", line) for line in verdict.reasons)
        parts.append(_tag("ul", *reasons, style="margin: .4em 0 0; padding-left: 1.2em"))
    box = f"border-left: 5px solid {colour}; background: #8881; padding: .5em 1em; margin: .5em 0"
    return _tag("div", *parts, style=box)


def _facts(student: Student) -> Iterator[tuple[str, str]]:
    head, encoding = student.head, student.encoding
    which = "one" if head.exclusive else "any"
    yield "Predicts", f"{which} of {_named(head.names)}" if head.names else "a number"
    if head.binary and (flag := head.reported_thresholds())["threshold"] is not None:
        yield "Flags", f"{_named([flag['positive']])} from a probability of {flag['threshold']:.3g}"
    if not encoding:
        yield "Takes", f"an array of {student.num_features:,} features"
    by_kind = defaultdict(list)
    for column in encoding.columns if encoding else ():
        by_kind[column.kind].append(column.name)
    for kind, names in by_kind.items():
        yield _KINDS[kind], _named(names)
    if heard := [relation.name for relation in student.relations if not relation.link]:
        yield "Neighbours", f"by relation: {_named(heard)}" if len(heard) > 1 else "a list of ids"
    if memory := student.memory:
        clock = "" if memory.clock is None else f", as of {memory.written(memory.clock)}"
        yield "Memory", f"{memory.counts['values']:,} records{clock}"


def _named(names: Sequence[object]) -> str:
    texts = (str(name) for name in names[:_MOST_NAMED])
    shown = ", ".join(text[:_LONGEST_NAME] + "…" * (len(text) > _LONGEST_NAME) for text in texts)
    return shown + f" and {len(names) - _MOST_NAMED:,} more" * (len(names) > _MOST_NAMED)
