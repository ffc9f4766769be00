import copy
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import rkd
from builders import random_rows
from networks import (
    HEADS,
    RELATIONS,
    network_of,
    random_neighbors,
    random_network,
    random_pool,
    random_student,
    table_network,
)
from rkd.base.arrays import padded
from rkd.runtime import layout
from rkd.runtime.student import Student
from rkd.student.keys import node_keys
from rkd.student.neighbors import Neighbors
from rkd.student.scaling import Scaling

CLOSE = {"rtol": 1e-4, "atol": 1e-4}


@settings(max_examples=150)
@given(
    widths=st.lists(st.integers(1, 150), min_size=2, max_size=5),
    rows=st.integers(0, 120),
    density=st.sampled_from([0, 0.02, 0.3, 1]),
    halved=st.booleans(),
    centred=st.sampled_from([None, 0, 0.1, 1]),
    pruned=st.sampled_from([0, 0.6]),
)
def test_matches_the_float64_reference(widths, rows, density, halved, centred, pruned):
    student = random_student(widths, halved=halved, centred=centred, pruned=pruned)
    x = random_rows(rows, widths[0], density)
    expected = student.network.activations(x)[-1]
    np.testing.assert_allclose(student.logits(x), expected, **CLOSE)
    np.testing.assert_allclose(student.logits(sp.csr_array(x)), expected, **CLOSE)
    wire = student.runtime.tensors(
        dict(zip(("indices", "values"), padded(sp.csr_array(x)), strict=True))
    )
    np.testing.assert_allclose(wire, expected, **CLOSE)


@settings(max_examples=150)
@given(
    features=st.integers(1, 70),
    binned=st.sampled_from([0, 0.1, 1]),
    centred=st.sampled_from([None, 0.1, 1]),
    head=st.sampled_from(list(HEADS.values())),
    store=st.tuples(st.integers(1, 40), st.floats(0, 1), st.floats(0, 0.9), st.booleans()),
    relations=st.integers(1, 3),
    rows=st.integers(0, 110),
    seed=st.integers(0, 99),
)
def test_every_operation_and_head_matches_the_reference(
    features, binned, centred, head, store, relations, rows, seed
):
    (width, maxed, labels, counts), keys = store, np.arange(0, 300, 10)
    pool = random_pool(
        keys, width, RELATIONS[:relations], seed, int(maxed * width), int(labels * width), counts
    )
    places = np.flatnonzero(np.random.default_rng(seed).random(features) < binned)
    network = table_network(features, head, (40, 33), places, pool, None, centred, seed)
    # Threads cut a batch by the clock, and two cuts differ in their rounding.
    student, x = Student(network, threads=1), 2 * random_rows(rows, features, 0.6, seed)
    neighbors = random_neighbors(rows, pool, seed=seed)
    logits = student.logits_with(x, neighbors)
    np.testing.assert_allclose(logits, network.activations(x, neighbors)[-1], **CLOSE)
    np.testing.assert_allclose(student.logits_with(sp.csr_array(x), neighbors), logits, **CLOSE)
    outputs = student.runtime.run(x, neighbors, layout.OUTPUTS)
    np.testing.assert_allclose(outputs, head.transform(np.float64(logits)), rtol=2e-6)
    labels = student.runtime.run(x, neighbors, layout.LABELS)
    np.testing.assert_array_equal(labels, head.decide(outputs), strict=True)


def test_a_hand_computed_answer():
    weights = [np.float32([[1, -1], [2, 0.5]]), np.float32([[1, 0], [3, -2]])]
    student = Student(
        network_of(weights, [np.float32([0, 1]), np.float32([0.5, 0])], classes=["a", "b"])
    )
    np.testing.assert_array_equal(student.logits([[3, 2], [-1, 0]]), [[7.5, 0], [6.5, -4]])
    assert student.predict([[3, 2]]).tolist() == ["a"]
    np.testing.assert_allclose(student.predict_proba([3, 2])[0, 1], 1 / (1 + np.exp(7.5)), 1e-5)


def test_a_row_does_not_depend_on_its_batch():
    student = random_student([40, 70, 70, 5], centred=1)
    x = np.r_[random_rows(30, 40, 0.05), 1e4 * random_rows(30, 40, 1)]
    alone = np.concatenate([student.logits(row[None]) for row in x])
    for order in (slice(None), slice(None, None, -1)):
        np.testing.assert_allclose(student.logits(x[order]), alone[order], rtol=1e-4, atol=1e-2)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("density", [0.05, 1])
@pytest.mark.parametrize("centred", [None, 0, 1])
def test_no_relu_or_pruning_hides_a_bad_value(bad, density, centred):
    network = random_network([21, 32, 3], centred=centred)
    network.layers[0].weight[:] = -np.abs(network.layers[0].weight)
    network.layers[0].weight[20] = 0
    student = Student(network)
    for rows, row, column in [(1, 0, 0), (1, 0, 20), (9, 8, 20), (200, 150, 3)]:
        x = random_rows(rows, 21, density)
        x[row, column] = bad
        for form in (x, sp.csr_array(x)):
            with pytest.raises(ValueError, match="NaN or infinity"):
                student.logits(form)


