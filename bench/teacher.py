"""The teacher answering for a few nodes, as it would have to if it were served."""

import json
from pathlib import Path

import numpy as np
import torch

from rkd.base.addresses import ADDRESS
from rkd.base.arrays import Array, Csr, Matrix
from rkd.base.errors import RkdError
from rkd.data.load import load_graph
from rkd.student import saved_format
from rkd.teachers.encoder import Encoder
from rkd.teachers.minibatch import fanouts_for
from rkd.teachers.operators import averaging
from rkd.teachers.sampling import Sampler
from rkd.teachers.sparse import Sparse, as_features
from rkd.training import saved_encoders
from rkd.training.settings import Settings


class ServedTeacher:
    """Fetches the nodes' neighbourhoods from memory, which is the best case, and runs on them."""

    def __init__(self, model: Encoder, x: Matrix, adjacency: Csr) -> None:
        self.model, self.x = model.eval(), model.prepared(x)
        self.sampler = Sampler(model.operator(adjacency))
        self.rng = np.random.default_rng(0)

    @torch.no_grad()
    def logits(self, nodes: Array, sampled: bool = False) -> Array:
        """Exact for distinct `nodes`, or for a SAGE from `sampled` neighbours."""
        model, device = self.model, self.model.device
        fanouts = fanouts_for(model.num_hops) if sampled else [None] * model.num_hops
        inputs, blocks = self.sampler.neighborhood(nodes, fanouts, self.rng)
        hops = [Sparse.of(averaging(block) if sampled else block, device) for block in blocks]
        logits: Array = model(as_features(self.x[inputs], device), hops).numpy()
        return logits


def teacher_of(run: Path) -> ServedTeacher:
    """The run's best single teacher, not its whole ensemble, on the graph that it was made from."""
    description, tensors = saved_format.read(run, "teacher")
    report = json.loads((run / "report.json").read_bytes())
    if not description["members"]:
        raise RkdError(
            "the run keeps its teacher's answers, but no model that could give them again"
        )
    if not report["data"]["source"]:
        raise RkdError("the run was made from Python objects, so its graph cannot be read again")
    if ADDRESS.fullmatch(report["data"]["source"]):
        raise RkdError("the run was made from an address, whose credentials it does not keep")
    settings = Settings.of(report["settings"])
    graph = load_graph(report["data"]["source"], settings, settings.seed)
    model = saved_encoders.rebuilt(description["members"][0], tensors, "0.")
    scaling = saved_format.stored_scaling(tensors)
    if (graph.num_nodes, graph.x.shape[1]) != (report["data"]["nodes"], model.in_channels):
        raise RkdError(f"{report['data']['source']} has changed since the run")
    return ServedTeacher(model, scaling.apply(graph.x) if scaling else graph.x, graph.adjacency)
