"""What the kernel is told of a student and of Python's types, to read a call's arguments."""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from rkd.base.arrays import Array
from rkd.student.encoding import Column
from rkd.student.network import Network

from . import layout, native
from .cells import LISTED_KINDS, converter, only_lists
from .memory_state import MemoryState


class Keys(NamedTuple):
    """The arrays of `Neighbors`, exactly typed; or without `offsets`, padded `[rows, K]` ones."""

    keys: Array
    relations: Array | None = None
    weights: Array | None = None
    offsets: Array | None = None

    @classmethod
    def of(cls, *arrays: Array | None) -> "Keys":
        dtypes = np.int64, np.int32, np.float32, np.int64
        return cls(*map(exactly, arrays, dtypes))


def exactly(array: Array | None, dtype: Any) -> Any:
    """The kernel knows a dtype by its identity, which a view restores after unpickling."""
    return None if array is None else np.ascontiguousarray(array, dtype).view(dtype)


_KNOWN_OBJECTS = {
    **{name: np.dtype(name) for name in ("float32", "float64", "int32", "int64", "object")},
    **{f"{kind.__name__}_type": kind for kind in (dict, list, tuple, float, int, bool)},
    "none": None,
    "cell": layout.CELL,
    "array_type": np.ndarray,
    "keys_type": Keys,
    "text_type": str,
    "numpy_float": np.float64,
    "numpy_int": np.int64,
}


class _Handle(np.ndarray[Any, Any]):
    """A `layout.HANDLE`, with all that its addresses point to."""

    kept: tuple[Any, ...]


def handle_of(
    network: Network,
    plan: Array,
    kernel: int,
    in_parallel: Callable[[int], int],
    serial_rows: int,
    memory: MemoryState | None,
    table: int,
) -> Array:
    """A request of more than `serial_rows` rows is run by `in_parallel`, given its address.

    Its rows are those of the table with this number.
    """
    pool, encoding = network.pool, network.encoding and network.encoding.timed[table]
    arrays = [(t.starts, t.keys, t.vectors) for t in pool.store.tables] if pool else []
    addresses = [(len(parts[0]) - 1, *(a.ctypes.data for a in parts)) for parts in arrays]
    tables = np.array(addresses, layout.TABLE)
    relations = {r.name: n for n, r in enumerate(pool.relations if pool else ()) if not r.link}
    columns, digits = (encoding.columns, encoding.id_digits) if encoding else ([], 0)
    ids = [Column(encoding.id_column, "category", 0)] if encoding and encoding.id_column else []
    # A key that a program spells out is then the same object, which a dict finds sooner.
    readers = [(sys.intern(c.name), converter(c)) for c in (*columns, *ids)]
    flags = [(c.kind in LISTED_KINDS, c.kind == "time") for c in (*columns, *ids)]
    described = [(*map(id, reader), *flag) for reader, flag in zip(readers, flags, strict=True)]
    sources = np.array(described, layout.SOURCE)
    unlisted = {c.name: place for place, c in enumerate(columns) if c.kind not in LISTED_KINDS}
    objects = _KNOWN_OBJECTS | {"in_parallel": in_parallel, "relations": relations}
    objects |= {"unlisted": unlisted}
    fields = {name: id(value) for name, value in objects.items()} | {
        "plan": plan.ctypes.data,
        "answer": kernel,
        "tables": tables.ctypes.data,
        "table_count": len(tables),
        "serial_rows": serial_rows,
        "new_array": native.new_array_function(),
        "sources": sources.ctypes.data,
        "source_count": len(columns),
        "id_source": sources[-1:].ctypes.data if ids else 0,
        "memory": memory.address if memory else 0,
        "table": table,
        "only_lists": bool(encoding and only_lists(encoding)),
        "only_relation": min(relations.values()) if len(relations) == 1 else -1,
        "id_digits": digits,
        "least_plain_id": min(10 ** (digits - 1), 2**63 - 1) if digits > 1 else 0,
    }
    handle = np.array([fields[name] for name in layout.HANDLE.names or ()], np.int64).view(_Handle)
    handle.kept = plan, arrays, tables, readers, sources, objects, memory
    return handle
