"""How a table's columns become the student's features: the reference that runtimes follow.

A cell is first read as a typed value: a float64 for a number or a time (seconds since 1970), NaN
being a gap; `width` such floats for a vector; text for a category, a text or a link; and a list of
texts for tokens. The column's saved conventions settle what a spelling means; no other row does.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np

from rkd.base.arrays import Array
from rkd.base.errors import RkdError

from . import plain_cells
from .keys import NO_NODE, link_key
from .list_cells import items
from .number_cells import number
from .plain_cells import UnusualCell
from .spelling import GAPS, Folding, folded, linked, places_of, terms
from .time_cells import seconds

Kind = Literal["number", "time", "vector", "category", "tokens", "text", "link"]
DENSE_KINDS: tuple[Kind, ...] = ("number", "time", "vector")
DAY = 86_400.0
WEEK, YEAR = 7 * DAY, 365.2425 * DAY


def time_of(date: Array, clock: Array | None = None) -> Array:
    """Rows' times, from the typed values of their one or two time columns."""
    return date if clock is None else np.asarray(date + clock % DAY)


@dataclass(frozen=True)
class Column:
    """One input column, and the `width` features that it fills.

    number: the value, rounded down to a multiple of any `step`, less `origin`, and held between 0
        and any `span`; then if `width` is 2 a flag for a gap.
    time: the days from `origin`, held between 0 and `span`; the sine and cosine of its place in
        each of `periods` (seconds); then if `width` is even a flag for a gap.
    vector: its `width` numbers.
    category: one-hot over `values`, where "" stands for a gap; an unseen value is all zeros.
    tokens: a set of `values`, or with no `values` of the whole numbers below `width`.
    text: for each term in `values`, (1 + log count) times its `weights`; scaled to length 1.
    link: one neighbour, in the relation of the column's name. It has no feature, or in a table of
        links alone one that is always 0. Its `values` are placeholders, which stand for a gap.
        Columns of one `entity`, such as payer and payee, give equal values the same key.

    `fill` has the features of a gap, less the flag. A number or time inside one of the ranges
    `placeholders` is a gap. `had_gaps` says whether a row may be absent from `features.json`.

    The conventions are what training showed, or None where it showed nothing:
    `decimal`: the mark that settles `1,234` and `1.234`.
    `negative`: which of a ledger's `cr` and `dr` is below zero.
    `dates`: the order that settles `02/11/24`; see `time_cells`.
    `unit`: a number's currency, `%` or `duration`; or for a time, what a number in its place means.
        A cell with another unit is refused. It is empty if the cells had none; None takes any.
    """

    name: str
    kind: Kind
    width: int
    fill: list[float] = field(default_factory=list)
    values: list[str] = field(default_factory=list)
    had_gaps: bool = False
    origin: float = 0.0
    span: float = 0.0
    periods: list[float] = field(default_factory=list)
    weights: list[float] = field(default_factory=list)
    step: float = 0.0
    placeholders: list[list[float]] = field(default_factory=list)
    decimal: str | None = None
    negative: str | None = None
    dates: str | None = None
    unit: str | None = None
    folding: Folding = "full"
    entity: str | None = None

    @cached_property
    def places(self) -> dict[str, int]:
        """Every spelling that `place` looks for, or each term of a text."""
        if self.kind == "text":
            return {term: place for place, term in enumerate(self.values)}
        return places_of(self.values)

    def place(self, text: str) -> int:
        """A category's or token's feature, or -1: by its exact text, or else its folded form."""
        if self.values:
            found = self.places.get(text)
            return self.places.get(folded(text), -1) if found is None else found
        text = folded(text)
        whole = text.isascii() and text.isdigit() and len(text) <= len(str(self.width))
        return int(text) if whole and int(text) < self.width else -1

    def without_placeholders(self, values: Array) -> Array:
        for low, high in self.placeholders:
            values = np.where((low <= values) & (values <= high), np.nan, values)
        return values

    def dense(self, values: Array) -> Array:
        """float32 `[rows, width]` from typed numbers, times or vectors."""
        values = self.without_placeholders(values)
        if self.kind == "time":
            days = ((values - self.origin) / DAY).clip(0, self.span)
            angles = [2 * np.pi * (values / period % 1) for period in self.periods]
            block = np.stack([days, *(f(a) for a in angles for f in (np.sin, np.cos))], axis=1)
        else:
            block = values.reshape(len(values), len(self.fill))
            block = np.floor(block / self.step) * self.step if self.step else block
            block = block - self.origin if self.origin else block
            if self.span:
                block = np.where(np.isinf(block), block, block.clip(0, self.span))
        with np.errstate(over="ignore"):
            block = block.astype(np.float32)
        gaps = np.isnan(block)
        if not np.isfinite(block).all():
            if (infinite := np.isinf(block)).any():
                raise RkdError(
                    f"Column {self.name!r} holds {values.reshape(block.shape)[infinite][0]}, "
                    "which is infinite as a 32-bit float."
                )
            block = np.where(gaps, np.array(self.fill, np.float32), block)
        return np.hstack([block, gaps[:, :1]]) if self.width > len(self.fill) else block

    def entries(self, value: Any) -> dict[int, float]:
        """The features that are not 0, for one row's category, tokens or text."""
        if self.kind != "text":
            found = map(self.place, value if self.kind == "tokens" else [value])
            return {place: 1.0 for place in found if place >= 0}
        counts = Counter(map(self.places.get, [] if value in GAPS else terms(value, self.folding)))
        weighted = {
            place: (1 + math.log(count)) * self.weights[place]
            for place, count in counts.items()
            if place is not None
        }
        length = math.hypot(*weighted.values())
        return {place: weight / length for place, weight in weighted.items()}

    def key(self, text: str) -> int:
        """A link's neighbour, or `NO_NODE` for a gap."""
        value = linked(text, self.folding)
        return (
            link_key(self.entity or self.name, value)
            if value and value not in self.values
            else NO_NODE
        )

    def typed(self, cell: object) -> Any:
        """The typed value of a Python one; else raises `UnusualCell`."""
        if self.kind == "number":
            return number(cell, self.decimal, self.unit, self.negative)
        if self.kind == "time":
            return seconds(cell, self.dates, self.unit)
        if self.kind == "tokens":
            return [plain_cells.text(item) for item in items(cell)]
        if self.kind != "vector":
            return plain_cells.text(cell)
        vector = [number(item, ".") for item in items(cell)]
        if vector and len(vector) != self.width:
            raise UnusualCell(
                f"has a list of {len(vector)} numbers where {self.width} are expected"
            )
        return vector or [math.nan] * self.width


