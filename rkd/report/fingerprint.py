"""A hash that tells whether two reports are of the same data."""

import hashlib

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from rkd.base.arrays import is_sparse
from rkd.data.graph import Graph


def data_hash(graph: Graph) -> str:
    """Of a table's cells or an array's features and labels, and of the edges; not of any seed."""
    digest, arrays = hashlib.sha256(), [graph.adjacency.indptr, graph.adjacency.indices]
    if graph.raw:
        for name in graph.raw.table.names:
            cells = graph.raw.table[name]  # what lies under a gap is not defined
            digest.update(name.encode(errors="replace"))
            digest.update(pa.record_batch([cells.drop_null()], ["cells"]).serialize())
            arrays.append(cells.is_null().to_numpy(zero_copy_only=False))
    else:
        x = graph.x
        arrays += [graph.y, *((x.indptr, x.indices, x.data) if is_sparse(x) else (x,))]
    for x in map(sp.csr_array, [one.x for one in graph.events] + [one.x for one in graph.lookups]):
        arrays += [x.indptr, x.indices, x.data]
    arrays += [rows.times for rows in graph.events] + [rows.links for rows in graph.events]
    if graph.large:
        digest.update(graph.large.sha256.encode())
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()
