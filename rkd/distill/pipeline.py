"""The one pipeline: from a graph with its split to a calibrated student.

    examples -> teachers, in folds -> mixture -> lessons -> student -> calibration

What differs between a citation graph and a table of payments is the `Plan`.
"""

from dataclasses import dataclass, replace

import numpy as np

from rkd.base.arrays import Array
from rkd.data.graph import Graph
from rkd.teachers.loop import Session
from rkd.training.settings import Settings

from .context.episodes import before_tests
from .context.listener import listen
from .context.memory import Replay
from .context.memory_choice import chosen_memory
from .context.neighborhoods import Neighborhoods
from .context.soft_labels import soft_label_context
from .examples import Examples
from .footprint import check_width
from .inputs import Inputs
from .lessons import lessons_from
from .objective import Course, Trial
from .observed import Observed
from .plan import Plan, plan_for
from .student import Finished, choose_plain_mlp, choose_student, clearly_better, finish
from .teachers.network import NetworkModel
from .teachers.search import Teachers, candidates_for, train_teachers
from .time_features import misleading


@dataclass(frozen=True)
class Taught:
    """The teachers, and what they learned from."""

    observed: Observed
    plan: Plan
    examples: Examples
    source: Neighborhoods | Replay | None
    """What made the examples' context, and can make that of other rows."""
    teachers: Teachers

    @property
    def known(self) -> Array:
        """The examples whose labels the saved student may learn."""
        train, val = self.examples.train, self.examples.val
        return np.union1d(train, val) if self.plan.refits else train


@dataclass(frozen=True)
class Fitted:
    taught: Taught
    student: Finished
    plain_mlp: Trial | None
    """The best MLP without a teacher, if the student had to be compared with it."""


def fit_graph(
    graph: Graph, settings: Settings, session: Session, given: Array | None = None
) -> Fitted:
    """`given` are the logits of the user's own teacher. No test label is read."""
    return learn(teach(graph, settings, session, given), settings, session)


def teach(graph: Graph, settings: Settings, session: Session, given: Array | None = None) -> Taught:
    observed = Observed.of(graph)
    plan = plan_for(observed, settings, given_teacher=given is not None)
    if session.device.type == "cpu":
        check_width(graph, plan)
    with session.stage("making examples", 0.1 if plan.context in ("episodes", "memory") else 0.0):
        examples, source = make_examples(observed, plan, settings, session)
    candidates = candidates_for(observed, examples, plan, settings, session, given)
    teachers = train_teachers(candidates, examples, plan, session)
    return Taught(observed, plan, examples, source, teachers)


def learn(taught: Taught, settings: Settings, session: Session) -> Fitted:
    observed, plan, examples = taught.observed, taught.plan, taught.examples
    if settings.method != "mlp":
        with session.stage("asking the teachers", 0.1):
            first, final = courses(taught, settings, session)
        with session.stage("choosing a student", 0.1, trainings=len(plan.students)):
            start = taught.teachers.first.members[0].models[0]
            start_mlp = start.mlp if isinstance(start, NetworkModel) else None
            chosen = choose_student(first, observed, plan, session, start_mlp)
        final = final.after(chosen)
    plain = None
    if settings.method == "mlp" or (plan.holds_out and not settings.context):
        with session.stage("training a plain MLP", 0.03, trainings=len(plan.plain_mlps)):
            plain = choose_plain_mlp(examples, observed, plan, session)
        if settings.method == "mlp" or clearly_better(plain, chosen):
            chosen, final = plain, Course.of_labels(examples.alone, taught.known)
    with session.stage("training the student", 0.15, trainings=plan.twin + plan.retrains):
        return Fitted(taught, finish(chosen, final, plan, session), plain)


def make_examples(
    observed: Observed, plan: Plan, settings: Settings, session: Session
) -> tuple[Examples, Neighborhoods | Replay | None]:
    graph, rows = observed.graph, observed.sample(plan.most_rows, session.seed_of("sample"))

    def heard(inputs: Inputs) -> tuple[Examples, Neighborhoods | None]:
        x = graph.x if len(rows) == graph.num_nodes else graph.x[rows]
        examples = Examples.of(observed.whole, observed.nodes[rows], inputs, x)
        if plan.context != "episodes":
            return examples, None
        around = Neighborhoods.of(
            observed, examples, plan.refits, plan.passes, session.seed_of("episodes")
        )
        return around.heard_by(examples, None), around

    examples, around = heard(Inputs.fitted(graph, plan.bins))
    if len(unused := misleading(examples)):
        examples, around = heard(examples.inputs.without(unused))
    if plan.context == "memory":
        replay = chosen_memory(observed.graph, examples.inputs.gain > 0, settings)
        return replay.heard_by(examples, graph, rows), replay
    if around and plan.listener:
        learned = listen(around.entities, examples, around.rows, plan.listener, session)
        pool = learned.pool
        assert pool.encoder is not None
        store = around.entities.store(pool.encoder, before_tests(observed.whole)[observed.nodes])
        context = around.context(replace(pool, store=store))
        examples = replace(examples, context=replace(context, own_gain=learned.own_gain))
    return replace(examples, noisy_copies=plan.noisy_copies), around


def courses(taught: Taught, settings: Settings, session: Session) -> tuple[Course, Course]:
    """What the first teachers teach, without the validation labels, and what the final ones do."""
    plan, teachers, graph = taught.plan, taught.teachers, taught.observed.graph

    aged = None
    if isinstance(taught.source, Replay):
        rows = taught.observed.places(taught.examples.nodes)
        aged = taught.source.of_several_ages(taught.examples, graph, rows)

    def course(final: bool) -> Course:
        ensemble, train = (
            (teachers.final, taught.known) if final else (teachers.first, taught.examples.train)
        )
        with session.stage("asking the teachers", 0.8 if final else 0.2):
            lessons = lessons_from(ensemble, train, taught.observed, plan, session)
        examples = taught.examples if settings.context else taught.examples.alone
        if aged:
            examples = replace(examples, context=aged)
        if plan.context == "soft labels":
            context = soft_label_context(
                graph, examples, lessons, teachers.final.by_fold, plan.passes
            )
            examples = replace(examples, context=context)
        return Course(examples, lessons, settings.method)

    first = course(final=False)
    same = teachers.final is teachers.first and not plan.refits
    return first, first if same else course(final=True)
