"""`rkd pretrain` and `rkd evaluate`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

from rkd.base.errors import RkdError
from rkd.training.settings import Common

from .shared import FLATTENED, SWITCH, save_json


def pretrain(
    *,
    data: str,
    method: str,
    out: Path,
    config: Path | None = None,
    overwrite: Annotated[bool, SWITCH] = False,
    settings: Annotated[Common | None, FLATTENED] = None,
) -> None:
    """Train an encoder without labels, and save it with its embeddings and their ids.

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
    from rkd.bench.tables import format_table, mean_and_deviation
    from rkd.training.evaluate_encoder import evaluate as score

    if min(seeds, labels_per_class) < 1:
        raise RkdError("--seeds and --labels-per-class must be at least 1.")
    first = settings or Common()
    runs = [
        score(data, method, protocol, replace(first, seed=first.seed + n), labels_per_class)
        for n in range(seeds)
    ]
    save_json(json, runs)
    measures = list(runs[0]["pretrained"])
    rows = [
        [state, *(mean_and_deviation([run[state][m] for run in runs]) for m in measures)]
        for state in runs[0]
    ]
    print(format_table(["encoder", *measures], rows))
