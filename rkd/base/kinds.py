"""The choices that exports, repositories and the command line share."""

from typing import Literal

Inputs = Literal["dense", "sparse"]
Precision = Literal["fp32", "fp16", "int8"]
