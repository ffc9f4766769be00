"""Small synthetic inputs that tests share."""

import csv
import io
import subprocess
import sys

import numpy as np

QUICK = {"effort": 0.1, "teacher": "gcn", "hidden": 32, "progress": False}
QUICK_FLAGS = ["--effort", "0.1", "--teacher", "gcn", "--hidden", "32"]


def random_rows(rows, width, density=0.2, seed=1):
    rng = np.random.default_rng(seed)
    return np.float32(rng.normal(size=(rows, width)) * (rng.random((rows, width)) < density))


def saved(run, student):
    student.save(run / "student")
    return run


def small_graph(nodes=240, features=12, classes=3, seed=0):
    """The arrays of an .npz with dense features."""
    rng = np.random.default_rng(seed)
    y = np.arange(nodes) % classes
    x = np.float32(rng.normal(size=(nodes, features)) + 1.5 * np.eye(classes, features)[y])
    source = rng.integers(nodes, size=4 * nodes)
    target = (source + classes * rng.integers(1, nodes // classes, size=len(source))) % nodes
    role = rng.permutation(nodes) / nodes
    masks = {
        "train_mask": role < 0.2,
        "val_mask": (role >= 0.2) & (role < 0.4),
        "test_mask": role >= 0.4,
    }
    return {"x": x, "y": y, "edge_index": np.stack([source, target]), **masks}


def node_rows(count=60):
    """A header and rows with every common kind of column."""
    rng, labels = np.random.default_rng(0), ["NA", "007", "café"]
    rows = [["id", "label", "score", "visits", "active", "city"]]
    for n in range(count):
        score = "" if n % 11 == 5 else f"{n % 3 + rng.normal(scale=0.3):.2f}"
        city = ["Oslo", "Lima", "São Paulo"][(n + (n % 7 == 0)) % 3]
        visits, active = str(int(rng.lognormal(3, 2.5))), ["true", "false"][n % 2]
        rows.append([f"{n:03d}", labels[n % 3], score, visits, active, city])
    return rows


def edge_rows(count=60):
    return [["source", "target"], *([f"{n:03d}", f"{(n + 3) % count:03d}"] for n in range(count))]


def write_rows(path, rows, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, **{"lineterminator": "\n", **options}).writerows(rows)
    return path


def read_csv(text):
    header, *rows = csv.reader(io.StringIO(text, newline=""))
    return header, [row[:2] for row in rows], np.float32([row[2:] for row in rows])


def write_folder(folder, nodes=None, edges=None):
    write_rows(folder / "nodes.csv", nodes or node_rows())
    write_rows(folder / "edges.csv", edges or edge_rows())
    return folder


def python(*arguments, check=True, **options):
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert not check or done.returncode == 0, done.stderr[-3000:]
    return done
