"""Compiling and caching the kernels, and what a process must import to use them."""

import os
import sys

import numpy as np
import pytest

from builders import python
from networks import HEADS, random_pool, table_network
from rkd import RkdError
from rkd.base.jit import compiled
from rkd.runtime import layout, native
from rkd.runtime.kernels import build
from rkd.runtime.student import Student
from rkd.student.encoding import Column, Encoding
from rkd.student.keys import link_key, node_keys
from rkd.student.neighbors import Relation

LIGHT = """
import sys
class Light:
    def find_spec(name, *_):
        installed = {"numpy", "numba", "llvmlite", "safetensors", "rkd", *sys.stdlib_module_names}
        if name.split(".")[0] not in installed and not name.startswith("_sysconfigdata"):
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, Light)
import numpy as np, rkd
from rkd.runtime import layout
student = rkd.load(sys.argv[1])
student.warm_up()
loaded = set(sys.modules)
rows = [{"n": n / 9, "c": "b", "card": f"k{n % 7}"} for n in range(70)]
neighbors = [[f"u{k}" for k in range(n % 12)] for n in range(70)]
for count in (1, 5, 70):
    x, keys = student.parsed(rows[:count], neighbors[:count])
    answer = student.logits(rows[:count], neighbors[:count])
    assert np.allclose(answer, student.logits_with(x, keys), atol=1e-5)
assert np.allclose(answer, np.load(sys.argv[1] + "/expected.npy"), atol=1e-5)
assert not any("numba" in name for name in set(sys.modules) - loaded)
assert student.add_nodes(["new"], rows[0], labels=["c1"]).predict(rows[0], ["new"]).shape == (1,)
assert list(student.explain(rows[0])[0])[:2] == ["n", "c"]
assert (student.logits(rows[0] | {"n": "(5)"}) == student.logits(rows[0] | {"n": -5})).all()
try:
    student.predict(rows[0] | {"n": "five"})
except rkd.RkdError as error:
    print(layout.LANES, "numba" in sys.modules, error)
"""


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    columns = [Column("n", "number", 1, [0.0]), Column("c", "category", 3, values=list("abc"))]
    encoding = Encoding("id", [*columns, Column("card", "link", 0)])
    keys = np.r_[node_keys([f"u{k}" for k in range(9)]), [link_key("card", "k3")]]
    pool = random_pool(keys, 19, (Relation(), Relation("card", link=True)))
    network = table_network(4, HEADS["classes"], (150, 70), [0], pool, encoding)
    student, folder = Student(network), tmp_path_factory.mktemp("saved") / "student"
    student.save(folder)
    student.warm_up()
    rows = [{"n": n / 9, "c": "b", "card": f"k{n % 7}"} for n in range(70)]
    neighbors = [[f"u{k}" for k in range(n % 12)] for n in range(70)]
    np.save(folder / "expected.npy", network.activations(*student.parsed(rows, neighbors))[-1])
    return folder


def test_dicts_need_only_numpy_numba_and_safetensors(saved):
    """With the kernels cached, not even Numba is imported."""
    printed = python("-c", LIGHT, saved).stdout
    assert printed.startswith(f"{layout.LANES} False Column 'n': 'five' is not a number.")
    assert "'tables' extra" in printed


def test_a_generic_cpu_with_nowhere_to_cache(saved, tmp_path):
    (tmp_path / "file").touch()
    changed = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path / "file" / "cache")}
    done = python("-c", LIGHT, saved, env=os.environ | changed)
    assert done.stdout.startswith("8 True") and done.stderr.count("Compiling") == 1


def test_a_kernel_that_is_needed_soon_is_compiled_by_another_process(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(native, "usable_cores", lambda: 2)
    monkeypatch.setattr(build, "kernel_code", None)
    native._start_compiling.__wrapped__("cells.read_values")
    assert b"read_values" in native._object_code("cells.read_values")


def test_the_cache_is_checked_and_keyed_on_the_cpu_and_every_source(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    built = []
    monkeypatch.setattr(build, "kernel_code", lambda name: built.append(name) or b"code")

    def builds():
        built.clear()
        monkeypatch.setattr(native, "_AS_IMPORTED", native.fingerprint())
        assert native._object_code("forward.forward") == b"code"
        return bool(built)

    assert builds() and not builds()
    (file,) = (tmp_path / "rkd").iterdir()
    for damaged in (b"", file.read_bytes()[:-1] + b"?"):
        file.write_bytes(damaged)
        assert builds() and not builds()
    monkeypatch.setattr(layout, "CPU_FEATURES", "+another")
    assert builds()
    kernels = [m.__file__ for name, m in sys.modules.items() if "rkd.runtime.kernels" in name]
    assert set(kernels) <= set(map(str, native.kernel_sources()))
    monkeypatch.setattr(native, "kernel_sources", lambda: [file])
    assert native._object_code("forward.forward") == b"code"  # still the one that it imported
    with pytest.raises(RkdError, match="upgraded"):
        native._object_code("call.call")
    assert builds()


def doubled(number):
    return 2 * number


def test_numbas_own_cache_may_be_damaged(tmp_path, monkeypatch):
    """`compiled` replaces a private part of Numba, so this also guards against a new release."""
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))

    def hits():
        function = compiled(doubled)
        assert function(21) == 42
        return sum(function.stats.cache_hits.values())

    assert [hits(), hits()] == [0, 1]
    for pattern in ("*.nbc", "*.nbi"):
        next(tmp_path.rglob(pattern)).write_bytes(b"damaged")
        assert [hits(), hits()] == [0, 1]
