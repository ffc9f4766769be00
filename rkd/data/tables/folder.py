"""A graph as a user brings it: one table, or nodes, edges and perhaps features.json."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rkd.base.arrays import Array
from rkd.base.errors import RkdError
from rkd.base.progress import Progress
from rkd.data.build import assemble
from rkd.data.copies import with_copies
from rkd.data.forecasts import are_forecasts
from rkd.data.graph import Graph, Link
from rkd.data.maturity import immature
from rkd.data.options import DataOptions
from rkd.data.relations import EdgeKinds, EdgeList
from rkd.data.summary import listed, summary_of
from rkd.data.targets import Targets, known_targets, split_targets
from rkd.data.weights import weightless
from rkd.student.encoding import Encoding
from rkd.student.head import Classes
from rkd.student.neighbors import Relation
from rkd.student.network import Network

from .cells import distinct_cells, id_digits, positions_in, to_numpy
from .edges import EDGE_OPTIONS, EdgeTable, read_edges, trained_options
from .encode import encode
from .file import TableFile
from .fit_others import OtherTables
from .labels import fit_labels, read_labels
from .large import Whole, with_whole_tables
from .remote import Location, located
from .roles import check_roles, fit_encoding, is_spare, labels_known_at, link_entities, row_weights
from .rows import RawRows, check_no_totals, unique_ids
from .sampling import Drawn, Survey, renumbered
from .sources import GraphSource, is_stored, read_table
from .splits import SPLIT_COLUMNS, given_splits
from .table import Cells, Conventions, Table, plain_name
from .time_order import TimeOrder, time_order, with_time_columns
from .tokens import TOKENS_COLUMN, TOKENS_FILE, TokenFile

_NO_NODES = np.empty(0, np.int64)
_HELD, _HELD_IF_SPLIT, _SAMPLED = 2.5, 10, 0.97
"""For each row that may be learned from: the rows that are read whole, and those of a sample."""
_SURVEYED_TIMES = 100


def read_tables(
    data: Any,
    options: DataOptions,
    seed: int,
    fold: int | None,
    label_required: bool = True,
    tested: bool = True,
    sampling: Progress | None = None,
) -> Graph:
    """`data` is as `GraphSource.of` takes it. The encoding is fitted without hidden nodes.

    A large table is held whole, unless `sampling` is given to follow the progress of that.
    """
    source = GraphSource.of(data, bool(options.link))
    others = OtherTables.of(source, options, sampled=bool(sampling))
    read = partial(_read, source, options, others, seed, fold, tested)
    file = _large_file(source, options) if sampling else None
    if not sampling or not (file or others.are_large):
        return read(label_required, None)
    surveying, drawing, encoding = sampling.parts(
        bool(options.time_column), 1, 4 * bool(options.link)
    )
    if file:
        size, survey = round(_SAMPLED * options.most_rows), None
        if options.time_column:
            survey = _survey(Drawn.evenly(file, size, surveying), partial(read, False), options)
        sample = Drawn.by_label(file, size, options.label_column, survey, drawing)
        with renumbered(sample.rows):
            graph = read(label_required, sample)
        note = (
            f"The table has {sample.whole:,} rows, and these nodes are a sample. Rare labels and "
            "recent rows are favoured, and each node counts for the rows that it stands for."
        )
        graph = replace(graph, summary=(note, *graph.summary))
        own, rows = Whole(sample.whole, file.batches), sample.rows
    else:
        graph = read(label_required, None)
        assert graph.raw is not None
        own, rows = Whole.of(graph.raw.table), np.arange(graph.num_nodes)
    if graph.known_at is None:
        return graph
    return with_whole_tables(graph, [own, *others.wholes], rows, options, encoding)


def _survey(even: Drawn, read: Callable[[Drawn], Graph], options: DataOptions) -> Survey:
    """The split by time is made on rows that were drawn without a look at their labels."""
    with renumbered(even.rows):
        order, start = time_order(even.table, options, None), np.inf
        assert order is not None
        if not given_splits(even.table, pa.array(even.rows + 1)):
            start = order.times[read(even).test].min(initial=np.inf)
    times = np.quantile(order.times, np.linspace(0, 1, _SURVEYED_TIMES))
    return Survey(replace(order, times=times), float(start))


def _large_file(source: GraphSource, options: DataOptions) -> TableFile | None:
    """Rows that hear a store need all the others at hand, so they cannot be sampled."""
    alone = (
        source.edges is None and source.tokens is None and (options.time_column or not options.link)
    )
    if not alone or not is_stored(source.nodes):
        return None
    file = _file_of(source, options, None)
    if (rows := file.estimated_rows()) <= _HELD * options.most_rows:
        return None
    split = any(name in next(file.batches()) for name in SPLIT_COLUMNS)
    return None if split and rows <= _HELD_IF_SPLIT * options.most_rows else file


def _read(
    source: GraphSource,
    options: DataOptions,
    others: OtherTables,
    seed: int,
    fold: int | None,
    tested: bool,
    label_required: bool,
    sample: Drawn | None,
) -> Graph:
    table, ids = _read_nodes(source, options, table=sample.table if sample else None)
    all_options = options
    options = others.options_for(table, options)
    entities = link_entities(table, options.link)
    options = replace(options, link=tuple(entities))
    check_roles(table, options)
    digits, order = id_digits(ids), time_order(table, options, None)
    times = order.times if order else None
    if options.label_column in table:
        untyped = plain_name(options.label_column) in table.conventions.untyped
        y, head = fit_labels(table, options, label_required, untyped)
    elif label_required:
        raise RkdError(
            f"{table.source} has no column {options.label_column!r}; name its labels with "
            f"--label-column. It has {listed([repr(table.written(n)) for n in table.names])}."
        )
    else:
        y, head = Classes([]).no_labels(table.rows), Classes([])
    given, weights = given_splits(table, ids), row_weights(table, options, head.known(y))
    if sample:
        weights = (1 if weights is None else weights) / sample.chances
        if not given and len(sample.tested):
            given = {"test": sample.tested}
    edge_table, edges, notes = _edges(source, options, ids, digits)
    if not options.link and edge_table and (edges.ends[0] == edges.ends[1]).all():
        alone = f"--data {table.source}" if isinstance(source.nodes, Path) else "only the nodes"
        raise RkdError(
            f"{edge_table.table.source} has no edges, so a teacher has nothing to add. To train on "
            f"the rows alone, pass {alone}."
        )
    if table.parts > 1:
        notes.append(f"The {table.parts:,} files in {table.source} are read as one table.")
    table, token_notes = _with_tokens(source.tokens, table, ids, digits)
    known_at = None
    if order and options.link and not edges.ends.size:
        known_at = labels_known_at(table, options.label_time, order, head.known(y))
    elif options.label_time or any(entities.values()):
        flag = "--label-time" if options.label_time else "--link A,B"
        raise RkdError(f"{flag} is for one table with --link and --time-column, and no edge table.")
    forecasts = False
    if options.label_time and times is not None and known_at is not None:
        known = head.known(y)
        values = distinct_cells(table, options.link[0])[1][known]
        forecasts = are_forecasts(times[known], known_at[known], values, bool(others.events))

    def read(copies: Array | None, unfair: Array = _NO_NODES) -> Graph:
        hide_all, unused = bool(options.link), np.union1d(unfair, weightless(weights))
        ends = known_at if forecasts else None
        targets = split_targets(
            y, head, given, seed, fold, times, hide_all, copies, tested, unused, ends
        )
        encoding, left_out = fit_encoding(table, options, targets.hidden, digits, order, entities)
        if order and known_at is not None:
            encoding = with_time_columns(encoding, order)
        if not _has_ids(source, options):
            encoding = replace(encoding, id_column="")
        targets = replace(targets, notes=(*targets.notes, *notes, *token_notes, *left_out))
        graph = _graph(source.name, table, ids, encoding, edges, targets, options.directed, None)
        return replace(graph, times=times, known_at=known_at, weights=weights, forecasts=forecasts)

    graph = with_copies(read)
    if len(unfair := immature(graph)):
        notes.append(
            f"One class is known sooner than another, so {len(unfair):,} recent labels are not a "
            "fair sample. The memory hears them, but they are neither learned nor tested."
        )
        graph = replace(read(graph.copies, unfair), copies=graph.copies)
    return _described(others.added_to(graph, table, all_options), edge_table, order)


def read_tables_like(data: Any, options: DataOptions, network: Network) -> Graph:
    """With a trained student's encoding, head and relations."""
    encoding, head = network.encoding, network.head
    if encoding is None:
        raise RkdError("This student was trained on arrays, so give it arrays and not tables.")
    relations = network.pool.relations if network.pool else (Relation(),)
    options = trained_options(options, network)
    source = GraphSource.of(data, bool(options.link))
    table, ids = _read_nodes(source, options, encoding)
    y = head.no_labels(table.rows)
    if options.label_column in table:
        y = read_labels(table, options.label_column, head, options.unlabelled)
    weights = row_weights(table, options, head.known(y))
    targets = known_targets(y, head, given_splits(table, ids), weightless(weights))
    edge_table, edges, notes = _edges(source, options, ids, encoding.id_digits)
    has_edges = any(not relation.link for relation in relations)
    if network.pool and has_edges != bool(edge_table and edge_table.table.rows):
        how = "with" if has_edges else "without"
        raise RkdError(f"This student was trained {how} edges, so give it data {how} them.")
    table, token_notes = _with_tokens(source.tokens, table, ids, encoding.id_digits)
    targets = replace(targets, notes=(*targets.notes, *notes, *token_notes))
    directed = has_edges and EdgeKinds.of(relations, bool(options.edge_type)).directed
    graph = _graph(source.name, table, ids, encoding, edges, targets, directed, relations)
    order = time_order(table, options, encoding)
    if network.recall and order:
        told, delay = options.label_time, network.recall.memory.delay
        known_at = (
            labels_known_at(table, told, order, head.known(y)) if told else order.times + delay
        )
        graph = replace(graph, known_at=known_at)
    graph = replace(graph, times=order.times if order else None, weights=weights)
    return _described(graph, edge_table, order)


