"""OGB's node-classification graphs, in the layout of their archives."""

from pathlib import Path

import numpy as np
from pyarrow import csv

from rkd.base.arrays import Array
from rkd.base.errors import RkdError
from rkd.data.from_arrays import build_graph
from rkd.data.graph import Graph
from rkd.data.splits import SPLITS

from .download import download_zip

_URL = "https://snap.stanford.edu/ogb/data/nodeproppred/{}.zip"


def download_ogb(archive: str, root: Path) -> None:
    unpacked = download_zip(_URL.format(archive), root)
    for part in ("raw", "split"):
        (unpacked / archive / part).rename(root / part)


def _columns(path: Path, dtype: type[np.generic]) -> Array:
    """A headerless gzipped CSV as `[columns, rows]`."""
    if not path.is_file():
        raise RkdError(f"{path} is missing; unpack the whole OGB archive, with raw/ and split/.")
    table = csv.read_csv(path, csv.ReadOptions(autogenerate_column_names=True))
    return np.stack([column.to_numpy().astype(dtype) for column in table.columns])


def read_ogb(name: str, raw: Path, split: str) -> Graph:
    x = np.ascontiguousarray(_columns(raw / "node-feat.csv.gz", np.float32).T)
    masks = {part: np.zeros(len(x), bool) for part in SPLITS}
    for part, file in zip(SPLITS, ("train", "valid", "test"), strict=True):
        masks[part][_columns(raw.parent / "split" / split / f"{file}.csv.gz", np.int64)[0]] = True
    y = _columns(raw / "node-label.csv.gz", np.float32)[0]
    return build_graph(name, x, _columns(raw / "edge.csv.gz", np.int32), y, masks)
