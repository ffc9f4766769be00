import lightgbm
import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.linear_model import LogisticRegression

from rkd.base.errors import RkdError
from rkd.bench.rivals import answers_and_rival

X = np.random.default_rng(0).normal(size=(300, 4)).astype(np.float32)


def boosted(column, rounds):
    return lightgbm.train({"verbose": -1}, lightgbm.Dataset(X, X[:, column]), rounds)


def test_the_trees_that_are_timed_give_the_answers_that_were_scored():
    def answer():
        boosted(0, 9)  # as when the rounds are chosen
        return np.column_stack([boosted(column, 3).predict(X[:20]) for column in (0, 1)])

    answers, rival = answers_and_rival(answer)
    call, batches = rival.calls(1)
    assert np.array_equal([np.ravel(call(*batch)) for batch in batches], answers)
    assert [booster.num_trees() for booster in rival.boosters] == [3, 3]


def test_one_booster_may_answer_with_a_flat_array():
    answers, rival = answers_and_rival(lambda: boosted(0, 3).predict(X))
    assert np.array_equal(rival.boosters[0].predict(X), answers)


def test_a_linear_rival_is_timed_as_itself():
    model, x = LogisticRegression().fit(X, X.argmax(axis=1)), sp.csr_array(X[:20])
    answers, rival = answers_and_rival(lambda: np.eye(4)[model.predict(x)])
    call, batches = rival.calls(1)
    assert [call(*batch)[0] for batch in batches] == answers.argmax(axis=1).tolist()


def test_answers_that_are_not_the_models_own_are_refused():
    with pytest.raises(RkdError, match="cannot be timed"):
        answers_and_rival(lambda: 2 * boosted(0, 3).predict(X)[:, None])
