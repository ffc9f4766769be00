"""`rkd refresh` for a student with a memory."""

from pathlib import Path
from typing import Any, NamedTuple

from rkd.base.errors import RkdError
from rkd.data.options import DataOptions
from rkd.data.tables.edges import trained_options
from rkd.data.tables.remote import Location
from rkd.data.timed_batches import TimedBatch, timed_spool
from rkd.predict.events import Events
from rkd.predict.inputs import Reader
from rkd.predict.other_tables import GivenTables
from rkd.runtime.example_rows import Sample, saved_sample
from rkd.runtime.history import remember, turn_of
from rkd.runtime.student import Student

from .refresh_checks import check_events, check_other_tables


class Refreshed(NamedTuple):
    student: Student
    sample: Sample | None
    summary: dict[str, Any]


def with_memory(
    student: Student,
    run: Path,
    data: Location | None,
    options: DataOptions,
    allow_loss: bool,
    add: bool,
) -> Refreshed:
    """Lookups alone are renewed in the memory as it stands, as if with `add`."""
    old, network, encoding = student.memory, student.network, student.encoding
    assert old is not None and encoding is not None
    if data is None and options.events and not add:
        raise RkdError("To add these events, pass --add. To start anew, give --data as well.")
    add, events = add or data is None, None
    if data is None:
        others, spool = GivenTables(trained_options(options, network), encoding, old), timed_spool()
        for cells in others.packed():
            spool.add(cells)
    else:
        events = Events(Reader(network, data, options=options, labels=True), old)
        others = events.others
        if not (events.rows or add):
            raise RkdError(f"{data} has no rows.")
    if not allow_loss:
        check_other_tables(others, old, encoding, add)
        if events:
            check_events(events, old, add)
    memory = others.renew_lookups(old) if add else others.empty
    before, last = memory.counts, old.last_event
    if events:
        remember(memory, events.to_remember(memory))
    elif others.rows:
        remember(memory, (turn_of(memory, TimedBatch(cells, encoding)) for cells in spool))
    if link := encoding.forecast_link:
        memory.roster.add(link, others.roster)
    grown = {name: count - before[name] for name, count in memory.counts.items()}
    notes = events.strange_notes() if events else []
    if repeats := (events.rows if events else 0) + others.rows - grown["events"]:
        notes.append(f"{repeats:,} rows had been seen before, and count once.")
    if waiting := memory.counts["waiting"]:
        notes.append(f"{waiting:,} labels become known after the last row, and wait for that time.")
    if memory.last_event < last:
        notes.append(f"The old memory had later rows, until {old.written(last)}. They are gone.")
    summary = {
        "entries": memory.counts["values"],
        "nodes": grown["events"],
        "labels": grown["labels"],
        "clock": None if memory.clock is None else memory.written(memory.clock),
        "notes": notes + others.missing_notes(),
    }
    refreshed = Student(network, student.profile, weights_of=student, memory=memory)
    return Refreshed(refreshed, saved_sample(run, network), summary)
