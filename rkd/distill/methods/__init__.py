"""Distillation methods. Each decides what a node's target is, and how much it counts.

To add one, subclass `Method` and list it in `METHODS`.
"""

from .base import Lessons, Method, distillation_loss
from .filters import Cluster, Entropy, Glnn, LabelsOnly, Reweight
from .rkd_mlp import Rkd, RkdIsolated, RkdRandom

__all__ = ["METHODS", "Lessons", "Method", "distillation_loss"]

METHODS: dict[str, type[Method]] = {
    "rkd": Rkd,
    "glnn": Glnn,
    "entropy": Entropy,
    "cluster": Cluster,
    "reweight": Reweight,
    "mlp": LabelsOnly,
    "rkd-iso": RkdIsolated,
    "rkd-rand": RkdRandom,
}
