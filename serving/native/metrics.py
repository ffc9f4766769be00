"""A memory's figures among Triton's metrics.

They are never deleted. Two loaded versions share each one, and Triton counts only one's claims.
"""

from typing import Any

from rkd.base.jit import helper
from rkd.runtime.kernels.addresses import longs_at, part, stack_words
from rkd.runtime.kernels.build import separate
from rkd.runtime.kernels.state import clock_of, rules_at, shelf_of

from . import c_api as c
from .c_api import c_string
from .constants import GAUGE, TEXT_PARAMETER
from .image import memory_of, state_of


@separate
def _gauge(name: int, description: int, label: int) -> int:
    family, metric = stack_words(1), stack_words(1)
    error = c.metric_family_new(family, GAUGE, name, description)
    c.discard(error or c.metric_new(metric, longs_at(family)[0], label, 1))  # metrics may be off
    return int(longs_at(metric)[0])


@separate
def add_metrics(model: Any, name: int) -> None:
    memory, label = memory_of(model), stack_words(1)
    longs_at(label)[0] = c.parameter_new(c_string("model"), TEXT_PARAMETER, name)
    if not longs_at(label)[0]:
        return
    gauges = longs_at(part(memory, memory.gauges))
    gauges[0] = _gauge(c_string("rkd_memory_values"), c_string("Records held"), label)
    gauges[1] = _gauge(c_string("rkd_memory_clock"), c_string("The latest time heard"), label)
    gauges[2] = _gauge(c_string("rkd_memory_events"), c_string("Events remembered"), label)
    gauges[3] = _gauge(c_string("rkd_memory_labels"), c_string("Labels remembered"), label)
    gauges[4] = _gauge(c_string("rkd_memory_late"), c_string("Events out of order"), label)
    gauges[5] = _gauge(c_string("rkd_memory_repeated"), c_string("Repeats ignored"), label)
    gauges[6] = _gauge(c_string("rkd_memory_refused"), c_string("Changes refused"), label)
    c.parameter_delete(longs_at(label)[0])
    show_metrics(model)


@helper
def _show(memory: Any, number: int, value: float) -> None:
    gauge = longs_at(part(memory, memory.gauges))[number]
    if gauge:
        c.discard(c.metric_set(gauge, value))


@separate
def show_metrics(model: Any) -> None:
    memory, state, values = memory_of(model), state_of(model), 0
    for number in range(rules_at(state.rules).ids_shelf):
        values += shelf_of(state, number).count
    _show(memory, 0, float(values))
    _show(memory, 1, clock_of(state))
    _show(memory, 2, float(state.events))
    _show(memory, 3, float(state.labels))
    _show(memory, 4, float(state.late))
    _show(memory, 5, float(state.repeated))
    _show(memory, 6, float(state.refused))
