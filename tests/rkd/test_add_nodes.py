import numpy as np

import rkd
from builders import random_rows
from networks import random_student
from rkd.student.keys import node_keys


def test_nodes_can_be_added_without_retraining(tmp_path):
    student, x = random_student([5, 8, 3], ids=[1, 2]), random_rows(2, 5, 1)
    student.add_nodes(["new", 2], x, [[1], []]).save(tmp_path)
    grown = rkd.load(tmp_path)
    np.testing.assert_allclose(
        grown.network.pool.store.lookup(node_keys(["new", 2]))[1],
        student.predict_proba(x, [[1], []]),
        rtol=1e-6,
    )
    assert not np.allclose(grown.logits(x[:1], [["new"]]), student.logits(x[:1], [["new"]]))
    np.testing.assert_array_equal(grown.logits(x[:1], [[1]]), student.logits(x[:1], [[1]]))
