"""A Valkey or Redis server on loopback, which keeps nothing; and its use as a feature store."""

import itertools
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from rkd.base.errors import RkdError, require
from rkd.serving.server import Address
from rkd.training.saved_trees import SavedTrees

_START_SECONDS = 20


@contextmanager
def valkey_server() -> Iterator[tuple[Any, str]]:
    """A client of the ready server, and its URL."""
    redis, port = require("redis", "follow"), Address.unused().http_port
    if not (program := shutil.which("valkey-server") or shutil.which("redis-server")):
        raise RkdError("This needs valkey-server or redis-server on PATH.")
    command = [program, "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    url, deadline = f"redis://127.0.0.1:{port}", time.monotonic() + _START_SECONDS
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as process,
        redis.Redis.from_url(url) as client,
    ):
        try:
            while process.poll() is None and time.monotonic() < deadline:
                with suppress(redis.ConnectionError):
                    client.ping()
                    break
                time.sleep(0.02)
            yield client, url
        finally:
            process.kill()


def with_look_ups(client: Any, trees: SavedTrees) -> Callable[[Any, Any, float], Any]:
    """A feature store at its best: one round trip reads and updates a card and a merchant.

    The trees then get ready features, so computing windows from what was read costs nothing.
    """
    predict, ready = trees.calls()
    rows = itertools.cycle(ready)

    def answer(card: Any, merchant: Any, amount: float) -> Any:
        together = client.pipeline(transaction=False)
        for key in card, merchant:
            together.hgetall(key).hincrbyfloat(key, "amount", amount)
        together.execute()
        return predict(*next(rows))

    return answer
