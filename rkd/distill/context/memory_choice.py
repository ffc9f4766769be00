"""Choosing what to remember and what to recall, by what helps on the validation period.

Inputs that do not help trees there only harm a student, and each costs time and bytes.
"""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, replace

import numpy as np

from rkd.base.arrays import Array, to_dense
from rkd.base.progress import Progress
from rkd.data.graph import Graph
from rkd.student.memory import RATINGS, Memory, Reading, Subject
from rkd.student.operations import Recall
from rkd.student.other_tables import MOST_QUANTITIES
from rkd.teachers.trees import Trees, boost
from rkd.training import history
from rkd.training.history import recalled
from rkd.training.settings import Settings

from .memory import Replay, held_in_range
from .memory_design import first_memory
from .statistics import commonest

_MOST_LEARNED, _MOST_JUDGED, _MOST_COLUMNS, _ROUNDS = 30_000, 15_000, 128, 100
_MOST_NUMBERS, _MOST_CATEGORIES, _LARGEST_CATEGORY = 4, 2, 32
_MOST_RECALLED, _MOST_READ_BY_TREES = 128, 192
_WORTH_KEEPING = 0.01
"""Of all the held-out loss that the probe saves over a constant answer."""
_CHEAPER = 0.1
"""Another table's amount is kept for less, since a forecast has little else to go by."""
_PRIOR_STEP, _PRIOR_ROUNDS = 3.0, 2
_STRIPES, _JUDGED_EVERY = 24, 3
_MOST_PAIR_BYTES = 256 << 20
"""For all the records of one kind of pair, of which a large table has very many."""
_CLOCKS = 2
"""The first readings say how stale the memory is. The summed ratings follow."""


@dataclass(frozen=True)
class Probe:
    """Quick trees on some `rows`: first the learned ones, and from `cut` on those that judge."""

    graph: Graph
    rows: Array
    cut: int
    columns: Array
    rounds: int

    @classmethod
    def of(cls, graph: Graph, usable: Array, settings: Settings) -> "Probe":
        rng = np.random.default_rng(0)
        learned, judged = _in_stripes(graph) if graph.events else (graph.apart, graph.val)
        learned = rng.permutation(learned)[:_MOST_LEARNED]
        rows = np.r_[learned, rng.permutation(judged)[:_MOST_JUDGED]]
        columns = commonest(graph.x, _MOST_COLUMNS, usable)
        return cls(graph, rows, len(learned), columns, min(_ROUNDS, settings.epochs(_ROUNDS)))

    def recalled(self, recall: Recall) -> Array:
        order = np.argsort(self.rows)
        return recalled(self.graph, recall, self.rows[order])[np.argsort(order)]

    def fitted(self, readings: Array) -> tuple[Trees, Array]:
        """With the rows as the trees read them: the readings, then the columns."""
        x = np.c_[readings, to_dense(self.graph.x[self.rows][:, self.columns])]
        head, places = self.graph.head, np.arange(len(x))
        fold = places[: self.cut], places[self.cut :]
        return boost(x, head.targets(self.graph.y[self.rows]), head.task, [fold], self.rounds, 0)[
            0
        ], x

    def losses(self, logits: Array) -> Array:
        head = self.graph.head
        return head.errors(head.activate(logits), self.graph.y[self.rows[self.cut :]])


def _in_stripes(graph: Graph) -> tuple[Array, Array]:
    """Rows to learn and rows to judge by, from all periods, since a table may have begun late."""
    assert graph.times is not None
    rows = np.r_[graph.train, graph.val]
    edges = np.unique(
        np.quantile(graph.times[rows], np.arange(_STRIPES) / _STRIPES, method="lower")
    )
    judged = (len(edges) - edges.searchsorted(graph.times[rows], "right")) % _JUDGED_EVERY == 0
    return (graph.train, graph.val) if judged.all() else (rows[~judged], rows[judged])


def _gains(trees: Trees) -> Array:
    return np.asarray(sum(booster.feature_importance("gain") for booster in trees.boosters))


