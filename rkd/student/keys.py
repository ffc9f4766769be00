"""Keys: the 64-bit numbers that stand for node ids and linked values in a node store."""

import hashlib
from typing import Any

import numpy as np

from rkd.base.arrays import Array

from .spelling import canonical_id, text_of

FIRST_HASHED_KEY, _KEYS = 1 << 62, 1 << 63
NO_NODE = -1


def node_key(node_id: object, digits: int = 0) -> int:
    """The INT64 that stands for an id: a plain whole number is itself, other text is hashed.

    Keys do not depend on the student, so a caller's keys stay right when a model is replaced.
    `digits`, an encoding's `id_digits`, gives back the zeros that reading `007` as a number lost.
    """
    text = canonical_id(text_of(node_id) if _is_plain(node_id) else str(node_id), digits)
    plain = len(text) < 20 and text.isascii() and text.isdigit() and str(int(text)) == text
    if plain and int(text) < _KEYS:
        return int(text)
    return _hashed(text)


def _is_plain(node_id: object) -> bool:
    """Others, such as a UUID, stand for their text."""
    return isinstance(node_id, str | float | np.floating)


def link_key(column: str, value: str) -> int:
    """The key of a link column's value, as `linked` writes it. Numbers are hashed too."""
    return _hashed(f"{column}\x1f{value}")


def _hashed(text: str) -> int:
    digest = hashlib.blake2b(text.encode(), digest_size=8).digest()
    return FIRST_HASHED_KEY + int.from_bytes(digest, "little") % FIRST_HASHED_KEY


def node_keys(ids: Any, digits: int = 0) -> Array:
    """From a list, or any library's array or tensor."""
    if hasattr(ids, "detach"):
        ids = ids.detach().cpu().numpy()
    if isinstance(ids, np.ndarray) and ids.dtype.kind in "iu":
        least = 10 ** (digits - 1) if digits > 1 else 0
        if not ids.size or least <= int(ids.min()) <= int(ids.max()) < _KEYS:
            return ids.astype(np.int64)
    if hasattr(ids, "to_pylist"):
        ids = ids.to_pylist()
    return np.array([node_key(node_id, digits) for node_id in ids], np.int64)
