import numpy as np
import pytest

from rkd.base.errors import RkdError
from rkd.bench import compiled_trees
from rkd.bench.compiled_trees import COMPILERS, compiled


def boosters_and_rows():
    lightgbm, rng = pytest.importorskip("lightgbm"), np.random.default_rng(0)
    x = np.float32(rng.normal(size=(300, 4)).round(1))
    y = np.digitize(x[:, 0] + x[:, 1] * x[:, 2], [-0.5, 0.5])
    x[::7, 0] = np.nan
    boosters = [
        lightgbm.train(options | {"verbose": -1, "num_threads": 1}, lightgbm.Dataset(x, label), 4)
        for options, label in [
            ({"objective": "multiclass", "num_class": 3}, y),
            ({"objective": "binary"}, y > 0),
            ({"objective": "regression"}, np.ones(len(y))),
        ]
    ]
    x[::5, 1] = np.nan  # a gap that training never saw
    return boosters, x


@pytest.mark.parametrize("package", COMPILERS)
def test_compiled_trees_give_lightgbms_scores(package):
    pytest.importorskip(package)
    boosters, x = boosters_and_rows()
    blocks = compiled(package, boosters, x, 1)(x)
    scores = np.hstack([block.reshape(len(x), -1) for block in blocks])
    expected = np.column_stack([booster.predict(x, raw_score=True) for booster in boosters])
    np.testing.assert_allclose(scores, expected, atol=1e-5)


def test_other_scores_are_refused(monkeypatch):
    boosters, x = boosters_and_rows()
    monkeypatch.setitem(compiled_trees.COMPILERS, "zeros", lambda *_: lambda x: [0 * x[:, :1]])
    with pytest.raises(RkdError, match="differ from LightGBM's"):
        compiled("zeros", boosters, x, 1)
