"""Asking the teachers what a student is to learn."""

import numpy as np

from rkd.base.arrays import Array
from rkd.teachers.loop import Session

from .methods import Lessons
from .observed import Observed
from .plan import Plan
from .refinement import refine
from .teachers.ensemble import Ensemble


def lessons_from(
    ensemble: Ensemble, train: Array, observed: Observed, plan: Plan, session: Session
) -> Lessons:
    """For every version of the ensemble's examples. The student may learn the labels `train`."""
    examples, head = ensemble.examples, ensemble.examples.head
    others = len(ensemble.members) * (len(ensemble.members) > 1)
    answers = np.empty((examples.versions, 1 + others, len(examples), head.width), np.float32)
    for version, sources in enumerate(answers):
        # Asking every fold about every version would take longer than training them.
        in_turn = slice(fold := version % len(ensemble.folds), fold + 1)
        for batch in examples.batches(version=version):
            if version or examples.times is not None:
                # Held-out answers jump from period to period, and a student would learn the jumps.
                each = ensemble.logits(batch, in_turn if version else slice(None)).mean(axis=1)
            else:
                each = ensemble.honest_logits(batch.rows)
            for source, one in zip(sources, (ensemble.mixture(each), *each), strict=False):
                source[batch.rows] = head.activate(one)
        session.bar.reach((version + 1) / len(answers))
    if plan.refines:
        answers[0, 0] = refine(ensemble, observed.graph.adjacency, train)
    return Lessons(
        head, examples.y, train, ensemble.held_out, answers, examples.weights, plan.policy
    )