def _graph(
    name: str,
    table: Table,
    ids: Cells,
    encoding: Encoding,
    edges: EdgeList,
    targets: Targets,
    directed: bool,
    relations: tuple[Relation, ...] | None,
) -> Graph:
    encoded = encode(table, encoding, encoding.width)
    graph = assemble(name, encoded.x, edges, targets, directed, relations)
    names = [link.name for link in encoding.links]
    links = tuple(map(Link.of, names, encoded.link_keys.T))
    raw = RawRows(table, encoding, np.arange(table.rows))
    graph = replace(graph, ids=to_numpy(ids), encoding=encoding, links=links, raw=raw)
    if shared := set(names) & {edges.relation.name for edges in graph.edges}:
        raise table.error(min(shared), "is a link with the name of a kind of edge; rename it")
    return graph


def _described(graph: Graph, edges: EdgeTable | None, order: TimeOrder | None) -> Graph:
    ends = (edges.source, edges.target) if edges else None
    return replace(graph, summary=summary_of(graph, ends, order.described if order else "time"))


def _file_of(source: GraphSource, options: DataOptions, encoding: Encoding | None) -> TableFile:
    expected = [options.id_column, options.label_column, *options.link]
    conventions = Conventions(options.decimal, options.dates)
    spare = partial(is_spare, options, encoding)
    return TableFile(located(source.nodes), expected, conventions, is_spare=spare)


