"""The names of the values that a forecast is for. A memory itself holds only their hashes."""

import hashlib
import hmac
import json
from collections.abc import Callable, Iterable
from functools import cached_property

import numpy as np

from rkd.base.arrays import Array
from rkd.student.encoding import Column

from .secret import secret

_NONCE_BYTES = 32


class Roster:
    """`sealed` is what the method of that name gave. It is opened when it is first needed."""

    def __init__(self, sealed: Array | None = None) -> None:
        self._sealed = sealed

    @cached_property
    def _keys(self) -> dict[str, int]:
        if self._sealed is None or not len(self._sealed):
            return {}
        nonce, text = np.split(self._sealed, [_NONCE_BYTES])
        return dict(json.loads(_masked(text, nonce.tobytes()).tobytes()))

    def add(self, link: Column, names: Iterable[str]) -> None:
        keys = self._keys
        for name in names:
            if name not in keys:
                keys[name] = link.key(name)

    def keep(self, held: Callable[[Array], Array]) -> tuple[list[str], Array]:
        """Drop the values whose keys are not `held`. Gives the others, sorted, with their keys."""
        named = sorted(self._keys.items())
        keys = np.array([key for _, key in named], np.int64)
        kept = held(keys) if named else np.zeros(0, bool)
        for place in np.flatnonzero(~kept):
            self._keys.pop(named[place][0], None)
        once = np.sort(np.unique(keys, return_index=True)[1])  # of several spellings
        return [named[place][0] for place in once[kept[once]]], keys[once[kept[once]]]

    def copy(self) -> "Roster":
        other = Roster(self._sealed)
        if "_keys" in vars(self):
            other._keys = dict(self._keys)
        return other

    def sealed(self) -> Array:
        """uint8, encrypted under the secret key with a nonce that depends on the names."""
        if not self._keys:
            return np.empty(0, np.uint8)
        text = json.dumps(sorted(self._keys.items())).encode()
        nonce = hmac.digest(secret().encode(), text, "sha256")
        return np.append(
            np.frombuffer(nonce, np.uint8), _masked(np.frombuffer(text, np.uint8), nonce)
        )


def _masked(text: Array, nonce: bytes) -> Array:
    stream = hashlib.shake_256(secret().encode() + nonce).digest(len(text))
    return np.asarray(text ^ np.frombuffer(stream, np.uint8))
