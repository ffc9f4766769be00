"""Saved GNNs: pretrained encoders and teachers."""

from dataclasses import asdict
from typing import Any

import torch

from rkd.base.arrays import Array
from rkd.teachers.checkpoint import portable
from rkd.teachers.encoder import Architecture, Encoder


def described(model: Encoder, prefix: str = "") -> tuple[dict[str, Any], dict[str, Array]]:
    description = {
        "architecture": asdict(model.architecture),
        "in_channels": model.in_channels,
        "num_classes": model.num_classes,
        "head": getattr(model.head, "out_features", None),
    }
    return description, {n: t.numpy() for n, t in portable(model.state_dict(), prefix).items()}


def rebuilt(description: dict[str, Any], tensors: dict[str, Array], prefix: str = "") -> Encoder:
    architecture = Architecture(**description["architecture"])
    with torch.random.fork_rng([]):
        model = Encoder(architecture, description["in_channels"], description["num_classes"])
        if description["head"]:
            model.add_head(description["head"])
    model.load_state_dict(
        {name: torch.tensor(tensors[prefix + name]) for name in model.state_dict()}
    )
    return model.eval()
