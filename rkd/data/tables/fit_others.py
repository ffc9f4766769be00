"""`--events` and `--lookup` in training: how other tables join the questions and are encoded."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow.compute as pc

from rkd.base.arrays import Array
from rkd.base.errors import RkdError
from rkd.base.limits import LIMITS, check_limit
from rkd.base.progress import Progress
from rkd.data.graph import Graph
from rkd.data.options import DataOptions
from rkd.data.others import EventRows, LookupRows
from rkd.data.summary import listed
from rkd.student.encoding import DAY, Column, Encoding, Kind

from .cells import as_text, id_digits, is_text, matches, spread
from .encode import NOT_FEATURES
from .fit import fit_columns, placeholders_told
from .large import Whole
from .links import fit_link
from .numbers import numeric_share
from .others import (
    event_rows,
    lookup_rows,
    missing_note,
    named_sources,
    other_file,
    read_other,
    roster_of,
)
from .sampling import Drawn
from .sources import GraphSource, PathOrFrame, is_stored
from .table import Table, plain_name
from .time_order import TimeOrder, time_order, with_time_columns
from .times import time_share

_EVENT_KINDS: tuple[Kind, ...] = "number", "category", "tokens"
_LOOKUP_KINDS: tuple[Kind, ...] = *_EVENT_KINDS, "time", "vector"
_SAMPLE_ROWS, _MOST_BANDS = 1000, 20
_HELD_EVENTS = 10
"""For each row that may be learned from."""
_ID = DataOptions.id_column


@dataclass(frozen=True)
class OtherTables:
    """As they were read, by name. A table of `events` that is large is a sample of its `wholes`."""

    events: dict[str, Table]
    lookups: dict[str, Table]
    wholes: list[Whole]

    @classmethod
    def of(cls, source: GraphSource, options: DataOptions, sampled: bool) -> "OtherTables":
        events = named_sources(source.events or options.events, "--events")
        lookups = named_sources(source.lookups or options.lookup, "--lookup")
        if (events or lookups) and not (
            options.link and options.time_column and source.edges is None
        ):
            raise RkdError(
                f"{'--events' if events else '--lookup'} is for one table of questions with --link "
                "and --time-column, and no edge table."
            )
        check_limit("tables of events", len(events), "--events")
        if both := events.keys() & lookups.keys():
            raise RkdError(f"--events and --lookup both have a table named {min(both)!r}.")
        read = {name: _read_events(one, name, options, sampled) for name, one in events.items()}
        return cls(
            {name: table for name, (table, _) in read.items()},
            {name: read_other(one, name, options) for name, one in lookups.items()},
            [whole for _, whole in read.values()],
        )

    @property
    def are_large(self) -> bool:
        return any(
            one.rows < whole.rows
            for one, whole in zip(self.events.values(), self.wholes, strict=True)
        )

    def __iter__(self) -> Iterator[Table]:
        return iter([*self.events.values(), *self.lookups.values()])

    def options_for(self, questions: Table, options: DataOptions) -> DataOptions:
        """Without the columns that only other tables have. A lookup's key becomes a link."""
        links = [name for told in options.link for name in (told, *told.split(","))]
        keys = [key for key in map(_key_of, self.lookups.values()) if key in questions]
        if options.id_column in map(questions.written, keys):
            raise questions.error(
                options.id_column,
                "is the rows' id, and cannot be a lookup's key. Join that table to --data instead",
            )
        added = (key for key in keys if plain_name(key) not in map(plain_name, links))
        own = _told_of(options, lambda name: name in questions or not any(name in t for t in self))
        return replace(own, link=(*options.link, *dict.fromkeys(map(questions.written, added))))

    def added_to(self, graph: Graph, questions: Table, options: DataOptions) -> Graph:
        """Events from the time of the first hidden question on have no say in the encodings."""
        if not self.events and not self.lookups:
            return graph
        assert graph.encoding is not None and graph.times is not None
        joining = _Joining(
            graph, questions, options, {plain_name(c.name): c for c in graph.encoding.links}, []
        )
        lookups = {name: joining.lookup(name, table) for name, table in self.lookups.items()}
        events = {name: joining.events(name, table) for name, table in self.events.items()}
        encoding = replace(
            graph.encoding,
            events={name: one[0] for name, one in events.items()},
            lookups={name: one[0] for name, one in lookups.items()},
        )
        graph = replace(
            graph,
            encoding=encoding,
            events=tuple(rows for _, rows in events.values()),
            lookups=tuple(rows for _, rows in lookups.values()),
            roster=tuple(
                name for table in (questions, *self) for name in roster_of(table, encoding)
            ),
        )
        found = [
            self._missing(graph, questions, *each)
            for each in zip(lookups, graph.lookups, strict=True)
        ]
        return replace(graph, notes=(*graph.notes, *joining.notes, *found))

    def _missing(self, graph: Graph, questions: Table, name: str, rows: LookupRows) -> str:
        assert graph.encoding is not None
        table, (key,), shares = self.lookups[name], graph.encoding.lookups[name].links, {}
        users = zip(
            ("the questions", *self.events), (questions, *self.events.values()), strict=True
        )
        for (user, cells), encoding, keys in zip(
            users, graph.encoding.timed, graph.link_keys, strict=True
        ):
            if places := encoding.links_like(key):
                shares[user] = rows.missing_share(keys[:, places])
                if shares[user] == 1:
                    raise _no_shared_value(table, cells, key.name)
        if not shares:
            raise table.error(
                key.name,
                "is the lookup's first column and so its key, but neither the questions nor any "
                "table of events has such a column",
            )
        return missing_note(name, shares)


