"""The `rkd` command. Each command imports what it needs when it runs, so `--help` is quick."""

import os
import sys
from collections.abc import Sequence

from cyclopts import App, Parameter

from rkd import __version__

from . import bench, distill, export, predict, pretrain, serve
from .config_file import apply_config_file

app = App(
    name="rkd",
    help="Distil a graph neural network into an MLP that answers in microseconds.",
    version=__version__,
    help_format="plaintext",
    default_parameter=Parameter(negative_iterable=(), negative_none=()),
)
app.command(distill.distill, config=apply_config_file, sort_key=0)
app.command(pretrain.pretrain, config=apply_config_file, sort_key=1)
app.command(pretrain.evaluate, config=apply_config_file, sort_key=2)
app.command(predict.predict, sort_key=10)
app.command(export.export, sort_key=13)
app.command(serve.repo, sort_key=14)
app.command(serve.serve, sort_key=15)
bench.register(app)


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
