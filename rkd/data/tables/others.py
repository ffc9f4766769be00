"""`--events` and `--lookup`: finding the other tables, and reading them by a known encoding."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rkd.base.errors import RkdError
from rkd.data.options import DataOptions
from rkd.data.others import EventRows, LookupRows
from rkd.student.encoding import Encoding

from .cells import as_text, distinct_text
from .encode import encode, ids_of, times_of
from .file import TableFile
from .links import link_keys
from .remote import Location, located
from .rows import check_no_totals
from .sources import PathOrFrame, is_stored, read_table
from .storage import root_of, stem_and_format
from .table import Conventions, Table, plain_name


def named_sources(
    told: Iterable[str] | Mapping[str, PathOrFrame], flag: str
) -> dict[str, PathOrFrame]:
    """By name, in order. Unless told as NAME=FILE, a file has its stem, and a glob its folder's."""
    if isinstance(told, Mapping):
        return dict(sorted(told.items()))
    sources: dict[str, PathOrFrame] = {}
    for text in told:
        name, equals, rest = text.partition("=")
        if equals and not {"/", os.sep} & set(name) and not Path(text).exists():
            path = located(rest)
        else:
            path = located(text)
            named = root_of(path).resolve()
            name = named.name[: len(stem_and_format(named)[0])]
        if sources.setdefault(name, path) != path:
            raise RkdError(
                f"{flag} has two tables named {name!r}. Put the parts of one table in a folder, or "
                f"name each as in {flag} NAME=FILE."
            )
    return dict(sorted(sources.items()))


def files_of(options: DataOptions) -> list[Location]:
    events = named_sources(options.events, "--events")
    lookups = named_sources(options.lookup, "--lookup")
    return [*events.values(), *lookups.values()]


def other_file(path: PathOrFrame, options: DataOptions) -> TableFile:
    expected = *options.link, *(options.time_column or "").split(",")
    ignored = set(map(plain_name, options.ignore))
    conventions = Conventions(options.decimal, options.dates)
    return TableFile(located(path), expected, conventions, is_spare=ignored.__contains__)


def read_other(source: PathOrFrame, name: str, options: DataOptions) -> Table:
    if is_stored(source):
        table = other_file(source, options).read()
    else:
        table = read_table(
            source, f"the table {name}", (), Conventions(options.decimal, options.dates)
        )
    check_no_totals(table, DataOptions.id_column)
    return table


def trained_sources(
    told: Iterable[str], known: Mapping[str, Encoding], flag: str
) -> dict[str, PathOrFrame]:
    """`named_sources`, all of which a student must know."""
    sources = named_sources(told, flag)
    if strange := sources.keys() - known.keys():
        advice = (
            f" To give one under another file name, write {flag} {min(known)}=FILE."
            if known
            else ""
        )
        raise RkdError(
            f"{flag} names the table {min(strange)!r}, and this student was trained with "
            f"{', '.join(known) or 'none'}.{advice}"
        )
    return sources


def event_rows(table: Table, encoding: Encoding) -> EventRows:
    times = times_of(table, encoding) if table.rows else np.empty(0)
    if len(gaps := np.flatnonzero(~np.isfinite(times))):
        name = encoding.time_columns[0].name
        raise table.error(name, f"row {gaps[0] + 1} below the header has no time")
    encoded = encode(table, encoding, encoding.width)
    return EventRows(encoded.x, encoded.link_keys, times, ids_of(table, encoding))


def lookup_rows(table: Table, encoding: Encoding) -> LookupRows:
    import scipy.sparse as sp

    (link,) = encoding.links
    if not table.rows:
        raise RkdError(f"{table.source} has no rows.")
    keys, texts = link_keys(table, link), as_text(table, link.name)
    if (empty := pc.index(texts, "").as_py()) >= 0:
        raise table.error(link.name, f"row {empty + 1} below the header has no key")
    order = np.argsort(keys, kind="stable")[np.count_nonzero(keys < 0) :]  # not the placeholders
    if len(repeats := np.flatnonzero(np.diff(keys[order]) == 0)):
        first, second = order[repeats[0] : repeats[0] + 2].tolist()
        raise table.error(
            link.name,
            f"the key {texts[first].as_py()!r} is in rows {first + 1} and {second + 1} below the "
            "header. A lookup has one row for each value of its first column; a table of dated "
            "rows goes in --events",
        )
    gaps = replace(table, columns=dict.fromkeys(table.columns, pa.nulls(1)), rows=1)
    own, gap = (sp.csr_array(encode(one, encoding, encoding.width).x) for one in (table, gaps))
    return LookupRows(keys[order], sp.vstack([own[order], gap], "csr"))


def roster_of(table: Table, encoding: Encoding) -> list[str]:
    """The values that a table has for the questions' `forecast_link`."""
    link = encoding.forecast_link
    return list(distinct_text(table, link.name)[0]) if link and link.name in table else []


def missing_note(name: str, users: Mapping[str, float]) -> str:
    """`users` has the share of each table's keys that the lookup lacks."""
    if not any(users.values()):
        return f"The lookup {name} has every key in {' and '.join(users)}."
    shares = " and ".join(f"{share:.1%} of those in {own}" for own, share in users.items() if share)
    return f"Keys that the lookup {name} lacks are read as gaps: {shares}."
