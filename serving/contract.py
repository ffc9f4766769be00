"""What a client needs to know about a served model. It travels in the model's parameters.

A client encodes rows, and names classes, as one student does. Every answer carries the *tag* of
the student that gave it, so the client notices another one, whichever server or version it meets.
"""

import hashlib
import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

from rkd.base.errors import RkdError
from rkd.base.kinds import InputForm
from rkd.runtime.schema import TAG
from rkd.student.encoding import Column, Encoding
from rkd.student.head import HEADS, Head
from rkd.student.migration import encoding_of_format_2
from rkd.student.neighbors import Relation
from rkd.student.network import Network

PARAMETER, TAG_OUTPUT = "rkd", TAG.name
_MOST_STUDENTS = 16
"""How far back a model can be rolled: each of these keeps its encoding in the config."""


def _digest(value: Any) -> int:
    """31 bits, which an INT32 tensor holds."""
    digest = hashlib.sha256(json.dumps(value, sort_keys=True).encode()).digest()
    return int.from_bytes(digest[:4], "little") >> 1


def _meaning(column: Column) -> dict[str, Any]:
    """What a column's features mean, however its cells are read.

    Repositories keep its digest, so its keys stay fixed.
    """
    fields = asdict(replace(column, fill=[], had_gaps=False))
    for name in (
        "step",
        "placeholders",
        "decimal",
        "negative",
        "dates",
        "unit",
        "folding",
        "entity",
    ):
        del fields[name]
    return fields | {"day_first": None}


@dataclass(frozen=True)
class Interface:
    """A student without its weights and its node store."""

    head: Head
    num_features: int
    encoding: Encoding | None
    relations: tuple[Relation, ...]
    tag: int = 0
    """A digest of the rest, made once by the publisher."""

    @classmethod
    def of(cls, network: Network) -> "Interface":
        relations = network.pool.relations if network.pool else ()
        untagged = cls(network.head, network.num_features, network.encoding, relations)
        return replace(untagged, tag=_digest(untagged.to_json()))

    @cached_property
    def layout(self) -> int:
        """Equal for two students if each feature and relation means the same to both."""
        columns = self.encoding.columns if self.encoding else []
        meanings = list(map(_meaning, columns))
        return _digest([self.num_features, meanings, [one.name for one in self.relations]])

    def to_json(self) -> dict[str, Any]:
        return {
            "task": self.head.task,
            "head": asdict(self.head),  # type: ignore[call-overload]
            "num_features": self.num_features,
            "encoding": self.encoding and self.encoding.to_json(),
            "relations": [asdict(relation) for relation in self.relations],
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any], tag: int) -> "Interface":
        encoding = stored["encoding"]
        if encoding and "decimal" in encoding:  # a repository outlives the release that wrote it
            encoding = encoding_of_format_2(encoding)
        return cls(
            HEADS[stored["task"]](**stored["head"]),
            stored["num_features"],
            encoding and Encoding.from_json(encoding),
            tuple(Relation(**relation) for relation in stored["relations"]),
            tag,
        )


@dataclass(frozen=True)
class Contract:
    """All but `students` and `versions` stay as the model's first version set them."""

    is_graph: bool
    """An ONNX graph, which needs every input and gives NaN for a bad row; or rkd's kernels."""
    forms: list[InputForm]
    classes: list[Any]
    relations: list[str]
    layout: int
    """That of the features which the model's callers were first given."""
    pad_to: dict[str, int]
    """By input, the K that lets requests share a batch; empty if any K does."""
    most: dict[str, int]
    """By input, the largest K that the model takes; empty if there is no limit."""
    students: dict[str, Any] = field(default_factory=dict)
    """Each `Interface`, by its tag."""
    versions: dict[str, int] = field(default_factory=dict)
    """The tag in force from each of these versions on, in order."""

    def student(self, tag: int) -> Interface:
        return Interface.from_json(self.students[str(tag)], tag)

    def newest(self, up_to: float = math.inf) -> Interface:
        """That of the newest version, or of the version `up_to`."""
        tags = [tag for since, tag in self.versions.items() if int(since) <= up_to]
        return self.student(tags[-1] if tags else next(iter(self.versions.values())))

    def with_version(self, version: int, student: Interface) -> "Contract":
        """The same contract, if the version before has the same interface."""
        changes = [(since, tag) for since, tag in self.versions.items() if int(since) < version]
        if not changes or changes[-1][1] != student.tag:
            changes.append((str(version), student.tag))
        versions = dict(changes[-_MOST_STUDENTS:])
        known = self.students | {str(student.tag): student.to_json()}
        students = {str(tag): known[str(tag)] for tag in versions.values()}
        return replace(self, students=students, versions=versions)

    def to_text(self) -> str:
        return json.dumps(vars(self))

    @classmethod
    def of(cls, parameters: Mapping[str, str], name: str) -> "Contract":
        if PARAMETER not in parameters:
            raise RkdError(f"The model {name!r} was not written by rkd repo.")
        try:
            return cls(**json.loads(parameters[PARAMETER]))
        except (TypeError, ValueError):
            raise RkdError(
                f"The model {name!r} was written by another release of rkd. Move its folder out "
                "of the repository and publish it again."
            ) from None
