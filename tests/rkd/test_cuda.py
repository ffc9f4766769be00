"""`rkd.load(device="cuda")`. All but the first two tests need a GPU."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse as sp
import torch

from builders import random_rows
from gpu_networks import NETWORKS
from networks import random_network
from rkd import RkdError
from rkd.runtime.cuda import on_device
from rkd.runtime.student import Student
from rkd.student.head import Classes, Labels, Regression

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


def test_an_unknown_device_is_refused():
    with pytest.raises(RkdError, match="cpu, cuda or cuda:N, not 'gpu'"):
        on_device(Student(random_network([4, 2])), "gpu")


def test_a_missing_gpu_is_refused():
    with pytest.raises(RkdError, match=r"no CUDA GPU|There is no cuda:99"):
        on_device(Student(random_network([4, 2])), "cuda:99")


def on_gpu(network):
    student = on_device(Student(network), "cuda")
    student.least_gpu_rows = 1
    return student


def assert_close(answers, expected, tolerance=1e-5):
    answers = answers.cpu().numpy() if isinstance(answers, torch.Tensor) else answers
    assert answers.shape == expected.shape
    assert np.abs(answers - expected).max() <= tolerance * max(1, np.abs(expected).max())


def as_list(answers):
    return answers if isinstance(answers, list) else answers.tolist()


@pytest.fixture(scope="module")
def student():
    return on_gpu(NETWORKS["default"]())


@needs_gpu
@pytest.mark.parametrize("name", NETWORKS)
def test_rows_are_answered_in_kind_without_the_cpu(name):
    network = NETWORKS[name]()
    student, distinct = on_gpu(network), random_rows(501, network.num_features, density=0.8)
    student.runtime, expected = None, network.activations(distinct)[-1]
    for rows in (1, 300, 4001, 70_001):
        order = np.arange(rows) % len(distinct)
        x = torch.from_numpy(distinct[order])
        for given in (x.numpy(), x.pin_memory().numpy(), x.cuda()):
            logits = student.logits(given)
            assert type(logits) is type(given)
            assert_close(logits, expected[order])


@needs_gpu
@pytest.mark.parametrize("widths", [[1433, 256, 7], [7680, 256, 256, 121], [50, *[256] * 4, 3]])
def test_long_sums_and_deep_stacks_stay_accurate(widths):
    network, x = random_network(widths), random_rows(100, widths[0], density=1)
    logits = on_gpu(network).logits(torch.from_numpy(x).cuda().repeat(60, 1))
    assert_close(logits[-100:], network.activations(x)[-1], 5e-5)


@needs_gpu
def test_any_dtype_and_layout(student):
    x = torch.from_numpy(random_rows(300, 128)).bfloat16().float()
    expected, gpu = student.network.activations(x.numpy())[-1], x.cuda()
    unaligned = torch.cat([gpu[0, :1], gpu.ravel()])[1:].view(x.shape)
    forms = [gpu.double(), gpu.bfloat16(), gpu.T.contiguous().T, gpu.to_sparse(), unaligned]
    forms += [gpu.clone().requires_grad_(), x, np.asfortranarray(x), sp.csr_array(x.numpy())]
    for given in forms:
        assert_close(student.logits(given), expected)
    assert_close(student.logits_with(x.numpy(), None), expected)
    assert_close(student.logits(gpu[0]), expected[:1])
    assert student.logits(gpu[:0]).shape == (0, 40)


@needs_gpu
@pytest.mark.parametrize("rows", [300, 40_000])
@pytest.mark.parametrize("place", [np.asarray, lambda x: torch.from_numpy(x).cuda()])
def test_bad_rows_are_refused_and_huge_ones_answered(student, rows, place):
    x = random_rows(rows, 128)
    with pytest.raises(RkdError, match="127 features"):
        student.logits(place(x[:, 1:]))
    for call in (student.logits, student.predict_proba, student.predict):
        for value in (np.nan, np.inf):
            x[-2, 5] = value
            with pytest.raises(RkdError, match="NaN or infinity"):
                call(place(x))
    x[-2, 5] = 1e9
    logits, expected = student.logits(place(x)), student.network.activations(x[-2:])[-1]
    assert_close(logits[-2], expected[0])
    assert_close(logits[-1], expected[1])


@needs_gpu
@pytest.mark.parametrize(
    "head",
    [
        Classes([3, 5]),
        Classes(["no", "yes"], 1, 0.3),
        Labels(["a", "b"], [0.4, 0.6]),
        Regression(9.0, 2.0),
    ],
)
def test_every_head_answers_as_on_the_cpu(head):
    network = replace(random_network([16, 32, head.width]), head=head)
    student, cpu, x = on_gpu(network), Student(network), random_rows(200, 16, density=1)
    for given in (x, torch.from_numpy(x).cuda()):
        answers = student.predict(given)
        if isinstance(head, Regression):
            assert_close(answers, cpu.predict(x))
        else:
            assert as_list(answers) == as_list(cpu.predict(x))
            assert_close(student.predict_proba(given), cpu.predict_proba(x))


@needs_gpu
def test_neighbours_are_heard():
    network = NETWORKS["table with context"]()
    x, neighbors = random_rows(50, 25), [[1, 9]] * 50
    rows = torch.from_numpy(x).cuda()
    logits = on_gpu(network).add_nodes([9], rows[:1]).logits(rows, neighbors)
    assert logits.is_cuda
    assert_close(logits, Student(network).add_nodes([9], x[:1]).logits(x, neighbors))


@needs_gpu
def test_threads_streams_and_copies_keep_their_own_answers(student):
    student = pickle.loads(pickle.dumps(student))

    def answers(seed):
        x = random_rows(256, 128, seed=seed)
        with torch.cuda.stream(torch.cuda.Stream()):
            return x, [student.logits(x) for _ in range(50)]

    with ThreadPoolExecutor(4) as pool:
        for x, many in pool.map(answers, range(8)):
            for logits in many[::7]:
                assert_close(logits, student.network.activations(x)[-1])


@needs_gpu
def test_a_kernel_that_disagrees_with_the_reference_is_refused(monkeypatch):
    from rkd.runtime.cuda import layers

    class Spoilt(layers.Packed):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            self.halves[:256] = 0

    monkeypatch.setattr(layers, "Packed", Spoilt)
    with pytest.raises(RkdError, match="check against the reference"):
        on_gpu(NETWORKS["default"]())


@needs_gpu
def test_attention_has_the_cpus_gradients_on_unsorted_blocks():
    from rkd.teachers.sparse import Sparse

    block = sp.csr_array((np.float32([1, 2, 3, 4]), [2, 0, 1, 0], [0, 2, 2, 4]), (3, 3))
    gradients = []
    for device in ("cpu", "cuda"):
        matrix = Sparse.of(block, torch.device(device))
        values = matrix.values.clone().requires_grad_()
        dense = torch.arange(6.0, device=device).view(3, 2)
        (matrix.with_values(values) @ dense).square().sum().backward()
        gradients.append(values.grad.tolist())
    assert gradients[0] == gradients[1]
