"""The `rkd` command. Each command imports what it needs when it runs, so `--help` is quick."""

import atexit
import gc
import io
import os
import sys
import traceback
from collections.abc import Sequence

from cyclopts import App, CycloptsError, CycloptsPanel, Parameter

from rkd import __version__
from rkd.base.addresses import without_secrets
from rkd.base.cgroups import cpu_quota
from rkd.base.errors import RkdError, needing
from rkd.base.signals import unwinding_on_signals
from rkd.base.threads import usable_cores

from . import (
    bench,
    distill,
    export,
    forecast,
    predict,
    pretrain,
    refresh,
    replay,
    score,
    serve,
    threshold,
)
from .config_file import apply_config_file

_WRONG_USAGE = 2
_INTERNAL_ERROR = 70
"""The exit status of a fault in rkd itself, as in sysexits.h. A user's mistake exits with 1."""
_COLLECTION_THRESHOLDS = 10_000, 10, 1_000
_EXTRAS = {
    "predict": "tables",
    "replay": "tables",
    "forecast": "tables",
    "score": "tables",
    "threshold": "tables",
    "refresh": "tables",
    "export": "cpu",
    "repo": "triton",
    "serve": "triton",
    "follow": "follow",
}
"""The extra that a command names if a library is missing. The other commands need `train`."""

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
app.command(replay.replay, sort_key=10)
app.command(forecast.forecast, sort_key=10)
app.command(score.score, sort_key=11)
app.command(refresh.refresh, sort_key=12)
app.command(threshold.threshold, sort_key=12)
app.command(export.export, sort_key=13)
app.command(serve.repo, sort_key=14)
app.command(serve.serve, sort_key=15)
app.command(serve.follow, sort_key=16)
bench.register(app)


def _collect_less() -> None:
    """Walking the million objects that importing torch makes, again and again, takes seconds."""
    gc.set_threshold(*_COLLECTION_THRESHOLDS)
    atexit.register(gc.freeze)


def _extra_for(arguments: Sequence[str] | None) -> str:
    command = next(iter(sys.argv[1:] if arguments is None else arguments), "")
    return _EXTRAS.get(command, "train")


def main(arguments: Sequence[str] | None = None) -> None:
    """A mistake ends with one message; set RKD_DEBUG=1 to see where it was raised."""
    _collect_less()
    if cpu_quota():  # torch, Arrow and BLAS read this when they are imported
        os.environ.setdefault("OMP_NUM_THREADS", str(usable_cores()))
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe on Windows cannot take every character
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with unwinding_on_signals(), needing(_extra_for(arguments)):
            app(arguments, result_action="return_none", print_error=False, exit_on_error=False)
        sys.stdout.flush()
    except CycloptsError as error:  # it may quote any argument
        app.error_console.print(CycloptsPanel(without_secrets(str(error))))
        sys.exit(_WRONG_USAGE)
    except BrokenPipeError:  # as under `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except Exception as error:
        if os.environ.get("RKD_DEBUG"):
            raise
        if isinstance(error, MemoryError):
            sys.exit(f"rkd: Out of memory. {error}".strip())
        if isinstance(error, RkdError | OSError):
            sys.exit(f"rkd: {without_secrets(str(error))}")
        sys.stderr.write(without_secrets(traceback.format_exc()))
        print(
            f"rkd: This is a fault in rkd {__version__}, not a mistake of yours. "
            "Please report it with the lines above.",
            file=sys.stderr,
        )
        sys.exit(_INTERNAL_ERROR)
