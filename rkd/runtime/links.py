"""Neighbour ids to the `links` array that the forward pass reads.

Walking a list of lists in Python would take longer than the network, so compiled code does it
through CPython's stable C API, holding the GIL.
"""

from functools import cache, partial
from typing import Any

import numpy as np
from numba import types

from rkd.base.arrays import Array
from rkd.base.jit import compiled
from rkd.student.keys import NO_NODE, neighbor_lists, node_key

NO_LINKS = np.empty(0, np.int64)
_MOST_CACHED_IDS = 1 << 20
_WORD = types.int64
_list_size = types.ExternalFunction("PyList_Size", _WORD(_WORD))
_list_item = types.ExternalFunction("PyList_GetItem", _WORD(_WORD, _WORD))
_dict_item = types.ExternalFunction("PyDict_GetItem", _WORD(_WORD, _WORD))
_as_integer = types.ExternalFunction("PyLong_AsLongLong", _WORD(_WORD))
_type_of = types.ExternalFunction("PyObject_Type", _WORD(_WORD))
_release = types.ExternalFunction("Py_DecRef", types.void(_WORD))
_clear_error = types.ExternalFunction("PyErr_Clear", types.void())

_known_keys: dict[Any, int] = {}
_INT_TYPE, _KNOWN_KEYS = id(int), id(_known_keys)


@partial(compiled, nogil=False)
def _walk(lists: int, rows: int, int_type: int, known_keys: int, links: Array) -> int:
    """Fill `links` and return the length needed; -1 unless all are lists of ids with known keys."""
    if _list_size(lists) != rows:
        _clear_error()
        return -1
    used = rows + 1
    for row in range(rows):
        ids = _list_item(lists, row)
        count = _list_size(ids) if ids else -1
        if count < 0:
            _clear_error()
            return -1
        links[row] = used
        for position in range(count if used + count <= len(links) else 0):
            node_id = _list_item(ids, position)
            kind = _type_of(node_id)
            _release(kind)
            key = _as_integer(node_id) if kind == int_type else -1
            if key < 0:
                _clear_error()
                found = _dict_item(known_keys, node_id) if node_id else 0
                if not found:
                    return -1
                key = _as_integer(found)
            links[used + position] = key
        used += count
    links[rows] = used
    return used


@cache
def _walker() -> Any:
    return _walk.compile((_WORD, _WORD, _WORD, _WORD, _WORD[::1]))


def links_of(neighbors: Any, rows: int) -> Array:
    links, walk = np.empty(17 * rows + 32, np.int64), _walker()
    needed = walk(id(neighbors), rows, _INT_TYPE, _KNOWN_KEYS, links)
    if needed > len(links):
        links = np.empty(needed, np.int64)
        needed = walk(id(neighbors), rows, _INT_TYPE, _KNOWN_KEYS, links)
    if 0 < needed <= len(links):
        return links
    integers = isinstance(neighbors, np.ndarray) and neighbors.dtype.kind == "i"
    if integers and neighbors.shape[:-1] == (rows,) and neighbors.min(initial=0) >= NO_NODE:
        return links_of_keys(np.arange(rows + 1) * neighbors.shape[1], neighbors.ravel())
    lists = neighbor_lists(neighbors, rows)
    if len(_known_keys) > _MOST_CACHED_IDS:
        _known_keys.clear()
    keys = {node_id: node_key(node_id) for ids in lists for node_id in ids}
    _known_keys.update({text: key for text, key in keys.items() if isinstance(text, str)})
    flat = np.array([keys[node_id] for ids in lists for node_id in ids], np.int64)
    return links_of_keys(np.cumsum([0, *map(len, lists)]), flat)


def links_of_keys(offsets: Array, keys: Array) -> Array:
    """Row i's neighbours are `keys[offsets[i] : offsets[i + 1]]`."""
    return np.concatenate([offsets + len(offsets), keys], dtype=np.int64)
