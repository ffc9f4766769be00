"""The layout of `plan.bin`: one block of bytes, as `rkd.runtime.layout` describes them.

Texts are C strings, and like arrays are found by their offset from the record that names them.
"""

from rkd.runtime.layout import record

PLAN_FILE, MEMORY_FILE = "plan.bin", "memory.bin"

MODEL = record(
    "checksum build size plan table memory tag id_digits new_features needs_relations"
    " inputs input_count outputs output_count class_names class_starts failures failure_count"
)
"""`checksum` is the CRC-32 of all that follows it, and `build` names the library that reads this.

`class_names` holds each name after its length, as a BYTES tensor does, from `class_starts`.
`failures` lists each status's text, by offset from the list.
"""
INPUT = record("name datatype item_size width vector misshapen missing bad_cell")
"""`width` is -1 if any will do, and `item_size` 0 for text. The last three are errors' texts."""
FIXED_INPUTS = (
    "features",
    "indices",
    "values",
    "neighbors",
    "neighbor_ids",
    "neighbor_relations",
    "neighbor_weights",
)
"""The first of a model's inputs, with no `name` if it does not take them. The columns follow."""
FEATURES, INDICES, VALUES, KEYS, IDS, RELATIONS, WEIGHTS, FIRST_COLUMN = range(8)

OUTPUT = record("name datatype item_size width")
LOGITS, ANSWER, LABEL, TAG = range(4)
"""The places of a model's outputs. A regression's `LABEL` has no name."""

TENSOR = record("data size width")
"""A request's copy of one input; `data` is 0 if it was not sent."""

MEMORY = record("origin state shelves shelf_count scratch image")
"""A model's memory, which all its instances share. `origin` names the student together with the
memory that it was published with. `image` is the address of the file that was loaded."""
IMAGE = record("checksum size origin")
"""`memory.bin` starts so, and goes on with a `STATE`, the count of each shelf, the shelves' records
and the labels that wait. `checksum` sums all later words, each stirred and times its own factor."""
CHECKSUM_FACTOR = 0x1E3779B97F4A7C15
