"""What a client needs to know about a served student. It travels in the model's parameters."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

from rkd.base.errors import RkdError
from rkd.student.encoding import Encoding

PARAMETER = "rkd"


@dataclass(frozen=True)
class Contract:
    """`pad_to` gives the K that lets requests share a batch, by input; empty if any K does.

    `encodings` maps a version to the encoding in force from it on. They differ only in what fills
    a missing cell.
    """

    classes: list[Any]
    num_features: int
    pad_to: dict[str, int]
    encodings: dict[str, Any]

    def encoding(self, version: int) -> Encoding | None:
        since = max((n for n in map(int, self.encodings) if n <= version), default=1)
        stored = self.encodings[str(since)]
        return Encoding.from_json(stored) if stored else None

    def with_encoding(self, version: int, encoding: Encoding | None) -> "Contract":
        if encoding is None or encoding == self.encoding(version):
            return self
        return replace(self, encodings=self.encodings | {str(version): encoding.to_json()})

    def to_text(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def of(cls, parameters: Mapping[str, str], name: str) -> "Contract":
        if PARAMETER not in parameters:
            raise RkdError(f"The model {name!r} was not written by rkd repo.")
        return cls(**json.loads(parameters[PARAMETER]))
