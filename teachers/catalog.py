"""The teachers by name, sized for the graph at hand."""

from dataclasses import dataclass, replace

import psutil
import torch

from rkd.base.arrays import Csr, Matrix
from rkd.base.errors import RkdError, require

from .encoder import Architecture, Encoder
from .loop import Schedule
from .projection import Projection
from .supervised import GnnDesign, Task

FULL_BATCH = ("gcn", "sage", "gat", "appnp", "sgc")
SAMPLED = {"sampled-sage": "neighbors", "cluster-gcn": "clusters", "graphsaint": "walks"}
NAMES = (*FULL_BATCH, *SAMPLED)
LARGE_NODES = 100_000
ARXIV_NODES = 170_000
"""Training lengths for large graphs are set at the size of ogbn-arxiv, and scaled from there."""
SMALL_NODES = 5000
"""Under this, an epoch is so short that models can train for longer."""
_LONG_ROW, _CROWDED_SHARE, _FEW_LABELS = 128, 0.2, 2000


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

    @property
    def long_rows(self) -> bool:
        """Sparse, yet costly to read."""
        return self.sparse and self.values > _LONG_ROW * self.nodes

    def seconds(self, teacher: GnnDesign) -> float:
        """Roughly, on two cores. Effort follows this and never a clock, so that runs repeat."""
        shape = teacher.architecture
        width, per_edge = shape.hidden_channels / 64, 40 if shape.kind == "gat" else 10
        reading = self.values * (10 if self.sparse else 4)
        if teacher.projection:
            reading = 4 * teacher.projection.x.size
        nanoseconds = reading + self.edges * per_edge
        return teacher.schedule.epochs * (2e-3 + (nanoseconds + 300 * self.nodes) * width * 1e-9)


def plain(name: str, size: Size) -> GnnDesign:
    """RKD-MLP's teacher: two layers of 128, or three of 256 on a large graph."""
    sampler = SAMPLED.get("sampled-sage" if name == "sage" and size.large else name)
    kind = "sage" if sampler else name
    if size.large:
        shape = Architecture(kind, hidden_channels=256, num_layers=3, dropout=0.3, steps=4)
        if not sampler:
            return GnnDesign(
                shape, Schedule(epochs=100, weight_decay=0.0, patience=30, score_every=5)
            )
        epochs = max(1, round(20 * (size.nodes / ARXIV_NODES) ** 0.6))
        return GnnDesign(shape, _annealed(epochs, rate=0.004, decay=0.0), sampler=sampler)
    shape = Architecture(kind, input_dropout=0.5 * size.sparse, unit_rows=True)
    if sampler:
        # Annealed: stopping early would pick among noisy steps by a few validation nodes.
        return GnnDesign(shape, _annealed(20, rate=0.01, decay=5e-4), sampler=sampler)
    if kind == "sgc":
        return GnnDesign(shape, Schedule(learning_rate=0.1, weight_decay=5e-5))
    return GnnDesign(shape, Schedule())


def _annealed(epochs: int, *, rate: float, decay: float, score_every: int = 1) -> Schedule:
    return Schedule(epochs, rate, decay, patience=None, anneal=True, score_every=score_every)


@dataclass(frozen=True, kw_only=True)
class Preset:
    """A candidate teacher. `steps` and `alpha` are APPNP's hops and its share of restarts."""

    kind: str
    weight_decay: float
    width: int = 64
    consistency: float = 0.0
    dropout: float = 0.5
    steps: int = 4
    alpha: float = 0.2

    def teacher(self, size: Size, projection: Projection | None = None) -> GnnDesign:
        shape = Architecture(
            self.kind,
            hidden_channels=self.width,
            dropout=self.dropout,
            input_dropout=0.2 if projection else 0.45 * size.sparse,
            node_dropout=0.5 if self.consistency else 0.0,
            steps=self.steps,
            alpha=self.alpha,
            unit_rows=True,
        )
        epochs = 240 if self.consistency and size.nodes < SMALL_NODES else 100
        rate = 0.1 if self.kind == "sgc" else 0.02
        schedule = _annealed(epochs, rate=rate, decay=self.weight_decay, score_every=4)
        return GnnDesign(shape, schedule, self.consistency, projection=projection)


