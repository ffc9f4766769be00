"""LightGBM's boosters in faster runtimes. Each gives raw scores, the least that serving them costs.

lleaves is not here: its release 1.3 needs an older llvmlite than Numba does.
"""

import tempfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from rkd.base.arrays import Array
from rkd.base.errors import RkdError, require
from rkd.export.onnx_runtime import OnnxRunner
from rkd.runtime.schema import Schema, TensorSpec

Scores = Callable[[Array], list[Array]]
"""From rows of features to blocks of raw scores, which side by side are the boosters' in turn."""
_TOLERANCE = 1e-3


def _add_tree(lists: dict[str, list[Any]], root: dict[str, Any], tree: int, target: int) -> None:
    """As the attributes of ONNX's TreeEnsembleRegressor."""
    queue = [root]
    for number, node in enumerate(queue):
        split = "left_child" in node
        if split and (node["decision_type"] != "<=" or node["missing_type"] == "Zero"):
            raise RkdError("the trees have a kind of split that is not written as ONNX")
        threshold = np.float32(np.clip(node.get("threshold", 0.0), -3e38, 3e38))
        if float(threshold) > node.get("threshold", 0.0):  # rounding up would move a value across
            threshold = np.nextafter(threshold, np.float32("-inf"))
        # Where training saw no gap, LightGBM reads one as 0.
        gap_left = node["default_left"] if node.get("missing_type") == "NaN" else threshold >= 0
        fields = {
            "nodes_treeids": tree,
            "nodes_nodeids": number,
            "nodes_modes": "BRANCH_LEQ" if split else "LEAF",
            "nodes_featureids": node.get("split_feature", 0),
            "nodes_values": float(threshold),
            "nodes_truenodeids": split * len(queue),
            "nodes_falsenodeids": split * (len(queue) + 1),
            "nodes_missing_value_tracks_true": int(gap_left),
        }
        if split:
            queue += [node["left_child"], node["right_child"]]
        else:
            fields |= {"target_treeids": tree, "target_nodeids": number, "target_ids": target}
            fields["target_weights"] = float(node["leaf_value"])
        for name, value in fields.items():
            lists[name].append(value)


def _onnx_runtime(boosters: Sequence[Any], threads: int) -> Scores:
    lists, trees, targets = defaultdict[str, list[Any]](list), 0, 0
    for booster in boosters:
        each = booster.num_model_per_iteration()
        for number, tree in enumerate(booster.dump_model()["tree_info"]):
            _add_tree(lists, tree["tree_structure"], trees, targets + number % each)
            trees += 1
        targets += each
    specs = TensorSpec("x", "FP32", boosters[0].num_feature()), TensorSpec("y", "FP32", targets)
    x, y = (
        helper.make_tensor_value_info(s.name, TensorProto.FLOAT, [None, s.width]) for s in specs
    )
    node = helper.make_node(
        "TreeEnsembleRegressor",
        ["x"],
        ["y"],
        None,
        None,
        "ai.onnx.ml",
        None,
        n_targets=targets,
        **lists,
    )
    model = helper.make_model(
        helper.make_graph([node], "trees", [x], [y]),
        ir_version=8,
        opset_imports=[helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 3)],
    )
    schema = Schema("dense", specs[:1], specs[1:])
    run = OnnxRunner(model.SerializeToString(), schema, threads).session.run
    return lambda rows: run(["y"], {"x": rows})


def _tl2cgen(boosters: Sequence[Any], threads: int) -> Scores:
    """It needs gcc, and may compile for minutes."""
    tl2cgen, treelite, predictors = require("tl2cgen", "dev"), require("treelite", "dev"), []
    with tempfile.TemporaryDirectory() as folder:
        for number, booster in enumerate(boosters):
            library = Path(folder) / f"{number}.so"
            tl2cgen.export_lib(treelite.frontend.from_lightgbm(booster), "gcc", library)
            predictors.append(tl2cgen.Predictor(library, nthread=threads))

    def scores(rows: Array) -> list[Array]:
        matrix = tl2cgen.DMatrix(rows.astype(np.float64))
        return [predictor.predict(matrix, pred_margin=True) for predictor in predictors]

    return scores


COMPILERS: dict[str, Callable[[Sequence[Any], int], Scores]] = {
    "onnxruntime": _onnx_runtime,
    "tl2cgen": _tl2cgen,
}
"""By the package that each needs."""


def compiled(package: str, boosters: Sequence[Any], rows: Array, threads: int) -> Scores:
    """Refused unless it gives LightGBM's own scores on `rows`."""
    scores = COMPILERS[package](boosters, threads)
    right = [booster.predict(rows, raw_score=True, num_threads=threads) for booster in boosters]
    given, expected = (
        np.hstack([block.reshape(len(rows), -1) for block in blocks])
        for blocks in (scores(rows), right)
    )
    if not np.allclose(given, expected, _TOLERANCE, _TOLERANCE):
        raise RkdError("its scores differ from LightGBM's")
    return scores
