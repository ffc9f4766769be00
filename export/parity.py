"""Does a runtime give the student's answers?"""

from dataclasses import dataclass

import numpy as np

from rkd.base.errors import RkdError
from rkd.export.old_runner import Runner
from rkd.runtime.example_rows import Sample
from rkd.student.network import Network

_FP32_TOLERANCE = 1e-3
"""Of the largest logit."""
_MOST_CHANGED = 0.01


@dataclass(frozen=True)
class Parity:
    rows: int
    real_rows: bool
    max_error: float
    agreement: float


def check_parity(
    runner: Runner, network: Network, sample: Sample, exact: bool, what: str, batch: int = 256
) -> Parity:
    """Against the float64 reference, at several batch sizes. `exact` also bounds the error."""
    expected = network.activations(sample.x, sample.listed)[-1]
    parts, sizes, done = [], [1, min(7, batch)], 0
    while done < len(sample):
        size = min(sizes.pop(0) if sizes else batch, len(sample) - done)
        parts.append(np.array(runner.infer(*runner.prepare(sample.take(done, size)))))
        done += size
    logits = np.concatenate(parts)
    error = float(np.abs(logits - expected).max())
    agreement = float((logits.argmax(axis=1) == expected.argmax(axis=1)).mean())
    if not error <= (
        _FP32_TOLERANCE * max(1, np.abs(expected).max()) if exact else np.finfo(np.float32).max
    ):
        raise RkdError(
            f"{what} is refused: its logits differ from the student's by up to {error:.3g}."
        )
    if agreement < 1 - _MOST_CHANGED and not exact:
        raise RkdError(
            f"{what} is refused: it changes {1 - agreement:.1%} of predictions on {len(sample):,} "
            f"real rows, and the limit is {_MOST_CHANGED:.0%}. Use a higher --precision."
        )
    return Parity(len(sample), sample.real, error, agreement)
