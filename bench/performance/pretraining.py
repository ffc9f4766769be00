"""What each initialiser costs on a synthetic graph of ogbn-arxiv's size."""

import time
from dataclasses import replace
from typing import Any

from rkd.teachers.loop import Session
from rkd.teachers.pretrain.corpus import BATCHES_IN_AN_EPOCH, Corpus
from rkd.teachers.pretrain.registry import embeddings, initialiser_for, pretrain
from rkd.training.pretraining import load_material
from rkd.training.settings import Common
from rkd.training.workers import device_for

from ..tables import format_table
from .scale import ARXIV_SIZE
from .workbench import Workbench

_METHODS = "graphmae2", "graphmae", "s2gae", "perturbgcl", "gpa"
_TIMED_BATCHES = 2 * BATCHES_IN_AN_EPOCH


def _cost(name: str, corpus: Corpus) -> dict[str, Any]:
    method, session = initialiser_for(name, corpus), Session(device=device_for("auto"))
    began = time.perf_counter()
    encoder = pretrain(replace(method, batches=_TIMED_BATCHES), corpus, session).encoder
    trained = time.perf_counter()
    embeddings(encoder, corpus, method.all_layers)
    return {
        "batches": method.batches,
        "batch": (trained - began) / _TIMED_BATCHES,
        "embedding": time.perf_counter() - trained,
    }


def on_a_large_graph(bench: Workbench) -> str:
    """Every batch is of one size, so a few are timed and the last column is worked out."""
    corpus = load_material(bench.synthetic(**ARXIV_SIZE), Common()).corpus
    warm_up = replace(initialiser_for("s2gae", corpus), batches=1)
    pretrain(warm_up, corpus, Session(device=device_for("auto")))  # compiles the samplers
    rows = []
    for name in _METHODS:
        cost = bench.once(f"pretraining {name}", _cost, name, corpus)
        whole = cost["batches"] * cost["batch"] + cost["embedding"]
        timed = f"{1000 * cost['batch']:.0f}", f"{cost['embedding']:.1f}"
        rows.append([name, cost["batches"], *timed, f"{whole:.0f}"])
    header = "method", "batches", "ms a batch", "seconds to embed", "seconds in all, projected"
    return format_table(header, rows)
