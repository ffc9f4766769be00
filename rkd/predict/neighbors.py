"""The neighbours of rows that are to be scored: from an edge table, and from their link columns."""

from collections import Counter

import numpy as np

from rkd.base.arrays import Array
from rkd.base.errors import RkdError
from rkd.data.options import DataOptions
from rkd.data.relations import EdgeKinds
from rkd.data.tables.cells import keys_of
from rkd.data.tables.edges import read_edges
from rkd.data.tables.remote import Location
from rkd.student.keys import NO_NODE, node_keys
from rkd.student.neighbors import Neighbors
from rkd.student.operations import Pool

Listed = tuple[Array, Array, Array, Array]
"""Each neighbour's row, key, relation and weight."""


def are_stored(pool: Pool, keys: Array) -> Array:
    return np.asarray(np.any([table.rows_of(keys) >= 0 for table in pool.store.tables], axis=0))


class EdgeIndex:
    """An edge table, by the key of the node that hears, with the same rules as in training."""

    def __init__(self, path: Location, pool: Pool, options: DataOptions, digits: int) -> None:
        kinds = EdgeKinds.of(pool.relations, True if options.edge_type else None)
        weighted = pool.relations[0].weight_unit is not None
        for flag, needed, named in (
            ("--edge-type", kinds.types is not None, options.edge_type),
            ("--edge-weight", weighted, options.edge_weight),
        ):
            if needed != bool(named):
                how = "with" if needed else "without"
                raise RkdError(f"This student was trained {how} {flag}; predict {how} it too.")

        def are_nodes(ids: list[str]) -> bool:
            return bool(are_stored(pool, node_keys(ids, digits)).any())

        found = read_edges(path, options, digits, are_nodes)
        keys, ends = np.unique(np.concatenate(list(map(keys_of, found.ends))), return_inverse=True)
        if len(keys) and not are_stored(pool, keys).any():
            first, second = (end[0].as_py() for end in found.ends)
            raise RkdError(
                f"No id in {path} is a node that this student knows. Its first edge is from "
                f"{first!r} to {second!r}: check its columns, and how its ids are written."
            )
        edges = found.listed(ends.reshape(2, -1)).of_types(kinds.types)
        self.of_unknown_type = found.table.rows - edges.ends.shape[1]
        relations, nodes, neighbors, weights = edges.heard(max(1, len(keys)), kinds.directed)
        order = np.argsort(nodes, kind="stable")
        self._nodes = keys[nodes[order]]
        self._heard = keys[neighbors[order]], relations[order], weights[order]

    def of(self, keys: Array) -> Listed:
        start, stop = (np.searchsorted(self._nodes, keys, side) for side in ("left", "right"))
        counts = stop - start
        places = np.repeat(stop - counts.cumsum(), counts) + np.arange(counts.sum())
        neighbors, relations, weights = (part[places] for part in self._heard)
        return np.repeat(np.arange(len(keys)), counts), neighbors, relations, weights


def joined(pool: Pool, edges: Listed | None, link_keys: Array) -> tuple[Neighbors, Counter[str]]:
    """A chunk's neighbours, and how many were named and found."""
    count, links = link_keys.shape
    rows, places = np.nonzero(link_keys != NO_NODE)
    first_link = len(pool.relations) - links
    listed: Listed = rows, link_keys[rows, places], first_link + places, np.ones(len(rows))
    if edges is not None:
        both: list[Array] = [np.concatenate(pair) for pair in zip(edges, listed, strict=True)]
        listed = both[0], both[1], both[2], both[3]
    found = are_stored(pool, listed[1])
    tally = Counter(
        neighbors=len(found),
        neighbors_found=int(found.sum()),
        rows_with_neighbors=int(np.count_nonzero(np.bincount(listed[0][found]))),
    )
    return Neighbors.listed(count, *listed), tally