def chosen_memory(graph: Graph, usable: Array, settings: Settings) -> Replay:
    """`usable` masks the features that models may read."""
    probe = Probe.of(graph, usable, settings)
    memory = (
        graph.recording.memory
        if isinstance(graph.recording, history.Recording)
        else _designed(probe)
    )
    readings = probe.recalled(everything := Recall.of_everything(memory))
    gains = _gains(probe.fitted(readings)[0])[: readings.shape[1]]
    clocks = np.array([reading.track == "clock" for reading in memory.readings])
    gains[: _CLOCKS + RATINGS * memory.rated] = gains[clocks] = np.inf
    varies = clocks | (readings.std(axis=0) > 0)
    ranked = np.argsort(-gains, kind="stable")
    ranked = ranked[varies[ranked]]
    recall = held_in_range(everything, np.sort(ranked[:_MOST_RECALLED]), readings)
    return Replay(recall, np.sort(ranked[:_MOST_READ_BY_TREES]))


def _designed(probe: Probe) -> Memory:
    memory = _with_signs(first_memory(probe.graph, *_telling_columns(probe)), probe)
    return _with_priors(_pruned(memory, probe), probe)


def replayed_once(graph: Graph, settings: Settings, show: Progress) -> Graph:
    """For large tables: design the memory on the thinned rows, and play all of them through it."""
    large = graph.large
    assert large is not None and graph.times is not None
    memory = _designed(Probe.of(large.thinned, np.ones(graph.x.shape[1], bool), settings))
    sizes = history.shelf_bytes(large.thinned, memory) / large.share
    kept = (
        s
        for s, size in zip(memory.subjects, sizes, strict=False)
        if s.has_events or size <= _MOST_PAIR_BYTES
    )
    end = float(np.delete(graph.times, graph.hidden).max())
    memory = replace(memory, subjects=tuple(kept), end=end)
    recording = history.Recording.of(graph, memory, show)
    large.spool.close()
    return replace(graph, recording=recording)


def _telling_columns(probe: Probe) -> tuple[Array, Array]:
    """The numbers worth following, and the small categories worth pairing with a link."""
    encoding = probe.graph.encoding
    assert encoding is not None
    gains = np.zeros(encoding.width)
    if len(probe.columns):
        gains[probe.columns] = _gains(probe.fitted(np.empty((len(probe.rows), 0)))[0])
    columns = [one for one in encoding.columns if one not in encoding.time_columns]
    columns.sort(key=lambda column: -gains[encoding.slices[column.name]].sum())
    ranges = [(one, encoding.slices[one.name]) for one in columns]
    numbers = [own.start for one, own in ranges if one.kind == "number"][:_MOST_NUMBERS]
    small = (
        own for one, own in ranges if one.kind == "category" and 1 < one.width <= _LARGEST_CATEGORY
    )
    categories = [(own.start, own.stop) for own in small][:_MOST_CATEGORIES]
    return np.array(numbers, np.int64), np.array(categories, np.int64).reshape(-1, 2)


def _rating_losses(memory: Memory, probe: Probe) -> Array:
    """For each of the ratings, that of the label that it leads one to expect."""
    bare = tuple(replace(one, has_events=False, numbers=one.numbers[:0]) for one in memory.subjects)
    alone = replace(memory, subjects=bare, tables=(), lookups=())
    expected = probe.recalled(Recall.unbounded(alone, _CLOCKS + np.arange(RATINGS)))
    targets = probe.graph.head.targets(probe.graph.y[probe.rows])
    if memory.logistic:
        return np.asarray(
            (np.logaddexp(0, expected) - targets[:, memory.outputs] * expected).mean(axis=0)
        )
    return np.asarray(np.square(expected - memory.label_code(targets)).mean(axis=0))


def _changed(memory: Memory, number: int, subject: Subject) -> Memory:
    return replace(
        memory, subjects=(*memory.subjects[:number], subject, *memory.subjects[number + 1 :])
    )


def _with_signs(memory: Memory, probe: Probe) -> Memory:
    """Two players are opponents, while a payer and a payee may share their risk."""
    for number, subject in enumerate(memory.subjects):
        if memory.rated and len(subject.roles) > 1:
            signs = np.where(subject.roles[:, 0] == subject.roles[0, 0], 1.0, -1.0)
            turned = _changed(memory, number, replace(subject, signs=signs))
            memory = min(memory, turned, key=lambda one: _rating_losses(one, probe).min())
    return memory