def test_values_that_overflow_are_refused():
    student = Student(
        network_of(
            [np.float32([[4.0] * 3]), np.ones((3, 2), "f4")], [np.zeros(3, "f4"), np.zeros(2, "f4")]
        )
    )
    with pytest.raises(ValueError, match="overflow"):
        student.logits([[3e38]])
    with pytest.raises(ValueError, match="too large"):
        student.logits([[1e300]])


@pytest.mark.parametrize(
    "x", [np.zeros((2, 9), "f4"), np.zeros((0, 9), "f4"), sp.csr_array((2, 9), dtype="f4")]
)
def test_a_wrong_width_is_named(x):
    with pytest.raises(ValueError, match="Got 9 features; this student expects 10"):
        random_student([10, 4, 2]).logits(x)


@pytest.mark.parametrize(
    "x", [[["a"] * 10], np.zeros((1, 1, 10)), None, np.zeros((1, 10), complex)]
)
def test_things_that_are_not_rows_are_refused(x):
    with pytest.raises(ValueError, match="Expected numbers"):
        random_student([10, 4, 2]).logits(x)


@pytest.mark.parametrize(("index", "dtype"), [(10, "i4"), (-1, "i4"), (2**32 + 1, "i8")])
def test_a_sparse_index_out_of_range_is_refused(index, dtype):
    x = sp.csr_array(np.eye(1, 10, dtype="f4"))
    x.indices, x.indptr = np.array([index], dtype), x.indptr.astype(dtype)
    with pytest.raises(ValueError, match="out of range"):
        random_student([10, 4, 2]).logits(x)


def test_a_broken_indptr_is_refused():
    x = sp.csr_array(np.eye(2, 10, dtype="f4"))
    x.indptr[-1] = 1000
    with pytest.raises(ValueError, match="indptr"):
        random_student([10, 4, 2]).logits(x)


def test_every_layout_gives_the_same_answer():
    student, x = random_student([12, 20, 3], centred=0.1), np.round(4 * random_rows(9, 12, 0.5))
    frozen, wide = x.copy(), np.repeat(x, 2, axis=1)
    frozen.flags.writeable = False
    cells = sp.coo_array(x)
    halves = np.repeat(cells.data / 2, 2), np.repeat(cells.col, 2), 2 * sp.csr_array(x).indptr
    forms = [frozen, wide[:, ::2], np.asfortranarray(x), x.astype(">f4"), x.astype(int), x.tolist()]
    forms += [sp.csc_matrix(x), cells, sp.csr_matrix(x, dtype=float), sp.csr_array(halves, x.shape)]
    for form in forms:
        np.testing.assert_allclose(student.logits(form), student.logits(x), **CLOSE)
    assert forms[-1].nnz == 2 * cells.nnz  # the caller's matrix is left alone


def test_threads_share_a_student_and_large_batches_split():
    ids = list(range(50))
    student, x = random_student([64, 128, 128, 4], threads=4, ids=ids), random_rows(5003, 64, 1)
    lists = [[n % 70, n % 11] for n in range(len(x))]
    expected = student.network.activations(x, Neighbors.of_padded(np.array(lists)))[-1]
    with ThreadPoolExecutor(6) as pool:
        for logits in pool.map(lambda form: student.logits(form, lists), [x, sp.csr_array(x)] * 6):
            np.testing.assert_allclose(logits, expected, **CLOSE)
    x[-1, 0] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        student.logits(x)


def test_the_kernel_releases_the_gil():
    student, x = random_student([256, 512, 512, 4], threads=1), random_rows(20_000, 256, 1)
    student.logits(x[:1])
    worker, turns = threading.Thread(target=student.logits, args=[x]), 0
    worker.start()
    while worker.is_alive():
        worker.join(1e-4)
        turns += 1
    assert turns > 10


@given(
    st.lists(
        st.lists(st.sampled_from([0, 7, "7", "007", "a", "zz", 10**30, -1, 99]), max_size=30),
        min_size=1,
        max_size=9,
    )
)
def test_context_is_the_mean_of_distinct_known_neighbours(lists):
    ids = [0, "7", "007", "a", 10**30]
    student, x = random_student([6, 9, 3], ids=ids), random_rows(len(lists), 6, 1)
    network, vectors = (
        student.network,
        dict(zip(map(str, ids), student.network.pool.store.lookup(node_keys(ids))[1], strict=True)),
    )
    known = [
        [vectors[n] for n in set(map(str, row)) if n in vectors] or [np.zeros(3)] for row in lists
    ]
    joined = np.c_[x, [np.mean(row, axis=0) for row in known]]
    expected = network_of(
        *zip(*((one.weight, one.bias) for one in network.layers), strict=True)
    ).activations(joined)[-1]
    for form in (lists, lists, tuple(map(tuple, lists))):  # the second call finds cached keys
        np.testing.assert_allclose(student.logits(x, form), expected, **CLOSE)


