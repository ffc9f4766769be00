"""A run to serve under load, whose student finds the example rows' stand-ins in its store."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rkd.export.samples import sample_for
from rkd.runtime.example_rows import knowing
from rkd.runtime.student import Student


@contextmanager
def run_knowing_its_rows(run: Path) -> Iterator[Path]:
    """`run` itself if its rows have no stand-ins, and else a temporary copy."""
    student = Student.load(run)
    sample = sample_for(run, student)
    if (taught := knowing(student, sample)) is student:
        yield run
        return
    with tempfile.TemporaryDirectory(prefix="rkd-bench-") as folder:
        taught.save(Path(folder) / "student")
        sample.save(Path(folder))
        yield Path(folder)
