"""The teachers by name, sized for the graph at hand."""

from dataclasses import dataclass, replace

import psutil
import torch

from rkd.base.arrays import Csr, Matrix

from .encoder import Architecture, Encoder
from .loop import Schedule
from .supervised import Teacher

FULL_BATCH = ("gcn", "sage", "gat", "appnp", "sgc")
SAMPLED = {"sampled-sage": "neighbors", "cluster-gcn": "clusters", "graphsaint": "walks"}
NAMES = (*FULL_BATCH, *SAMPLED)
LARGE_NODES = 100_000


@dataclass(frozen=True)
class Size:
    nodes: int
    edges: int
    """Both directions."""
    values: int
    """Stored feature values."""
    sparse: bool

    @classmethod
    def of(cls, x: Matrix, adjacency: Csr) -> "Size":
        sparse = hasattr(x, "nnz")
        return cls(x.shape[0], adjacency.nnz, x.nnz if sparse else x.size, sparse)

    @property
    def large(self) -> bool:
        return self.nodes > LARGE_NODES or self.edges > 50 * LARGE_NODES

    def seconds(self, teacher: Teacher) -> float:
        """Roughly, on two cores. Effort follows this and never a clock, so that runs repeat."""
        shape = teacher.architecture
        width, per_edge = shape.hidden_channels / 64, 40 if shape.kind == "gat" else 10
        nanoseconds = self.values * (10 if self.sparse else 4) + self.edges * per_edge
        return teacher.schedule.epochs * (2e-3 + (nanoseconds + 300 * self.nodes) * width * 1e-9)


def plain(name: str, size: Size) -> Teacher:
    """The thesis's teacher: two layers of 128, or three of 256 on a large graph."""
    sampler = SAMPLED.get("sampled-sage" if name == "sage" and size.large else name)
    kind = "sage" if sampler else name
    if size.large:
        shape = Architecture(kind, 256, 3, dropout=0.3, steps=4)
        if not sampler:
            return Teacher(shape, Schedule(100, 0.01, 0.0, patience=30, score_every=5))
        epochs = round(20 * (size.nodes / 170_000) ** 0.6)
        return Teacher(shape, Schedule(epochs, 0.004, 0.0, None, anneal=True), sampler=sampler)
    shape = Architecture(kind, input_dropout=0.5 * size.sparse, unit_rows=True)
    if sampler:
        # Annealed: stopping early would pick among noisy steps by a few validation nodes.
        return Teacher(shape, Schedule(20, patience=None, anneal=True), sampler=sampler)
    if kind == "sgc":
        return Teacher(shape, Schedule(learning_rate=0.1, weight_decay=5e-5))
    return Teacher(shape, Schedule())


def candidates(name: str, size: Size) -> list[Teacher]:
    """What the default recipe chooses among for `name`, the likeliest to win first."""
    if size.large or name in SAMPLED:
        return [plain("sage" if name == "auto" else name, size)]
    long = 240 if size.nodes < 5000 else 100

    def teacher(
        kind: str, width: int, decay: float, consistency: float = 0.0, **options: float
    ) -> Teacher:
        shape = Architecture(
            kind, width, input_dropout=0.45 * size.sparse, unit_rows=True, steps=4, alpha=0.2
        )
        shape = replace(shape, node_dropout=0.5 * bool(consistency), **options)  # type: ignore[arg-type]
        epochs, rate = long if consistency else 100, 0.1 if kind == "sgc" else 0.02
        schedule = Schedule(epochs, rate, decay, None, anneal=True, score_every=4)
        return Teacher(shape, schedule, consistency)

    if name != "auto":
        decay = 2e-5 if name == "sgc" else 3e-4
        return [
            teacher(name, 64, decay),
            teacher(name, 64, 2 * decay, 1.5),
            teacher(name, 64, decay / 10),
        ]
    if not size.sparse:
        return [
            teacher("sage", 64, 1e-4, dropout=0.2),
            teacher("appnp", 64, 2e-3),
            teacher("mlp", 64, 1e-3),
            teacher("sage", 32, 1e-2),
            teacher("gcn", 64, 5e-4),
            teacher("grand", 32, 1e-2, 1.0),
        ]
    return [
        teacher("sage", 32, 4e-4),
        teacher("appnp", 32, 1e-4, 0.7, dropout=0.6),
        teacher("appnp", 32, 1e-4, steps=6, alpha=0.12),
        teacher("appnp", 64, 5e-4, 2.0, dropout=0.6, steps=6, alpha=0.15),
        teacher("grand", 32, 1.5e-3, 1.5, dropout=0.6),
        teacher("sage", 32, 3e-5),
        teacher("mlp", 32, 2e-4),
        teacher("grand", 32, 2.5e-3, 1.5, dropout=0.6),
    ]


def fine_tuned(encoder: Encoder, sampler: str | None) -> Teacher:
    """Small steps from pretrained weights, so that few labels do not undo them."""
    schedule = Schedule(10 if sampler else 30, 1e-4, 0.0, None, anneal=True, score_every=5)
    return Teacher(encoder.architecture, schedule, sampler=sampler, pretrained=encoder)


def check_fits(teacher: Teacher, size: Size, device: torch.device) -> None:
    if teacher.sampler:
        return
    shape = teacher.architecture
    per_edge = 32 + 48 * shape.heads * shape.num_layers * (shape.kind == "gat")
    per_node = 0 if shape.kind == "sgc" else 20 * shape.hidden_channels * shape.num_layers
    needed = per_node * size.nodes + per_edge * size.edges + 8 * size.values
    cuda = device.type == "cuda"
    free = torch.cuda.mem_get_info(device)[0] if cuda else psutil.virtual_memory().available
    if needed > free:
        raise ValueError(
            f"A full-batch {shape.kind} needs about {needed / 1e9:.0f} GB for this graph, and "
            f"{free / 1e9:.0f} GB is free. Use --teacher sage, cluster-gcn or graphsaint, which "
            "train on samples."
        )
