"""The layout of `plan.bin`: one block of bytes, as `rkd.runtime.layout` describes them.

Texts are C strings, and like arrays are found by their offset from the record that names them.
"""

from rkd.runtime.layout import record

from .. import memory_tensors as names
from .. import reason_tensors

PLAN_FILE, MEMORY_FILE = "plan.bin", "memory.bin"

MODEL = record(
    "checksum build size plan table memory tag id_digits new_features needs_relations"
    " inputs input_count column_count outputs output_count class_names class_starts"
    " failures failure_count explainer reason_names reason_starts"
)
"""`checksum` is the CRC-32 of all that follows it, and `build` names the library that reads this.

`class_names` holds each name after its length, as a BYTES tensor does, from `class_starts`, and
`reason_names` likewise. `output_count` leaves out the reasons' outputs.
`failures` lists each status's text, by offset from the list.
"""
INPUT = record("name datatype item_size width vector misshapen missing bad_cell")
"""`width` is -1 if any will do, and `item_size` 0 for text. The last three are errors' texts."""
FIXED_INPUTS = (
    *(reason_tensors.TOP, reason_tensors.TARGET),
    "features",
    "indices",
    "values",
    "neighbors",
    "neighbor_ids",
    "neighbor_relations",
    "neighbor_weights",
    *(names.OBSERVE, names.ONCE, names.POSITION, names.LABEL, names.LABEL_TIME, names.FORGET),
)
"""The first of a model's inputs, with no `name` if it does not take them. The id column of a model
with a memory follows, and then the other columns; and so on for each table of events."""
TOP, TARGET, FEATURES, INDICES, VALUES, KEYS, IDS, RELATIONS, WEIGHTS = range(9)
OBSERVE, ONCE, POSITION, GIVEN_LABEL, LABEL_TIME, FORGET, ROW_ID, FIRST_COLUMN = range(9, 17)

OUTPUT = record("name datatype item_size width")
LOGITS, ANSWER, LABEL, TAG, RECEIPT, REASON_NAMES, CONTRIBUTIONS = range(7)
"""The places of a model's outputs. A regression's `LABEL` has no name."""

TENSOR = record("data size width")
"""A request's copy of one input; `data` is 0 if it was not sent."""

CHANGE = record("kind once position labels label_times row problem")
"""What a request asks of the memory, with the addresses of its inputs; `labels` are float64
`[rows, label_words]`. If it is refused, `problem` is a text and `row` counts from 1, or is 0."""

MEMORY = record(
    "origin format fingerprint state shelves shelf_count scratch image gauges"
    " tables table_count class_count label_words outputs centers"
    " folder head file open_segment position stream_time stream_part stream_number",
    "labels_end largest",
)
"""A version's memory, which all its instances share. `log_layout` has the terms.

`origin` names the student together with the memory that it was published with, which ended at
`labels_end`. `format` is equal for students that can read one another's log.
`image` and `head` are addresses: of the file that was loaded, and of the state folder's head."""
LOGGED_TABLE = record("first_column column_count links order hashings has_ids", "end")
"""The questions, or a table of events. Its id is the input before `first_column`. `order` lists the
columns by name, and `hashings` has a digest for each link, or 0. Its published rows came until
`end`."""
GAUGES = 7
IMAGE = record("checksum size origin position stream_time stream_part stream_number")
"""`memory.bin` starts so, and goes on with a `STATE`, the count of each shelf, the shelves' records
and the labels that wait. `checksum` sums all later words, each stirred and times its own factor."""
CHECKSUM_FACTOR = 0x1E3779B97F4A7C15
