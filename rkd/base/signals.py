"""Ending on a signal without leaving anything half-written."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_ENDING = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


def _unwind(number: int, frame: FrameType | None) -> None:
    signal.signal(number, signal.SIG_DFL)  # a second signal ends the process at once
    raise SystemExit(128 + number)


@contextmanager
def unwinding_on_signals() -> Iterator[None]:
    """Within the block, a signal that would end the process runs every `finally` first.

    A signal that the program handles or ignores is left alone. Only the main thread can do this.
    """
    in_main = threading.current_thread() is threading.main_thread()
    taken = [n for n in _ENDING if in_main and signal.getsignal(n) == signal.SIG_DFL]
    for number in taken:
        signal.signal(number, _unwind)
    try:
        yield
    finally:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)
