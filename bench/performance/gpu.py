"""`rkd.load(device="cuda")` against torch with CUDA graphs, in float32, on synthetic students.

torch is given every advantage: its graph is captured on the very buffer that holds the rows, it
checks nothing, and its answer stays in a buffer that the next call overwrites.
"""

import time
from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rkd.runtime.cuda import on_device
from rkd.runtime.student import Student
from rkd.student.head import Classes
from rkd.student.network import Network, round_to_bfloat16
from rkd.student.operations import Features, Linear

from ..tables import format_table
from .workbench import Workbench

_SHAPES = ((128, 256, 256, 40), (25, 128, 128, 2))
_BATCHES = {
    "on the GPU": (1, 256, 4096, 262_144),
    "pinned host": (256, 4096, 262_144),
    "ordinary host": (1, 256, 4096, 262_144),
}
_ROUNDS, _ROUND_SECONDS = 5, 0.02


def synthetic_network(widths: tuple[int, ...]) -> Network:
    rng = np.random.default_rng(0)
    layers = (
        Linear(
            round_to_bfloat16(rng.normal(size=(inputs, outputs)) / np.sqrt(inputs)),
            rng.normal(scale=0.1, size=outputs).astype(np.float32),
        )
        for inputs, outputs in pairwise(widths)
    )
    return Network((Features(widths[0]), *layers), Classes(list(range(widths[-1]))))


def _replayed(work: Callable[[], Tensor]) -> Callable[[], Tensor]:
    warm, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(warm):
        work()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph, stream=warm):
        answer = work()
    wait = torch.cuda.current_stream().synchronize

    def call() -> Tensor:
        graph.replay()
        wait()
        return answer

    call.captured = work  # type: ignore[attr-defined]  # a graph keeps only the addresses
    return call


def _torch_call(network: Network, x: Tensor) -> Callable[[], Tensor]:
    layers = [
        (torch.tensor(layer.bias).cuda(), torch.tensor(layer.weight).cuda())
        for layer in network.layers
    ]

    def forward(hidden: Tensor) -> Tensor:
        for bias, weight in layers[:-1]:
            hidden = torch.addmm(bias, hidden, weight).relu_()
        return torch.addmm(layers[-1][0], hidden, layers[-1][1])

    if x.is_cuda:
        return _replayed(lambda: forward(x))
    pinned, answer = x.pin_memory(), torch.empty(len(x), network.head.width).pin_memory()
    replay = _replayed(
        lambda: answer.copy_(forward(pinned.cuda(non_blocking=True)), non_blocking=True)
    )
    return replay if x.is_pinned() else lambda: (pinned.copy_(x), replay())[1]


def _p50_microseconds(*calls: Callable[[], object]) -> list[float]:
    """The calls take turns, so that a slow spell slows all of them."""
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(_ROUNDS):
        for call, taken in zip(calls, times, strict=True):
            call()
            stop = (now := time.perf_counter()) + _ROUND_SECONDS
            while now < stop:
                began = time.perf_counter()
                call()
                taken.append((now := time.perf_counter()) - began)
    return [1e6 * float(np.median(taken)) for taken in times]


def _measure(widths: tuple[int, ...]) -> dict[str, Any]:
    network, rows = synthetic_network(widths), []
    student = on_device(Student(network), "cuda")
    for place, batches in _BATCHES.items():
        for batch in batches:
            x = torch.randn(batch, widths[0], generator=torch.Generator().manual_seed(batch))
            expected = network.activations(x[-256:].numpy())[-1]
            x = x.cuda() if place == "on the GPU" else x.pin_memory() if "pinned" in place else x
            calls = _torch_call(network, x), partial(student.logits, x if x.is_cuda else x.numpy())
            answers = [torch.as_tensor(call())[-256:].cpu().numpy() for call in calls]
            errors = [np.linalg.norm(one - expected) / np.linalg.norm(expected) for one in answers]
            rows.append([place, batch, *_p50_microseconds(*calls), *map(float, errors)])
    x = torch.empty(_BATCHES["pinned host"][-1], widths[0]).pin_memory()
    (copy,) = _p50_microseconds(x.cuda)
    return {"card": torch.cuda.get_device_name(), "rows": rows, "link": x.nbytes / copy / 1e3}


def against_cuda_graphs(bench: Workbench) -> str:
    if not torch.cuda.is_available():
        return "torch finds no CUDA GPU, so nothing was measured."
    sections = []
    header = "rows are", "batch", "torch, µs", "rkd, µs", "speed-up", "torch's error", "rkd's error"
    for widths in _SHAPES:
        shape = "-".join(map(str, widths))
        result = bench.once(f"gpu {shape}", _measure, widths)
        rows = [
            [place, f"{batch:,}", f"{peer:,.1f}", f"{ours:,.1f}", f"{peer / ours:.1f}x"]
            + [f"{error:.0e}" for error in errors]
            for place, batch, peer, ours, *errors in result["rows"]
        ]
        sections.append(
            f"A {shape} student on an {result['card']}, whose link copies pinned memory to it at "
            f"{result['link']:.1f} GB/s:\n\n{format_table(header, rows)}"
        )
    return "\n\n".join(sections)