def _read_nodes(
    source: GraphSource,
    options: DataOptions,
    encoding: Encoding | None = None,
    table: Table | None = None,
) -> tuple[Table, Cells]:
    """A table with no edges to join needs no ids, and its rows are then numbered."""
    name = options.id_column
    if table is None and is_stored(source.nodes):
        table = _file_of(source, options, encoding).read()
    table = table or read_table(
        source.nodes, source.nodes_name, (), Conventions(options.decimal, options.dates)
    )
    if not table.rows:
        raise RkdError(f"{table.source} has no rows.")
    check_no_totals(table, name)
    if name in table and _has_ids(source, options, encoding):
        try:
            return table, unique_ids(table, name, encoding.id_digits if encoding else 0)
        except RkdError as error:
            if _needs_ids(source, options):
                raise
            raise RkdError(f"{error} If it is not the rows' id, pass --ignore {name}.") from None
    if name != DataOptions.id_column or source.edges is not None:
        raise RkdError(f"{table.source} has no column {name!r}; name its ids with --id-column.")
    return table, pa.array(np.arange(table.rows)).cast(pa.large_string())


def _needs_ids(source: GraphSource, options: DataOptions) -> bool:
    """Whether a flag names them, or another table refers to them."""
    joined = source.edges is not None or source.tokens is not None
    return joined or options.id_column != DataOptions.id_column


