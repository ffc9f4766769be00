"""A copy of the Triton program in NVIDIA's wheel, without a division by zero.

For the `classification` option, Triton divides an output's size by its item size, and only then
refuses the types that it cannot rank. Text has an item size of 0, so a request that puts the option
on `label` ends the process. A backend never sees the option, and so cannot refuse it. The copy has
the two steps in the other order.
"""

from pathlib import Path

# The x86-64 code in `TopkClassifications`, as nvidia-pytriton 0.7.0 has it.
_DIVIDE = bytes.fromhex("31d2 89c1 4c89e8 48f7f1")
_JUMP_IF_UNRANKED = bytes.fromhex("83fd0c 0f87")
_TO_THE_REFUSAL = 0x23FC
"""The length of that jump, in bytes."""
_FAULTY = _DIVIDE + _JUMP_IF_UNRANKED + _TO_THE_REFUSAL.to_bytes(4, "little")
_MENDED = _JUMP_IF_UNRANKED + (_TO_THE_REFUSAL + len(_DIVIDE)).to_bytes(4, "little") + _DIVIDE

_IN_THE_WHEEL, _LIBRARIES = Path("pytriton/tritonserver/bin/tritonserver"), "nvidia_pytriton.libs"


def mended(binary: Path, folder: Path) -> Path:
    """The copy, made in the empty `folder`; or `binary` itself, if it is another build."""
    real = binary.resolve()
    if not real.match(str(_IN_THE_WHEEL)) or (code := real.read_bytes()).count(_FAULTY) != 1:
        return binary
    # The program finds its libraries by their path from itself, so the wheel's layout is kept.
    (folder / _LIBRARIES).symlink_to(real.parents[len(_IN_THE_WHEEL.parents) - 1] / _LIBRARIES)
    copy = folder / _IN_THE_WHEEL
    copy.parent.mkdir(parents=True)
    copy.write_bytes(code.replace(_FAULTY, _MENDED))
    copy.chmod(0o700)
    return copy
