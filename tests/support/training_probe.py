"""A tiny objective whose updates can be followed by hand. torchrun runs this file as a script."""

import json
import os
from pathlib import Path

import numpy as np
import torch
from streams_in_time import SETTINGS, TRAINED, stream

from rkd.distill import distill
from rkd.teachers.collective import workers
from rkd.teachers.inference import in_chunks
from rkd.teachers.loop import Objective, Schedule, fit
from rkd.training.settings import Common
from rkd.training.workers import open_session

SCHEDULE = Schedule(epochs=6, learning_rate=0.1, weight_decay=0.0, patience=None)
TABLES = {"plain": {"link": [], "time_column": None}, "links": {"time_column": None}, "memory": {}}


class Line(Objective):
    """Fits y = x0 - 2 x1 to random batches, and stops with an error after `most_steps`."""

    steps_per_epoch = 4

    def __init__(self, most_steps=None):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(2))
        self.batches, self.most_steps = [], most_steps

    def loss(self, rows):
        x = self.weight.new_tensor(rows)
        return (x @ self.weight - x[:, 0] + 2 * x[:, 1]).square().mean()

    def forward(self, step, rng):
        if len(self.batches) == self.most_steps:
            raise KeyboardInterrupt
        self.batches.append(rng.normal(size=(self.my_share(8), 2)).tolist())
        return self.loss(self.batches[-1]) * (1 + torch.rand(()) * (workers()[1] == 1))


def trained(objective, out=None):
    with open_session(Common(), out, "key", progress=False) as session:
        fit(objective, SCHEDULE, session, "line")
    return objective


def train_tables():
    """Each worker's own student answers. Machines may have different keys, and so do these."""
    table, rank = stream().drop(columns="known"), workers()[0]
    os.environ["RKD_KEY"] = "f" * 32 if rank else os.environ["RKD_KEY"]
    for name, changes in TABLES.items():
        student = distill(table[:TRAINED], name, **SETTINGS | changes)
        np.save(f"{name}-{rank}.npy", student.logits(table[-50:]))


if __name__ == "__main__":
    from rkd.cli import main

    with open_session(Common(), None, "key", progress=False):
        line = trained(Line())
        result = {"weight": line.weight.tolist(), "batches": line.batches}
        taken, numbers = [], torch.arange(7, device=line.weight.device)
        whole = in_chunks(lambda rows: taken.append(rows.start) or numbers[rows], 7, 2, True)
        result |= {"whole": whole.tolist(), "taken": taken}
        Path(f"{workers()[0]}.json").write_text(json.dumps(result))
        flags = "--effort 0.1 --hidden 32 --teacher sampled-sage --no-refit"
        main(f"distill --data g.npz --out run {flags}".split())
        train_tables()
