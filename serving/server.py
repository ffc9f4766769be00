"""Running the Triton server as a child process that never outlives us."""

import ctypes
import http.client
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from platformdirs import user_cache_path

from rkd.base.errors import RkdError
from rkd.runtime.secret import secret_environment

from .install import Installation
from .mended_server import mended
from .native.build import is_noexec
from .native.log_layout import STATE_VARIABLE
from .state.folder import KeptState

_START_SECONDS, _STOP_SECONDS = 180, 10
_SET_PARENT_DEATH_SIGNAL = 1


@dataclass(frozen=True)
class Address:
    host: str
    http_port: int
    grpc_port: int
    metrics_port: int

    @property
    def ports(self) -> dict[str, int]:
        return {"http": self.http_port, "grpc": self.grpc_port, "metrics": self.metrics_port}

    def url(self, service: str = "http") -> str:
        """`host:port`, as reached from this machine."""
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(self.host, self.host)
        return f"{f'[{host}]' if ':' in host else host}:{self.ports[service]}"

    def check_free(self) -> None:
        if len(set(self.ports.values())) < len(self.ports):
            raise RkdError("The HTTP, gRPC and metrics ports must all differ.")
        for service, port in self.ports.items():
            family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
            try:
                socket.create_server((self.host, port), family=family).close()
            except (OSError, OverflowError) as error:
                raise RkdError(
                    f"Cannot listen on port {port} of {self.host}: {error}. "
                    f"Choose another with --{service}-port."
                ) from None

    @classmethod
    def unused(cls) -> "Address":
        sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(3)]
        first, second, third = (listener.getsockname()[1] for listener in sockets)
        for listener in sockets:
            listener.close()
        return cls("127.0.0.1", first, second, third)


@dataclass(frozen=True)
class Server:
    address: Address
    process: subprocess.Popen[bytes]
    log: Path

    def failure(self) -> RkdError:
        lines = self.log.read_text(errors="replace").splitlines()
        causes = [
            line for line in lines if re.search(r"^E\d|error|UNAVAILABLE", line, re.IGNORECASE)
        ]
        return RkdError(
            "Triton stopped:\n"
            + "\n".join(" ".join(line.split())[:600] for line in (causes or lines)[-6:])
        )

    @property
    def crashed(self) -> bool:
        """Whether it ended by a fault of its own, and not because it was told to."""
        faults = signal.SIGSEGV, signal.SIGABRT, signal.SIGFPE, signal.SIGBUS, signal.SIGILL
        return -(self.process.poll() or 0) in faults

    def _ready(self) -> bool:
        with (
            suppress(OSError, http.client.HTTPException),
            closing(http.client.HTTPConnection(self.address.url(), timeout=2)) as link,
        ):
            link.request("GET", "/v2/health/ready")
            return link.getresponse().status == http.HTTPStatus.OK
        return False

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while not self._ready():
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise self.failure()
            time.sleep(0.05)


def _folder_for_programs() -> Path:
    temporary = Path(tempfile.gettempdir())
    return user_cache_path("rkd", ensure_exists=True) if is_noexec(temporary) else temporary


@contextmanager
def running(
    repository: Path, address: Address, triton: Installation, state: KeptState | None = None
) -> Iterator[Server]:
    """Ready on entry. New versions in `repository` are picked up within a second.

    Without a `state`, memories stay as they were published.
    """
    if sys.platform != "linux":
        raise RkdError("rkd starts Triton only on Linux. Use rkd repo and NVIDIA's container.")
    address.check_free()
    with tempfile.TemporaryDirectory(prefix="rkd-triton-", dir=_folder_for_programs()) as scratch:
        options = {
            "model-repository": repository.resolve(),
            "backend-directory": triton.backend_directory(Path(scratch)),
            "model-control-mode": "poll",
            "repository-poll-secs": 1,
            "exit-timeout-secs": _STOP_SECONDS // 2,
            "log-info": "false",
        }
        for service, port in address.ports.items():
            bracket = service == "grpc" and ":" in address.host
            options |= {
                f"{service}-address": f"[{address.host}]" if bracket else address.host,
                f"{service}-port": port,
            }
        log, prctl = Path(scratch) / "triton.log", ctypes.CDLL(None).prctl
        program = mended(triton.binary, Path(scratch))
        environment = triton.environment() | secret_environment()
        environment[STATE_VARIABLE] = str(state.folder) if state else ""
        for kept in state.logs if state else ():
            kept.recover()
        with log.open("wb") as output:
            process = subprocess.Popen(
                [program, *(f"--{name}={value}" for name, value in options.items())],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=environment,
                pass_fds=[state.owner] if state else [],
                start_new_session=True,
                preexec_fn=lambda: prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGTERM),
            )
        try:
            server = Server(address, process, log)
            server.wait_until_ready()
            yield server
        finally:
            try:
                process.terminate()
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_STOP_SECONDS)
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
