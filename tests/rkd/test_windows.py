from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from rkd.base.arrays import to_dense
from rkd.data.load import load_graph
from rkd.distill.context.windows import Windows
from rkd.training.settings import Settings

DAY = 86_400


def stream(folder, links, dated=True, seed=0, rows=400):
    rng = np.random.default_rng(seed)
    days = np.sort(rng.integers(0, 60, rows))
    known = days + rng.integers(0, 9, rows)
    dates = (lambda d: pd.Timestamp("2024-01-01") + pd.to_timedelta(d, "D")) if dated else np.array
    people = [*"abcdefg", None]
    pd.DataFrame(
        {
            "time": dates(days),
            "known": dates(known),
            "payer": rng.choice(people, rows),
            "payee": rng.choice(people, rows),
            "amount": rng.uniform(1, 99, rows),
            "label": rng.integers(0, 2, rows),
        }
    ).to_parquet(folder / "rows.parquet")
    settings = Settings.of({"link": links, "time_column": "time", "label_time": "known"})
    graph = load_graph(folder / "rows.parquet", settings, 0)
    return graph, Windows.fitted(graph, np.array([graph.encoding.slices["amount"].start]))


def test_windows_are_exact(tmp_path):
    graph, windows = stream(tmp_path, ["payer"])
    assert windows.lengths.tolist() == [DAY, 7 * DAY, 30 * DAY, np.inf]
    nodes, payers = np.arange(0, 400, 3), graph.links[0].values
    amounts = to_dense(graph.x[:, windows.numbers])[:, 0]
    for node, found in zip(nodes, windows.of(graph, nodes), strict=True):
        own, now = (payers == payers[node]) & (payers >= 0), graph.times[node]
        rows, labels = (
            [own & (now - length <= at) & (at < now) for length in windows.lengths]
            for at in (graph.times, graph.known_at)
        )
        means = np.array([amounts[some].mean() if some.any() else np.nan for some in rows])
        ages = [
            now - at[some[-1]].max() if some[-1].any() else np.nan
            for at, some in ((graph.times, rows), (graph.known_at, labels))
        ]
        rates = [(graph.y[some] - windows.centers).sum() / (some.sum() + 2) for some in labels]
        expected = [ages[0], *np.sum(rows, axis=1), *means, *amounts[node] / means]
        expected += [ages[1], *np.sum(labels, axis=1), *rates]
        np.testing.assert_allclose(np.delete(found, [0, 14]), expected, 1e-5, 1e-6)


@pytest.mark.parametrize("dated", [True, False])
@pytest.mark.parametrize("links", [["payer", "payee"], ["payer,payee"]])
def test_a_row_hears_nothing_unknown_at_its_time(tmp_path, links, dated):
    graph, windows = stream(tmp_path, links, dated, seed=1)
    x = to_dense(graph.x)
    for node in range(0, 400, 23):
        now, nodes = graph.times[node], np.array([node])
        later = (graph.times >= now) & (np.arange(400) != node)
        other = replace(graph, x=x + 50 * later[:, None], y=graph.y ^ (graph.known_at >= now))
        heard = windows.of(graph, nodes)
        np.testing.assert_allclose(windows.of(other, nodes), heard, 1e-6, 1e-6)
        earlier, kept = graph.without(np.flatnonzero(later))
        np.testing.assert_allclose(windows.of(earlier, kept.searchsorted(nodes)), heard, 1e-6, 1e-6)


def test_two_columns_of_one_entity_share_their_past(tmp_path):
    graph, windows = stream(tmp_path, ["payer,payee"])
    keys = np.stack([link.row_keys for link in graph.links])
    node = np.argmax(graph.times * (keys[0] >= 0))
    either = (keys == keys[0, node]) & (graph.times < graph.times[node])
    found = windows.of(graph, np.array([node])).reshape(5, -1)
    assert found[[0, 3], 1 + len(windows.lengths)].tolist() == [either.sum(), either[0].sum()]
