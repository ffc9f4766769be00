"""`rkd predict` and `rkd replay`: rows through a student, and its answers to a file."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa

from rkd.base.arrays import Array
from rkd.base.files import atomic_file
from rkd.base.threads import in_order
from rkd.runtime.memory_state import MemoryState

from .answers import Scorer
from .events import Events, Played
from .far_values import FarValues
from .inputs import Chunk, RawChunk, Reader, Tally
from .outputs import Output

_FORECAST_ROWS = 16_384


def predict(scorer: Scorer, reader: Reader, out: Path | None) -> list[str]:
    """Write the answers in the input's order, and return what to say of the rows."""
    output, far = Output(out), FarValues(reader.network, scorer.student.profile)

    def score(batch: RawChunk) -> tuple[Any, Tally, Array, float]:
        chunk = reader.chunk(batch.rows, batch.start)
        result = output.prepared(scorer.score(chunk), not batch.start)
        return result, chunk.tally, far.sample(chunk.x), batch.done

    with _writing(output, out) as write:
        for result, tally, sample, done in in_order(score, reader.batches(scorer.extra_outputs)):
            write(result, done)
            reader.tally.add(tally)
            far.add(sample)
    return reader.summary() + far.summary()


def replay(
    scorer: Scorer, reader: Reader, out: Path | None, saved: MemoryState | None
) -> list[str]:
    """`predict` for a student with a memory. `saved` is as `Events.played` takes it."""
    output, far = Output(out), FarValues(reader.network, scorer.student.profile)
    assert scorer.student.memory is not None
    events = Events(reader, scorer.student.memory)

    def score(played: Played) -> tuple[Played, Any, Array]:
        chunk = events.chunk(played)
        return played, scorer.score(chunk), far.sample(chunk.x)

    def answers() -> Iterator[tuple[Played, Any]]:
        for played, table, sample in in_order(score, events.played(saved)):
            far.add(sample)
            yield played, table

    with _writing(output, out) as write:
        written = 0
        for table in events.in_given_order(answers()):
            write(output.prepared(table, not written), (written + len(table)) / max(events.rows, 1))
            written += len(table)
    return events.summary(saved) + reader.summary() + far.summary()


def forecast(scorer: Scorer, out: Path | None, at: str | None) -> tuple[int, str]:
    """Write an answer for every known value. Gives their number, and the time of the questions."""
    output, asked, memory = Output(out), scorer.student.everyone(at), scorer.student.memory
    assert memory is not None
    values, count = pa.array(asked.values, pa.string()), len(asked.values)
    with _writing(output, out) as write:
        for start in range(0, max(count, 1), _FORECAST_ROWS):
            rows = slice(start, start + _FORECAST_ROWS)
            recalled = memory.recalled(asked.entries[rows])
            table = scorer.score(Chunk(values[rows], asked.x[rows], recalled, None, Tally()))
            write(output.prepared(table, not start), rows.stop / max(count, rows.stop))
    return count, asked.time


@contextmanager
def _writing(output: Output, out: Path | None) -> Iterator[Callable[[Any, float], None]]:
    """A function of what `output` has prepared, and of the share that is then done."""
    with ExitStack() as stack:
        show = stack.enter_context(
            _progress(sys.stderr.isatty() and bool(out or not sys.stdout.isatty()))
        )
        path = out and stack.enter_context(atomic_file(out))
        writer: Any = None if path else sys.stdout.buffer

        def write(result: Any, done: float) -> None:
            nonlocal writer
            if path and writer is None:
                writer = stack.enter_context(output.writer(path, result))
            writer.write(result)
            show(done)

        yield write
        if not path:
            writer.flush()


@contextmanager
def _progress(visible: bool) -> Iterator[Callable[[float], None]]:
    if not visible:
        yield lambda done: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), redirect_stdout=False) as bar:
        task = bar.add_task("predicting", total=1)
        yield lambda done: bar.update(task, completed=done)
