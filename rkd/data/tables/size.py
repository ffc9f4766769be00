"""How many rows a table has, found without reading it all."""

from pathlib import Path

import pyarrow as pa

from .formats import Sheet
from .storage import EXCEL, FEATHER, PARQUET, decompressed, stem_and_format

_SAMPLE_BYTES = 1 << 22


def estimated_rows(path: Path) -> int:
    """Of one file. Exact for Parquet; otherwise as if its start were typical, with any header."""
    form = stem_and_format(path)[1]
    if form in EXCEL:
        return len(Sheet(path, set()).below(0))
    with pa.OSFile(str(path)) as file:
        if form in PARQUET:
            from pyarrow import parquet

            return int(parquet.read_metadata(file).num_rows)
        if form in FEATHER:
            reader = pa.ipc.open_file(file)
            return int(
                reader.num_record_batches and len(reader.get_batch(0)) * reader.num_record_batches
            )
        stream = decompressed(path, file)
        sample = stream.read(_SAMPLE_BYTES)
        share = 1.0 if len(sample) < _SAMPLE_BYTES else file.tell() / file.size()
        return round(len(sample.splitlines()) / share)
