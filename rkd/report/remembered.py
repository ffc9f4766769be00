"""What a student's memory holds when it is saved."""

from typing import Any

from rkd.runtime.memory_plan import record_sizes
from rkd.runtime.student import Student
from rkd.student.memory_words import column_of, role_names


def remembered(student: Student) -> dict[str, Any] | None:
    state, encoding = student.memory, student.encoding
    if state is None or encoding is None:
        return None
    memory, sizes = state.memory, record_sizes(state.memory)
    subjects = [
        {
            "name": " or ".join(role_names(memory, encoding, number)),
            "events": bool(subject.has_events),
            "numbers": [column_of(encoding, one) for one in memory.numbers[subject.numbers]],
            "bytes": sizes[number],
        }
        for number, subject in enumerate(memory.subjects)
    ]
    return {
        "subjects": subjects,
        "values": state.counts["values"],
        "waiting_labels": state.counts["waiting"],
        "clock": state.written(state.clock or 0.0),
    }
