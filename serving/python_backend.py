"""What Triton's Python backend does with a request's tensors. It answers as the native one does."""

from collections.abc import Iterable
from functools import lru_cache
from itertools import accumulate
from pathlib import Path

import numpy as np

from rkd.base.arrays import Array
from rkd.base.errors import RkdError
from rkd.runtime import layout
from rkd.runtime.explainer import Reasons
from rkd.runtime.handle import Keys
from rkd.runtime.schema import GAPS_ABOVE, NamedTensors
from rkd.runtime.student import Student
from rkd.student.keys import NO_NODE, node_key
from rkd.student.spelling import SPACES

from . import reason_tensors
from . import request_rules as rules
from .contract import TAG_OUTPUT
from .own_schemas import NEIGHBOR_TENSORS, own_schemas

_REASON_INPUTS = {spec.name for spec in reason_tensors.INPUTS}


class PythonBackend:
    def __init__(self, folder: Path, tag: int, new_features: bool = False) -> None:
        self._student = student = Student.load(folder, threads=1)
        student.warm_up()
        schemas, self._tag, self._new_features = own_schemas(student.network), tag, new_features
        self._forms = {
            frozenset(spec.name for spec in schema.inputs) - NEIGHBOR_TENSORS: schema.form
            for schema in schemas
        }
        self._outputs = [spec.name for spec in schemas[0].outputs]
        self._text_outputs = {spec.name for spec in schemas[0].outputs if spec.datatype == "BYTES"}
        self._wanted = {"logits": layout.LOGITS, student.head.output: layout.OUTPUTS}
        self._class_names = np.array([str(name).encode() for name in student.classes], object)
        self._needs_relations = rules.needs_relations(student.relations)
        self._columns = student.encoding.columns if student.encoding else []
        self._reason_names = np.array([name.encode() for name in student.explainer.names], object)
        self._understood = lru_cache(self._understand)

    def answer(self, tensors: NamedTensors, requested: Iterable[str]) -> NamedTensors:
        form, with_neighbors, names, of_reasons = self._understood(tuple(tensors), tuple(requested))
        runtime, count = self._student.runtime, len(next(iter(tensors.values())))
        neighbors = self._neighbors(tensors) if with_neighbors else {}
        cells, _kept = self._cells(tensors) if form == "columns" else (None, None)
        reasons = None if of_reasons is None else self._room_for_reasons(tensors)
        outputs, unwritten = {}, reasons.address if reasons else 0
        for name in ["logits", *names] if names in ([], [TAG_OUTPUT]) else names:  # to read rows
            wanted = self._wanted.get(name, layout.LABELS)
            if name == TAG_OUTPUT:
                answer = np.full(count, self._tag, np.int32)
            elif cells is None:
                answer, unwritten = runtime.tensors(tensors | neighbors, wanted, unwritten), 0
            else:
                answer, unwritten = self._from_cells(cells, neighbors, wanted, unwritten), 0
            if name in self._text_outputs:
                answer = self._class_names[answer]
            if name in names:
                outputs[name] = answer.reshape(count, -1)
        if reasons and of_reasons:
            found = {
                reason_tensors.NAMES: self._reason_names[reasons.places],
                reason_tensors.CONTRIBUTIONS: reasons.contributions,
            }
            outputs |= {name: found[name] for name in of_reasons}
        return outputs

    def _understand(
        self, inputs: tuple[str, ...], requested: tuple[str, ...]
    ) -> tuple[str, bool, list[str], list[str] | None]:
        """The form of the rows, whether they have neighbours, and the outputs in order.

        The reasons' outputs are apart, and None unless an input asks for reasons.
        """
        form = self._form(frozenset(inputs) - NEIGHBOR_TENSORS - _REASON_INPUTS)
        names = [name for name in self._outputs if name in requested]
        chosen, explains = names != self._outputs, not _REASON_INPUTS.isdisjoint(inputs)
        of_reasons = [spec.name for spec in reason_tensors.OUTPUTS if spec.name in requested]
        if (explains or (chosen and of_reasons)) and reason_tensors.TOP not in inputs:
            raise RkdError(reason_tensors.BAD_TOP)
        if form == "columns":
            names.sort(key=lambda name: name in {"logits", TAG_OUTPUT})
        elif self._new_features and not (TAG_OUTPUT in names and chosen):
            raise RkdError(rules.NEW_FEATURES)
        with_neighbors = not NEIGHBOR_TENSORS.isdisjoint(inputs)
        return form, with_neighbors, names, of_reasons if explains else None

    def _room_for_reasons(self, tensors: NamedTensors) -> Reasons:
        tops, targets = tensors[reason_tensors.TOP][:, 0], tensors.get(reason_tensors.TARGET)
        if tops[0] < 1 or (tops != tops[0]).any():
            raise RkdError(reason_tensors.BAD_TOP)
        if targets is None:
            targets = np.full(len(tops), -1)
        elif targets.min() < 0 or targets.max() >= self._student.head.width:
            raise RkdError(reason_tensors.BAD_TARGET)
        return Reasons(self._student.explainer, targets, int(tops[0]))

    def _form(self, names: frozenset[str]) -> str:
        if form := self._forms.get(names):
            return form
        missing = [column.name for column in self._columns if column.name not in names]
        if len(missing) < len(self._columns) and missing:
            raise RkdError(rules.missing_column(missing[0]))
        raise RkdError(rules.ONE_FORM)

    def _neighbors(self, tensors: NamedTensors) -> NamedTensors:
        given = {name: tensors[name] for name in NEIGHBOR_TENSORS & tensors.keys()}
        if (
            ("neighbors" in given) == ("neighbor_ids" in given)
            or len({tensor.shape for tensor in given.values()}) > 1
            or (self._needs_relations and "neighbor_relations" not in given)
        ):
            raise RkdError(rules.NEIGHBORS)
        if "neighbor_ids" in given:
            ids, encoding = given.pop("neighbor_ids"), self._student.encoding
            digits = encoding.id_digits if encoding else 0
            texts = (text.decode(errors="replace").strip(SPACES) for text in ids.flat)
            keys = [node_key(text, digits) if text else NO_NODE for text in texts]
            given["neighbors"] = np.array(keys, np.int64).reshape(ids.shape)
        return given

    def _cells(self, tensors: NamedTensors) -> tuple[Array, list[Array]]:
        """`layout.CELL`s `[rows, columns]`, and the arrays that they point into."""
        sizes, values, kept = [], [], []
        for column in self._columns:
            tensor = tensors[column.name]
            if column.kind == "number":
                sizes.append([layout.NUMBER] * len(tensor))
                values.append(tensor[:, 0].view(np.int64).tolist())
                continue
            if column.kind == "vector":
                sizes.append([layout.DOUBLES - column.width] * len(tensor))
                lengths, data = [8 * column.width] * len(tensor), np.array(tensor, order="C")
                _gaps_to_nan(data)
            else:
                sizes.append(lengths := list(map(len, tensor.flat)))
                data = np.frombuffer(b"".join([*tensor.flat, b"\0"]), np.uint8)
            values.append(list(accumulate(lengths[:-1], initial=data.ctypes.data)))
            kept.append(data)
        cells = np.array([sizes, values], np.int64).T.copy().view(layout.CELL)[:, :, 0]
        _gaps_to_nan(cells["number"])  # an address, read as a number, is nearly 0
        return cells, kept

    def _from_cells(
        self, cells: Array, neighbors: NamedTensors, wanted: int, reasons: int
    ) -> Array:
        runtime, keys = self._student.runtime, None
        if neighbors:
            beside = map(neighbors.get, ("neighbor_relations", "neighbor_weights"))
            keys = Keys.of(neighbors["neighbors"], *beside)
        answer = runtime.call(cells, keys, wanted, reasons)
        for place, column in enumerate(self._columns if _is_unusual(answer) else []):
            alone = cells.copy()
            alone["size"], alone["number"] = layout.NUMBER, np.nan
            alone[:, place] = cells[:, place]
            if _is_unusual(runtime.call(alone, None, wanted)):
                raise RkdError(rules.bad_cell(column.name, column.kind))
        return runtime.checked(answer)


def _gaps_to_nan(numbers: Array) -> None:
    if np.count_nonzero(large := numbers > GAPS_ABOVE):
        numbers[large & np.isfinite(numbers)] = np.nan


def _is_unusual(answer: Array | int) -> bool:
    return type(answer) is int and answer == layout.UNUSUAL_CELL
