"""Does a runtime give the student's answers?"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rkd.base.arrays import Array
from rkd.base.errors import RkdError
from rkd.runtime.example_rows import Sample
from rkd.runtime.runner import Runner, outputs_of, tensors_of
from rkd.runtime.schema import NamedTensors, Schema
from rkd.student.head import Head
from rkd.student.network import Network

FP32_TOLERANCE = 1e-3
"""Of the largest logit."""
_MOST_CHANGED, _MOST_FLAGS_CHANGED = 0.01, 0.05
_SAME_NUMBER = 0.05
"""A regression's prediction counts as changed beyond this many standard deviations of the label."""
_FIRST_BATCHES, _BATCH = (1, 7), 256
_MOST_PADDED_CELLS = 65_536
"""One long row widens its whole batch."""


@dataclass(frozen=True)
class Parity:
    rows: int
    real_rows: bool
    max_error: float
    agreement: float


def check_parity(
    runner: Runner, network: Network, sample: Sample, exact: bool, what: str, batch: int = _BATCH
) -> Parity:
    """Against the float64 reference, at several batch sizes and beside a bad row.

    `exact` bounds the error of the logits; otherwise the share of changed answers is bounded.
    """
    expected, head = network.activations(sample.x, sample.neighbors)[-1], network.head
    tolerance = FP32_TOLERANCE * max(1, np.abs(expected).max())
    parts = []
    for rows in _batches(sample, runner.schema, min(batch, _BATCH)):
        outputs = runner.run(tensors_of(rows, runner.schema))
        _check_head(outputs, head, runner.schema, what)
        parts.append(np.array(outputs["logits"]))
    logits = np.concatenate(parts)
    error = float(np.abs(logits - expected).max())
    if not np.isfinite(error) or (exact and error > tolerance):
        raise RkdError(
            f"{what} is refused: its logits differ from the student's by up to {error:.3g}."
        )
    changed, flags_changed = _changes(head, logits, expected)
    for share, limit, of in (
        (changed, _MOST_CHANGED, "predictions"),
        (flags_changed, _MOST_FLAGS_CHANGED, "the answers that reach a threshold"),
    ):
        if share > limit and not exact:
            raise RkdError(
                f"{what} is refused: it changes {share:.1%} of {of} on {len(sample):,} "
                f"real rows, and the limit is {limit:.0%}. Use a higher --precision."
            )
    _check_bad_rows(runner, sample.take(0, min(2, batch)), logits[0], 10 * tolerance, what)
    return Parity(len(sample), sample.real, error, 1 - changed)


def _batches(sample: Sample, schema: Schema, largest: int) -> Iterator[Sample]:
    named = sample.widths()
    widths = [named[spec.width] for spec in schema.inputs if isinstance(spec.width, str)]
    longest, sizes, done = np.max([np.ones(len(sample)), *widths], axis=0), [*_FIRST_BATCHES], 0
    while done < len(sample):
        ahead = longest[done : done + min(sizes.pop(0) if sizes else largest, largest)]
        cells = np.maximum.accumulate(ahead) * np.arange(1, len(ahead) + 1)
        size = max(1, int((cells <= _MOST_PADDED_CELLS).sum()))
        yield sample.take(done, size)
        done += size


def _changes(head: Head, logits: Array, expected: Array) -> tuple[float, float]:
    """The share of answers that differ, and that share among those that reach a threshold."""
    if not head.has_probabilities:
        return float((np.abs(logits - expected) > _SAME_NUMBER).mean()), 0.0
    given, right = (head.decide(head.transform(one)) for one in (logits, expected))
    # Where few rows are flagged, 1% of all the answers could be every flag.
    flags = head.flagged(given) | head.flagged(right)
    return float((given != right).mean()), float(
        (given != right)[flags].sum() / max(1, flags.sum())
    )


def _check_head(outputs: NamedTensors, head: Head, schema: Schema, what: str) -> None:
    """The other outputs must follow from the runtime's own logits, whatever their precision."""
    logits = outputs["logits"]
    if not np.isfinite(logits).all() or head.output not in outputs:
        return
    expected, given = outputs_of(head, logits, schema), outputs[head.output]
    right = np.allclose(given, expected[head.output], rtol=1e-5, atol=1e-5 * head.scale)
    if "label" in outputs:
        right &= np.array_equal(outputs["label"], outputs_of(head, logits, schema, given)["label"])
    if not right:
        raise RkdError(f"{what} is refused: its answers do not follow from its logits.")


def _check_bad_rows(
    runner: Runner, rows: Sample, first: Array, tolerance: float, what: str
) -> None:
    """Spoil the last of `rows` in each way that its tensors allow. `first` has row 0's logits."""
    for spec in runner.schema.inputs:
        # NaN in a raw column is a gap.
        faults = {"FP32": [np.nan, np.inf], "FP64": [np.inf]}.get(spec.datatype, [])
        for fault in [-1] if spec.name == "indices" else faults:
            tensors = tensors_of(rows, runner.schema)
            tensors[spec.name][-1, 0] = fault
            if spec.name == "indices":
                tensors["values"][-1, 0] = 1
            logits = runner.run(tensors)["logits"]
            if not np.isnan(logits[-1]).all():
                raise RkdError(f"{what} is refused: it answers a row with {fault} in {spec.name}.")
            if not np.allclose(logits[:-1], first, atol=tolerance):
                raise RkdError(f"{what} is refused: a bad row changes the row beside it.")
