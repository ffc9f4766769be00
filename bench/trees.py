"""The run's boosted trees as a rival: handed their features, and looking them up first."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from rkd.base.arrays import Array
from rkd.runtime.example_rows import Sample, user_method
from rkd.runtime.student import Student
from rkd.student.head import Regression
from rkd.student.operations import Features, Input, Linear


def look_ups(student: Student, sample: Sample) -> Callable[..., Array]:
    """The student's own compiled reading of a row and its neighbours, with next to no network.

    Trees need that work done too. This stands in for it as a best case: their own features are
    made ahead of time, by code that is far slower.
    """
    network = student.network
    inputs: list[Input] = [Features(network.num_features)]
    inputs += [one for one in (network.pool, network.recall) if one]
    head = network.head if network.recall else Regression()  # a memory follows its head's outputs
    weight = np.ones((sum(operation.width for operation in inputs), head.width), np.float32)
    layer = Linear(weight, np.zeros(head.width, np.float32))
    reader = replace(network, operations=(*inputs, layer), head=head)
    return user_method(Student(reader, student.profile, threads=1, memory=student.memory), sample)


def after(first: Callable[..., Any], then: Callable[..., Any]) -> Callable[..., Any]:
    """A call of the user's two arguments and the trees' ready-made rows."""

    def both(x: Any, neighbors: Any, rows: Array) -> Any:
        first(x, neighbors)
        return then(rows)

    return both
