"""What training hands back: the student, and all that the report and the run folder need."""

from dataclasses import dataclass, field
from typing import Any

from rkd.base.arrays import Array
from rkd.student.network import Network


@dataclass(frozen=True)
class Answers:
    """A model's logits: `nodes` for every node of the whole graph, and `val` for `Trained.val`.

    Only the rows of `nodes` that belong to test nodes are scored. `val` comes from a version of the
    model that did not learn the validation labels.
    """

    nodes: Array
    val: Array


@dataclass(frozen=True)
class Trained:
    """Node numbers are the whole graph's. No field depends on a test label."""

    network: Network
    """Calibrated, with no threshold yet. A store holds only the nodes that training had."""
    method: str
    val: Array
    """The validation nodes that the models were asked about: all, or of a large table a sample."""
    val_logits: Array
    """For those nodes, from a student like this one that did not learn their labels."""
    teacher: Answers
    teacher_name: str
    saved_teacher: tuple[dict[str, Any], dict[str, Array]]
    """The description and tensors of `teacher/`."""
    baselines: dict[str, Answers]
    """`mlp`, with no teacher; `trees`, on the student's inputs; and for a plain student,
    `trees_with_context`."""
    refitted: bool
    """The student learned the validation labels too."""
    kept: Array | None = None
    """Whether each node learned a teacher's answer."""
    details: dict[str, dict[str, Any]] = field(default_factory=dict)
    """More for `report.json`, such as training `curves`, under `teacher` and `student`."""
