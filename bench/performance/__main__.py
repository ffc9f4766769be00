"""`python -m rkd.bench.performance`: the parts of the performance page."""

import importlib
from pathlib import Path
from typing import Annotated

import cyclopts

from rkd.training.settings import check_choice

from .workbench import Workbench

PARTS = {
    "runtime": ("runtime", "against_peers"),
    "runtime-dense": ("runtime", "dense_against_peers"),
    "raw-rows": ("raw_rows", "against_trees"),
    "row-forms": ("raw_rows", "forms_of_a_row"),
    "store": ("large_store", "loading_and_adding"),
    "distill": ("commands", "distilling"),
    "commands": ("commands", "whole_commands"),
    "predict": ("commands", "predicting"),
    "python-calls": ("python_calls", "small_and_large"),
    "triton": ("serving", "on_triton"),
    "triton-columns": ("serving", "raw_rows_on_triton"),
    "soak": ("soak", "soaked"),
    "memory": ("memory", "answering_and_remembering"),
    "replay": ("memory", "replaying"),
    "large-tables": ("large_tables", "from_small_to_large"),
    "large-untimed": ("large_tables", "without_time"),
    "live": ("live", "on_triton"),
    "live-large": ("live", "with_a_large_memory"),
    "live-soak": ("live_soak", "soaked"),
    "decisions": ("decisions", "explaining_and_moving"),
    "gpu": ("gpu", "against_cuda_graphs"),
    "training": ("training", "against_stock_pyg"),
    "pretraining": ("pretraining", "on_a_large_graph"),
    "scale": ("scale", "at_arxivs_size"),
    "scale-large": ("scale", "at_ten_times_that"),
    "workers": ("scale", "two_workers"),
}
"""Each part's module and function. A part runs without the extras that only others need."""


def performance(
    *,
    parts: Annotated[tuple[str, ...], cyclopts.Parameter(consume_multiple=True, negative=())] = (),
    out: Path = Path("runs/performance"),
) -> None:
    """Measure every figure on the performance page. Run it again to resume.

    Args:
        parts: Only these parts; a wrong name lists them all.
        out: Where inputs, runs and results are kept.
    """
    for part in parts:
        check_choice("part", part, PARTS)
    for part in parts or PARTS:
        module, function = PARTS[part]
        measure = getattr(importlib.import_module(f".{module}", __package__), function)
        print(f"## {part}\n\n{measure(Workbench(out))}\n", flush=True)


if __name__ == "__main__":
    cyclopts.run(performance)
