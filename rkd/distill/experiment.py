"""One graph, split and teacher, from which any number of students can be distilled."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rkd.arrays import Array, Matrix, softmax
from rkd.context import Context, node_keys
from rkd.data.graph import Graph
from rkd.data.splits import hidden_fifth
from rkd.metrics import MEASURES, fit_temperature, selection_measure
from rkd.pretraining import fresh_encoder, saved_encoder
from rkd.scaling import fit_scaling
from rkd.settings import Settings
from rkd.student import Student
from rkd.teachers.catalog import Size
from rkd.teachers.checkpoint import State
from rkd.teachers.encoder import Encoder
from rkd.teachers.loop import Session, fit
from rkd.teachers.supervised import Task

from . import recipes
from .lesson import Lesson, View, as_logits, ensemble_logits
from .methods import Glnn
from .model import Design
from .objective import Distillation, Rows
from .teaching import Teaching

_SCORED_NODES = 2000
_SPEED_IS_WORTH = 0.003


@dataclass(frozen=True)
class Trial:
    objective: Distillation
    history: State


@dataclass(frozen=True)
class Outcome:
    """`val_logits` come from a student that never saw a validation label as a target."""

    student: Student
    method: str
    design: Design
    val_logits: Array
    history: State
    kept: Array


class Experiment:
    """Training sees only `task`, which has neither the hidden nodes nor any test label."""

    def __init__(
        self,
        graph: Graph,
        settings: Settings,
        session: Session,
        teacher_logits: Array | None = None,
    ) -> None:
        graph.check_trainable()
        self.graph, self.settings, self.session = graph, settings, session
        self.teacher_logits = teacher_logits
        fold = settings.hidden_fold
        self.unseen = graph.test[:0] if fold is None else hidden_fifth(graph.test, fold)
        self.seen = np.setdiff1d(graph.test, self.unseen)
        observed, self.observed = graph.without(self.unseen)
        self.saved = saved_encoder(graph, settings)
        self.scaling = self.saved.scaling if self.saved else fit_scaling(observed.x)
        y, known = np.full(observed.num_nodes, -1), np.r_[observed.train, observed.val]
        y[known] = observed.y[known]
        self.measure = selection_measure(y[observed.val], len(graph.classes))
        self.task = Task(
            self.scaled(observed.x),
            observed.adjacency,
            y,
            len(graph.classes),
            observed.train,
            observed.val,
            MEASURES[self.measure],
        )
        self.size = Size.of(self.task.x, self.task.adjacency)
        self.paper = settings.recipe == "paper"
        self.refits = settings.refit and not self.paper and not self.size.large

    def scaled(self, x: Matrix) -> Matrix:
        return self.scaling.apply(x) if self.scaling else x

    @cached_property
    def encoder(self) -> Encoder | None:
        """What `--init` asks for; pretraining sees the observed graph only."""
        if self.saved:
            return self.saved.encoder
        return fresh_encoder(self.task.x, self.task.adjacency, self.settings, self.session)

    @cached_property
    def teaching(self) -> Teaching:
        teachers = recipes.teachers_for(self.settings, self.size, self.encoder)
        return Teaching(self.task, teachers, self.session, calibrate=not self.paper)

    @cached_property
    def searched(self) -> Lesson:
        """From the training labels alone."""
        if self.teacher_logits is None:
            return self.teaching.searched
        task, logits = self.task, self.teacher_logits
        temperature = 1.0 if self.paper else fit_temperature(logits[task.val], task.y[task.val])
        probabilities = np.ascontiguousarray(softmax(logits / np.float32(temperature)))
        return Lesson(task, [View(probabilities, task.train, task.val, np.zeros(len(logits)))])

    @cached_property
    def final(self) -> Lesson:
        if not self.refits:
            return self.searched
        if self.teacher_logits is None:
            return self.teaching.refitted
        return replace(self.searched, task=self.task.refitted())

    @cached_property
    def whole_graph_teacher_logits(self) -> Array:
        """For every node. Hidden ones are answered with the whole graph, as a served GNN would."""
        logits = as_logits(self.final.probabilities)
        if not len(self.unseen):
            return logits
        whole = ensemble_logits(self.final.members, self.scaled(self.graph.x), self.graph.adjacency)
        whole[self.observed] = logits
        return whole

    def _method(self, name: str, lesson: Lesson, design: Design, context: bool) -> Glnn:
        if context and lesson is self.searched and self.teacher_logits is None:
            lesson = replace(lesson, spare_views=self.teaching.spare_views)
        width = design.hidden if design.layers > 1 else self.task.num_classes
        with self.session.seeded("method"):
            return recipes.method_for(name, self.settings)(lesson, width)

    def _train(self, design: Design, method: Glnn, rows: Rows, context: bool, name: str) -> Trial:
        with self.session.seeded("student"):
            objective = Distillation(design, method.fresh(), rows, context, self.session.device)
        return Trial(objective, fit(objective, design.schedule, self.session, name))

    def _search_rows(self) -> Rows:
        """Scored nodes are kept out of training, so that the choice is for unseen nodes.

        Few validation nodes are joined by unlabelled ones, with the teacher's answer for a label.
        """
        task, nodes = self.task, np.arange(len(self.task.y))
        if self.paper:
            return Rows(nodes, task.val, task.y[task.val])
        unlabelled = np.random.default_rng(self.session.seed_of("scored")).permutation(
            nodes[task.y < 0]
        )
        wanted = (
            _SCORED_NODES - len(task.val)
            if self.measure == "accuracy" and not self.size.large
            else 0
        )
        extra = unlabelled[: max(0, min(wanted, len(unlabelled) // 8))]
        scored = np.r_[task.val, extra]
        answers = np.r_[task.y[task.val], self.searched.probabilities[extra].argmax(axis=1)]
        return Rows(np.setdiff1d(nodes, scored), scored, answers)

    def _best(
        self, designs: list[Design], method: Glnn, rows: Rows, context: bool, name: str
    ) -> Trial:
        trials = (
            self._train(d, method, rows, context, f"{name} {n + 1}") for n, d in enumerate(designs)
        )
        return max(trials, key=lambda trial: trial.history.best_score)

    def _search(self, designs: list[Design], method: Glnn, context: bool) -> Trial:
        rows = self._search_rows()
        best = self._best(designs, method, rows, context, "student")
        if self.paper:
            return best
        for design in recipes.cheaper(best.objective.design, self.size, self.task.x.shape[1]):
            name = "pruned student" if design.pruned else "sparse student"
            cheap = self._train(design, method, rows, context, name)
            loss = best.history.best_score - cheap.history.best_score
            if loss <= max(_SPEED_IS_WORTH, self._noise(best, cheap, rows.scored, rows.answers)):
                return cheap
        return best

    def _noise(self, first: Trial, second: Trial, nodes: Array, answers: Array) -> float:
        """The standard error of the difference between two students' scores, by the bootstrap."""
        logits = [trial.objective.logits(nodes) for trial in (first, second)]
        samples = np.random.default_rng(0).integers(len(nodes), size=(30, len(nodes)))
        scores = [[self.task.measure(one[s], answers[s]) for one in logits] for s in samples]
        return float(np.diff(scores).std())

    def _designs(self) -> list[Design]:
        return recipes.designs_for(
            self.settings, self.size, self.task.x.shape[1], ranking=self.measure != "accuracy"
        )

    @cached_property
    def _mlp_trial(self) -> Trial:
        task = self.task
        designs = [recipes.plain_mlp(design, len(task.train)) for design in self._designs()]
        method = self._method("mlp", Lesson.without_teacher(task), designs[0], False)
        return self._best(
            designs, method, Rows(task.train, task.val, task.y[task.val]), False, "plain MLP"
        )

    @cached_property
    def mlp(self) -> Outcome:
        """The baseline: the same shape and labels, and no teacher."""
        return self._finish("mlp", self._mlp_trial, context=False)

    def distil(self, method_name: str, context: bool = False) -> Outcome:
        if method_name == "mlp":
            return self.mlp
        designs, task = self._designs(), self.task
        trial = self._search(
            designs, self._method(method_name, self.searched, designs[0], context), context
        )
        if not self.paper and not context:
            labels, rival = task.y[task.val], self._mlp_trial
            lead = rival.history.best_score - task.measure(trial.objective.logits(task.val), labels)
            if lead > 0 and lead > self._noise(rival, trial, task.val, labels):
                return self.mlp
        return self._finish(method_name, trial, context)

    def _profile(self) -> dict[str, float]:
        x = self.task.x
        longest = np.quantile(np.diff(x.indptr), 0.99) if self.size.sparse else x.shape[1]
        return {
            "density": round(self.size.values / x.shape[0] / x.shape[1], 4),
            "nonzeros_p99": int(longest),
        }

    def _finish(self, name: str, searched: Trial, context: bool) -> Outcome:
        """Train the chosen design again with what the search held out, and calibrate it."""
        val, trial, design = self.task.val, searched, searched.objective.design
        val_logits = searched.objective.logits(val)
        temperature = fit_temperature(val_logits, self.task.y[val])
        if self.refits or not (self.paper or self.size.large or name == "mlp"):
            lesson = Lesson.without_teacher(self.task.refitted()) if name == "mlp" else self.final
            learned = lesson.task.train if name == "mlp" else np.arange(len(self.task.y))
            method = (
                self._method(name, lesson, design, context)
                if self.refits
                else searched.objective.method
            )
            trial = self._train(
                design, method, Rows(learned, val[:0], val[:0]), context, f"final {name}"
            )
        objective = trial.objective
        network = replace(objective.model.network(temperature), scaling=self.scaling)
        if objective.neighborhoods:
            keys = node_keys(self.graph.ids[self.observed])
            network = replace(network, context=Context(keys, objective.neighborhoods.vectors))
        student = Student(network, self.graph.classes, self.graph.encoding, self._profile())
        return Outcome(
            student,
            name,
            design,
            val_logits / temperature,
            searched.history,
            objective.method.kept(),
        )
