"""Pretrained encoders: making and saving one, and starting a teacher from one."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

from rkd.base.arrays import Array, Csr, Matrix, is_sparse
from rkd.base.errors import RkdError
from rkd.base.files import atomic_folder, check_replaceable
from rkd.data.datasets.graph_sets import GRAPH_SETS, read_graph_set
from rkd.data.graph import Graph
from rkd.data.load import load_graph
from rkd.student import saved_format
from rkd.student.scaling import Scaling, fit_scaling
from rkd.teachers import catalog
from rkd.teachers.collective import workers
from rkd.teachers.encoder import Encoder
from rkd.teachers.loop import Session
from rkd.teachers.operators import averaging
from rkd.teachers.pretrain.corpus import Corpus
from rkd.teachers.pretrain.presets import Initialiser
from rkd.teachers.pretrain.registry import (
    INITIALISERS,
    embeddings,
    initialiser_for,
    pretrain,
)
from rkd.teachers.supervised import Task

from . import saved_encoders
from .node_marks import marked_nodes, marks_of
from .probe import best_pretrained
from .settings import Common, Settings, check_choice
from .thread_pools import sharing_cores
from .workers import fingerprint, open_session

_MARKS = "node_marks"


@dataclass(frozen=True)
class Material:
    """A corpus with scaled features. `labels`, per node or graph, are for evaluation alone."""

    corpus: Corpus
    labels: Array
    graph: Graph | None = None
    scaling: Scaling | None = None


def scaling_for(graph: Graph) -> Scaling | None:
    """A text's words are weighed already, by TF-IDF, and stay as they are."""
    words = graph.encoding.features_of("text") if graph.encoding else np.empty(0, int)
    if len(words) == graph.x.shape[1] or not (scaling := fit_scaling(graph.x)):
        return None
    scaling.gain[words], scaling.center[words], scaling.scale[words] = 0, 0, 1
    return scaling


def load_material(data: Any, settings: Common) -> Material:
    if str(data).lower() in GRAPH_SETS:
        x, adjacency, graph_of, labels = read_graph_set(str(data).lower())
        return Material(Corpus(x, adjacency, graph_of), labels)
    graph = load_graph(data, settings, settings.seed, label_required=False)
    scaling = scaling_for(graph)
    if graph.times is not None:
        raise RkdError(
            "A pretrained encoder cannot be used with --time-column: it would hear later rows."
        )
    return Material(Corpus(*gnn_inputs(graph, scaling)), graph.y, graph, scaling)


def gnn_inputs(graph: Graph, scaling: Scaling | None) -> tuple[Matrix, Csr]:
    """Scaled features and the adjacency. A GNN hears every edge both ways, whatever its type.

    After the rows comes a node for each linked value, with the mean of its rows' dense features.
    """
    x = scaling.apply(graph.x) if scaling else graph.x
    if not graph.links:
        return x, graph.adjacency
    members = sp.vstack([link.members() for link in graph.links], "csr")
    adjacency = sp.block_array([[graph.adjacency, members.T], [members, None]], format="csr")
    adjacency.indices = adjacency.indices.astype(np.int32)
    adjacency.indptr = adjacency.indptr.astype(np.int32)
    if is_sparse(x):  # the mean of many rows of words would not be sparse
        return sp.vstack(
            [x, sp.csr_array((members.shape[0], x.shape[1]), dtype=x.dtype)], "csr"
        ), adjacency
    return np.r_[x, averaging(members) @ x], adjacency


def _layer_kind(teacher: str) -> str | None:
    check_choice("teacher", teacher, ("auto", *catalog.NAMES))
    return "sage" if teacher in catalog.SAMPLED else None if teacher == "auto" else teacher


def initialiser(name: str, corpus: Corpus, settings: Common) -> Initialiser:
    check_choice("initialiser", name, INITIALISERS)
    paper, kind = settings.recipe == "paper", _layer_kind(settings.teacher)
    return initialiser_for(name, corpus, paper=paper, kind=kind, effort=settings.effort)


def _feature_names(graph: Graph | None) -> list[Any] | None:
    if graph is None or graph.encoding is None:
        return None
    return [
        [column.name, column.kind, column.width, column.values] for column in graph.encoding.columns
    ]


