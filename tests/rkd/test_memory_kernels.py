"""The memory's kernels against its float64 reference, and its rules for untidy feeds."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from memories import other_tables, random_history, random_memory
from rkd.runtime.memory_state import MemoryState, RefusedRow
from rkd.student.memory import HALF_LIVES, IDS_KEPT
from rkd.student.memory_reference import ReferenceMemory
from rkd.student.operations import Recall

SEEDS = st.integers(0, 10_000)


class Fed:
    """A random history, and memories that have heard some of it."""

    def __init__(self, seed, rows=60, outputs=1, **changes):
        self.rng = np.random.default_rng(seed)
        self.memory = random_memory(self.rng, outputs, **changes)
        self.x, self.links, self.times, self.targets, self.known = random_history(
            self.rng, rows, outputs
        )
        self.entries = self.empty().entries(self.x, self.links, self.times, np.arange(rows))
        self.labelled = self.empty().labelled(self.entries, self.targets, self.known)

    def empty(self):
        return MemoryState(Recall.of_everything(self.memory))

    def replayed(self, rows=slice(None)):
        state = self.empty()
        state.expect_labels(self.labelled[rows])
        return state, state.recalled(self.entries[rows], observe=True)

    def afterwards(self, state, later=100):
        times = np.full(len(self.times), self.times[-1] + later)
        return state.recalled(state.entries(self.x, self.links, times))

    def where(self, test):
        return np.array(list(map(test, self.memory.readings)))

    @property
    def by_time(self):
        """The readings that do not depend on the order in which things were added."""
        return self.where(
            lambda r: (
                r.track in ("events", "labels")
                and r.what in ("count", "mean")
                and r.horizon < HALF_LIVES
            )
        )


@given(SEEDS, st.sampled_from([(1, True), (1, False), (3, False)]))
def test_a_replay_recalls_what_the_reference_does(seed, kind):
    fed = Fed(seed, 30, kind[0], logistic=kind[1])
    reference, code, expected = ReferenceMemory(fed.memory), fed.memory.label_code(fed.targets), []
    waiting = np.argsort(fed.known, kind="stable").tolist()
    for x, links, time in zip(fed.x, fed.links, fed.times, strict=True):
        while waiting and fed.known[row := waiting[0]] < time:
            reference.observe_label(
                fed.x[row], fed.links[row], code[row], fed.known[waiting.pop(0)]
            )
        expected.append(reference.recall(x, links, time))
        reference.observe(x, links, time)
    np.testing.assert_allclose(fed.replayed()[1], expected, rtol=2e-4, atol=2e-4)


@given(SEEDS)
def test_no_row_hears_what_was_unknown_at_its_time(seed):
    fed, row = Fed(seed), 30
    before, time = fed.replayed()[1][row], fed.times[row]
    others = (fed.times >= time) & (np.arange(60) != row)
    fed.x[others, :2] += 1
    fed.targets[fed.known >= time] = 1 - fed.targets[fed.known >= time]
    fed.entries = fed.empty().entries(fed.x, fed.links, fed.times)
    fed.labelled = fed.empty().labelled(fed.entries, fed.targets, fed.known)
    np.testing.assert_array_equal(fed.replayed()[1][row], before)
    np.testing.assert_allclose(fed.replayed(~others)[1][-1], before, atol=1e-5)


@given(SEEDS, st.lists(st.integers(1, 59), max_size=8))
def test_one_history_gives_one_answer_however_it_is_cut_and_saved(seed, cuts):
    fed, parts = Fed(seed), []
    state, given = fed.empty(), np.zeros(60, bool)
    for rows in np.split(np.arange(60), sorted(cuts)):
        for row in rows:  # labels come one by one as they become known, not from a table
            due = ~given & (fed.known <= fed.times[row]) & (np.arange(60) < row)
            state.observe_labels(fed.labelled[due])
            given |= due
            parts.append(state.recalled(fed.entries[[row]]))
            np.testing.assert_array_equal(
                state.recalled(fed.entries[[row]], observe=True), parts[-1]
            )
        state = pickle.loads(pickle.dumps(state))
    np.testing.assert_allclose(np.vstack(parts), fed.replayed()[1], rtol=1e-5, atol=1e-5)


@given(SEEDS)
def test_a_batch_is_taken_in_order_of_time_and_a_repeat_counts_once(seed):
    fed = Fed(seed)
    (state, recalled), shuffled = fed.replayed(), fed.empty()
    order = fed.rng.permutation(60)
    shuffled.expect_labels(fed.labelled)
    np.testing.assert_allclose(
        shuffled.recalled(fed.entries[order], observe=True), recalled[order], atol=1e-4
    )
    before = fed.afterwards(state)
    state.observe(fed.entries)
    state.observe_labels(fed.labelled[fed.known <= fed.times[-1]])
    np.testing.assert_array_equal(fed.afterwards(state), before)
    assert state.counts["events"] == 60 <= state.counts["repeated"]


@given(SEEDS)
def test_late_events_count_as_they_would_in_order(seed):
    fed = Fed(seed)
    tidy, untidy = fed.empty(), fed.empty()
    tidy.observe(fed.entries)
    for row in np.argsort(fed.times + fed.rng.uniform(0, 10, 60)):
        untidy.recalled(fed.entries[[row]], observe=True)
    np.testing.assert_allclose(
        *(fed.afterwards(one, 1)[:, fed.by_time] for one in (untidy, tidy)), atol=1e-4
    )


@given(SEEDS, st.booleans())
def test_a_second_label_replaces_the_first(seed, last):
    fed = Fed(seed)
    row, at = np.array([59 if last else 20]), fed.known.max() + 1
    right = fed.empty().labelled(fed.entries[row], 1 - fed.targets[row], at + 1)
    if last:
        fed.labelled[row] = fed.empty().labelled(fed.entries[row], fed.targets[row], at)
    corrected, told_once = fed.empty(), fed.empty()
    corrected.observe_labels(np.r_[fed.labelled, right])
    told_once.observe_labels(np.r_[np.delete(fed.labelled, row, 0), right])
    exact = fed.where(lambda r: r.track != "clock") if last else fed.by_time
    if fed.links[row, 0] != fed.links[row, 1]:  # else one rating is moved twice
        np.testing.assert_allclose(
            *(fed.afterwards(one, 40)[:, exact] for one in (corrected, told_once)), atol=1e-4
        )


@pytest.mark.parametrize(
    ("shift", "why"), [(-1e4, "too old"), (1e7, "too far ahead"), (np.nan, "no time")]
)
def test_a_refused_row_is_named_and_changes_nothing(shift, why):
    fed = Fed(0)
    state = fed.replayed()[0]
    before = state.described()[1]
    rows = state.entries(fed.x[:2], fed.links[:2], fed.times[-1] + np.array([1, shift]))
    for call in state.observe, state.recalled:
        with pytest.raises(RefusedRow, match=f"Row 2 .*{why}"):
            call(rows)
    np.testing.assert_equal(state.described()[1], before)


def test_a_forgotten_value_leaves_no_trace_and_an_idle_one_fades():
    fed = Fed(0, lifetime=1000.0)
    state = fed.replayed()[0]
    assert state.forget(np.array([9])) > 1  # the shop, and its pairs
    tensors = state.described()[1]
    assert not any((tensors[name][:, :4] == 9).any() for name in ("shelf.1", "shelf.2"))
    assert not (tensors["waiting"][:, 4:7] == 9).any()
    of_shop = fed.where(lambda r: r.subject > 0)
    unknown = fed.afterwards(fed.empty())[0, of_shop]
    np.testing.assert_array_equal(fed.afterwards(state)[fed.links[:, 2] == 9][0, of_shop], unknown)
    state.observe(state.entries(fed.x[:1], np.array([[50, 51, 52]]), fed.times[-1:] + 2000))
    assert len(state.described()[1]["shelf.0"]) == 2


def test_counts_go_on_past_a_floats_precision_and_ids_stay_bounded():
    fed = Fed(
        0,
        half_lives=np.geomspace(1, 1e12, 6),
        subjects=random_memory(np.random.default_rng(0)).subjects[1:2],
    )
    state, rows = fed.empty(), 1 << 20
    entries = state.entries(
        np.zeros((rows, 6), "f4"), np.ones((rows, 3), int), np.arange(rows) / rows, np.arange(rows)
    )
    state.observe(entries[:2])
    description, tensors = state.described()
    count = tensors["shelf.0"].view(np.float32)[0, 12 + HALF_LIVES - 1 :]
    assert count[0] == 1
    count[0] = 2**25
    state = MemoryState(state.recall, (description, tensors))
    for _ in range(3):
        entries[:, 0] += 1
        state.observe(entries)
    tensors = state.described()[1]
    assert tensors["shelf.0"].view(np.float32)[0, 12 + HALF_LIVES - 1] == pytest.approx(
        2**25 + 3 * rows, rel=1e-3
    )
    assert IDS_KEPT <= len(tensors["shelf.1"]) + len(tensors["shelf.2"]) <= 2 * IDS_KEPT


def test_threads_lose_no_event():
    fed = Fed(0, lateness=1e9)
    alone, shared = fed.empty(), fed.empty()
    alone.observe(fed.entries)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(shared.observe, np.split(np.tile(fed.entries, (3, 1)), 180)))
    np.testing.assert_allclose(
        *(fed.afterwards(one, 1)[:, fed.by_time] for one in (shared, alone)), atol=1e-4
    )


@given(SEEDS)
def test_other_tables_are_recalled_as_the_reference_does(seed):
    fed = Fed(seed, 20, **other_tables(np.random.default_rng(seed)))
    rng, state, reference = fed.rng, fed.empty(), ReferenceMemory(fed.memory)
    for number, lookup in enumerate(fed.memory.lookups):
        x = np.float32(rng.normal(size=(3, 4)))
        state.set_lookup(number, np.arange(3), x)
        reference.lookups |= {(number, key): own for key, own in enumerate(lookup.records(x))}
    tables = [fed.entries]
    for number, table in enumerate(fed.memory.tables):
        x, links, times, *_ = random_history(rng, 25)
        x, links = 60 * x[:, : table.features] ** 3, links[:, [0, 1 + number]]
        tables.append(state.entries(x, links, times, table=1 + number))
        for row in zip(x, links, times, strict=True):
            reference.observe_event(number, *row)
    expected = []
    for row in zip(fed.x, fed.links, fed.times, strict=True):
        expected.append(reference.recall(*row))
        reference.observe(*row)
    recalled = state.recalled(np.concatenate(tables), observe=True)[:20]
    np.testing.assert_allclose(recalled, expected, rtol=2e-4, atol=2e-4)