def _with_priors(memory: Memory, probe: Probe) -> Memory:
    """How much each subject's values differ, for each rating, by a search along one at a time."""
    if not memory.rated:
        return memory
    best = _rating_losses(memory, probe)
    for number in list(range(len(memory.subjects))) * _PRIOR_ROUNDS:
        for factor in (_PRIOR_STEP, 1 / _PRIOR_STEP):
            subject = memory.subjects[number]
            tried = replace(subject, priors=subject.priors * factor)
            losses = _rating_losses(_changed(memory, number, tried), probe)
            priors = np.where(losses < best, tried.priors, subject.priors)
            best = np.minimum(losses, best)
            memory = _changed(memory, number, replace(subject, priors=priors))
    return memory


def _part_of(reading: Reading, memory: Memory) -> Hashable:
    """What a reading goes with if that is dropped: a pair, or a number that is followed."""
    if reading.track in ("table", "lookup"):
        of_amount = reading.what in ("mean", "total", "amount")
        return (reading.track, reading.subject, reading.quantity) if of_amount else None
    if (
        reading.track != "clock"
        and reading.subject >= 0
        and not memory.subjects[reading.subject].has_events
    ):
        return reading.subject
    of_number = reading.track == "events" and reading.what in ("mean", "excess", "gap")
    return (reading.subject, reading.quantity) if of_number else None


def _pruned(memory: Memory, probe: Probe) -> Memory:
    """Without the pairs and numbers whose readings can be shuffled at little held-out loss."""
    parts: dict[Hashable, list[int]] = defaultdict(list)
    for place, reading in enumerate(memory.readings):
        parts[_part_of(reading, memory)].append(place)
    del parts[None]
    trees, x = probe.fitted(probe.recalled(Recall.of_everything(memory)))
    x, others = x[probe.cut :], np.random.default_rng(0).permutation(len(x) - probe.cut)
    logits, harms = trees.logits(x), {}
    losses = probe.losses(logits)
    for part, places in parts.items():
        own = x[:, places]
        x[:, places] = own[others]
        rises, x[:, places] = probe.losses(trees.logits(x)) - losses, own
        # Pairs take much memory, so they must show more than luck could.
        by_luck = rises.std() / np.sqrt(len(rises)) if isinstance(part, int) else 0
        harms[part] = float(rises.mean() - by_luck)
    constant = probe.losses(np.broadcast_to(logits.mean(axis=0), logits.shape))
    least = _WORTH_KEEPING * abs(constant.mean() - losses.mean())
    subjects = (
        replace(one, numbers=one.numbers[[harms[n, k] > least for k in range(len(one.numbers))]])
        for n, one in enumerate(memory.subjects)
        if one.has_events or harms[n] > least
    )
    return _with_fewer_amounts(replace(memory, subjects=tuple(subjects)), harms, least * _CHEAPER)


def _with_fewer_amounts(memory: Memory, harms: dict[Hashable, float], least: float) -> Memory:
    """Each table of events keeps its best quantities, and each lookup what is read of it."""
    tables = []
    for number, table in enumerate(memory.tables):
        own = np.array([harms["table", number, place] for place in range(len(table.usual))])
        best = np.argsort(-own, kind="stable")[:MOST_QUANTITIES]
        tables.append(table.with_only(np.sort(best[own[best] > least])))
    lookups = []
    for number, lookup in enumerate(memory.lookups):
        read = [n for n in range(len(lookup.gap)) if harms.get(("lookup", number, n), 0) > least]
        joined = [table.joined[table.joined[:, 1] == number, 2] for table in tables]
        kept = np.unique(np.concatenate([[0, *read], *joined]))
        for table in tables:
            own = table.joined[:, 1] == number
            table.joined[own, 2] = kept.searchsorted(table.joined[own, 2])
        lookups.append(lookup.with_only(kept))
    return replace(memory, tables=tuple(tables), lookups=tuple(lookups))
