"""The `neighbors` that a user passes, in any form. The kernel reads the usual forms itself."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from numbers import Real
from typing import Any
from uuid import UUID

import numpy as np

from rkd.base.arrays import Array
from rkd.base.errors import RkdError
from rkd.student.encoding import Encoding
from rkd.student.keys import NO_NODE, node_key
from rkd.student.neighbors import Neighbors, Relation
from rkd.student.spelling import text_of

from .layout import LARGEST_FLOAT

_EACH_ROW = "neighbors must hold one list of ids for each row"


def parsed_neighbors(
    given: Any, rows: int, relations: Sequence[Relation], encoding: Encoding | None
) -> Neighbors:
    """For each row, a list of ids or `(id, weight)` tuples, or a dict of such lists by relation.

    A single row's list or dict need not be wrapped in another list.
    """
    digits = encoding.id_digits if encoding else 0
    links = {column.name: column for column in encoding.links} if encoding else {}
    owners, keys, places, weights = [], [], [], []
    for row, entry in enumerate(_entries(given, rows)):
        for place, items in _by_relation(entry, relations):
            link = links.get(relations[place].name) if relations[place].link else None
            for node_id, weight in map(_weighted, items):
                key = link.key(text_of(node_id)) if link else node_key(node_id, digits)
                if node_id is not None and key != NO_NODE:
                    owners.append(row)
                    keys.append(key)
                    places.append(place)
                    weights.append(weight)
    return Neighbors.listed(
        rows, np.array(owners, np.int64), *map(np.array, (keys, places, weights))
    )


def plain_lists(given: Any) -> Any:
    """The same neighbours, with lists in place of the arrays that the kernel may not read."""

    def plain(ids: Any) -> Any:
        return ids.tolist() if type(ids) is np.ndarray and ids.dtype.kind in "UTu" else ids

    if isinstance(given, Iterator):
        given = list(given)
    elif hasattr(given, "to_list"):  # a column of a data frame
        given = given.to_list()
    return list(map(plain, given)) if type(given) is list else plain(given)


def with_links(
    neighbors: Neighbors | None, link_keys: Array, relations: Sequence[Relation], encoding: Encoding
) -> Neighbors:
    """Add each row's linked values, `[rows, links]`, to its neighbours."""
    names = [relation.name for relation in relations]
    places = np.array([names.index(column.name) for column in encoding.links])
    linked = Neighbors.of_padded(link_keys, places)
    if neighbors is None:
        return linked
    parts = ((one.rows, one.keys, one.relations, one.weights) for one in (neighbors, linked))
    return Neighbors.listed(len(link_keys), *map(np.concatenate, zip(*parts, strict=True)))


def _as_list(value: Any) -> list[Any]:
    if hasattr(value, "detach"):
        value = value.detach().cpu().numpy()
    if isinstance(value, str | bytes) or not isinstance(value, Iterable):
        raise RkdError(f"{_EACH_ROW}, not {value!r:.60}.")
    if isinstance(value, np.ndarray):
        if not value.ndim:
            raise RkdError(f"{_EACH_ROW}, not {value!r}.")
        if value.dtype.kind == "i":
            return list(np.where(value == NO_NODE, None, value).tolist())  # type: ignore[call-overload]
    return list(value.to_pylist() if hasattr(value, "to_pylist") else value)


def _entries(given: Any, rows: int) -> list[Any]:
    if isinstance(given, Mapping):
        entries: list[Any] = [given]
    else:
        entries = _as_list(given)
        if rows == 1 and (not entries or isinstance(entries[0], str | Real | UUID)):
            entries = [entries]
    if len(entries) != rows:
        raise RkdError(f"Got {len(entries)} lists of neighbours for {rows} rows.")
    return entries


def _by_relation(entry: Any, relations: Sequence[Relation]) -> Iterator[tuple[int, list[Any]]]:
    names = [relation.name for relation in relations]
    if isinstance(entry, Mapping):
        for name, items in entry.items():
            if name not in names:
                raise RkdError(f"This student's neighbours are of {names}, not of {name!r}.")
            yield names.index(name), _items(items, relations)
    elif items := _items(entry, relations):
        edges = [relation.name for relation in relations if not relation.link]
        if not edges:
            raise RkdError(f"This student takes no neighbours' ids, only the columns {names}.")
        if len(edges) > 1:
            raise RkdError(
                f"This student tells {edges} apart, so give each row's neighbours as a dict, "
                f"such as {{{edges[0]!r}: [12, 40]}}."
            )
        yield names.index(edges[0]), items


def _items(given: Any, relations: Sequence[Relation]) -> list[Any]:
    pair = isinstance(given, tuple) and len(given) == 2 and isinstance(given[1], Real)
    if pair and any(relation.weight_unit for relation in relations):
        raise RkdError(f"{given!r} may be two ids or an id and its weight; {_EACH_ROW}.")
    return _as_list(given)


def _weighted(item: Any) -> tuple[Any, float]:
    node_id, weight = item if isinstance(item, tuple) and len(item) == 2 else (item, 1.0)
    if hasattr(node_id, "detach") and not node_id.ndim:
        node_id = node_id.item()
    if not isinstance(node_id, str | int | float | np.number | UUID | None):
        raise RkdError(
            f"A neighbour must be an id, as text or a number, or an (id, weight) tuple; "
            f"not {item!r:.60}."
        )
    if not isinstance(weight, Real) or weight < 0 or not weight <= LARGEST_FLOAT:
        raise RkdError(
            f"A neighbour's weight must be a finite number from 0 up, not {weight!r:.60}."
        )
    gap = isinstance(node_id, float | np.floating) and math.isnan(node_id)
    gap = gap or (isinstance(node_id, str) and not text_of(node_id))
    return None if gap else node_id, float(weight)
