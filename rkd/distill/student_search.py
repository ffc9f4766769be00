"""Choosing, training and finishing students."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rkd.base.arrays import Array
from rkd.runtime.student import Student
from rkd.student.keys import node_keys
from rkd.student.measures import fit_temperature
from rkd.student.network import Network
from rkd.student.node_store import NodeStore
from rkd.student.operations import Features, Input, Pool
from rkd.teachers.checkpoint import State
from rkd.teachers.loop import fit

from . import recipes
from .classroom import Classroom
from .lesson import Lesson
from .methods import Glnn
from .model import Design
from .objective import Distillation, Rows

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


class Experiment(Classroom):
    """Students share the teachers, which are trained once, when first needed."""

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
        rng = np.random.default_rng(self.session.seed_of("scored"))
        unlabelled = rng.permutation(nodes[task.y < 0])
        wanted = min(_SCORED_NODES - len(task.val), len(unlabelled) // 8)
        joined = self.measure == "accuracy" and not self.size.large
        extra = unlabelled[: max(0, wanted) * joined]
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
        inputs: list[Input] = [Features(self.graph.x.shape[1], self.scaling)]
        if objective.neighborhoods:
            keys = node_keys(self.graph.ids[self.observed])
            inputs.append(Pool(NodeStore.of(keys, objective.neighborhoods.vectors)))
        operations = *inputs, *objective.model.folded(temperature)
        network = Network(operations, self.graph.head, self.graph.encoding)
        student = Student(network, self._profile())
        return Outcome(
            student,
            name,
            design,
            val_logits / temperature,
            searched.history,
            objective.method.kept(),
        )
