"""A container's limits, and cores that other processes use too."""

import resource
import sys
import threading

import lightgbm
import numpy as np
import pyarrow as pa
import pytest
import torch
from threadpoolctl import threadpool_info

from rkd.base import cgroups, threads
from rkd.teachers import trees
from rkd.training.thread_pools import sharing_cores

_PERIOD = {"cpu/cpu.cfs_period_us": "100000\n"}


def with_groups(root, membership, files):
    texts = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (texts | {"proc/self/cgroup": membership} if membership else {}).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


@pytest.fixture
def torch_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/\n", {"cpu.max": "150000 100000\n"}, 2),
        ("0::/\n", {"cpu.max": "5000 100000\n"}, 1),
        ("0::/\n", {"cpu.max": "max 100000\n"}, None),
        ("0::/a/b:c\n", {"a/cpu.max": "300000 100000", "a/b:c/cpu.max": "800000 100000"}, 3),
        ("3:cpu,cpuacct:/docker/1f\n0::/\n", {"cpu/cpu.cfs_quota_us": "400000\n"} | _PERIOD, 4),
        ("1:cpu:/\n", {"cpu/cpu.cfs_quota_us": "-1\n"} | _PERIOD, None),
        (None, {}, None),
    ],
)
def test_the_quota_is_the_least_of_the_nested_groups(tmp_path, membership, files, cores):
    assert cgroups.cpu_quota(with_groups(tmp_path, membership, files)) == cores


@pytest.mark.parametrize(
    ("membership", "files", "limit"),
    [
        ("0::/a/b\n", {"a/memory.max": "5000\n", "a/b/memory.max": "max\n"}, 5000),
        ("4:memory:/\n", {"memory/memory.limit_in_bytes": "7000\n"}, 7000),
        (None, {}, np.inf),
    ],
)
def test_so_is_the_limit_on_memory(tmp_path, membership, files, limit):
    assert cgroups.memory_limit(with_groups(tmp_path, membership, files)) == limit


def test_a_training_keeps_to_the_quota_and_then_gives_the_threads_back(monkeypatch, torch_threads):
    def counts():
        pools = [p["num_threads"] for p in threadpool_info() if p["internal_api"] == "openblas"]
        return torch.get_num_threads(), pa.cpu_count(), *pools

    monkeypatch.setattr(threads, "cpu_quota", lambda: 1)
    torch_threads(3)
    before = counts()
    with sharing_cores():
        assert set(counts()) == {1}
    assert counts() == before


@pytest.mark.skipif(sys.platform != "linux" or threads.usable_cores() < 2, reason="needs 2 cores")
def test_torchs_threads_sleep_between_operations(torch_threads):
    """A thread that spins instead is never counted as giving up its core."""
    torch_threads(2)
    x, steps = torch.ones(1 << 17), 100
    with sharing_cores():
        before = resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw
        for _ in range(steps):
            x.add_(1)
            sum(range(5000))
        assert resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw - before > steps / 2
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("rkd-idle")]


def three_labels():
    x = np.random.default_rng(0).normal(size=(900, 4))
    rows = np.arange(len(x))
    return (
        x,
        np.asfortranarray(x[:, :3] > 0, np.float32),
        [(rows[rows % 2 != n], rows[n::2]) for n in range(2)],
    )


def test_trees_are_the_same_on_any_number_of_threads_and_lightgbm_starts_none(torch_threads):
    (x, targets, folds), logits = three_labels(), []
    for count in 1, 4:
        torch_threads(count)
        models = trees.boost(x, targets, "multilabel", folds, 10, 0)
        models.append(trees.boost_again(models[0], x, targets))
        assert {b.params["num_threads"] for model in models for b in model.boosters} == {1}
        logits.append(np.stack([model.logits(x) for model in models]))
    np.testing.assert_array_equal(*logits)
    assert ((logits[1] > 0) == targets).mean() > 0.97


def test_a_failed_fold_ends_the_others(torch_threads):
    torch_threads(2)
    (x, _, _), started, rounds = three_labels(), threading.Event(), []

    def train(fails, callback):
        if fails:
            started.wait(60)
            raise MemoryError
        callbacks = [lambda _: started.set(), lambda _: rounds.append(1), callback]
        lightgbm.train(trees._SETTINGS, lightgbm.Dataset(x, x[:, 0]), 20_000, callbacks=callbacks)

    with pytest.raises(MemoryError):
        trees._side_by_side(train, [(True,), (False,)])
    assert 0 < len(rounds) < 20_000
