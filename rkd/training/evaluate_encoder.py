"""`rkd evaluate`: an initialiser by its paper's protocol, beside the same encoder untrained."""

from dataclasses import replace
from typing import Any

import numpy as np

from rkd.base.errors import RkdError
from rkd.data.splits import rank_in_class
from rkd.student.measures import accuracy
from rkd.teachers.catalog import Size, fine_tuned
from rkd.teachers.inference import infer
from rkd.teachers.loop import Session
from rkd.teachers.pretrain import protocols
from rkd.teachers.pretrain.corpus import Pretraining
from rkd.teachers.pretrain.registry import embeddings, pretrain, untrained
from rkd.teachers.supervised import Task
from rkd.teachers.training import train_teacher

from .pretraining import Material, initialiser, load_material
from .settings import Common
from .workers import device_for


def _fine_tuned_accuracy(
    objective: Pretraining, material: Material, labels: int, session: Session
) -> float:
    graph, corpus = material.graph, material.corpus
    if graph is None:
        return protocols.fine_tune_on_graphs(objective.encoder, corpus, material.labels, session)
    train = graph.train[rank_in_class(graph.y, graph.train, session.seed)[0] < labels]
    task = Task(
        corpus.x, corpus.adjacency, graph.y, graph.head.width, train, graph.val[:0], accuracy
    )
    teacher = fine_tuned(
        objective.encoder, "neighbors" if Size.of(corpus.x, corpus.adjacency).large else None
    )
    model = train_teacher(teacher, task, session, "fine-tuning")[0]
    return accuracy(infer(model, corpus.x, corpus.adjacency)[graph.test], graph.y[graph.test])


def evaluate(
    data: Any,
    name: str,
    protocol: str | None,
    settings: Common,
    labels_per_class: int = 5,
    progress: bool = True,
) -> dict[str, dict[str, float]]:
    """Scores by measure, under "pretrained" and "untrained", for `settings.seed`."""
    material = load_material(data, settings)
    graph, corpus = material.graph, material.corpus
    protocol = protocol or ("probe" if graph else "svm")
    if protocol in ({"svm"} if graph else {"probe", "links"}):
        raise RkdError(
            f"The {protocol} protocol is not for "
            f"{'one graph' if graph else 'a set of graphs'}, which {data} is."
        )
    if graph and protocol != "links":
        graph.check_trainable()
        if not len(graph.test):
            raise RkdError(f"{graph.name} has no labelled test nodes to score.")
    session = Session(settings.seed, device_for(settings.device), progress)
    if protocol == "links":
        visible, positive, negative = protocols.hold_out_links(
            corpus.adjacency, np.random.default_rng(settings.seed)
        )
        corpus = replace(corpus, adjacency=visible)
    method, scores = initialiser(name, corpus, settings), {}
    for state, make in (("untrained", untrained), ("pretrained", pretrain)):
        objective = make(method, corpus, session)
        if protocol == "links":
            scores[state] = protocols.link_scores(
                objective, positive, negative, trained=make is pretrain
            )
        elif protocol == "finetune":
            scores[state] = {
                "accuracy": _fine_tuned_accuracy(objective, material, labels_per_class, session)
            }
        else:
            rows = embeddings(objective.encoder, corpus, method.all_layers)
            scores[state] = {
                "accuracy": protocols.probe_accuracy(
                    rows, graph.y, graph.train, graph.val, graph.test
                )
                if graph
                else protocols.svm_accuracy(rows, material.labels, settings.seed)
            }
    return scores
