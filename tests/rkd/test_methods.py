from types import SimpleNamespace

import numpy as np
import pytest
import torch

from rkd.base.errors import RkdError
from rkd.distill.methods import METHODS, Lessons, distillation_loss
from rkd.distill.methods.policy import reinforce_loss
from rkd.distill.objective import Course
from rkd.student.head import Classes, Labels, Regression

NODES, EPOCHS = 3000, 20
THREE = Classes([0, 1, 2])
LABELLED, FREE = np.arange(1000), np.arange(1000, NODES)
TRUTH = np.arange(NODES) % 3
PLACE = np.random.default_rng(0).random(NODES)
"""Only the student's hidden vector tells it."""
MISTAKES = np.random.default_rng(1).random(NODES) < 0.4
"""The student's, whose answers are too faint to tell the policy anything."""


def answers(wrong):
    """Equally sure on every node."""
    return np.float32(0.1 + 0.7 * np.eye(3)[(TRUTH + wrong) % 3])


def trained(name, labels, before_turn=lambda method: None, student_errs=MISTAKES):
    hidden = torch.eye(4)[(4 * PLACE).astype(int)]
    logits = torch.from_numpy(1e-6 * answers(student_errs)[:, : labels.head.width])

    def student(nodes):
        return logits[nodes], hidden[nodes]

    torch.manual_seed(0)
    method = METHODS[name](labels, 4, EPOCHS)
    for epoch in range(EPOCHS):
        before_turn(method)
        method.turn(epoch, student)
    return method


def soft_labels(mixed, *teachers):
    return Lessons(
        THREE, THREE.only(TRUTH, LABELLED), LABELLED, LABELLED, np.stack([mixed, *teachers])[None]
    )


def test_distillation_loss_by_hand():
    logits = torch.tensor([[0.0, 0.0], [np.log(3), 0.0], [9.0, 0.0]]).float()
    targets = torch.tensor([[1, 0], [0.5, 0.5], [0, 1]])
    second = 0.5 * np.log(0.5 / 0.75) + 0.5 * np.log(0.5 / 0.25)
    loss = distillation_loss(Classes([0, 1]), logits, targets, torch.tensor([1.0, 1.0, 0.0]))
    assert float(loss) == pytest.approx((np.log(2) + second) / 2)


def test_reinforce_loss_by_hand():
    # The expected rewards are 3/4 and -1/2, so the actions' advantages are 1/4 and 1/2.
    policy, rewards = torch.tensor([[0.75, 0.5], [0.25, 0.5]]), torch.tensor([[1.0, -1], [0, 0]])
    loss = reinforce_loss(policy.log(), torch.tensor([0, 1]), rewards)
    assert float(loss) == pytest.approx(-(np.log(0.75) / 4 + np.log(0.5) / 2) / 2)


def test_the_policy_drops_the_wrong_labels_that_the_students_state_reveals():
    wrong = PLACE < 0.25
    method = trained("rkd", soft_labels(answers(wrong)))
    np.testing.assert_array_equal(method.kept(), ~wrong)


def test_the_policy_keeps_wrong_labels_where_the_student_would_do_no_better():
    wrong = PLACE < 0.25
    method = trained("rkd", soft_labels(answers(wrong)), student_errs=wrong | MISTAKES)
    assert method.kept()[FREE].all()


@pytest.mark.parametrize("paid", [False, True])
def test_the_final_student_has_a_policy_only_if_the_first_one_paid(paid):
    """The final one seems right on the meta-set, as it would if those labels had leaked to it."""
    wrong = PLACE < 0.25
    lessons = soft_labels(answers(wrong))
    first = trained("rkd", lessons, student_errs=MISTAKES if paid else wrong | MISTAKES)
    trial = SimpleNamespace(objective=SimpleNamespace(method=first))
    final = trained("rkd", Course(None, lessons, "rkd").after(trial).lessons)
    assert final.kept()[FREE].all() != paid
    assert final.learns_label[LABELLED].all()


def test_the_policy_chooses_the_teacher_that_is_right_on_each_node():
    first, second = answers(PLACE < 0.5), answers((PLACE < 0.25) | (PLACE > 0.75))
    method = trained("rkd", soft_labels(first, second))
    kept = FREE[method.kept()[FREE]]
    np.testing.assert_array_equal(kept, FREE[PLACE[FREE] >= 0.25])
    np.testing.assert_array_equal(method.targets(kept).argmax(axis=1), TRUTH[kept])
    assert (method.sources(kept[PLACE[kept] < 0.5]) == 1).all()


def test_the_policy_does_not_leave_the_mixture_for_a_lucky_teacher():
    """The other is right on two more labelled nodes, and wrong on a tenth of the rest."""
    nodes = np.arange(NODES)
    mixed = answers(nodes < 10)
    other = answers((nodes < 4) | ((nodes >= len(LABELLED)) & (nodes % 10 == 0)))
    other[10:14] = answers(True)[10:14]
    assert (trained("rkd", soft_labels(mixed, other)).sources(np.arange(NODES)) == 0).all()


def test_each_ablation_removes_its_part():
    wrong = PLACE < 0.25
    labels = soft_labels(answers(wrong))
    assert trained("rkd-iso", labels).kept()[FREE].all()
    masks = []
    kept = trained("rkd-rand", labels, lambda method: masks.append(method.kept()[FREE])).kept()[
        FREE
    ]
    assert [kept[wrong[FREE]].mean(), kept.mean()] == pytest.approx([0.75, 0.75], abs=0.05)
    np.testing.assert_array_equal(masks[5], masks[-1])


def test_the_student_learns_no_label_of_the_meta_set_while_the_policy_does():
    learned = []
    trained(
        "rkd",
        soft_labels(answers(PLACE < 0.25)),
        lambda method: learned.append(int(method.learns_label.sum())),
    )
    assert learned[1:] == [0] * 6 + [len(LABELLED)] * 13


@pytest.mark.parametrize("head", [Regression(), Labels([0, 1, 2])])
def test_the_policy_serves_other_heads(head):
    wrong = PLACE < 0.25
    if isinstance(head, Labels):
        y, mixed = np.eye(3, dtype="f4")[TRUTH], answers(wrong)
    else:
        y = 2.0 * (TRUTH > 0) - 1
        mixed = np.float32(np.where(wrong, -y, y)[:, None])
    labels = Lessons(head, head.only(y, LABELLED), LABELLED, LABELLED, mixed[None, None])
    np.testing.assert_array_equal(trained("rkd", labels).kept(), ~wrong)
    with pytest.raises(RkdError, match="class probabilities"):
        trained("entropy", labels)


def test_a_labelled_node_is_kept_exactly_when_the_teacher_is_right():
    soft = np.random.default_rng(0).dirichlet(np.ones(3), NODES).astype("f4")
    kept = trained("entropy", soft_labels(soft)).kept()
    np.testing.assert_array_equal(kept[LABELLED], (soft.argmax(1) == TRUTH)[LABELLED])
    entropy = -(soft * np.log(soft)).sum(axis=1)[FREE]
    assert entropy[kept[FREE]].max() < entropy[~kept[FREE]].min()
