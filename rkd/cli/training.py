"""`rkd distill`, `rkd pretrain` and `rkd evaluate`."""

import os
import shlex
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import App
from cyclopts.config import Dict

from rkd.base.errors import RkdError
from rkd.training.settings import Common, Settings, read_config

from .shared import FLATTENED, SWITCH, lazily, save_json


def _apply_config_file(app: App, commands: tuple[str, ...], arguments: Any) -> None:
    """Fill in from `--config` whatever the flags left unsaid."""
    for token in arguments["--config"].tokens:
        values = read_config(Path(token.value))
        Dict(values, use_commands_as_keys=False, source=token.value)(app, (), arguments)


def distill(
    *,
    data: str,
    out: Path,
    config: Path | None = None,
    overwrite: Annotated[bool, SWITCH] = False,
    settings: Annotated[Settings | None, FLATTENED] = None,
) -> None:
    """Train a teacher and distil it into a student.

    Args:
        data: A folder with nodes and edges tables, an .npz file, a data set's name, or demo.
        out: The run folder to write.
        config: A TOML file of these settings; flags win over it.
        overwrite: Replace the run in --out.
    """
    from rkd.distill.run import run

    report = run(data, out, settings or Settings(), None, overwrite, progress=True).report
    if report and os.environ.get("RANK", "0") == "0":
        verdict, folder = report["verdict"], shlex.quote(str(out))
        print(f"Distilled a student for {report['data']['name']} in {report['seconds']:.0f} s.")
        print(*report["data"]["notes"], *verdict["reasons"], verdict["headline"], sep="\n")
        print(
            f"Report: {out / 'report.html'}\n"
            f"Next: rkd bench {folder}, or rkd predict {folder} NEW_NODES.csv"
        )


def pretrain(
    *,
    data: str,
    method: str,
    out: Path,
    config: Path | None = None,
    overwrite: Annotated[bool, SWITCH] = False,
    settings: Annotated[Common | None, FLATTENED] = None,
) -> None:
    """Train an encoder without labels, and save it with its embeddings.

    Args:
        data: As for distill, or a TU data set's name, such as mutag.
        method: graphmae2, graphmae, s2gae, perturbgcl, gpa, gpa-random or graphcl.
        out: The folder to write.
        config: A TOML file of these settings; flags win over it.
        overwrite: Replace the encoder in --out.
    """
    from rkd.training.pretraining import pretrain_to_folder

    rows, width = pretrain_to_folder(data, method, out, settings or Common(), overwrite).shape
    print(f"Wrote the encoder and {rows:,} embeddings of width {width} to {out}.")


def evaluate(
    *,
    data: str,
    method: str,
    protocol: Literal["probe", "links", "svm", "finetune"] | None = None,
    seeds: int = 1,
    labels_per_class: int = 5,
    json: Path | None = None,
    config: Path | None = None,
    settings: Annotated[Common | None, FLATTENED] = None,
) -> None:
    """Pretrain and score an encoder by its paper's protocol, beside an untrained one.

    Args:
        data: As for pretrain.
        method: As for pretrain.
        protocol: By default a linear probe, or for a set of graphs a 10-fold SVM.
        seeds: How many seeds to run, from --seed on.
        labels_per_class: For finetune on one graph; a set of graphs uses a tenth of its labels.
        json: Also write each seed's scores here.
        config: A TOML file of these settings; flags win over it.
    """
    from rkd.training.evaluate_encoder import evaluate as score

    if min(seeds, labels_per_class) < 1:
        raise RkdError("--seeds and --labels-per-class must be at least 1.")
    first, tables = settings or Common(), lazily("bench.tables")
    runs = [
        score(data, method, protocol, replace(first, seed=first.seed + n), labels_per_class)
        for n in range(seeds)
    ]
    save_json(json, runs)
    measures = list(runs[0]["pretrained"])
    rows = [
        [state, *(tables.mean_and_deviation([run[state][m] for run in runs]) for m in measures)]
        for state in runs[0]
    ]
    print(tables.format_table(["encoder", *measures], rows))


def register(app: App) -> None:
    commands: list[Callable[..., None]] = [distill, pretrain, evaluate]
    for order, command in enumerate(commands):
        app.command(command, config=_apply_config_file, sort_key=order)