@sharing_cores()
def pretrain_to_folder(data: Any, name: str, out: Path, settings: Common, overwrite: bool) -> Array:
    """Save the encoder, `embeddings.npy` and their `ids.npy`, and return the embeddings."""
    check_replaceable(out, overwrite, "pretrained encoder", "encoder.json")
    check_choice("initialiser", name, INITIALISERS)
    material = load_material(data, settings)
    corpus, graph = material.corpus, material.graph
    method = initialiser(name, corpus, settings)
    with open_session(
        settings, out, fingerprint([name, settings], corpus.x, corpus.adjacency), True
    ) as session:
        encoder = pretrain(method, corpus, session).encoder
        rows = embeddings(encoder, corpus, method.all_layers)
        description, tensors = saved_encoders.described(encoder)
        description |= {
            "method": name,
            "seed": settings.seed,
            "columns": _feature_names(graph),
        }
        tensors |= saved_format.scaling_tensors(material.scaling)
        tensors[_MARKS] = marks_of(graph) if graph else np.empty(0, np.uint64)
        ids = graph.ids if graph else np.arange(corpus.num_graphs)
        rows = rows[: len(ids)]  # linked values have no id that could be shown
        if workers()[0] == 0:
            check_replaceable(out, overwrite, "pretrained encoder", "encoder.json")
            with atomic_folder(out) as partial:
                saved_format.write(partial, "encoder", description, tensors)
                np.save(partial / "embeddings.npy", rows)
                np.save(partial / "ids.npy", ids if ids.dtype.kind in "iu" else ids.astype(str))
    return rows


@dataclass(frozen=True)
class Saved:
    """An encoder, and the scaling that its features had."""

    encoder: Encoder
    scaling: Scaling | None


def encoder_folder(settings: Settings) -> str | None:
    return None if settings.init in INITIALISERS else settings.init


def saved_encoder(graph: Graph, settings: Settings) -> Saved | None:
    """The folder that `--init` names, if it names one, checked against this graph and teacher."""
    if not (folder := encoder_folder(settings)):
        return None
    if not Path(folder).is_dir():
        check_choice("folder or initialiser", folder, INITIALISERS)
    description, tensors = saved_format.read(Path(folder), "encoder")
    encoder, columns = saved_encoders.rebuilt(description, tensors), _feature_names(graph)
    if encoder.in_channels != graph.x.shape[1]:
        raise RkdError(
            f"The encoder in {folder} was made for {encoder.in_channels} features, and "
            f"{graph.name} has {graph.x.shape[1]}."
        )
    if columns and description["columns"] and columns != description["columns"]:
        raise RkdError(
            f"The encoder in {folder} was made for other feature columns or categories "
            f"than {graph.name} has."
        )
    if _layer_kind(settings.teacher) not in (None, kind := encoder.architecture.kind):
        raise RkdError(
            f"The encoder in {folder} has {kind} layers, so it cannot start "
            f"--teacher {settings.teacher}."
        )
    if len(graph.hidden):
        _check_unseen(graph, tensors.get(_MARKS), folder, description["method"])
    return Saved(encoder, saved_format.stored_scaling(tensors))


def _check_unseen(graph: Graph, marks: Array | None, folder: str, method: str) -> None:
    if marks is None:
        problem = "does not record the nodes that it was pretrained on"
    elif seen := len(np.intersect1d(graph.hidden, marked_nodes(graph, marks))):
        problem = (
            f"was pretrained on {seen:,} of the {len(graph.hidden):,} nodes that this run hides"
        )
    else:
        return
    raise RkdError(
        f"The encoder in {folder} {problem}, so they cannot be called unseen. Use --setting "
        f"transductive, or --init {method} to pretrain without them."
    )


def pretrained_encoder(
    graph: Graph, task: Task, settings: Settings, session: Session
) -> Encoder | None:
    """What `--init METHOD` asks for. `graph` and its `task` have none of the hidden nodes."""
    if settings.init is None:
        return None
    corpus = Corpus(task.x, task.adjacency)
    method = initialiser(settings.init, corpus, settings)
    return best_pretrained(method, corpus, graph, session).encoder
