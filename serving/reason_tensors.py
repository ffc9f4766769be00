"""The tensors by which a request to the native or Python backend asks for its answers' reasons."""

from rkd.runtime.schema import TensorSpec

TOP, TARGET = "reasons.top", "reasons.target"
NAMES, CONTRIBUTIONS = "reasons.names", "reasons.contributions"
INPUTS = TensorSpec(TOP, "INT32"), TensorSpec(TARGET, "INT32")
OUTPUTS = TensorSpec(NAMES, "BYTES", "reasons"), TensorSpec(CONTRIBUTIONS, "FP64", "reasons")
"""A request that names no output is given them all, so it is `TOP` that asks for these."""
ALL_REASONS = 2**31 - 1

BAD_TOP = f"For reasons, send {TOP}: how many to give, at least 1 and the same in every row."
BAD_TARGET = f"{TARGET} must be the place of a class or label, counting from 0."
