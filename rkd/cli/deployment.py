"""`rkd predict`, `rkd export`, `rkd repo` and `rkd serve`."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import App

from rkd.base.errors import RkdError

from .shared import SWITCH, lazily

Inputs = Literal["dense", "sparse"]
Precision = Literal["fp32", "fp16", "int8"]


def predict(
    run: Path,
    input: Path,
    /,
    *,
    out: Path | None = None,
    edges: Path | None = None,
    features: Path | None = None,
    id_column: str | None = None,
    decimal: Literal[".", ","] | None = None,
    ray: str | None = None,
    workers: int = 2,
) -> None:
    """Write each row's id, label and a probability per class.

    Args:
        run: A run folder, or its student folder.
        input: A CSV, TSV or Parquet table, a folder with a nodes table, or an .npy or .npz file.
        out: A .csv or .parquet file; by default CSV on standard output.
        edges: For a context student, a table of the edges that touch these rows.
        features: A features.json for these rows; by default the one beside the input.
        id_column: By default the one named in training.
        decimal: The table's decimal mark, where its cells do not show it.
        ray: Score Parquet on Ray Data: a cluster's address, or local. --out becomes a folder.
        workers: How many scorers Ray runs.
    """
    from rkd import load

    student = load(run, threads=1)
    if ray:
        from rkd.predict.batches import Scorer
        from rkd.predict.on_ray import predict_on_ray

        if out is None or workers < 1:
            raise RkdError(
                "--ray needs --out, a folder for the Parquet files, and at least one worker."
            )
        predict_on_ray(
            Scorer(student, input.parent, edges, features, id_column), input, out, ray, workers
        )
        return
    from rkd.predict.stream import predict as stream

    rows = stream(student, input, out, edges, features, id_column, decimal)
    if out:
        print(f"Wrote {rows:,} rows to {out}.", file=sys.stderr)


def export(
    run: Path,
    /,
    *,
    out: Path,
    format: Literal["onnx", "tensorrt"] = "onnx",
    precision: Precision = "fp32",
    inputs: Inputs = "dense",
) -> None:
    """Write the student as ONNX or a TensorRT plan, once it has given the student's answers.

    Args:
        run: A run folder.
        out: The file to write.
        format: tensorrt needs the GPU that will serve.
        precision: An export that changes over 1% of predictions is refused.
        inputs: The tensor features, or indices and values.
    """
    parity = lazily("export.write").export(run, out, format, precision, inputs)
    source = "of the run's rows" if parity.real_rows else "synthetic rows"
    print(
        f"Wrote {out}. On {parity.rows:,} {source}, "
        f"{parity.agreement:.1%} of predictions agree "
        f"and logits differ by at most {parity.max_error:.2g}."
    )


def repo(
    run: Path,
    /,
    *,
    out: Path,
    name: str | None = None,
    backend: Literal["onnxruntime", "tensorrt", "python"] = "onnxruntime",
    inputs: Inputs = "dense",
    precision: Precision = "fp32",
    max_batch: int = 1024,
    gpu: Annotated[bool, SWITCH] = False,
    instances: int = 1,
) -> None:
    """Publish the student as the next version of a model in a Triton repository.

    Args:
        run: A run folder.
        out: The repository.
        name: The model's name; by default the run folder's.
        backend: onnxruntime needs only NVIDIA's container; python runs rkd's own runtime.
        inputs: The tensor features, or indices and values. The python backend takes both.
        precision: For onnxruntime and tensorrt.
        max_batch: The most rows in a request or a merged batch.
        gpu: Run onnxruntime on the GPU; with tensorrt, build and check the plan on this one now.
        instances: Copies of the model, each on one thread.
    """
    repository = lazily("serving.repository")
    deployment = repository.Deployment(backend, inputs, precision, max_batch, gpu, instances)
    version = repository.publish(
        run, out, repository.default_name(run) if name is None else name, deployment
    )
    print(f"Published {version}.")
    if backend == "tensorrt" and not gpu:
        print(f"Build its plan where it will run: sh {version / repository.BUILD_SCRIPT}")


def serve(
    source: Path,
    /,
    *,
    name: str | None = None,
    host: str = "127.0.0.1",
    http_port: int = 8000,
    grpc_port: int = 8001,
    metrics_port: int = 8002,
    server: Path | None = None,
) -> None:
    """Start NVIDIA's Triton server on a run or a repository, until interrupted.

    Args:
        source: A run folder, or a repository from rkd repo.
        name: The model's name; by default the run folder's.
        host: Triton has no authentication, so other machines reach it only if you say so.
        http_port: For HTTP.
        grpc_port: For gRPC.
        metrics_port: For Prometheus.
        server: The tritonserver binary; by default from PATH, or else the nvidia-pytriton wheel.
    """
    address = lazily("serving.server").Address(host, http_port, grpc_port, metrics_port)
    lazily("serving.serve").serve(source, name, address, server)


def register(app: App) -> None:
    commands: list[Callable[..., None]] = [predict, export, repo, serve]
    for order, command in enumerate(commands, 10):
        app.command(command, sort_key=order)
