"""Making a student's answers mean what they say, on rows that it did not learn."""

from rkd.base.arrays import Array

from .class_shares import class_weights
from .mixture import Mixture, Prior
from .objective import Trial
from .plan import Plan

_CONTEXT_GAINS = 1.0, 1.25, 1.5, 2.0, 3.0
_TEACHERS_WORTH = 200
"""A twin is calibrated on its labels and on the teachers' answers, which count as this many."""
_MOST_SOFT = 0.25
"""The teachers' largest share in that. With more, a student of few labels is far too modest."""


def calibration_of(trial: Trial, judged: Array, plan: Plan, flattered: bool = False) -> Mixture:
    """A scale for its logits and a bias for each, fitted on the labelled rows `judged`.

    A student is `flattered` there if its teachers learned those labels, and so passed some of each
    on. The fewer the labels, the more each was worth, and the more of its place goes to the
    teachers' held-out answer for that row, which errs on the modest side.
    """
    examples, lessons = trial.model.examples, trial.objective.method.lessons
    targets, weights = examples.targets[judged], examples.weights[judged]
    if flattered:
        soft = min(_TEACHERS_WORTH / (_TEACHERS_WORTH + len(lessons.train)), _MOST_SOFT)
        targets = targets + soft * (lessons.mixed[judged] - targets)
    if plan.refines and len(lessons.held_out) and not examples.weighted:
        # For nodes in the class shares of the unlabelled ones.
        weights = targets @ class_weights(lessons.mixed[examples.unlabelled], examples.y[judged])
    return Mixture.fitted(
        examples.head, trial.logits(judged)[None], targets, plan.calibration, weights
    )


def context_gain(trial: Trial, judged: Array) -> float:
    """The factor on the context's weights that is best for rows that the student did not learn.

    It knows its own rows by heart, so in training it trusts features more than it should.
    """
    examples = trial.model.examples

    def loss(gain: float) -> float:
        trial.model.context_gain = gain
        return Mixture.of_held_out(examples, judged, trial.logits(judged)[None], Prior()).loss

    return min(_CONTEXT_GAINS, key=loss)
