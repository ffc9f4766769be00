"""Why the native and Python backends refuse a request, in the same words."""

import re
from collections.abc import Sequence

from rkd.student.neighbors import Relation

from .contract import TAG_OUTPUT

VERSION_FILE = "serving.json"
"""For the Python backend: the student's tag, and whether its features differ from version 1's."""
WRONG_FROM_CACHE = (
    "Triton's response cache ignores which outputs a request names and what shapes its inputs "
    "have, so it gives wrong answers."
)
NO_CACHE = f"{WRONG_FROM_CACHE} Remove response_cache from config.pbtxt."
ONE_FORM = "Send either features, or indices with values of the same shape, or a table's columns."
NEIGHBORS = (
    "Send neighbors or neighbor_ids, not both. neighbor_relations and neighbor_weights must have "
    "their shape, and a student of several relations needs neighbor_relations."
)
NEW_FEATURES = (
    "This version encodes its columns otherwise than the model's first did. Send the columns, or "
    f"encode for this student and name the output {TAG_OUTPUT!r} with only the others you need."
)
REFUSED_ROW = re.compile(r"Row (\d+) is refused")
BAD_CELL = re.compile("The column .* must hold|A cell is not")
"""How a client knows the refusals that blame a row, and after which a memory is as it was."""


def missing_column(name: str) -> str:
    return (
        f"The request lacks the column {name!r}. For a missing value, send NaN or 1e308 in a "
        "number column, and empty text in any other."
    )


def bad_cell(name: str, kind: str) -> str:
    expected = {
        "number": "a number that a 32-bit float can hold",
        "vector": "numbers that a 32-bit float can hold",
        "time": "a date such as 2024-03-25 or 2024-03-25T14:30:00Z",
        "tokens": "items joined by |",
    }
    return f"The column {name!r} must hold {expected.get(kind, 'UTF-8 text')}."


def needs_relations(relations: Sequence[Relation]) -> bool:
    """Whether a neighbour that names no relation could be in more than one."""
    return len(relations) > 1 and sum(not relation.link for relation in relations) != 1
