"""The shapes that a TensorRT plan is built for."""

from rkd.base.kinds import InputForm
from rkd.runtime.schema import DEGREE, NONZEROS, schema_of
from rkd.runtime.student import Student

Shape = tuple[int, int]
MAX_BATCH = 1024
_USUAL_BATCH, _USUAL_DEGREE = 16, 16
_MOST_NONZEROS, _MOST_DEGREE = 1024, 1024


def usual_widths(student: Student) -> dict[str, int]:
    """The K that holds nearly every row. Requests padded to one K can share a batch."""
    nonzeros = student.profile.get("nonzeros_p99", student.num_features)
    return {
        NONZEROS: min(student.num_features, max(8, nonzeros + -nonzeros % 8)),
        DEGREE: _USUAL_DEGREE,
    }


def largest_widths(student: Student) -> dict[str, int]:
    nonzeros = max(_MOST_NONZEROS, 4 * usual_widths(student)[NONZEROS])
    return {NONZEROS: min(student.num_features, nonzeros), DEGREE: _MOST_DEGREE}


def shape_profile(
    student: Student, inputs: InputForm, max_batch: int
) -> dict[str, tuple[Shape, Shape, Shape]]:
    """Each input's smallest, usual and largest shape."""
    usual, most, profile = usual_widths(student), largest_widths(student), {}
    for spec in schema_of(student.network, inputs).inputs:
        width = spec.width
        low, middle, high = (
            (1, usual[width], most[width]) if isinstance(width, str) else (width,) * 3
        )
        profile[spec.name] = (1, low), (min(_USUAL_BATCH, max_batch), middle), (max_batch, high)
    return profile
