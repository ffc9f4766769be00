"""How many rows a table has, found without reading it all."""

import pyarrow as pa

from .formats import Sheet
from .remote import Location, opened
from .storage import EXCEL, FEATHER, PARQUET, decompressed, stem_and_format

_SAMPLE_BYTES = 1 << 22


def estimated_rows(path: Location) -> int:
    """Of one file. Exact for Parquet; otherwise as if its start were typical, with any header."""
    form = stem_and_format(path)[1]
    if form in EXCEL:
        return len(Sheet(path, set()).below(0))
    if form in PARQUET:
        from pyarrow import parquet

        with opened(path) as file:
            return int(parquet.read_metadata(file).num_rows)
    if form in FEATHER:
        with opened(path) as file:
            reader = pa.ipc.open_file(file)
            batches = reader.num_record_batches
            return int(batches and batches * len(reader.get_batch(0)))
    with decompressed(path, _SAMPLE_BYTES // 64) as (stream, done):
        sample = stream.read(_SAMPLE_BYTES)
        return round(len(sample.splitlines()) / (1 if len(sample) < _SAMPLE_BYTES else done()))
