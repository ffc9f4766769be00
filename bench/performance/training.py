"""Training against stock PyG."""

from pathlib import Path
from typing import Any

import numpy as np

from rkd.data.load import load_graph
from rkd.data.splits import SPLITS

from ..tables import format_table
from .workbench import Workbench, timed_process

_SHORTENED = "--recipe", "paper", "--method", "glnn", "--effort", 0.25
"""A quarter of the epochs, which stock PyG takes minutes over. Start-up counts for more so."""


def _stock(bench: Workbench, name: str, report: Any) -> dict[str, Any]:
    graph, path = load_graph(name), bench.folder / f"{name}.npz"
    arrays: dict[str, Any] = {
        f"x_{part}": getattr(graph.x, part) for part in ("data", "indices", "indptr", "shape")
    }
    arrays |= {
        f"{split}_mask": np.isin(np.arange(graph.num_nodes), getattr(graph, split))
        for split in SPLITS
    }
    np.savez(path, edge_index=np.array(graph.adjacency.nonzero(), np.int64), y=graph.y, **arrays)
    epochs = [len(report[model]["curves"]["loss"]) for model in ("teacher", "student")]
    cost = timed_process("-P", Path(__file__).with_name("stock_pyg.py"), path, *epochs)
    return cost | {"epochs": epochs}


def against_stock_pyg(bench: Workbench) -> str:
    rows = []
    for name in ("computers", "cs"):
        ours = bench.distil(f"glnn-{name}", name, *_SHORTENED)
        stock = bench.once(f"stock {name}", _stock, bench, name, bench.report(f"glnn-{name}"))
        rows.append(
            [
                name,
                *stock["epochs"],
                *(f"{one['seconds']:.1f}" for one in (ours, stock)),
                f"{stock['seconds'] / ours['seconds']:.1f}x",
                *(f"{one['peak_gb']:.1f}" for one in (ours, stock)),
            ]
        )
    header = ["graph", "teacher's epochs", "student's epochs", "rkd, s", "stock PyG, s"]
    return format_table([*header, "speed-up", "rkd, GB", "stock PyG, GB"], rows)
