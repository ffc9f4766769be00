"""`rkd evaluate`: an initialiser by its paper's protocol, beside the same encoder untrained."""

from typing import Any

import numpy as np

from rkd.base.arrays import Array
from rkd.base.errors import RkdError
from rkd.data.graph import Graph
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
from .probe import best_pretrained, probe
from .settings import Common
from .thread_pools import sharing_cores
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


def _probe_scores(logits: Array, graph: Graph) -> dict[str, float]:
    """Accuracy for classes, and the measure that chose the probe where that is another."""
    head, logits = graph.head, logits[graph.test]
    measures = ["accuracy"] * head.exclusive + [head.measure(graph.y[graph.val])]
    return {measure: head.score(measure, logits, graph.y[graph.test]) for measure in measures}


def _check_protocol(protocol: str, graph: Graph | None, data: Any) -> None:
    if protocol in ({"svm"} if graph else {"probe", "links"}):
        raise RkdError(
            f"The {protocol} protocol is not for "
            f"{'one graph' if graph else 'a set of graphs'}, which {data} is."
        )
    if graph and protocol != "links":
        graph.check_trainable()
        if not len(graph.test):
            raise RkdError(f"{graph.name} has no labelled test nodes to score.")
        if protocol == "finetune" and not graph.head.exclusive:
            raise RkdError(
                f"The finetune protocol takes a few labels of each class, so it is not for "
                f"{graph.head.task}. Use --protocol probe."
            )


@sharing_cores()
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
    _check_protocol(protocol, graph, data)
    session = Session(settings.seed, device_for(settings.device), progress)
    if protocol == "links":
        rng = np.random.default_rng(settings.seed)
        corpus, positive, negative = protocols.hold_out_links(corpus, rng)
    method = initialiser(name, corpus, settings)

    def scores(objective: Pretraining, trained: bool) -> dict[str, float]:
        if protocol == "links":
            return protocols.link_scores(objective, positive, negative, trained)
        if protocol == "finetune":
            return {
                "accuracy": _fine_tuned_accuracy(objective, material, labels_per_class, session)
            }
        if graph:
            return _probe_scores(probe(objective, method, graph).logits, graph)
        rows = embeddings(objective.encoder, corpus, method.all_layers)
        return {"accuracy": protocols.svm_accuracy(rows, material.labels, settings.seed)}

    if graph and protocol == "probe":
        pretrained = best_pretrained(method, corpus, graph, session)
    else:
        pretrained = pretrain(method, corpus, session)
    return {
        "untrained": scores(untrained(method, corpus, session), trained=False),
        "pretrained": scores(pretrained, trained=True),
    }
