"""Graphs that are arrays already: an .npz file, a folder of .npy files, or a PyG `Data`."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
import scipy.sparse as sp

from rkd.base.arrays import Array, Matrix
from rkd.base.errors import RkdError
from rkd.student.neighbors import Relation
from rkd.student.network import Network
from rkd.student.spelling import text_of

from .array_labels import fit_array_labels, read_array_labels
from .build import assemble, check_features
from .copies import with_copies
from .graph import Graph
from .matrix_files import features_in, require_keys
from .options import DataOptions
from .relations import EdgeKinds, EdgeList
from .splits import SPLITS
from .summary import summary_of
from .targets import known_targets, split_targets
from .weights import checked_weights, weightless

_NO_OPTIONS = DataOptions()


def build_graph(
    name: str,
    x: Matrix,
    edge_index: Array,
    y: Array | None,
    masks: Mapping[str, Array] | None = None,
    seed: int = 0,
) -> Graph:
    """A published graph from raw arrays. Splits that `masks` lacks are drawn by `seed`."""
    arrays = {f"{split}_mask": mask for split, mask in (masks or {}).items()}
    return from_arrays(
        name, {"x": x, "edge_index": edge_index, "y": y, **arrays}, seed=seed, published=True
    )


def from_arrays(
    name: str,
    arrays: Mapping[str, Any],
    options: DataOptions = _NO_OPTIONS,
    seed: int = 0,
    fold: int | None = None,
    like: Network | None = None,
    published: bool = False,
    tested: bool = True,
) -> Graph:
    """`options` name the arrays of edge types, edge weights, times and weights.

    `like` is a student's. A `published` graph keeps its split even if that parts copies, so that
    its figures compare.
    """
    require_keys(name, arrays, "edge_index")
    if options.link or options.text:
        raise RkdError(f"--link and --text name a table's columns, and {name} holds arrays.")
    x = features_in(name, arrays)
    check_features(name, x)
    count = x.shape[0]
    given = _given_splits(name, arrays, count)
    times = _numbers(name, arrays, options.time_column, count)
    edges = _edges(name, arrays, options, count)
    if like is None:
        y, head = fit_array_labels(name, arrays.get("y"), count, options)
        weights = _weights(name, arrays, options.weight_column, head.known(y))

        def read(copies: Array | None) -> Graph:
            unused = weightless(weights)
            targets = split_targets(
                y, head, given, seed, fold, times, False, copies, tested, unused
            )
            return replace(assemble(name, x, edges, targets, options.directed), times=times)

        graph = read(None) if published else with_copies(read)
    else:
        relations = like.pool.relations if like.pool else (Relation(),)
        kinds = EdgeKinds.of(relations)
        _check_like(name, like, x, edges, kinds)
        y = read_array_labels(name, arrays.get("y"), count, like.head)
        weights = _weights(name, arrays, options.weight_column, like.head.known(y))
        targets = known_targets(y, like.head, given, weightless(weights))
        graph = assemble(name, x, edges, targets, kinds.directed, relations)
    notes = () if graph.adjacency.nnz else (f"{name} has no edges, so a teacher adds little.",)
    graph = replace(graph, times=times, weights=weights, notes=graph.notes + notes)
    return replace(graph, summary=summary_of(graph))


def _check_like(name: str, like: Network, x: Matrix, edges: EdgeList, kinds: EdgeKinds) -> None:
    if x.shape[1] != like.num_features:
        raise RkdError(
            f"{name} has {x.shape[1]} features; this student expects {like.num_features}."
        )
    weighted = bool(like.pool and like.pool.relations[0].weight_unit)
    if (kinds.types is None, weighted) != (edges.types is None, edges.weights is not None):
        raise RkdError("Pass --edge-type and --edge-weight as when this student was trained.")


def arrays_of(data: Any) -> dict[str, Any]:
    """Of a PyG `Data`."""
    return {key: to_numpy(value) for key, value in data.items()}


def to_numpy(tensor: Any) -> Array | Matrix:
    import torch

    if isinstance(tensor, list | tuple):
        try:
            return np.array(tensor)
        except ValueError:  # lists of different lengths, which only matter if they are used
            return np.fromiter(tensor, object)
    if not isinstance(tensor, torch.Tensor):
        return tensor
    tensor = tensor.detach().cpu()
    if tensor.layout == torch.strided:
        return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy()
    cells = tensor.to_sparse_coo().coalesce()
    return sp.csr_array((to_numpy(cells.values()), tuple(cells.indices().numpy())), cells.shape)


def _given_splits(name: str, arrays: Mapping[str, Any], count: int) -> dict[str, Array]:
    keys = {f"{split}_mask": split for split in SPLITS} | {"valid_mask": "val"}
    given = {
        split: _nodes(name, key, arrays[key], count) for key, split in keys.items() if key in arrays
    }
    for (first, these), (second, those) in combinations(given.items(), 2):
        if len(both := np.intersect1d(these, those)):
            raise RkdError(f"{name}: the {first} and {second} splits overlap, at node {both[0]}.")
    return given


def _nodes(name: str, key: str, mask: Any, count: int) -> Array:
    mask = np.asarray(mask)
    if mask.ndim == 2:  # PyG keeps several splits as columns
        mask = mask[:, 0]
    if mask.shape != (count,) or not np.isin(mask, (0, 1)).all():
        raise RkdError(f"{name}: {key} must hold true or false for each of {count} nodes.")
    return np.flatnonzero(mask)


def _each(name: str, arrays: Mapping[str, Any], key: str, count: int) -> Array:
    require_keys(name, arrays, key)
    values = np.asarray(arrays[key])
    if values.shape not in {(count,), (count, 1)}:
        raise RkdError(f"{name}: {key} must have shape [{count}], not {list(values.shape)}.")
    return values.ravel()


def _numbers(name: str, arrays: Mapping[str, Any], key: str | None, count: int) -> Array | None:
    if key is None:
        return None
    values = _each(name, arrays, key, count)
    if values.dtype.kind not in "biufM" or not np.isfinite(values).all():
        raise RkdError(f"{name}: {key} must hold finite numbers.")
    return values.astype(np.float64)


def _weights(
    name: str, arrays: Mapping[str, Any], key: str | None, labelled: Array
) -> Array | None:
    if key is None:
        return None
    if (values := _each(name, arrays, key, len(labelled))).dtype.kind not in "biuf":
        raise RkdError(f"{name}: {key} must hold numbers.")
    return checked_weights(values.astype(float), labelled, lambda node: f"{name}: node {node}")


def _edges(name: str, arrays: Mapping[str, Any], options: DataOptions, count: int) -> EdgeList:
    ends = np.asarray(arrays["edge_index"])
    if ends.ndim != 2 or len(ends) != 2 or ends.dtype.kind not in "iu":
        raise RkdError(
            f"{name}: edge_index must be integers of shape [2, E], "
            f"not {ends.dtype} of shape {list(ends.shape)}."
        )
    for end in (ends.min(), ends.max()) if ends.size else ():
        if not 0 <= end < count:
            raise RkdError(f"{name}: an edge names node {end}, but nodes are 0 to {count - 1}.")
    weights = _numbers(name, arrays, options.edge_weight, ends.shape[1])
    if weights is not None and (weights < 0).any():
        raise RkdError(f"{name}: {options.edge_weight} has a weight below 0.")
    if options.edge_type is None:
        return EdgeList(ends, weights=weights)
    written = _each(name, arrays, options.edge_type, ends.shape[1])
    distinct, types = np.unique(written, return_inverse=True)
    return EdgeList(ends, list(map(text_of, distinct)), types, weights)
