"""The records that Python and the kernels share, and what a kernel's status means.

A plan is a network packed into one block of bytes. Its records locate their arrays by offsets from
the record itself, so the block works at any 64-byte boundary. Other records hold addresses.
"""

import os
from typing import Any

import numpy as np
from llvmlite import binding

# Numba's own two variables choose another CPU than this one.
CPU_NAME = os.environ.get("NUMBA_CPU_NAME") or binding.get_host_cpu_name()
CPU_FEATURES = os.environ.get(
    "NUMBA_CPU_FEATURES", "" if CPU_NAME == "generic" else binding.get_host_cpu_features().flatten()
)
LANES = 16 if "+avx512f" in CPU_FEATURES or CPU_NAME == "x86-64-v4" else 8
"""The floats in a vector. A plan runs only on kernels that were built for its own number."""
LARGEST_FLOAT = float(np.finfo(np.float32).max)


def record(integers: str, reals: str = "") -> np.dtype[Any]:
    """A struct of int64 and then float64 fields, from their names."""
    fields = [(name, "i8") for name in integers.split()] + [(name, "f8") for name in reals.split()]
    return np.dtype(fields, align=True)


PLAN = record(
    "size lanes features width widest longest_list layers layer_count set_bits"
    " preparation scaling bins pool encoding head positive thresholds"
    " rules recall_layer readers",
    "center scale",
)
"""`width` counts the outputs. `scaling`, `bins`, `pool`, `encoding` and a memory's `rules` are
records, or 0. A memory has `readers` for the questions and for each table of events."""
READER = record("encoding time_cell clock_cell id_digits")
"""A row's time is in the cell `time_cell`, and perhaps its time of day in `clock_cell`."""
AS_GIVEN, WHOLE_ROWS, NONZEROS = range(3)
"""A plan's `preparation`: what must be scaled and binned before the first layer."""
LIKELIEST, THRESHOLD, MULTILABEL, REGRESSION = range(4)
"""A plan's `head`."""

LAYER = record(
    "inputs outputs bias rows halved dense_from span narrow panel_starts panel_inputs blocks"
)
"""`rows` holds the weights input by input, and `blocks` again, a panel of outputs at a time.
A batch uses `blocks` from `dense_from` non-zero inputs a row, and else `rows`, `span` at a time.
A panel is two vectors wide, or one in `narrow` blocks."""
SCALING = record("gain center scale logged fixed fixed_count slots")
"""`fixed` lists the features that count even when 0, and `slots` gives each one's place there."""
BINS = record("count places starts knots layer")
"""`places` locates each binned feature: in a whole row, or else in the scaling's `fixed`."""
POOL = record(
    "relations units width plain labels maxed counts maxima_at totals_at relation_width layer"
    " link_count link_relations",
    "shrinkage",
)
"""A relation's inputs are its sums, maxima and totals, each padded to whole vectors."""

ENCODING = record("count columns first_spelled row_entries widest link_count longest_name")
"""`row_entries` is the most features that a row lists, apart from those of tokens and text."""
COLUMN = record(
    "kind start width filled fill periods buckets starts spellings text weights name name_size"
    " mark folding placeholders placeholder_count as_given",
    "origin span step ticks",
)
"""`mark` is the byte of the decimal mark, and `ticks` how many of a time's unit make a second.
A number that is `as_given` needs nothing but its origin subtracted."""
FOLDINGS = "ascii", "cased", "full"
ASCII, CASED, FULL = range(len(FOLDINGS))
KINDS = "number", "time", "vector", "category", "tokens", "text", "link"
NUMERIC, TIME, VECTOR, CATEGORY, TOKENS, TEXT, LINK = range(len(KINDS))
SPELLING = record("hash start size place")
"""An entry of a column's hash table: `size` bytes at `start` of its `text` mean that feature."""
HASH_FACTOR = 0x1E3779B97F4A7C15
"""Each byte of a spelling is added to its hash, which is then multiplied by this."""
ENCODED = record("links indptr indices values places digits unified buffer column")
"""Some rows' link keys and CSR features, then scratch; or the `column` that could not be read."""

