"""An encoding packed for the kernels."""

from collections.abc import Mapping

import numpy as np

from rkd.student.encoding import DENSE_KINDS, Column, Encoding
from rkd.student.time_cells import TICKS

from . import layout
from .block import Block, Record


def pack_encoding(block: Block, encoding: Encoding) -> Record:
    record, columns = block.record(layout.ENCODING), encoding.columns
    records = block.records(layout.COLUMN, len(columns))
    starts = np.cumsum([0, *(column.width for column in columns)]).tolist()
    for packed, column, start in zip(records, columns, starts, strict=False):
        pack_column(packed.set(start=start), column)
    spelled = [column.kind not in DENSE_KINDS for column in columns]
    return record.set(
        count=len(columns),
        columns=records[0],
        first_spelled=[*spelled, True].index(True),
        row_entries=sum(c.width if c.kind in DENSE_KINDS else 1 for c in columns),
        widest=max(column.width for column in columns),
        link_count=len(encoding.links),
        longest_name=max(packed["name_size"] for packed in records),
    )


def pack_column(record: Record, column: Column) -> None:
    record.set(kind=layout.KINDS.index(column.kind), width=column.width)
    record.set(folding=layout.FOLDINGS.index(column.folding))
    if column.kind in DENSE_KINDS:
        record.set(filled=len(column.fill), fill=np.array(column.fill, np.float32))
        record.set(origin=column.origin, span=column.span, periods=np.array(column.periods, float))
        record.set(mark=ord(column.decimal or "."), ticks=TICKS.get(column.unit or "", 0))
        ranges, special = column.placeholders, column.placeholders or column.span or column.step
        record.set(placeholders=np.array(ranges, float), placeholder_count=len(ranges))
        record.set(step=column.step, as_given=column.kind == "number" and not special)
    elif column.kind == "link":
        prefix = f"{column.entity or column.name}\x1f".encode()  # as `link_key` begins
        record.set(name=np.frombuffer(prefix, np.uint8), name_size=len(prefix))
        if column.values:
            _pack_spellings(record, dict.fromkeys(column.values, 0))
    elif column.values or column.kind == "text":
        _pack_spellings(record, column.places)
        record.set(weights=np.array(column.weights, float))


def _pack_spellings(record: Record, places: Mapping[str, int]) -> None:
    """A hash table laid out by bucket, as the node store's is."""
    encoded = [spelling.encode() for spelling in places]
    text, table = np.frombuffer(b"".join(encoded), np.uint8), np.zeros(len(places), layout.SPELLING)
    table["place"], table["size"] = list(places.values()), list(map(len, encoded))
    ends = table["size"].cumsum()
    table["start"] = ends - table["size"]
    # Every hash at once: a byte is multiplied by the factor once for each byte from it to the end.
    powers = np.full(table["size"].max(initial=0), layout.HASH_FACTOR).cumprod()
    terms = text * powers[np.repeat(ends, table["size"]) - np.arange(len(text)) - 1]
    sums = np.r_[0, terms.cumsum()]
    table["hash"] = sums[ends] - sums[table["start"]]
    buckets = 4 << len(places).bit_length()  # most are empty, which settles an unknown text at once
    bucket = table["hash"] >> 32 & buckets - 1
    starts = np.r_[0, np.bincount(bucket, minlength=buckets).cumsum()].astype(np.int32)
    record.set(buckets=buckets, starts=starts, spellings=table[bucket.argsort()], text=text)