@dataclass(frozen=True)
class Encoding:
    """The columns' features follow one another. Links come last, in the order of their relations.

    `id_digits` is what `node_key` needs: the digits that the training ids were all padded to (1 for
    plain whole numbers), or 0. The other fields let later tables be read as the training table
    was; `edge_columns` is by option name, such as `edge_type`.

    `events` and `lookups` are the encodings of the other tables, by name. A lookup's only link is
    its key.
    """

    id_column: str
    columns: list[Column]
    id_digits: int = 0
    label_column: str = "label"
    edge_columns: dict[str, str] = field(default_factory=dict)
    time_column: str | None = None
    unlabelled: list[str] = field(default_factory=list)
    label_time: str | None = None
    events: dict[str, "Encoding"] = field(default_factory=dict)
    lookups: dict[str, "Encoding"] = field(default_factory=dict)

    @property
    def timed(self) -> list["Encoding"]:
        """By the table's number: this one, of the questions, and then each table of events."""
        return [self, *self.events.values()]

    def table_number(self, name: str | None) -> int:
        """None is the questions."""
        if name is None:
            return 0
        if name not in self.events:
            has = ", ".join(self.events) or "none"
            raise RkdError(f"This student has no table of events named {name!r:.80}; it has {has}.")
        return 1 + list(self.events).index(name)

    @property
    def width(self) -> int:
        return sum(column.width for column in self.columns)

    @property
    def links(self) -> list[Column]:
        return [column for column in self.columns if column.kind == "link"]

    def links_like(self, link: Column) -> list[int]:
        """The places of the links whose values are those of another table's."""
        kinds = [one.entity or one.name for one in self.links]
        return [place for place, kind in enumerate(kinds) if kind == (link.entity or link.name)]

    @property
    def forecast_link(self) -> Column | None:
        """With tables of events, the link that is all of a question but its time, if one is."""
        alone = len(self.columns) == len(self.time_columns) + 1 and bool(self.events)
        return self.columns[-1] if alone else None

    @property
    def time_columns(self) -> list[Column]:
        """That of a row's time, or those of its date and its time of day."""
        columns, told = {column.name: column for column in self.columns}, self.time_column or ""
        return [
            columns[n] for n in ([told] if told in columns else told.split(",", 1)) if n in columns
        ]

    @cached_property
    def slices(self) -> dict[str, slice]:
        """Each column's features, by its name."""
        stops = np.cumsum([column.width for column in self.columns]).tolist()
        return {c.name: slice(s - c.width, s) for c, s in zip(self.columns, stops, strict=True)}

    def features_of(self, *kinds: Kind) -> Array:
        """The features of these kinds of column, without the flags for gaps, as int32.

        `features_of("number", "time")` are the plain numbers.
        """
        ranges = [
            self.slices[c.name].start + np.arange(len(c.fill) or c.width)
            for c in self.columns
            if c.kind in kinds
        ]
        return np.concatenate([np.empty(0), *ranges]).astype(np.int32)

    def encode(self, rows: Sequence[Mapping[str, object]]) -> tuple[Array, Array]:
        """The float32 features `[rows, width]` and int64 link keys `[rows, links]` of dicts."""
        x, keys = np.zeros((len(rows), self.width), np.float32), []
        for column in self.columns:
            if not all(column.name in row for row in rows):
                raise UnusualCell(f"A row has no column {column.name!r}.")
            try:
                values = [column.typed(row[column.name]) for row in rows]
                if column.kind == "link":
                    keys.append([column.key(value) for value in values])
            except RkdError as error:
                problem = str(error).removesuffix(".")
                raise UnusualCell(f"Column {column.name!r}: {problem}.") from None
            block = x[:, self.slices[column.name]]
            if column.kind in DENSE_KINDS:
                block[:] = column.dense(np.array(values, np.float64))
            elif column.kind != "link":
                for features, entries in zip(block, map(column.entries, values), strict=True):
                    features[list(entries)] = list(entries.values())
        return x, np.array(keys, np.int64).reshape(len(keys), len(rows)).T

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Encoding":
        parts: dict[str, Any] = {
            kind: {name: cls.from_json(one) for name, one in sorted(stored.get(kind, {}).items())}
            for kind in ("events", "lookups")
        }
        parts["columns"] = [Column(**column) for column in stored["columns"]]
        return cls(**stored | parts)
