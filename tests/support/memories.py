"""Random memories and histories for them."""

from dataclasses import replace

import numpy as np

from networks import HEADS, network_on
from rkd.runtime.student import Student
from rkd.student.encoding import Column, Encoding
from rkd.student.keys import NO_NODE
from rkd.student.memory import Memory, Subject
from rkd.student.operations import Features, Recall
from rkd.student.other_tables import EventTable, Lookup
from rkd.student.scaling import Scaling

FEATURES = 6
"""Two numbers, a spare one, and a category of three."""


def random_memory(rng, outputs=1, logistic=True, **changes):
    """Its links are a payer, a payee and a shop. The shop is also paired with the category."""

    def subject(roles, has_events, numbers):
        signs, priors = rng.choice([-1.0, 1.0], len(roles)), rng.uniform(0.1, 1, 4)
        return Subject(np.array(roles), has_events, np.array(numbers, np.int64), signs, priors)

    fields = {
        "subjects": (
            subject([[0, -1], [1, -1]], True, [1, 0]),
            subject([[2, -1]], True, []),
            subject([[2, 3]], False, []),
        ),
        "half_lives": np.geomspace(2, 500, 6),
        "links": 3,
        "categories": np.array([[3, 6]]),
        "numbers": np.array([0, 1]),
        "scaling": Scaling(*np.float32([[0, 2], [0.1, 0.5], [1.5, 0.8]])),
        "outputs": np.arange(outputs),
        "label_center": np.full(outputs, 0.3),
        "label_scale": 0.45,
        "logistic": logistic and outputs == 1,
        "base": -0.5,
        "feature_weights": np.r_[0, 0, 0, rng.normal(size=3)],
        "number_weights": rng.normal(size=2) / 3,
        "rating_times": np.array([5000.0, 300, 40, 5]),
        "lateness": 10.0,
        "ahead": 1e6,
        "end": 0.0,
        "dated": False,
        "lifetime": 1e5,
        "graces": np.array([4.0, 6.0]),
        "oldest": 50.0,
        "delay": 0.0,
    }
    return Memory(**fields | changes)


def random_history(rng, rows, outputs=1):
    """Features, link keys, times with ties, targets, and the times when those became known."""
    x = np.c_[rng.normal(size=(rows, 3)), np.eye(4)[rng.integers(4, size=rows), :3]]
    links = np.where(
        rng.random((rows, 3)) < 0.1, NO_NODE, rng.integers(4, size=(rows, 3)) + np.array([0, 0, 9])
    )
    times = np.cumsum(rng.choice([0, 1, 3, 90], rows, p=[0.35, 0.4, 0.22, 0.03])).astype(float)
    targets = np.float32(rng.random((rows, outputs)) < 0.3)
    return np.float32(x), links, times, targets, times + rng.choice([0, 2, 30], rows)


LINKS = [
    Column("payer", "link", 0, entity="account"),
    Column("payee", "link", 0, entity="account"),
    Column("shop", "link", 0),
]
COLUMNS = [
    Column("amount", "number", 1, fill=[0.0]),
    Column("fee", "number", 1, fill=[0.0]),
    Column("time", "number", 1, fill=[0.0], span=1.0),
    Column("kind", "category", 3, values=["web", "till", "phone"]),
    *LINKS,
]


PAGE = Column("page", "link", 0)
_SIZE = Column("size", "number", 1, fill=[1.0])
OTHER_ENCODINGS = {
    "events": {
        "logins": Encoding("id", [_SIZE, COLUMNS[2], LINKS[0], PAGE], time_column="time"),
        "pings": Encoding("", [COLUMNS[2], *LINKS[1:]], time_column="time"),
    },
    "lookups": {
        "accounts": Encoding("", [_SIZE, LINKS[0]]),
        "pages": Encoding("", [_SIZE, COLUMNS[3], PAGE]),
    },
}