# The likeliest to win come first, since a larger graph tries fewer. The MLP is for graphs whose
# edges mislead.
_FOR_SPARSE_ROWS = (
    Preset(kind="sage", width=32, weight_decay=4e-4),
    Preset(kind="appnp", width=32, weight_decay=1e-4, consistency=0.7, dropout=0.6),
    Preset(kind="appnp", width=32, weight_decay=1e-4, steps=6, alpha=0.12),
    Preset(kind="appnp", weight_decay=5e-4, consistency=2.0, dropout=0.6, steps=6, alpha=0.15),
    Preset(kind="grand", width=32, weight_decay=1.5e-3, consistency=1.5, dropout=0.6),
    Preset(kind="sage", width=32, weight_decay=3e-5),
    Preset(kind="mlp", width=32, weight_decay=2e-4),
    Preset(kind="grand", width=32, weight_decay=2.5e-3, consistency=1.5, dropout=0.6),
)
_FOR_DENSE_ROWS = (
    Preset(kind="sage", weight_decay=1e-4, dropout=0.2),
    Preset(kind="appnp", weight_decay=2e-3),
    Preset(kind="mlp", weight_decay=1e-3),
    Preset(kind="sage", width=32, weight_decay=1e-2),
    Preset(kind="gcn", weight_decay=5e-4),
    Preset(kind="grand", width=32, weight_decay=1e-2, consistency=1.0),
)
_BESIDE_PROJECTIONS = Preset(kind="appnp", width=32, weight_decay=1e-4, steps=6, alpha=0.12)


def usual(name: str, size: Size) -> GnnDesign:
    """One teacher of that name, for any kind of label."""
    if size.large or name in SAMPLED:
        return plain(name, size)
    return Preset(kind=name, weight_decay=_usual_decay(name), dropout=0.2).teacher(size)


def _usual_decay(name: str) -> float:
    return 2e-5 if name == "sgc" else 3e-4


def candidates(name: str, task: Task) -> list[GnnDesign]:
    """What a search chooses among for `name`, the likeliest to win first. For classes only."""
    size = Size.of(task.x, task.adjacency)
    if size.large or name in SAMPLED:
        return [plain("sage" if name == "auto" else name, size)]
    if name != "auto":
        decay = _usual_decay(name)
        first = Preset(kind=name, weight_decay=decay)
        stronger = replace(first, weight_decay=2 * decay, consistency=1.5)
        return [
            one.teacher(size) for one in (first, stronger, replace(first, weight_decay=decay / 10))
        ]
    if not size.sparse:
        return [preset.teacher(size) for preset in _FOR_DENSE_ROWS]
    crowded = size.long_rows and size.values > _CROWDED_SHARE * size.nodes * task.x.shape[1]
    if not crowded or len(task.train) > _FEW_LABELS:
        return [preset.teacher(size) for preset in _FOR_SPARSE_ROWS]
    # Few labels cannot use every column of such rows. One teacher reads them all the same.
    projection = Projection.of(task.x)
    projected = [preset.teacher(size, projection) for preset in _FOR_SPARSE_ROWS]
    return [_BESIDE_PROJECTIONS.teacher(size), *projected]


def fine_tuned(encoder: Encoder, sampler: str | None) -> GnnDesign:
    """Small steps from pretrained weights, so that few labels do not undo them."""
    schedule = _annealed(10 if sampler else 30, rate=1e-4, decay=0.0, score_every=5)
    return GnnDesign(encoder.architecture, schedule, sampler=sampler, pretrained=encoder)


def continued(design: GnnDesign, trained: Encoder) -> GnnDesign:
    """A third as long again, at half the rate."""
    schedule = design.schedule
    schedule = replace(
        schedule,
        epochs=-(-schedule.epochs // 3),
        learning_rate=schedule.learning_rate / 2,
        patience=None,
        anneal=True,
    )
    return replace(design, schedule=schedule, pretrained=trained)


def check_installed(name: str) -> None:
    if SAMPLED.get(name) == "clusters":
        require("pymetis", "metis")


def check_fits(teacher: GnnDesign, size: Size, device: torch.device) -> None:
    if teacher.sampler:
        return
    shape = teacher.architecture
    per_edge = 32 + 48 * shape.heads * shape.num_layers * (shape.kind == "gat")
    per_node = 0 if shape.kind == "sgc" else 20 * shape.hidden_channels * shape.num_layers
    needed = per_node * size.nodes + per_edge * size.edges + 8 * size.values
    cuda = device.type == "cuda"
    free = torch.cuda.mem_get_info(device)[0] if cuda else psutil.virtual_memory().available
    if needed > free:
        raise RkdError(
            f"A full-batch {shape.kind} needs about {needed / 1e9:.0f} GB for this graph, and "
            f"{free / 1e9:.0f} GB is free. Use --teacher sage, cluster-gcn or graphsaint, which "
            "train on samples."
        )
