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
from rkd.student.encoding import Encoding

from . import memory_requests
from .asked_reasons import AskedReasons
from .contract import TAG_OUTPUT, Contract
from .memory_tensors import OBSERVE, RECEIPT, Receipt
from .over_grpc import Grpc
from .over_http import Http
from .protocol import Endpoint, Refused, Request, Transport, request_of
from .request_rules import BAD_CELL, REFUSED_ROW
from .served_student import ServedStudent, check_finite

OUTPUTS = "logits", TAG_OUTPUT
_ATTEMPTS, _MOST_REFUSALS = 64, 12
"""In a rollout, each attempt may meet either student."""
_ONE_ROW = np.zeros(1, int)
_Replies = list[tuple[Array, NamedTensors]]
"""For each request of a call, its rows' numbers and its outputs."""


class _OtherStudent(Exception):
    """A student with this tag answered, and not the one that the rows were encoded for."""

    def __init__(self, tag: int) -> None:
        self.tag = tag


class CannotRemember(RkdError):
    """The model has no memory, or its backend keeps it frozen."""


def _renumbered(message: str, rows: Array) -> str:
    """A request's row, as the call numbers it."""
    return REFUSED_ROW.sub(lambda found: f"Row {rows[int(found[1]) - 1] + 1} is refused", message)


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

    def logits(self, x: Any, neighbors: Any = None, observe: bool = False) -> Array:
        return self._answer(x, neighbors, observe)[1]

    def predict_proba(self, x: Any, neighbors: Any = None, observe: bool = False) -> Array:
        self._check_probabilities()
        student, logits = self._answer(x, neighbors, observe)
        return student.head.transform(logits)

    def predict(self, x: Any, neighbors: Any = None, observe: bool = False) -> Any:
        student, logits = self._answer(x, neighbors, observe)
        return student.named(student.head.decide(student.head.transform(logits)))

    def observe(self, rows: Any, table: str | None = None) -> None:
        """Remember questions, or the rows of a `table` of events, without answering them."""
        if table is None:
            self._observed(rows, (RECEIPT,))
        else:
            self._changed(memory_requests.events(rows, self.remembering(), table), (RECEIPT,))

    def observe_labels(self, rows: Any, labels: Any, at: Any = None) -> None:
        """Remember the rows' labels, which became known `at` a time, or else at the clock."""
        change = memory_requests.labels(rows, labels, at, self.remembering(), self.head)
        self._changed(change, (RECEIPT,))

    def forget(self, values: Mapping[str, Any]) -> int:
        """Erase linked values, such as `{"card": "c-1041"}`, and give the number of records."""
        replies = self._changed(memory_requests.erasures(values, self.remembering()), (RECEIPT,))
        return sum(Receipt(*reply[RECEIPT][0].tolist()).erased for _, reply in replies)

    def receipt(self) -> Receipt:
        """The memory's clock, and how far it has followed a stream."""
        self.remembering()
        asked = request_of({OBSERVE: np.zeros((1, 1), bool)})
        return Receipt(*self.transport.infer(asked, (RECEIPT,))[RECEIPT][0].tolist())

    def remembering(self) -> Encoding:
        """The encoding of a model whose memory can be changed."""
        if not self.served.remembers or self.encoding is None:
            raise CannotRemember(
                f"The model {self.name!r} cannot remember: that needs a student with a memory, on "
                "the native backend."
            )
        return self.encoding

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

    def _explained(
        self, rows: Any, neighbors: Any, place: int, top: int | None, observe: bool
    ) -> tuple[Predictor, Array, list[dict[str, float]]]:
        if not self.served.explains and not self._look_up().explains:
            raise RkdError(
                f"The model {self.name!r} gives no reasons: that needs a version that this release "
                "published, on the native or python backend."
            )
        reasons = AskedReasons(place, top)
        return *self._answer(rows, neighbors, observe, reasons), reasons.in_order()

    def _infer(
        self, request: Request, outputs: tuple[str, ...], rows: Array, reasons: AskedReasons | None
    ) -> NamedTensors:
        if reasons:
            return reasons.infer(self.transport, request, outputs, rows)
        return self.transport.infer(request, outputs)

    def _observed(
        self, rows: Any, outputs: tuple[str, ...], reasons: AskedReasons | None = None
    ) -> _Replies:
        encoding = self.remembering()
        plain = self.served.plain_row(rows, None)
        if request := plain and memory_requests.plain_event(plain, rows, encoding.id_column):
            try:
                return [(_ONE_ROW, self._infer(request, outputs, _ONE_ROW, reasons))]
            except Refused as error:  # the long way knows more spellings
                if not BAD_CELL.search(str(error)):
                    raise
        return self._changed(memory_requests.events(rows, encoding), outputs, reasons)

    def _changed(
        self,
        change: memory_requests.Change,
        outputs: tuple[str, ...],
        reasons: AskedReasons | None = None,
    ) -> _Replies:
        replies: _Replies = []
        for rows, tensors in change.requests(self.served.max_batch):
            try:
                replies.append((rows, self._infer(request_of(tensors), outputs, rows, reasons)))
            except RkdError as error:
                done = sum(len(earlier) for earlier, _ in replies)
                said = _renumbered(str(error), rows)
                said += f" But the call's {done:,} earliest rows were taken." * bool(done)
                raise type(error)(said) from None
        return replies

    def _answer_and_observe(
        self, x: Any, neighbors: Any, reasons: AskedReasons | None
    ) -> tuple[ServedStudent, Array]:
        """Raw rows suit every version, so none is sent again, whichever one answers."""
        if neighbors is not None:
            raise RkdError("A student with a memory takes no neighbours: a row's links name them.")
        replies, student = self._observed(x, OUTPUTS, reasons), self.served
        logits = np.empty((sum(len(rows) for rows, _ in replies), student.head.width), np.float32)
        for rows, reply in replies:
            logits[rows] = reply["logits"]
            if (tag := reply[TAG_OUTPUT].item(0)) != student.tag:
                student = self._known.get(tag) or self._look_up(tag)
        if student is not self.served:
            if not self._stands_in(student, x):
                raise self._replaced()
            self._adopt(student)
        return student, logits

    def _replaced(self) -> RkdError:
        return RkdError(
            f"The model {self.name!r} is now another student, with other classes or features than "
            "on connecting. Connect again."
        )

    def _answer(
        self, x: Any, neighbors: Any, observe: bool, reasons: AskedReasons | None = None
    ) -> tuple[ServedStudent, Array]:
        if observe:
            return self._answer_and_observe(x, neighbors, reasons)
        student, refusals, replaced = self.served, 0, False
        if student is not self._first and not self._stands_in(student, x):
            student = self._first
        for attempt in range(_ATTEMPTS):
            try:
                logits = self._logits(student, x, neighbors, reasons)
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
        raise self._replaced()

    def _logits(
        self, student: ServedStudent, x: Any, neighbors: Any, reasons: AskedReasons | None
    ) -> Array:
        if request := student.plain_row(x, neighbors):
            with suppress(Refused):  # the long way knows more spellings, and says what is wrong
                return self._ask(student, request, reasons)["logits"].copy()
        rows = student.rows(x, neighbors)
        try:
            if tensors := rows.alone(student.pad_to):
                logits = self._ask(student, request_of(tensors), reasons)["logits"].copy()
            else:
                logits = np.empty((rows.count, student.head.width), np.float32)
                requests = rows.requests(student.max_batch, student.pad_to, student.most)
                for number, (places, tensors) in enumerate(requests):
                    tries = _ATTEMPTS if number else 1  # rather than start a long call again
                    try:
                        reply = self._ask(student, request_of(tensors), reasons, places, tries)
                        logits[places] = reply["logits"]
                    except Refused as error:
                        raise Refused(_renumbered(str(error), places)) from None
        except Refused:
            check_finite(rows)
            raise
        if student.is_graph and not np.isfinite(logits).all():  # how a graph refuses a row
            raise RkdError(
                f"Triton refused row {np.isfinite(logits).all(1).argmin()}. {NOT_FINITE}"
            )
        return logits

    def _ask(
        self,
        student: ServedStudent,
        request: Request,
        reasons: AskedReasons | None,
        rows: Array = _ONE_ROW,
        tries: int = 1,
    ) -> NamedTensors:
        while True:
            tries -= 1
            try:
                outputs = self._infer(request, OUTPUTS, rows, reasons)
                if (tag := outputs[TAG_OUTPUT].item(0)) == student.tag:
                    return outputs
                raise _OtherStudent(tag)
            except (_OtherStudent, Refused):
                if not tries:
                    raise