def test_neighbours_in_other_forms_and_wrong_ones():
    student, x = random_student([6, 9, 3], ids=range(20)), random_rows(2, 6, 1)
    expected = student.logits(x, [[1, 2], [3]])
    for form in (
        np.array([[1, 2], [3, -1]]),
        torch.tensor([[1, 2], [3, -1]]),
        [torch.tensor([1, 2]), [torch.tensor(3)]],
        pd.Series([[1, 2], [3]]),
        [[1, 2, 2, "1"], [3, None]],
        [np.array([1, 2]), {3}],
        [[1.0, np.int8(2)], ["3"]],
    ):
        np.testing.assert_array_equal(student.logits(x, form), expected)
    np.testing.assert_array_equal(student.logits(x, [[], [500]]), student.logits(x))
    for wrong in ([[1]], [1, 2], ["12", "3"], [[[1]], []], 5):
        with pytest.raises(ValueError, match="neighbo"):
            student.logits(x, wrong)
    with pytest.raises(ValueError, match="--student context"):
        random_student([6, 3]).logits(x, [[], []])


def test_a_copy_outlives_its_original():
    student, x = random_student([8, 8, 2]), random_rows(3, 8)
    expected, copied = student.logits(x), copy.deepcopy(student)
    del student
    np.testing.assert_array_equal(copied.logits(x), expected)


def test_padded_tensors_may_repeat_and_shuffle_their_indices():
    indices, values = np.int32([[5, 1, 5, 0], [2, 0, 0, 0]]), np.float32([[1, -2, 3, 0], [0] * 4])
    x = np.zeros((2, 30), np.float32)
    x[0, [1, 5]] = -2, 4
    for centred in (None, 0, 1):
        network = table_network(30, HEADS["classes"], binned=[5], centred=centred)
        logits = Student(network).runtime.tensors({"indices": indices, "values": values})
        np.testing.assert_allclose(logits, network.activations(x)[-1], **CLOSE)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"offsets": np.array([0, 9, 3])}, "do not fit"),
        ({"offsets": np.array([0, 3])}, "do not fit"),
        ({"weights": np.ones(2)}, "do not fit"),
        ({"relations": np.array([0, 3, 0])}, "relation"),
        ({"relations": np.array([0, -1, 0])}, "relation"),
        ({"weights": np.array([1, np.nan, 1])}, "weight"),
        ({"weights": np.array([1, -1, 1])}, "weight"),
    ],
)
def test_neighbours_arrays_are_checked(change, message):
    student = Student(table_network(3, HEADS["classes"], pool=random_pool(np.arange(9))))
    neighbors = replace(Neighbors.listed(2, np.array([0, 0, 1]), np.arange(3)), **change)
    with pytest.raises(rkd.RkdError, match=message):
        student.logits_with(random_rows(2, 3), neighbors)


def test_scaling_keeps_its_digits_from_the_smallest_values_to_the_largest():
    x = np.float32(np.geomspace(1e-30, 3e38, 500) * np.resize([1, -1], 500))[:, None]
    for gain in (1e-3, 1, 1e30):
        scaling = Scaling(*np.float32([[gain], [1e-36], [1]]))
        network = network_of([np.ones((1, 1), "f4")], [np.zeros(1, "f4")], scaling)
        np.testing.assert_allclose(Student(network).logits(x), network.activations(x)[-1], 1e-6)


def test_each_head_answers_in_its_own_form():
    def student(head, bias):
        network = network_of([np.zeros((1, len(bias)), "f4")], [np.float32(bias)])
        return Student(replace(network, head=head))

    x = [[0.0], [1.0]]
    assert student(HEADS["threshold"], [0.5, 0]).predict(x).tolist() == ["yes", "yes"]  # at 0.38
    assert student(HEADS["multilabel"], [-1, -1, 200]).predict(x) == [["a", "c"], ["a", "c"]]
    assert student(HEADS["threshold"], [-200, 200]).predict_proba(x[0]).tolist() == [[0, 1]]
    regression = student(HEADS["regression"], [0.25])
    np.testing.assert_array_equal(regression.predict(x), [1e9 + 5] * 2, strict=True)
    with pytest.raises(rkd.RkdError, match="call predict"):
        regression.predict_proba(x)


@pytest.mark.parametrize("halved", [True, False])
@pytest.mark.parametrize("shift", [-1, 0, 2])
def test_wide_hidden_layers_with_few_or_most_units_active(halved, shift):
    network, x = random_network([9, 300, 270, 600, 3], halved=halved), random_rows(53, 9, 1)
    for layer in network.layers:
        layer.bias[:] += shift
    np.testing.assert_allclose(Student(network).logits(x), network.activations(x)[-1], **CLOSE)