TABLE = record("buckets starts keys vectors")
"""One `HashTable` of the node store."""
REQUEST = record(
    "rows features indices values indptr stored sparse_width cells"
    " keys offsets listed neighbor_width relations weights links tables table_count"
    " memory recalled observes table ids logits outputs labels column reasons"
)
"""Every field is a count or an address, and 0 where it is not used.

Rows are one of: `features`, float32 `[rows, features]`; int32 `indices` with float32 `values`,
either `stored` of them under an int32 `indptr` or `[rows, sparse_width]`; or `cells`.
Neighbours are int64 `keys`, either `listed` of them under int64 `offsets` or
`[rows, neighbor_width]`, with optional int32 `relations` and float32 `weights` beside them.
With a memory, rows are `cells`, with perhaps a cell of `ids` for each, and `memory` is its state;
or they are features, and float32 `recalled` is what they recall. `table` is 0 for questions.
The answers wanted are float32 `logits`; `outputs`, which are float32 probabilities or float64
predictions; and `labels`, int64 places among the classes or a byte for each label.
`reasons` is a `REASONS` record, which asks for contributions too.
"""
REASONS = record("explainer targets places contributions count")
"""`contributions` is float64 `[rows, names]`; or with a `count`, the greatest `[rows, count]`, and
int64 `places` names them. int32 `targets`, if given, has each row's output to explain, or -1."""
EXPLAINER = record("count features bins heard sums widest place", "chosen others")
"""Packed as a plan is: the `count` of names, `SOURCES` for each block of inputs, the baseline's
`sums` `[layers, widest]`, and the head's `Readout`."""
SOURCES = record("baseline owners")

CELL = np.dtype(
    {"names": ["size", "value", "number"], "formats": ["i8", "i8", "f8"], "offsets": [0, 8, 8]},
    align=True,
)
"""A raw value: `size` bytes of UTF-8 at the address `value`, unless `size` is one of these."""
NUMBER, INTEGER, BOOLEAN, SECONDS, ITEMS = range(-1, -6, -1)
"""`SECONDS` is a time since 1970. `ITEMS` points at a cell with a count and the first item."""
DOUBLES = -8
"""A `size` of `DOUBLES - n` says that `value` points at n float64."""

(
    OK,
    NOT_FINITE,
    OVERFLOW,
    BAD_INDEX,
    BAD_OFFSETS,
    BAD_NEIGHBORS,
    BAD_RELATION,
    BAD_WEIGHT,
    NO_MEMORY,
    UNUSUAL_CELL,
    NO_TIME,
    TOO_OLD,
    TOO_FAR_AHEAD,
    BUSY,
    OTHER_ROWS,
    OTHER_NEIGHBORS,
) = range(16)
"""The last three ask the caller to wait, or to convert an argument to a form that is read."""
FAILURES = {
    NOT_FINITE: "The features hold NaN or infinity, or a number too large for a 32-bit float.",
    OVERFLOW: "The features are so large that the logits overflow 32-bit floats.",
    BAD_INDEX: "A sparse index is out of range: this student has {features} features.",
    BAD_OFFSETS: "The sparse rows' indptr does not fit their indices and values.",
    BAD_NEIGHBORS: "The neighbours' arrays do not fit the rows or one another.",
    BAD_RELATION: "A neighbour's relation is not one of this student's.",
    BAD_WEIGHT: "A neighbour's weight is negative, NaN or infinite.",
    NO_MEMORY: "There is not enough memory for these rows.",
    UNUSUAL_CELL: "A cell is not a plain, finite value of its column's type.",
    NO_TIME: "A row has no time, and a student with a memory needs one.",
    TOO_OLD: "A row is too old: it would hear its own future. Nothing was changed.",
    TOO_FAR_AHEAD: "A row is dated too far ahead to be true. Nothing was changed.",
}

LOGITS, OUTPUTS, LABELS, NOTHING, OBSERVE = range(5)
"""Which answer a call from Python wants. `OBSERVE` is added if its rows are to be remembered."""
FEWEST_ROWS_WITHOUT_GIL = 4
HANDLE = record(
    "plan answer tables table_count serial_rows in_parallel new_array memory table id_source"
    " sources source_count unlisted only_lists relations only_relation id_digits least_plain_id"
    " none float32 float64 int32 int64 object cell array_type keys_type dict_type list_type"
    " tuple_type text_type float_type int_type bool_type numpy_float numpy_int"
)
"""What a call from Python needs beside its arguments: mostly addresses of Python objects.
`unlisted` is a dict of the places of the columns that take no lists, by name."""
SOURCE = record("name convert listed timed")
"""How a column is read from a dict: its key, and the function for cells of other types."""
