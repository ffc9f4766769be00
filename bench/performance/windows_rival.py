"""What a team would run on many payments instead: DuckDB's windows, and LightGBM on every row.

python -m rkd.bench.performance.windows_rival train TABLE MODEL
python -m rkd.bench.performance.windows_rival score TABLE MODEL LATER
"""

import sys
from pathlib import Path
from typing import Any

import duckdb
import lightgbm
import numpy as np
from sklearn.metrics import average_precision_score

from rkd.base.arrays import Array

_WINDOWS = 3600, 86400, 7 * 86400, 30 * 86400
_SETTINGS = {
    "objective": "binary",
    "learning_rate": 0.1,
    "min_data_in_leaf": 50,
    "lambda_l2": 10,
    "feature_fraction": 0.5,
    "verbose": -1,
}
_MOST_ROUNDS, _PATIENCE, _HELD_OUT = 500, 20, 0.1


def _windows(link: str) -> str:
    """A label joins its link's past when it becomes known, as a row with no number."""
    sums = (
        f"{measure} OVER w{size}::FLOAT AS {link}_{name}_{size}"
        for size in _WINDOWS
        for name, measure in {
            "count": "count(amount)",
            "amount": "avg(amount)",
            "labels": "count(label)",
            "frauds": "avg(label)",
        }.items()
    )
    frames = (
        f"w{size} AS (PARTITION BY key ORDER BY t RANGE BETWEEN {size} PRECEDING AND 1 PRECEDING)"
        for size in _WINDOWS
    )
    return f"""
        SELECT n, {", ".join(sums)} FROM (
            SELECT n, {link} AS key, t, amount, NULL AS label FROM payments
            UNION ALL SELECT NULL, {link}, known, NULL, fraud FROM payments
        ) WINDOW {", ".join(frames)} QUALIFY n IS NOT NULL ORDER BY n"""


def _features(*files: str) -> tuple[Array, Array]:
    """In order of time."""
    engine = duckdb.connect()
    engine.execute(
        """CREATE TABLE payments AS SELECT row_number() OVER (ORDER BY time) AS n,
            epoch(time)::BIGINT AS t, epoch(known_at)::BIGINT AS known, hash(card) AS card,
            hash(merchant) AS merchant, hash(category) % 1009 AS category,
            channel = 'online' AS online, amount, fraud FROM read_parquet(?)""",
        [list(files)],
    )
    own = "SELECT fraud, category, online, amount, t % 86400 AS clock FROM payments ORDER BY n"
    columns: dict[str, Any] = engine.sql(own).fetchnumpy()
    y = columns.pop("fraud")
    x = np.empty((len(y), len(columns) + 8 * len(_WINDOWS)), np.float32)
    places = iter(range(x.shape[1]))
    for link in None, "card", "merchant":
        columns = engine.sql(_windows(link)).fetchnumpy() if link else columns
        for name in [name for name in columns if name != "n"]:
            x[:, next(places)] = np.ma.filled(columns.pop(name).astype(np.float32), np.nan)
    return x, y


def _main(job: str, table: str, model: str, later: str = "") -> None:
    if job == "train":
        x, y = _features(table)
        cut = round(len(y) * (1 - _HELD_OUT))
        learned = lightgbm.Dataset(x[:cut], y[:cut])
        held, stop = [learned.create_valid(x[cut:], y[cut:])], lightgbm.early_stopping(_PATIENCE)
        lightgbm.train(_SETTINGS, learned, _MOST_ROUNDS, held, callbacks=[stop]).save_model(model)
        return
    x, y = (part[-len(duckdb.read_parquet(later)) :] for part in _features(table, later))
    score = average_precision_score(y, lightgbm.Booster(model_file=model).predict(x))
    Path(model).with_suffix(".score").write_text(str(score))


if __name__ == "__main__":
    _main(*sys.argv[1:])
