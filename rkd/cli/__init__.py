"""The `rkd` command. Each command imports what it needs when it runs, so `--help` is quick."""

import os
import sys
from collections.abc import Sequence

from cyclopts import App, Parameter

from rkd import __version__

from . import benchmarks, deployment, training

app = App(
    name="rkd",
    help="Distil a graph neural network into an MLP that answers in microseconds.",
    version=__version__,
    help_format="plaintext",
    default_parameter=Parameter(negative_iterable=(), negative_none=()),
)
training.register(app)
deployment.register(app)
benchmarks.register(app)


def main(arguments: Sequence[str] | None = None) -> None:
    """A mistake ends with one message; set RKD_DEBUG=1 to see where it was raised."""
    try:
        app(arguments, result_action="return_none", exit_on_error=True)
        sys.stdout.flush()
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except (ValueError, OSError, MemoryError) as error:
        if os.environ.get("RKD_DEBUG"):
            raise
        sys.exit(f"rkd: {error or 'out of memory'}")
