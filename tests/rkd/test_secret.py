"""The secret with which a memory hashes linked values."""

import numpy as np
import pytest

import rkd
from memories import fed_student, memory_student, payments
from rkd import RkdError
from rkd.runtime.secret import key_file


def test_keys_are_hidden_by_siphash(monkeypatch):
    """The eight-byte test vector of the SipHash paper's reference code."""
    monkeypatch.setenv("RKD_KEY", "0706050403020100" + "0f0e0d0c0b0a0908")
    hidden = memory_student().memory.hidden(np.array([0x0706050403020100, -1]))
    assert hidden.tolist() == [1 << 62 | 0x93F5F5799A932462 % (1 << 62), -1]


def test_the_first_use_makes_an_owner_only_key_that_loading_needs(tmp_path, monkeypatch):
    expected = fed_student().logits(payments(9, 40))
    monkeypatch.delenv("RKD_KEY")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "here"))
    fed_student().save(tmp_path / "student")
    assert list(key_file().parent.iterdir()) == [key_file()]
    assert key_file().stat().st_mode & 0o777 == 0o600
    key = key_file().read_text()
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "elsewhere"))
    with pytest.raises(RkdError, match="secret key that is not the one here"):
        rkd.load(tmp_path / "student")
    monkeypatch.setenv("RKD_KEY", "hunter2")
    with pytest.raises(RkdError, match="32 hexadecimal digits") as refusal:
        rkd.load(tmp_path / "student")
    assert "hunter2" not in str(refusal.value)
    monkeypatch.setenv("RKD_KEY", key)
    np.testing.assert_array_equal(rkd.load(tmp_path / "student").logits(payments(9, 40)), expected)
