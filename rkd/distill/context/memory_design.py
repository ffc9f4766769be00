"""A first memory for a table: its clocks, and everything that might be worth remembering."""

from dataclasses import replace
from itertools import combinations, product

import numpy as np

from rkd.base.arrays import Array, to_dense
from rkd.data.graph import Graph
from rkd.student.encoding import DAY, Encoding
from rkd.student.memory import HALF_LIVES, LARGEST_QUANTITY, RATINGS, Memory, Subject
from rkd.student.node_vectors import LabelCode
from rkd.student.scaling import Scaling

from .table_design import usual_silence, with_other_tables

HOUR = DAY / 24
_SHORTEST_SHARE, _SHORTEST_AT_MOST = 1 / 4000, HOUR / 2
_RATING_SHARES = np.array([10, 1 / 2, 1 / 30, 1 / 1000])
"""Of the table's span."""
_LIFETIME, _OLDEST = 3.0, 0.1
_MOST_OUTPUTS, _MOST_PAIRS = 4, 10
_LINK_PRIOR, _PAIR_PRIOR = 0.2, 0.05
_SAMPLE_ROWS = 50_000


def first_memory(graph: Graph, numbers: Array, categories: Array) -> Memory:
    """`numbers` are features, and `categories` `[n, 2]` ranges of them to pair with the links."""
    encoding, times, known_at, head = graph.encoding, graph.times, graph.known_at, graph.head
    assert encoding and times is not None and known_at is not None
    dated, span = encoding.time_columns[0].kind == "time", float(np.ptp(times)) or 1.0
    labelled = np.flatnonzero(head.known(graph.y))
    gaps = [np.diff(np.unique(one)) for one in (times, *(rows.times for rows in graph.events))]
    steps = [float(np.median(one)) if len(one) else span for one in gaps]
    step = steps[0]
    whole_span = (
        float(np.ptp(np.concatenate([times, *(rows.times for rows in graph.events)]))) or 1.0
    )
    shortest = min(_SHORTEST_SHARE * span, _SHORTEST_AT_MOST if dated else np.inf)
    shortest = min(max(shortest, step / 2), span / HALF_LIVES)
    graces = np.array([usual_silence(one, span) for one in (times, known_at[labelled])]).clip(
        shortest
    )
    targets = head.targets(graph.y[graph.train])
    code = LabelCode.fitted(targets)
    outputs = np.arange(head.width)[-code.width :]
    outputs = np.sort(outputs[np.argsort(-targets[:, outputs].std(axis=0))[:_MOST_OUTPUTS]])
    memory = Memory(
        subjects=_subjects(encoding, len(numbers), len(categories)),
        half_lives=np.geomspace(shortest, span, HALF_LIVES),
        links=len(encoding.links),
        categories=categories,
        numbers=numbers,
        scaling=_scaling(to_dense(graph.x[:: 1 + graph.num_nodes // _SAMPLE_ROWS][:, numbers])),
        outputs=outputs,
        label_center=targets[:, outputs].mean(axis=0),
        label_scale=code.scale,
        logistic=head.has_probabilities and len(outputs) == 1,
        base=0.0,
        feature_weights=np.zeros(graph.x.shape[1]),
        number_weights=np.zeros(len(numbers)),
        rating_times=span * _RATING_SHARES,
        lateness=max(3 * min(steps), HOUR if dated else shortest),
        ahead=max(2 * float(gaps[0].max(initial=step)), 30 * DAY if dated else 10 * span),
        end=float(times.max()),
        dated=dated,
        lifetime=_LIFETIME * whole_span,
        graces=graces,
        oldest=max(_OLDEST * span, 2 * float(graces.max())),
        delay=float(np.median((known_at - times)[labelled])),
    )
    memory = with_other_tables(memory, graph)
    return _with_own_effects(memory, graph) if memory.rated else memory


def _subjects(encoding: Encoding, numbers: int, categories: int) -> tuple[Subject, ...]:
    """Each kind of linked value; then pairs of two kinds, or of a kind and a category."""
    kinds: dict[str, list[int]] = {}
    for place, link in enumerate(encoding.links):
        kinds.setdefault(link.entity or link.name, []).append(place)

    def subject(roles: list[tuple[int, int]], alone: bool) -> Subject:
        priors = np.full(RATINGS, _LINK_PRIOR if alone else _PAIR_PRIOR)
        return Subject(
            np.array(roles), alone, np.arange(numbers * alone), np.ones(len(roles)), priors
        )

    partners = [[len(encoding.links) + number] for number in range(categories)]
    pairs = [list(product(*two)) for two in combinations(kinds.values(), 2)]
    pairs += [[(a, b), (b, a)] for a, b, *_ in (own for own in kinds.values() if len(own) > 1)]
    pairs += [list(product(own, partner)) for partner in partners for own in kinds.values()]
    singles = [subject([(place, -1) for place in own], True) for own in kinds.values()]
    return (*singles, *(subject(roles, False) for roles in pairs[:_MOST_PAIRS]))


def _scaling(sample: Array) -> Scaling:
    """Amounts go by their logarithms, so that a gap from the usual one is a ratio."""
    gain = np.zeros(sample.shape[1], np.float32)
    for number, column in enumerate(sample.T):
        sizes = np.abs(column[column != 0])
        if len(sizes) and np.quantile(sizes, 0.95) > 10 * np.quantile(sizes, 0.05):
            gain[number] = 1 / np.quantile(sizes, 0.05)
    logged = Scaling(gain, 0 * gain, 0 * gain + 1).of_values(sample, slice(None))
    spread = logged.std(axis=0)
    return Scaling(gain, logged.mean(axis=0), 1 / np.where(spread > 0, spread, np.float32(1)))


def _with_own_effects(memory: Memory, graph: Graph) -> Memory:
    """What a row's own columns lead one to expect, so that ratings stand for the rest alone."""
    import scipy.sparse as sp
    from sklearn.linear_model import LogisticRegression, Ridge

    assert graph.encoding is not None
    rows = graph.train[:: 1 + len(graph.train) // _SAMPLE_ROWS]
    bounded = graph.encoding.features_of("category")
    numbers = memory.scaling.of_values(to_dense(graph.x[rows][:, memory.numbers]), slice(None))
    parts = (
        graph.x[rows][:, bounded],
        numbers.clip(-LARGEST_QUANTITY, LARGEST_QUANTITY),
        np.zeros((len(rows), 1)),
    )
    x, targets = sp.hstack(list(map(sp.csr_array, parts)), "csr"), graph.head.targets(graph.y[rows])
    y = targets[:, memory.outputs[0]] if memory.logistic else memory.label_code(targets)[:, 0]
    if not np.ptp(y):
        return memory
    model = (
        LogisticRegression(C=0.1, solver="newton-cg", tol=1e-3) if memory.logistic else Ridge(50.0)
    ).fit(x, y)
    weights, of_features = model.coef_.ravel()[:-1], np.zeros(graph.x.shape[1])
    of_features[bounded] = weights[: len(bounded)]
    base = float(np.ravel(model.intercept_)[0])
    return replace(
        memory, base=base, feature_weights=of_features, number_weights=weights[len(bounded) :]
    )
