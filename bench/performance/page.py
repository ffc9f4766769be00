"""The parts of the performance page."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from rkd.training.settings import check_choice

from . import commands, headline, runtime, serving, training
from .workbench import Workbench

PARTS = {
    "headline": headline.accuracy_against_latency,
    "runtime": runtime.against_peers,
    "commands": commands.whole_commands,
    "triton": serving.on_triton,
    "training": training.against_stock_pyg,
    "samplers": training.sampled_teachers,
    "scale": training.at_scale,
}


def sections(parts: Sequence[str], folder: Path) -> Iterator[str]:
    for part in parts:
        check_choice("part", part, PARTS)
    for part in parts or PARTS:
        yield f"## {part}\n\n{PARTS[part](Workbench(folder))}\n"
