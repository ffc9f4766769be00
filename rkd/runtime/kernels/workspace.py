"""The scratch memory of one call, which holds a cache-sized chunk of rows at a time."""

from typing import Any

from rkd.base.jit import helper

from .. import layout
from .addresses import malloc, part, record_at

FEWEST_BATCH_ROWS = 4
CHUNK_ROWS = 48
MOST_ROWS = CHUNK_ROWS + FEWEST_BATCH_ROWS
"""The last chunk takes in a remainder that would be too short to be a batch."""
HEARD_BYTES = 88
"""For each neighbour of a row: 24 to list it, and up to eight words of a hash table."""
_PAGE = 4096

_WORKSPACE = layout.record(
    "memory set_bits indices values columns scaled places current spare stride raw inputs pooled"
    " heard"
)
"""`indices` and `values` list one row's inputs, as do `columns` and `scaled` while it is scaled.
`current` and `spare` take turns to hold a chunk's activations, `stride` bytes a row."""
WORKSPACE_WORDS = _WORKSPACE.itemsize // 8
workspace_at, pool_at = record_at(_WORKSPACE), record_at(layout.POOL)


@helper
def _lines(size: int) -> int:
    """Whole cache lines, with two to spare for vectors that reach past the end."""
    return (size + 191) & -64


@helper
def allocate(work: Any, plan: Any, rows: int, degree: int) -> bool:
    """`degree` is the most neighbours of one row. The caller frees `work.memory`."""
    rows, pooled = min(rows, MOST_ROWS), 0
    if plan.pool:
        pool = pool_at(part(plan, plan.pool))
        pooled = _lines(4 * rows * pool.relations * pool.relation_width)
        degree += pool.link_count
    # The odd line keeps rows out of one another's cache sets.
    work.stride = 4 * plan.widest + 64
    listed, chunk = _lines(4 * plan.longest_list), rows * work.stride
    whole = _lines(4 * rows * plan.features) * (plan.preparation == layout.WHOLE_ROWS)
    heard = _lines(HEARD_BYTES * degree)
    work.memory = malloc(_PAGE + 5 * listed + 2 * chunk + 2 * whole + pooled + heard)
    work.set_bits = part(plan, plan.set_bits)
    # A scan stores to its list's end over and over, which is slow where that straddles two pages.
    work.indices = (work.memory + _PAGE - 1) & -_PAGE
    work.values = work.indices + listed
    work.columns = work.values + listed
    work.scaled = work.columns + listed
    work.places = work.scaled + listed
    work.current = work.places + listed
    work.spare = work.current + chunk
    work.raw = work.spare + chunk
    work.inputs = work.raw + whole
    work.pooled = work.inputs + whole
    work.heard = work.pooled + pooled
    return bool(work.memory)