def other_tables(rng):
    """The fields of a memory for `OTHER_ENCODINGS`. A login is remembered with its page's cells."""

    def scaling(count):
        return Scaling(
            *np.float32([[0] * count, rng.random(count) / 4, rng.uniform(0.5, 2, count)])
        )

    def table(features, heard, numbers, joined, delay):
        joined, numbers = np.array(joined, int).reshape(-1, 3), np.array(numbers, int)
        usual = np.float32(rng.random(len(numbers) + len(joined)))
        parts = np.array(heard), numbers, scaling(len(numbers)), joined, usual
        return EventTable(features, 2, *parts, np.geomspace(3, 900, 6), 5.0, delay)

    def lookup(features, places):
        gap = np.float32([0, *rng.normal(size=len(features))])
        return Lookup(np.array(features), scaling(len(features)), gap, np.array(places, int))

    return {
        "tables": (
            table(2, [[0, 0], [0, 1]], [0], [[1, 1, 0], [1, 1, 2], [0, 0, 1]], 0.0),
            table(1, [[0, 0], [0, 1], [1, 2]], [], [], 1.0),
        ),
        "lookups": (lookup([0], [0, 1]), lookup([0, 2], [])),
    }


def student_of_tables(seed=0):
    """One that has lookups, and has heard the first `payments`, `logins` and `pings`."""
    student = memory_student(
        seed=seed, others=OTHER_ENCODINGS, **other_tables(np.random.default_rng(seed))
    )
    accounts = [{"payer": f"account-{n}", "size": n} for n in range(5)]
    pages = [{"page": f"page-{n}", "size": n, "kind": "till" * (n % 2)} for n in range(3)]
    for number, (own, rows) in enumerate(
        zip(student.encoding.lookups.values(), (accounts, pages), strict=True)
    ):
        x, keys = own.encode(rows)
        student.memory.set_lookup(number, keys[:, 0], x)
    student.observe(logins(40), table="logins")
    student.observe(pings(30), table="pings")
    student.observe(payments(40))
    return student


def logins(count, start=0):
    return [
        {"id": row["id"], "time": row["time"], "payer": row["payer"], "size": row["fee"]}
        | {"page": f"page-{int(9 * row['fee']) % 4}"}
        for row in payments(count, start, seed=5)
    ]


def pings(count, start=0):
    return [
        {n: row[n] for n in ("time", "payee", "shop")} for row in payments(count, start, seed=6)
    ]


def memory_student(head="threshold", seed=0, columns=COLUMNS, others=None, **changes):
    """An untrained student of `payments`, whose memory is empty."""
    rng, head = np.random.default_rng(seed), HEADS[head]
    memory = random_memory(rng, min(head.width, 3), head.has_probabilities, **changes)
    if head.binary:
        memory = replace(random_memory(rng, **changes), outputs=np.array([1]))
    kept = np.sort(rng.permutation(len(memory.readings))[:96])
    recall = Recall(memory, kept, *np.float32([[-3], [3]]).repeat(len(kept), axis=1))
    encoding = Encoding("id", columns, time_column="time", **others or {})
    return Student(network_on([Features(FEATURES), recall], head, encoding=encoding, seed=seed))


def payments(count, start=0, seed=0):
    """Rows numbered from `start`, two to each time."""
    rng = np.random.default_rng([seed, start])
    return [
        {
            "id": f"p{number}",
            "amount": float(rng.normal()),
            "fee": float(rng.random()),
            "time": float(number // 2),
            "kind": str(rng.choice(["web", "till", "phone", ""])),
            "payer": f"account-{rng.integers(6)}",
            "payee": f"account-{rng.integers(6)}",
            "shop": str(rng.choice(["shop-a", "shop-b", ""])),
        }
        for number in range(start, start + count)
    ]


def labels_for(student, count, seed=0):
    rng, head = np.random.default_rng(seed), student.head
    if not head.names:
        return (head.center + head.scale * rng.normal(size=count)).tolist()
    chosen = [head.names[n] for n in rng.integers(min(head.width, 3), size=count)]
    return chosen if head.exclusive else [[name] for name in chosen]


def fed_student(head="threshold", seed=0, rows=40, **changes):
    """One that remembers the first `payments` and their labels."""
    student = memory_student(head, seed, **changes)
    student.observe(payments(rows))
    student.observe_labels(payments(rows), labels_for(student, rows))
    return student
