"""The records of a memory that Python and the kernels share. `student/memory.py` has the terms."""

from itertools import chain

import numpy as np

from rkd.base.limits import LIMITS
from rkd.student.memory import HORIZONS, RATINGS

from .layout import record

NEVER = -1e30
"""The time of what has not happened. It is finite as a float32, so that products with it are."""

RULES = record(
    "entry_bytes keys links numbers outputs rated logistic dated label_width subject_count"
    " subjects role_count roles slots feature_weights number_weights gain center scale"
    " rates steps rating_rates width kept kept_count low high"
    " tables table_count lookups lookup_count ids_shelf",
    "base label_center label_scale unit lateness ahead end lifetime event_grace label_grace oldest"
    " largest delay",
)
"""A `Recall` packed as one block, with offsets as in a plan. `slots` gives each feature's word in
an entry, or 0. `rates` and `steps` are each horizon's decay by time and by instant."""
SUBJECT = record("size blank role_count event_width numbers tracks_at role_bytes rating_at priors")
"""`size` is that of a record, and `blank` one that has heard nothing."""
ROLE = record("subject place first second", "sign")
"""`first` and `second` are the words of its keys in an entry. `second` may be 0, for none."""
EVENT_TABLE = record(
    "rules width usual joined blank first_shelf shelf_count remembered_by heard heard_count"
)
"""Its `rules` have only what makes its entries and keeps its tracks. `heard` pairs a shelf with a
link of the questions."""
LOOKUP = record("shelf width gap places place_count")

TIME, KNOWN_AT, ID, BASE, TABLE, FIRST_KEY = range(6)
"""An *entry* is all that the memory reads of a row, in 8-byte words: its time, the time when its
label became known, its id's key, its expected label, its table, its keys, its numbers, and last of
all its label's code. Table 0 is the questions, and the tables of events follow."""

HEADER = np.dtype([("key", "i8"), ("touched", "f8")], align=True)
"""Every record starts so. A pair's goes on with its two keys, and an id's with its label's
quantities after the count."""
TRACK = np.dtype(
    [("latest", "f8"), ("settled", "f8"), ("high", "f4"), ("low", "f4"), ("turns", "i4")]
)
"""Followed by a float32 for each quantity, its sum at the instant `latest`; and then a row of
horizons for each, its sums as of the instant before that, `settled`. Rows of the time `latest` can
thus be kept from hearing one another. `high` and `low` are ages as of `settled`."""
RATING_BYTES = 2 * (8 + 2 * 4 * RATINGS)
"""A time, the means and the variances; and all of them as they were before the labels of that
time."""
HORIZON_BYTES = 4 * HORIZONS

SHELF = record("size mapped mapped_count extra extra_room count index mask")
"""Records of `size` bytes, found by key. The first `mapped_count` places are at `mapped`, which
Python owns, and the others at `extra`. `index` is a hash table of `mask + 1` words."""
LAST, BEFORE, MADE_UP, UNNAMED, NAMED, FED_WORDS = range(6)
"""A table's clocks: its last two distinct times; and the last of an event whose id was made up,
which is then below `NO_NODE`, of one that had no id, and of one that had its own."""
FED = [
    tuple(f"{name}_{table}" for name in ("last", "before", "made_up", "unnamed", "named"))
    for table in range(1 + LIMITS["tables of events"])
]
CLOCKS = ("last_event", "last_label", "label_before", "horizon", "older_ids_end", *chain(*FED))
STATE = record(
    "lock rules shelves scratch waiting waiting_count events labels late repeated refused"
    " secret_low secret_high",
    " ".join(CLOCKS),
)
"""There is a shelf for each subject, for each link of each table of events and for each lookup;
then one of recent ids and one of older ones. `waiting` are entries whose labels are not known yet,
the earliest first. `last_event` is that of any table. Ids before `horizon` are forgotten, and those
until `older_ids_end` will be next. The secret is never saved."""
FED_AT = STATE.itemsize - 8 * FED_WORDS * len(FED)
COUNTERS = "events", "labels", "late", "repeated", "refused"

FEED = record(
    "count entries recalled places observes lenient only_checks failed erased"
    " indptr indices values links table"
)
"""`count` entries. `recalled` is float32 `[count, kept]`, or 0; or with int64 `places`, it has a
row for each entry whose place is not -1. The CSR features, the link keys and the table are for
making the entries. A `lenient` feed may be late, and one that `only_checks` changes nothing.
`failed` is the row that was refused, and `erased` counts the records forgotten."""
OTHER_TABLES = 2
"""A feed that `observes` so much answers its questions without remembering them."""
PREPARE, LOCK, UNLOCK, EVENTS, LABELS, HIDE, FORGET, TIDY, RELEASE = range(9)
"""What `kernels.memory.operate` is asked to do."""
