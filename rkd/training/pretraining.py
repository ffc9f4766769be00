"""Pretrained encoders: making and saving one, and starting a teacher from one."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rkd.base.arrays import Array, Matrix
from rkd.base.errors import RkdError
from rkd.base.files import atomic_folder, check_replaceable
from rkd.data.datasets.graph_sets import GRAPH_SETS, read_graph_set
from rkd.data.graph import Graph
from rkd.data.load import load_graph
from rkd.data.tables.folder import Columns
from rkd.student import saved_format
from rkd.student.scaling import Scaling, fit_scaling
from rkd.teachers import catalog
from rkd.teachers.encoder import Encoder
from rkd.teachers.loop import Session, workers
from rkd.teachers.pretrain.corpus import Corpus
from rkd.teachers.pretrain.registry import (
    INITIALISERS,
    Initialiser,
    embeddings,
    initialiser_for,
    pretrain,
)
from rkd.training import saved_encoders

from .settings import Common, Settings, check_choice
from .workers import checksum_of, fingerprint, open_session


@dataclass(frozen=True)
class Material:
    """A corpus with scaled features. `labels`, per node or graph, are for evaluation alone."""

    corpus: Corpus
    labels: Array
    graph: Graph | None = None
    scaling: Scaling | None = None


def load_material(data: Any, settings: Common) -> Material:
    if str(data).lower() in GRAPH_SETS:
        x, adjacency, graph_of, labels = read_graph_set(str(data).lower())
        return Material(Corpus(x, adjacency, graph_of), labels)
    graph = load_graph(data, settings.seed, Columns.of(settings, label_required=False))
    scaling = fit_scaling(graph.x)
    corpus = Corpus(scaling.apply(graph.x) if scaling else graph.x, graph.adjacency)
    return Material(corpus, graph.y, graph, scaling)


def _layer_kind(teacher: str) -> str | None:
    check_choice("teacher", teacher, ("auto", *catalog.NAMES))
    return "sage" if teacher in catalog.SAMPLED else None if teacher == "auto" else teacher


def initialiser(name: str, corpus: Corpus, settings: Common) -> Initialiser:
    check_choice("initialiser", name, INITIALISERS)
    return initialiser_for(name, corpus, _layer_kind(settings.teacher), settings.effort)


def _feature_names(graph: Graph | None) -> list[Any] | None:
    if graph is None or graph.encoding is None:
        return None
    return [
        [column.name, column.kind, column.width, column.values] for column in graph.encoding.columns
    ]


def pretrain_to_folder(data: Any, name: str, out: Path, settings: Common, overwrite: bool) -> Array:
    """Save the encoder and `embeddings.npy`, and return the embeddings."""
    check_replaceable(out, overwrite, "pretrained encoder", "encoder.json")
    check_choice("initialiser", name, INITIALISERS)
    material = load_material(data, settings)
    corpus = material.corpus
    method = initialiser(name, corpus, settings)
    with open_session(
        settings, out, fingerprint([name, settings], corpus.x, corpus.adjacency), True
    ) as session:
        encoder = pretrain(method, corpus, session).encoder
        rows = embeddings(encoder, corpus, method.all_layers)
        description, tensors = saved_encoders.described(encoder)
        description |= {
            "method": name,
            "edges": checksum_of(corpus.adjacency),
            "seed": settings.seed,
            "columns": _feature_names(material.graph),
        }
        tensors |= saved_format.scaling_tensors(material.scaling)
        if workers()[0] == 0:
            with atomic_folder(out) as partial:
                saved_format.write(partial, "encoder", description, tensors)
                np.save(partial / "embeddings.npy", rows)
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
    if settings.hidden_fold is not None and description["edges"] == checksum_of(graph.adjacency):
        raise RkdError(
            f"The encoder in {folder} was pretrained on this whole graph, so no node is unseen. "
            f"To pretrain without the hidden nodes, use --init {description['method']}."
        )
    return Saved(encoder, saved_format.stored_scaling(tensors))


def fresh_encoder(
    x: Matrix, adjacency: Matrix, settings: Settings, session: Session
) -> Encoder | None:
    if settings.init is None:
        return None
    corpus = Corpus(x, adjacency)
    return pretrain(initialiser(settings.init, corpus, settings), corpus, session).encoder
