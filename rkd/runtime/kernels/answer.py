"""The entry for callers without Python."""

from rkd.base.jit import helper

from .forward import forward
from .memory import request_at


@helper
def answer(plan: int, request: int) -> int:
    """Answer a `layout.REQUEST`, and give a status."""
    return forward(plan, request, 0, request_at(request).rows)
