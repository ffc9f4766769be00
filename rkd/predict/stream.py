"""`rkd predict`: stream rows through a student, in constant memory."""

import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypeVar

from rkd.base.arrays import Array
from rkd.base.files import atomic_file
from rkd.base.threads import usable_cores

from .answers import Scorer
from .far_values import FarValues
from .inputs import RawChunk, Reader, Tally
from .outputs import Output

_Item = TypeVar("_Item")


def _in_order(work: Callable[[_Item], Any], items: Iterable[_Item]) -> Iterator[Any]:
    """`map` on every core, reading only a few items ahead."""
    threads, pending = min(8, usable_cores()), deque[Future[Any]]()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def predict(scorer: Scorer, reader: Reader, out: Path | None) -> list[str]:
    """Write the answers in the input's order, and return what to say of the rows."""
    output, far = Output(out), FarValues(reader.network, scorer.student.profile)

    def score(batch: RawChunk) -> tuple[Any, Tally, Array, float]:
        chunk = reader.chunk(batch.rows, batch.start)
        result = output.prepared(scorer.score(chunk), not batch.start)
        return result, chunk.tally, far.sample(chunk.x), batch.done

    with ExitStack() as stack:
        show = stack.enter_context(
            _progress(sys.stderr.isatty() and bool(out or not sys.stdout.isatty()))
        )
        path = out and stack.enter_context(atomic_file(out))
        writer: Any = None if path else sys.stdout.buffer
        for result, tally, sample, done in _in_order(score, reader.batches(scorer.extra_outputs)):
            if path and writer is None:
                writer = stack.enter_context(output.writer(path, result))
            writer.write(result)
            reader.tally.add(tally)
            far.add(sample)
            show(done)
        if not path:
            writer.flush()
    return reader.summary() + far.summary()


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
