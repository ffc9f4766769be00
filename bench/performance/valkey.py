"""A Valkey or Redis server on loopback, which keeps nothing."""

import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from rkd.base.errors import RkdError, require
from rkd.serving.server import Address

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
