"""What a student's memory holds when it is saved."""

from typing import Any

from rkd.runtime.memory_plan import record_sizes
from rkd.runtime.student import Student
from rkd.student.memory_words import column_of, lookup_names, quantity_names, role_names


def remembered(student: Student) -> dict[str, Any] | None:
    state, encoding = student.memory, student.encoding
    if state is None or encoding is None:
        return None
    memory, sizes = state.memory, record_sizes(state.memory)
    subjects = [
        {
            "name": " or ".join(role_names(memory, encoding, number)),
            "follows": [
                *["events"] * subject.has_events,
                *(column_of(encoding, one) for one in memory.numbers[subject.numbers]),
                "labels",
            ],
            "bytes": sizes[number],
        }
        for number, subject in enumerate(memory.subjects)
    ]
    for number, (name, own) in enumerate(encoding.events.items()):
        follows = [f"the number of {name}", *quantity_names(memory, encoding, number)]
        for link in memory.tables[number].remembered_by:
            who = f"{own.links[link].name} in {name}"
            subjects.append({"name": who, "follows": follows, "bytes": sizes[len(subjects)]})
    for number, (name, own) in enumerate(encoding.lookups.items()):
        follows = list(dict.fromkeys(lookup_names(memory, encoding, number)))
        who = f"{own.links[0].name} in {name}"
        subjects.append({"name": who, "follows": follows, "bytes": sizes[len(subjects)]})
    return {
        "subjects": subjects,
        "values": state.counts["values"],
        "waiting_labels": state.counts["waiting"],
        "clock": state.written(state.clock or 0.0),
    }
