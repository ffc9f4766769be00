"""What a user would ship instead: boosted trees on the student's inputs."""

from collections.abc import Container
from dataclasses import replace

import numpy as np

from rkd.base.arrays import Array
from rkd.data.graph import Graph
from rkd.distill.context.entities import Entities
from rkd.distill.context.episodes import arrivals, episodes
from rkd.distill.plan import FOLDS, MOST_ROWS
from rkd.distill.tabular.visible import Visible
from rkd.distill.teachers.tree_inputs import TreeInputs, affordable_rounds
from rkd.student.node_vectors import LabelCode
from rkd.teachers.loop import Session
from rkd.teachers.tabular.trees import Trees, boost, boost_again
from rkd.training.saved_trees import EXAMPLE_ROWS, SavedTrees, TreeAnswers
from rkd.training.settings import Settings
from rkd.training.trained import Answers


def tree_baselines(
    graph: Graph, settings: Settings, session: Session, but: Container[str] = ()
) -> dict[str, Answers]:
    """`trees`, and for a plain student `trees_with_context`; less any that would take too long."""
    visible = Visible.of(graph, settings.refit and settings.recipe != "paper")
    seen, head = visible.graph, graph.head
    rng = np.random.default_rng(session.seed_of("trees"))
    labelled = np.r_[seen.val, rng.permutation(seen.train)[:MOST_ROWS]]
    code = LabelCode.fitted(head.targets(seen.y[seen.train]))
    reader = TreeInputs.fitted(Entities(seen, code))
    names = {"trees": settings.context}
    if visible.has_context and not settings.context:
        names["trees_with_context"] = True
    names = {name: hears for name, hears in names.items() if name not in but}
    rounds = {
        name: affordable_rounds(len(labelled), reader.width(hears), head.width, settings, FOLDS)
        for name, hears in names.items()
    }
    if not any(rounds.values()):
        return {}
    heard = any(names[name] for name in names if rounds[name])
    whole = replace(reader, entities=Entities(visible.whole, code))
    nodes, x = reader.rows(episodes(reader.entities, labelled, 0, rng), heard)
    tested, test_x = whole.rows(arrivals(whole.entities, graph.test, visible.nodes, rng), heard)
    val = np.flatnonzero(np.isin(nodes, seen.val))
    val = val[np.argsort(nodes[val])]
    train, targets = (
        np.setdiff1d(np.arange(len(nodes)), val),
        head.targets(graph.y[visible.nodes[nodes]]),
    )
    baselines: dict[str, Answers] = {}
    for name, hears in names.items():
        if rounds[name]:
            rows, later = (one[:, : reader.width(hears)] for one in (x, test_x))
            (trees,) = boost(rows, targets, head.task, [(train, val)], rounds[name], session.seed)
            val_logits = trees.logits(rows[val])
            trees = boost_again(trees, rows, targets) if visible.refits else trees
            logits = np.zeros((graph.num_nodes, head.width), np.float32)
            logits[tested] = trees.logits(later)
            baselines[name] = tree_answers(logits, val_logits, [trees], rows)
    return baselines


def tree_answers(logits: Array, val_logits: Array, trees: list[Trees], rows: Array) -> TreeAnswers:
    """`logits` are the mean of all the `trees`, so all are kept to be timed."""
    boosters = [booster for one in trees for booster in one.boosters]
    return TreeAnswers(logits, val_logits, SavedTrees(boosters, rows[:EXAMPLE_ROWS].copy()))
