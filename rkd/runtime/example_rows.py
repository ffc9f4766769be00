"""Rows on which exports are checked and benchmarks are run. They stay outside `student/`."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import scipy.sparse as sp
from safetensors import SafetensorError
from safetensors import numpy as safetensors

from rkd.base.arrays import Array, Csr, Matrix
from rkd.base.errors import RkdError
from rkd.student.keys import NO_NODE
from rkd.student.neighbors import Neighbors

from .student import Student

SAMPLE_FILE = "rows.safetensors"
SAMPLE_ROWS = 2048


@dataclass(frozen=True)
class Sample:
    """Raw features; for a context student also `neighbors`, `[rows, K]` keys padded with -1."""

    x: Csr
    neighbors: Array | None = None
    nodes: Array | None = None
    """The rows' node numbers in the graph; synthetic rows have none."""

    @property
    def real(self) -> bool:
        return self.nodes is not None

    @property
    def listed(self) -> Neighbors | None:
        return None if self.neighbors is None else Neighbors.of_padded(self.neighbors)

    def __len__(self) -> int:
        return int(self.x.shape[0])

    def take(self, start: int, count: int) -> "Sample":
        """`count` rows from `start`, going round at the end."""
        rows = np.arange(start, start + count) % len(self)
        return Sample(
            self.x[rows],
            *(None if part is None else part[rows] for part in (self.neighbors, self.nodes)),
        )

    def call_arguments(self, dense: bool) -> tuple[Matrix, list[list[int]] | None]:
        """`x` and `neighbors` as a Python caller would pass them."""
        lists = (
            None if self.neighbors is None else [row[row >= 0].tolist() for row in self.neighbors]
        )
        return self.x.toarray() if dense else self.x, lists

    def save(self, run: Path) -> None:
        tensors = {"data": self.x.data, "indices": self.x.indices, "indptr": self.x.indptr}
        tensors |= {
            name: part
            for name in ("neighbors", "nodes")
            if (part := getattr(self, name)) is not None
        }
        (run / SAMPLE_FILE).write_bytes(safetensors.save(tensors))


def sample_for(run: Path, student: Student) -> Sample:
    """The run's real rows, or for a student on its own, synthetic rows like them."""
    folder = (
        run.resolve().parent
        if (run / "student.json").exists() and run.resolve().name == "student"
        else run
    )
    if not (folder / SAMPLE_FILE).exists():
        return _synthetic(student)
    try:
        tensors = safetensors.load((folder / SAMPLE_FILE).read_bytes())
        shape = len(tensors["indptr"]) - 1, student.num_features
        x = sp.csr_array((tensors["data"], tensors["indices"], tensors["indptr"]), shape)
        x.check_format()
    except (SafetensorError, KeyError, ValueError) as error:
        raise RkdError(
            f"{folder / SAMPLE_FILE} is damaged or is another student's: {error}"
        ) from None
    return Sample(x, tensors.get("neighbors"), tensors.get("nodes"))


def _synthetic(student: Student) -> Sample:
    rng, network, rows = np.random.default_rng(0), student.network, 256
    density = min(1.0, max(student.profile.get("density", 1.0), 1 / network.num_features))
    x = sp.random_array(
        (rows, network.num_features),
        density=density,
        format="csr",
        dtype=np.float32,
        random_state=rng,
    )
    if scaling := network.scaling:
        x.data = x.data / scaling.scale[x.indices] + scaling.center[x.indices]
    neighbors = (
        rng.choice(np.r_[network.pool.store.merged().keys[:64], NO_NODE], (rows, 4))
        if network.pool
        else None
    )
    return Sample(x, neighbors)
