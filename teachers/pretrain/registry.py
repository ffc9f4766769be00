"""The initialisers, their default encoders, and running one."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from rkd.base.arrays import Array

from ..encoder import Architecture, Encoder
from ..inference import infer
from ..loop import Schedule, Session, fit
from .corpus import Corpus, Pretraining
from .gpa import Gpa, GraphCl, RandomPairs
from .graphmae import GraphMae, GraphMae2
from .perturbgcl import PerturbGcl
from .s2gae import S2gae


@dataclass(frozen=True)
class Initialiser:
    """An epoch is ten batches. `all_layers` embeds a node by every layer's output, not the last."""

    objective: Callable[[Encoder, Corpus], Pretraining]
    architecture: Architecture
    schedule: Schedule
    all_layers: bool = False


def _schedule(epochs: int, rate: float, decay: float = 0.0) -> Schedule:
    return Schedule(epochs, rate, decay, patience=None, anneal=True)


_GAT = Architecture(
    "gat", 512, activation="prelu", dropout=0.0, input_dropout=0.6, attention_dropout=0.1
)
_GCN = Architecture("gcn", 512, activation="prelu", dropout=0.0, input_dropout=0.5, unit_rows=True)
_SMALL_GCN = Architecture("gcn", 256, activation="prelu", dropout=0.2, input_dropout=0.5)
_GIN = Architecture("gin", 128, 3, norm="batch", dropout=0.0)

INITIALISERS = {
    "graphmae2": Initialiser(GraphMae2, _GAT, _schedule(15, 5e-3, 2e-4)),
    "graphmae": Initialiser(GraphMae, _GAT, _schedule(15, 5e-3, 2e-4)),
    "s2gae": Initialiser(S2gae, _SMALL_GCN, _schedule(10, 3e-3), all_layers=True),
    "perturbgcl": Initialiser(PerturbGcl, _GCN, _schedule(10, 1e-3)),
    "gpa": Initialiser(Gpa, _SMALL_GCN, _schedule(6, 5e-4)),
    "gpa-random": Initialiser(RandomPairs, _SMALL_GCN, _schedule(6, 5e-4)),
    "graphcl": Initialiser(GraphCl, _SMALL_GCN, _schedule(6, 5e-4)),
}
_ON_GRAPH_SETS: dict[str, Callable[[Encoder, Corpus], Pretraining]] = {
    "s2gae": partial(S2gae, mask_rate=0.5, directed=False),
    "perturbgcl": partial(PerturbGcl, pruned=0.7, temperature=0.2, edge_dropout=0.0),
}


def initialiser_for(
    name: str, corpus: Corpus, kind: str | None = None, effort: float = 1.0
) -> Initialiser:
    """`kind` replaces the default encoder's layers; `effort` scales the epochs."""
    method = INITIALISERS[name]
    if corpus.graph_of is not None:
        objective = _ON_GRAPH_SETS.get(name, method.objective)
        method = Initialiser(objective, _GIN, _schedule(10, 1e-3), all_layers=True)
    architecture = replace(method.architecture, kind=kind or method.architecture.kind)
    if corpus.num_nodes > 100_000 and corpus.graph_of is None:  # embeddings must fit in memory
        architecture = replace(architecture, hidden_channels=min(256, architecture.hidden_channels))
    schedule = replace(method.schedule, epochs=max(1, round(effort * method.schedule.epochs)))
    return replace(method, architecture=architecture, schedule=schedule)


def untrained(method: Initialiser, corpus: Corpus, session: Session) -> Pretraining:
    with session.seeded("encoder"):
        encoder = Encoder(method.architecture, corpus.x.shape[1]).to(session.device)
        corpus = replace(corpus, x=encoder.prepared(corpus.x))
        return method.objective(encoder, corpus).to(session.device).eval()


def pretrain(method: Initialiser, corpus: Corpus, session: Session) -> Pretraining:
    objective = untrained(method, corpus, session)
    fit(objective, method.schedule, session, "pretraining")
    return objective


def embeddings(encoder: Encoder, corpus: Corpus, all_layers: bool) -> Array:
    """A row per node, or for a set of graphs the sum of each graph's rows."""
    rows = infer(encoder, corpus.x, corpus.adjacency, all_layers)
    return rows if corpus.graph_of is None else corpus.pooling @ rows
