"""Triton Python models to compare with: one that does nothing, and the student in stock torch.

Each is mixed into a copy of our model.py, and so shares its handling of requests.
"""

from pathlib import Path
from typing import Any

import numpy as np

import rkd
from rkd.base.arrays import Array


class Nothing:
    def initialize(self, arguments: dict[str, str]) -> None:
        self.classes = len(rkd.load(Path(arguments["model_repository"]) / "1").classes)

    def _logits(self, requests: list[dict[str, Array]]) -> Array:
        rows = sum(len(next(iter(request.values()))) for request in requests)
        return np.zeros((rows, self.classes), np.float32)


class StockTorch:
    def initialize(self, arguments: dict[str, str]) -> None:
        import torch

        torch.set_num_threads(1)
        network, layers = rkd.load(Path(arguments["model_repository"]) / "1").network, list[Any]()
        for weight, bias in ((one.weight, one.bias) for one in network.layers):
            layer = torch.nn.Linear(*weight.shape)
            layer.load_state_dict({"weight": torch.tensor(weight.T), "bias": torch.tensor(bias)})
            layers += [layer, torch.nn.ReLU()]
        self.torch, self.model = torch, torch.nn.Sequential(*layers[:-1]).eval()

    def _logits(self, requests: list[dict[str, Array]]) -> Array:
        with self.torch.inference_mode():
            logits: Array = self.model(
                self.torch.from_numpy(np.concatenate([r["features"] for r in requests]))
            ).numpy()
        return logits