def _has_ids(source: GraphSource, options: DataOptions, encoding: Encoding | None = None) -> bool:
    """Not if `--ignore id` says so, now or in training, which an empty `id_column` records."""
    ignored = DataOptions.id_column in map(plain_name, options.ignore)
    return _needs_ids(source, options) or not (ignored or (encoding and not encoding.id_column))


def _edges(
    source: GraphSource, options: DataOptions, ids: Cells, digits: int
) -> tuple[EdgeTable | None, EdgeList, list[str]]:
    if source.edges is None:
        if told := [name for name in (*EDGE_OPTIONS, "directed") if getattr(options, name)]:
            flag = told[0].replace("_", "-")
            raise RkdError(f"--{flag} is about an edge table, and {source.place} has none.")
        alone = ["There are no edges or links, so each row is judged by its own columns."]
        return None, EdgeList(np.empty((2, 0), np.int64)), [] if options.link else alone

    def are_nodes(names: list[str]) -> bool:
        return all(pc.index(ids, name).as_py() >= 0 for name in names)

    found = read_edges(source.edges, options, digits, are_nodes)
    edges = found.listed(np.stack([positions_in(end, ids) for end in found.ends]))
    notes = [f"Edge columns that are not used: {listed(found.unused)}."] * bool(found.unused)
    if (unknown := np.logical_or(*edges.ends < 0)).any():
        count = f"{unknown.sum():,} of {len(unknown):,} edges have an unknown end"
        if not options.drop_unknown_edges or unknown.all():
            row = int(unknown.argmax())
            side = int(edges.ends[0, row] >= 0)
            raise found.table.error(
                (found.source, found.target)[side],
                f"node {found.ends[side][row].as_py()!r} is not in the node table ({count}). "
                "Add those nodes, or pass --drop-unknown-edges",
            )
        notes.append(f"{count}, and are left out.")
        edges = edges.where(~unknown)
    return found, edges, notes


def _with_tokens(
    file: Location | None, table: Table, ids: Cells, digits: int
) -> tuple[Table, list[str]]:
    if file is None:
        return table, []
    table = TokenFile(file, digits).joined(table, ids, allow_gaps=True)
    gaps = table[TOKENS_COLUMN].null_count
    if gaps == table.rows:
        raise RkdError(f"No id in {file} is an id in {table.source}.")
    note = f"{gaps:,} nodes are not in {TOKENS_FILE}, so have none of its features."
    return table, [note] * bool(gaps)
