"""Random memories and histories for them."""

import numpy as np

from rkd.student.keys import NO_NODE
from rkd.student.memory import Memory, Subject
from rkd.student.scaling import Scaling

FEATURES = 6
"""Two numbers, a spare one, and a category of three."""


def random_memory(rng, outputs=1, logistic=True, **changes):
    """Its links are a payer, a payee and a shop. The shop is also paired with the category."""

    def subject(roles, has_events, numbers):
        signs, priors = rng.choice([-1.0, 1.0], len(roles)), rng.uniform(0.1, 1, 4)
        return Subject(np.array(roles), has_events, np.array(numbers, np.int64), signs, priors)

    fields = {
        "subjects": (
            subject([[0, -1], [1, -1]], True, [1, 0]),
            subject([[2, -1]], True, []),
            subject([[2, 3]], False, []),
        ),
        "half_lives": np.geomspace(2, 500, 6),
        "links": 3,
        "categories": np.array([[3, 6]]),
        "numbers": np.array([0, 1]),
        "scaling": Scaling(*np.float32([[0, 2], [0.1, 0.5], [1.5, 0.8]])),
        "outputs": np.arange(outputs),
        "label_center": np.full(outputs, 0.3),
        "label_scale": 0.45,
        "logistic": logistic and outputs == 1,
        "base": -0.5,
        "feature_weights": np.r_[0, 0, 0, rng.normal(size=3)],
        "number_weights": rng.normal(size=2) / 3,
        "rating_times": np.array([5000.0, 300, 40, 5]),
        "lateness": 10.0,
        "ahead": 1e6,
        "end": 0.0,
        "dated": False,
        "lifetime": 1e5,
        "graces": np.array([4.0, 6.0]),
        "oldest": 50.0,
        "delay": 0.0,
    }
    return Memory(**fields | changes)


def random_history(rng, rows, outputs=1):
    """Features, link keys, times with ties, targets, and the times when those became known."""
    x = np.c_[rng.normal(size=(rows, 3)), np.eye(4)[rng.integers(4, size=rows), :3]]
    links = np.where(
        rng.random((rows, 3)) < 0.1, NO_NODE, rng.integers(4, size=(rows, 3)) + np.array([0, 0, 9])
    )
    times = np.cumsum(rng.choice([0, 1, 3, 90], rows, p=[0.35, 0.4, 0.22, 0.03])).astype(float)
    targets = np.float32(rng.random((rows, outputs)) < 0.3)
    return np.float32(x), links, times, targets, times + rng.choice([0, 2, 30], rows)
