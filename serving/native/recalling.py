"""A request to a model that has a memory."""

from typing import Any

from rkd.base.jit import helper
from rkd.runtime import layout, memory_layout
from rkd.runtime.kernels.addresses import longs_at, part, plan_at, stack_words, try_lock, unlock
from rkd.runtime.kernels.build import separate
from rkd.runtime.kernels.encode import encoded_at
from rkd.runtime.kernels.live import ENCODED_WORDS, FEED_WORDS, answer_recalled, drop, read_entries
from rkd.runtime.kernels.memory import feed_at, take

from . import c_api as c
from .image import state_of


@helper
def lock(address: int) -> None:
    while not try_lock(address):
        c.sched_yield()


@separate
def answer_from_memory(model: Any, work: Any, refused: int) -> int:
    """Give a status, and put the number of a row that the memory refuses in `refused`."""
    plan, state = plan_at(part(model, model.plan)), state_of(model)
    out, feed = encoded_at(stack_words(ENCODED_WORDS)), feed_at(stack_words(FEED_WORDS))
    work.memory = part(state, 0)
    status = read_entries(plan, work, out, feed)
    if not status:
        lock(work.memory)
        status = take(state, feed, memory_layout.TIME)
        unlock(work.memory)
        longs_at(refused)[0] = feed.failed + 1 if status and status != layout.NO_MEMORY else 0
    status = status or answer_recalled(plan, work, out, feed)
    drop(out, feed)
    return int(status)