@dataclass(frozen=True)
class _Joining:
    """`links` are those of the questions and the lookups' keys, by their plain names."""

    graph: Graph
    questions: Table
    options: DataOptions
    links: dict[str, Column]
    notes: list[str]

    def lookup(self, name: str, table: Table) -> tuple[Encoding, LookupRows]:
        if not table.rows:
            raise RkdError(f"{table.source} has no rows.")
        if plain_name(key := _key_of(table)) not in self.links:
            gaps = placeholders_told(table, self._told(table)).get(plain_name(key), ())
            self.links[plain_name(key)] = fit_link(table, key, gaps, self.options.link_case)[0]
        columns = self._columns(name, table, [key], np.arange(table.rows), _LOOKUP_KINDS)
        # Without a column, the key counts as a feature, since tensors cannot be empty.
        link = replace(self.links[plain_name(key)], width=int(not columns))
        encoding = Encoding("", [*columns, link])
        return encoding, lookup_rows(table, encoding)

    def events(self, name: str, table: Table) -> tuple[Encoding, EventRows]:
        graph, order = self.graph, self._time_order(table)
        assert graph.encoding is not None and graph.times is not None
        links = [replace(link, width=0) for link in self.links.values() if link.name in table]
        if not any(link.name in table for link in graph.encoding.links):
            raise RkdError(
                f"{table.source} has none of the link columns, "
                f"{listed([repr(link.name) for link in graph.encoding.links])}, so no question "
                f"could hear its rows. It has {_columns_of(table)}."
            )
        early = np.flatnonzero(order.times < graph.times[graph.hidden].min(initial=np.inf))
        if not len(early):
            self.notes.append(f"{name} has no rows that training may hear, so it teaches nothing.")
        taken = [column.name for column in (*links, *order.columns)]
        columns = self._columns(name, table, taken, early, _EVENT_KINDS) if len(early) else []
        encoding = Encoding("", columns + links, time_column=order.name)
        encoding = with_time_columns(self._with_ids(name, table, encoding), order)
        rows = event_rows(table, encoding)
        for link, keys in zip(encoding.links, rows.links.T, strict=True):
            asked = graph.link_keys[0][:, graph.encoding.links_like(link)]
            if asked.size and keys.size and not np.isin(keys[keys >= 0], asked).any():
                raise _no_shared_value(table, self.questions, link.name)
        dates = (
            order.columns[0].kind == "time" and len(rows.times) > 0 and not (rows.times % DAY).any()
        )
        return encoding, replace(rows, delay=DAY * bool(dates and (graph.times % DAY).any()))

    def _time_order(self, table: Table) -> TimeOrder:
        assert self.graph.encoding is not None
        asked = self.graph.encoding.time_columns
        if absent := [column.name for column in asked if column.name not in table]:
            raise RkdError(
                f"{table.source} has no column {absent[0]!r}, and every event needs a time under "
                f"the questions' name for it. It has {_columns_of(table)}. A table without times "
                "goes in --lookup."
            )
        if not table.rows:
            return TimeOrder(
                [replace(column, periods=[], placeholders=[]) for column in asked], np.empty(0)
            )
        unit = "count" if asked[0].kind == "number" else self.options.time_unit
        order = time_order(table, replace(self.options, time_unit=unit), None)
        assert order is not None
        if order.columns[0].kind != asked[0].kind:
            kinds = ["dates", "plain numbers"][:: -1 if asked[0].kind == "time" else 1]
            raise table.error(asked[0].name, "holds {}, and the questions' holds {}".format(*kinds))
        return order

    def _with_ids(self, name: str, table: Table, encoding: Encoding) -> Encoding:
        if (
            not table.rows
            or _ID not in table
            or _ID in map(plain_name, (*self.options.ignore, *self.links))
        ):
            return encoding
        ids = as_text(table, _ID)
        if pc.count_distinct(ids).as_py() == table.rows:
            return replace(encoding, id_column=_ID, id_digits=id_digits(ids))
        self.notes.append(f"The ids in {name} repeat, so they are not used to tell events apart.")
        return encoding

    def _told(self, table: Table) -> DataOptions:
        return _told_of(self.options, table.__contains__)

    def _columns(
        self, name: str, table: Table, taken: list[str], rows: Array, kinds: tuple[Kind, ...]
    ) -> list[Column]:
        options = self._told(table)
        told = options.label_column, options.label_time, options.weight_column
        reserved = {*NOT_FEATURES, *map(plain_name, (*taken, *options.ignore, *filter(None, told)))}
        names = [
            one for one in table.names if one not in reserved and not _has_many_texts(table, one)
        ]
        bands = (one for one in names if _has_bands(table, one))
        options = replace(options, categorical=(*options.categorical, *bands))
        columns, _ = fit_columns(table, names, rows, options, [], placeholders_told(table, options))
        columns = [column for column in columns if column.kind in kinds]
        used = map(plain_name, (*taken, *options.ignore, _ID, *(one.name for one in columns)))
        if unused := sorted(map(table.written, table.names.keys() - set(used))):
            self.notes.append(f"Columns of {name} that are not used: {listed(unused)}.")
        return columns


