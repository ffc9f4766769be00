"""The files of a model's state folder, which the backend and `rkd.serving.state` share.

The *log* is every change to the memory, in numbered *segments*. A *position* in it is a segment's
number times `SEGMENT_STEP`, plus an offset. Each version of the model has a memory of its own,
which is its published one, or its *snapshot*, with the rest of the log applied.
"""

import numpy as np

from rkd.runtime.layout import record

STATE_VARIABLE = "RKD_SERVED_STATE"
"""How `rkd serve` tells the backend of the folder that holds each model's state folder."""
SNAPSHOT_FUNCTION = "rkd_snapshot"
HEAD_FILE, SEGMENT_PREFIX, STUDENT_PREFIX = "head", "log-", "student-"
SEGMENT_STEP, LARGEST_ENTRY = 1 << 32, 1 << 30

KEPT = np.dtype(
    [("dropped_until", "f8"), *((n, "i8") for n in ("first", "synced", "scrubbed", "checksum"))]
)
"""The log starts with segment `first`, and `dropped_until` is the latest time in those before it.
It is on the disk up to `synced`, and erasures before `scrubbed` have reached every file."""
HEAD = record("lock end segment_bytes serving " + " ".join(f"_{n}" for n in KEPT.names or ()))
"""Mapped by every loaded version, and ends with a `KEPT`. `lock` guards all their memories and the
log's `end`. `serving` is the origin of the version that loaded last."""
KEPT_AT = HEAD.itemsize - KEPT.itemsize

ENTRY = record(
    "checksum size after format writer kind table rows links stream_time stream_part stream_number",
    "latest",
)
"""One request's change. It came `after` a position, and its rows' `latest` time is that of an event
or of a label's arrival. `writer` is the origin of the version that took it, or 0 from a stream.
Every entry repeats how far the stream has been followed: its last entry's id, and its number.

A *slot* follows for each link of each row: its secret key and that key's complement. An erasure
overwrites both in place, so the CRC-32 `checksum` leaves them out. Then come the rows, in words:
the id's key; for a label its time and its values; and the cells, in order of their columns' names.
A cell is its size and then its bytes, or for a link `LINKED` and a digest of how it is hashed."""
SLOT_BYTES, LINKED = 16, -7
ASKING, EVENTS, LABELS, ERASURE, SKIPPING = range(5)
"""What a request is for. The last passes over a bad entry of a stream."""
