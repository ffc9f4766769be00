"""The choices that exports, repositories and the command line share."""

from typing import Literal

InputForm = Literal["dense", "sparse", "columns"]
"""A row as all of its features, as its non-zero features, or as a table's raw cells."""
Precision = Literal["fp32", "fp16", "int8"]
