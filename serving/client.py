"""`rkd.connect`: a served student with the methods of a local one."""

import secrets
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Self

import numpy as np

from rkd.base.arrays import Array
from rkd.base.errors import RkdError
from rkd.runtime.feature_rows import NOT_FINITE
from rkd.runtime.predictor import Predictor, is_table
from rkd.runtime.schema import NamedTensors

from .contract import TAG_OUTPUT, Contract
from .over_grpc import Grpc
from .over_http import Http
from .protocol import Endpoint, Refused, Request, Transport, request_of
from .served_student import ServedStudent, check_finite

OUTPUTS = "logits", TAG_OUTPUT
_ATTEMPTS, _MOST_REFUSALS = 64, 12
"""In a rollout, each attempt may meet either student."""


class _OtherStudent(Exception):
    """A student with this tag answered, and not the one that the rows were encoded for."""

    def __init__(self, tag: int) -> None:
        self.tag = tag


def open_transport(endpoint: Endpoint, name: str, timeout: float) -> Transport:
    return (Http if endpoint.scheme.startswith("http") else Grpc)(endpoint, name, timeout)


class RemoteStudent(Predictor):
    """Safe to call from many threads, and from forked processes.

    Every answer comes from the student that its rows were encoded for. When the server's student
    changes, tables are encoded again; features that the caller encoded are refused.
    """

    def __init__(
        self,
        url: str,
        name: str,
        *,
        protocol: str | None = None,
        timeout: float = 30.0,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        self.name = name
        self.transport = open_transport(Endpoint.parse(url, protocol, headers), name, timeout)
        self._known: dict[int, ServedStudent] = {}
        try:
            self._first = self._look_up()
        except BaseException:
            self.close()
            raise
        self._adopt(self._first)

    def logits(self, x: Any, neighbors: Any = None) -> Array:
        return self._answer(x, neighbors)[1]

    def predict_proba(self, x: Any, neighbors: Any = None) -> Array:
        self._check_probabilities()
        student, logits = self._answer(x, neighbors)
        return student.head.transform(logits)

    def predict(self, x: Any, neighbors: Any = None) -> Any:
        student, logits = self._answer(x, neighbors)
        return student.named(student.head.decide(student.head.transform(logits)))

    def close(self) -> None:
        self.transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _adopt(self, student: ServedStudent) -> None:
        super().__init__(student.head, student.num_features, student.encoding, student.relations)
        self.served = student

    def _look_up(self, tag: int | None = None) -> ServedStudent:
        """The student with this tag if the server knows it, or else the one that it serves."""
        model = self.transport.describe()
        contract = Contract.of(model.parameters, self.name)
        if tag is not None and str(tag) in contract.students:
            interface = contract.student(tag)
        else:
            interface = contract.newest(max(model.versions, default=np.inf))
        student = self._known[interface.tag] = ServedStudent(interface, contract, model)
        return student

    def _stands_in(self, student: ServedStudent, x: Any) -> bool:
        """Whether the caller's rows, and the answers, mean to it what they did on connecting."""
        first = self._first
        same_answers = (student.head.task, student.classes) == (first.head.task, first.classes)
        return same_answers and (student.layout == first.layout or is_table(x))

    def _answer(self, x: Any, neighbors: Any) -> tuple[ServedStudent, Array]:
        student, refusals, replaced = self.served, 0, False
        if student is not self._first and not self._stands_in(student, x):
            student = self._first
        for attempt in range(_ATTEMPTS):
            try:
                logits = self._logits(student, x, neighbors)
            except _OtherStudent as other:
                tag: int | None = other.tag
            except Refused:  # perhaps by a student with other inputs
                tag, refusals = None, refusals + 1
                if refusals >= _MOST_REFUSALS and not replaced:
                    raise
            else:
                if attempt:
                    self._adopt(student)
                return student, logits
            # Always following the last server would never catch up with two that take turns.
            if not attempt or secrets.randbelow(2):
                met = self._known.get(tag or -1) or self._look_up(tag)
                replaced = not self._stands_in(met, x)
                student = student if replaced else met
        raise RkdError(
            f"The model {self.name!r} is now another student, with other classes or features than "
            "on connecting. Connect again."
        )

    def _logits(self, student: ServedStudent, x: Any, neighbors: Any) -> Array:
        if request := student.plain_row(x, neighbors):
            with suppress(Refused):  # the long way knows more spellings, and says what is wrong
                return self._ask(student, request)["logits"].copy()
        rows = student.rows(x, neighbors)
        try:
            if tensors := rows.alone(student.pad_to):
                logits = self._ask(student, request_of(tensors))["logits"].copy()
            else:
                logits = np.empty((rows.count, student.head.width), np.float32)
                requests = rows.requests(student.max_batch, student.pad_to, student.most)
                for number, (places, tensors) in enumerate(requests):
                    tries = _ATTEMPTS if number else 1  # rather than start a long call again
                    logits[places] = self._ask(student, request_of(tensors), tries)["logits"]
        except Refused:
            check_finite(rows)
            raise
        if student.is_graph and not np.isfinite(logits).all():  # how a graph refuses a row
            raise RkdError(
                f"Triton refused row {np.isfinite(logits).all(1).argmin()}. {NOT_FINITE}"
            )
        return logits

    def _ask(self, student: ServedStudent, request: Request, tries: int = 1) -> NamedTensors:
        while True:
            tries -= 1
            try:
                outputs = self.transport.infer(request, OUTPUTS)
                if (tag := outputs[TAG_OUTPUT].item(0)) == student.tag:
                    return outputs
                raise _OtherStudent(tag)
            except (_OtherStudent, Refused):
                if not tries:
                    raise
