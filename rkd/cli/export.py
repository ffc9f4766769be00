"""`rkd export`."""

from pathlib import Path
from typing import Literal

from rkd.base.kinds import InputForm, Precision


def export(
    run: Path,
    /,
    *,
    out: Path,
    format: Literal["onnx", "tensorrt"] = "onnx",
    precision: Precision = "fp32",
    inputs: InputForm = "dense",
) -> None:
    """Write the student as ONNX or a TensorRT plan, once it has given the student's answers.

    Args:
        run: A run folder.
        out: The file to write.
        format: tensorrt needs the GPU that will serve.
        precision: An export that changes over 1% of predictions is refused.
        inputs: The tensor features, the tensors indices and values, or one for each raw column.
    """
    from rkd.export import write

    parity = write.export(run, out, format, precision, inputs)
    source = "of the run's rows" if parity.real_rows else "synthetic rows"
    print(
        f"Wrote {out}. On {parity.rows:,} {source}, "
        f"{parity.agreement:.1%} of predictions agree "
        f"and logits differ by at most {parity.max_error:.2g}."
    )