def _read_events(
    source: PathOrFrame, name: str, options: DataOptions, sampled: bool
) -> tuple[Table, Whole]:
    if sampled and is_stored(source):
        file = other_file(source, options)
        if file.estimated_rows() > _HELD_EVENTS * options.most_rows:
            sample = Drawn.evenly(file, 2 * options.most_rows, Progress())
            return sample.table, Whole(sample.whole, file.batches)
    table = read_other(source, name, options)
    return table, Whole.of(table)


def _key_of(lookup: Table) -> str:
    return lookup.written(next(iter(lookup.names)))


def _columns_of(table: Table) -> str:
    return listed([repr(table.written(name)) for name in table.names])


def _told_of(options: DataOptions, wanted: Callable[[str], bool]) -> DataOptions:
    """With only some of the columns that the flags name."""
    named: dict[str, Any] = {
        f: tuple(filter(wanted, getattr(options, f))) for f in ("categorical", "ignore", "text")
    }
    return replace(
        options, **named, gap=tuple(g for g in options.gap if wanted(g.partition("=")[0]))
    )


def _has_many_texts(table: Table, name: str) -> bool:
    """Such as codes and comments. Amounts that a text file holds are not texts."""
    if (
        not is_text(cells := table[name])
        or pc.count_distinct(cells).as_py() <= LIMITS["categories"]
    ):
        return False
    sample = as_text(table, name, spread(cells, _SAMPLE_ROWS))
    return max(numeric_share(sample), time_share(sample)) <= 0.5


def _has_bands(table: Table, name: str) -> bool:
    """A few values of which some are no numbers, such as 1, 2, 3 and 4+."""
    if not is_text(cells := table[name]) or len(distinct := pc.unique(cells)) > _MOST_BANDS:
        return False
    return 0 < numeric_share(as_text(table, name, distinct)) < 1


def _no_shared_value(table: Table, other: Table, name: str) -> RkdError:
    def kind(one: Table) -> str:
        cells = as_text(one, name, spread(one[name], _SAMPLE_ROWS))
        return "whole numbers" if matches(cells, r"^-?\d*$").all() else "text"

    if name in other and kind(table) != kind(other):
        problem = f"holds {kind(table)}, and that of {other.source} holds {kind(other)}"
    else:
        problem = f"shares no value with that of {other.source}"
    return table.error(name, f"{problem}, so they cannot be joined. Write both in the same way")
