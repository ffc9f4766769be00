"""The shapes that a TensorRT plan is built for."""

from rkd.export.old_runner import Inputs
from rkd.runtime.student import Student

from .onnx_graph import input_specs

Shape = tuple[int, int]
MAX_BATCH = 1024
_USUAL_BATCH, _USUAL_DEGREE, _MOST_DEGREE = 16, 16, 1024


def usual_widths(student: Student) -> dict[str, int]:
    """The K that holds nearly every row. Requests padded to one K can share a batch."""
    nonzeros = student.profile.get("nonzeros_p99", student.num_features)
    return {
        "nonzeros": min(student.num_features, max(8, nonzeros + -nonzeros % 8)),
        "degree": _USUAL_DEGREE,
    }


def shape_profile(
    student: Student, inputs: Inputs, max_batch: int
) -> dict[str, tuple[Shape, Shape, Shape]]:
    """Each input's smallest, usual and largest shape."""
    usual = usual_widths(student)
    most = {
        "nonzeros": min(student.num_features, max(1024, 4 * usual["nonzeros"])),
        "degree": _MOST_DEGREE,
    }
    profile = {}
    for name, (_, width) in input_specs(student.network, inputs).items():
        low, middle, high = (
            (1, usual[width], most[width]) if isinstance(width, str) else (width,) * 3
        )
        profile[name] = (1, low), (min(_USUAL_BATCH, max_batch), middle), (max_batch, high)
    return profile
