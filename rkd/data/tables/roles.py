"""What the options make of each column of a node table: a feature, a link, a weight or a time."""

from dataclasses import replace

import numpy as np

from rkd.base.arrays import Array
from rkd.base.errors import RkdError
from rkd.data.options import DataOptions
from rkd.data.weights import checked_weights
from rkd.student.encoding import Column, Encoding

from .edges import EDGE_OPTIONS
from .encode import NOT_FEATURES
from .fit import fit_columns, placeholders_told
from .label_times import assumed_delay, label_times
from .links import fit_link
from .numbers import number_column
from .splits import SPLIT_COLUMNS
from .table import Table, plain_name
from .time_order import TimeOrder
from .values import unbounded_values


def link_entities(table: Table, links: tuple[str, ...]) -> dict[str, str | None]:
    """Each link column, with the name of the entity that it shares with another, if any."""
    entities: dict[str, str | None] = {}
    for told in links:
        names = list(map(table.written, [told] if told in table else told.split(",")))
        entities |= dict.fromkeys(names, names[0] if len(set(names)) > 1 else None)
    return entities


def check_roles(table: Table, options: DataOptions) -> None:
    """Each column that a flag names exists, and has one role."""
    roles = {plain_name(options.label_column): "label-column"}
    named = {"weight-column": [options.weight_column] if options.weight_column else []}
    if options.loss_column and (
        options.loss_is_feature or options.loss_column != options.weight_column
    ):
        named["loss-column"] = [options.loss_column]
    named |= {flag: getattr(options, flag) for flag in ("categorical", "text", "link", "ignore")}
    for flag, names in named.items():
        for name in names:
            other = roles.setdefault(plain_name(table.written(name)), flag)
            if other != flag and flag != "ignore" and (other, flag) != ("categorical", "link"):
                raise table.error(name, f"cannot be named in both --{other} and --{flag}")


def is_spare(options: DataOptions, encoding: Encoding | None, name: str) -> bool:
    used = [
        options.time_column,
        options.label_time,
        options.weight_column,
        options.loss_column,
        *(options.time_column or "").split(","),
        *SPLIT_COLUMNS,
    ]
    if encoding:
        return name not in map(plain_name, [*used, *(column.name for column in encoding.columns)])
    return name in map(plain_name, options.ignore) and name not in map(plain_name, used)


def labels_known_at(table: Table, told: str | None, order: TimeOrder, labelled: Array) -> Array:
    if told is None:
        return order.times + assumed_delay(order.times, order.columns[0].kind == "time")
    return label_times(table, told, order.columns[0], order.times, labelled)


def row_weights(table: Table, options: DataOptions, labelled: Array) -> Array | None:
    if options.weight_column is None:
        return None
    name = table.written(options.weight_column)
    values = unbounded_values(table, replace(number_column(table, name), unit=None))
    column = f"{table.source}, column {name!r}"
    return checked_weights(
        values, labelled, lambda row: f"{column}: row {row + 1} below the header"
    )


def fit_encoding(
    table: Table,
    options: DataOptions,
    hidden: Array,
    digits: int,
    order: TimeOrder | None,
    entities: dict[str, str | None],
) -> tuple[Encoding, list[str]]:
    told = options.id_column, options.label_column, *options.ignore, *options.link
    told += (options.weight_column,) if options.weight_column else ()
    told += (options.loss_column,) if options.loss_column and not options.loss_is_feature else ()
    if options.label_time and not (
        order and plain_name(options.label_time) == plain_name(order.name)
    ):
        told += (options.label_time,)
    reserved = {*NOT_FEATURES, *map(plain_name, told)}
    names = [name for name in table.names if name not in reserved]
    observed = np.setdiff1d(np.arange(table.rows), hidden)
    gaps, timed = placeholders_told(table, options), order.columns if order else []
    columns, notes = fit_columns(table, names, observed, options, timed, gaps)
    if options.loss_column and not options.loss_is_feature:
        notes.append(
            f"Column {table.written(options.loss_column)!r} holds the losses, so is not a feature. "
            "If it is known when you predict, pass --loss-is-feature."
        )
    for name in ("id", "label"):
        if name in table and name not in map(plain_name, told):
            notes.append(f"Column {table.written(name)!r} is left out: rename it to use it.")
    if not columns and not options.link:
        raise RkdError(" ".join([f"{table.source} has no feature columns.", *notes]))
    links: list[Column] = []
    for name, entity in entities.items():
        link, said = fit_link(table, name, gaps.get(plain_name(name), ()), options.link_case)
        first = next((one for one in links if entity and one.entity == entity), link)
        links.append(replace(link, entity=entity, folding=first.folding))
        notes += said
    if not columns:  # tensors cannot be empty
        links[0] = replace(links[0], width=1)
    encoding = Encoding(
        options.id_column,
        columns + links,
        id_digits=digits,
        label_column=options.label_column,
        edge_columns={key: name for key in EDGE_OPTIONS if (name := getattr(options, key))},
        time_column=order.name if order else None,
        unlabelled=list(options.unlabelled),
        label_time=options.label_time,
    )
    return encoding, notes
