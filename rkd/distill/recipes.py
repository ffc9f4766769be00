"""What each recipe tries: its teachers, its methods and its students."""

from dataclasses import replace

from rkd.settings import Settings
from rkd.teachers import catalog
from rkd.teachers.catalog import Size
from rkd.teachers.encoder import Encoder
from rkd.teachers.loop import Schedule
from rkd.teachers.supervised import Teacher

from . import methods, policy
from .model import Design

METHODS: dict[str, type[methods.Glnn]] = {
    "rkd": policy.Rkd,
    "glnn": methods.Glnn,
    "entropy": methods.Entropy,
    "cluster": methods.Cluster,
    "reweight": methods.Reweight,
    "mlp": methods.LabelsOnly,
    "rkd-iso": policy.RkdIsolated,
    "rkd-rand": policy.RkdRandom,
}


def method_for(name: str, settings: Settings) -> type[methods.Glnn]:
    return (
        policy.RkdWithEvidence if (name, settings.recipe) == ("rkd", "default") else METHODS[name]
    )


def _scaled(schedule: Schedule, settings: Settings) -> Schedule:
    return replace(schedule, epochs=settings.epochs(schedule.epochs))


def teachers_for(settings: Settings, size: Size, pretrained: Encoder | None) -> list[Teacher]:
    name, paper = settings.teacher, settings.recipe == "paper"
    if paper:
        teachers = [catalog.plain({"auto": "sage" if size.large else "gcn"}.get(name, name), size)]
    else:
        teachers = catalog.candidates(name, size)
    if pretrained:
        others = teachers if name == "auto" and not paper and not size.large else []
        sampler = catalog.SAMPLED.get(name, "neighbors" if size.large else None)
        teachers = [catalog.fine_tuned(pretrained, sampler), *others]
    return [replace(teacher, schedule=_scaled(teacher.schedule, settings)) for teacher in teachers]


def designs_for(settings: Settings, size: Size, ranking: bool) -> list[Design]:
    """The students to try. `ranking` means that the order of probabilities is what is scored."""
    paper = settings.recipe == "paper"
    layers = settings.layers or (3 if size.large or not (paper or size.sparse) else 2)
    hidden = settings.hidden or (128 if paper and not size.large else 256)
    steps = 600 if size.nodes < 5000 else 1000
    if size.large:
        steps = round(3000 * (size.nodes / 170_000) ** 0.5)
    epochs = settings.epochs(200 if paper else 20)
    annealed = Design(
        hidden,
        layers,
        Schedule(epochs, 0.01 if size.sparse else 0.005, 0.1, None, anneal=True, decoupled=True),
        batch_size=512 if size.nodes < 5000 else 1024,
        steps_per_epoch=max(1, steps // (200 if paper else 20)),
    )
    if paper and size.large:
        return [
            replace(
                annealed,
                dropout=0.1,
                schedule=replace(annealed.schedule, patience=epochs, score_every=10),
            )
        ]
    if paper:
        schedule = Schedule(settings.epochs(300), 0.01, 2e-4, patience=50)
        return [Design(hidden, layers, schedule, size.nodes, input_dropout=0.5 * size.sparse)]
    base = replace(annealed, temperature=1.0 if ranking else 0.5, label_weight=0.7)
    if size.sparse:
        designs = [
            replace(base, dropout=0.4, input_dropout=0.4),
            replace(base, dropout=0.2, input_dropout=0.15),
        ]
    else:
        designs = [replace(base, dropout=0.1), replace(base, dropout=0.4, input_dropout=0.15)]
    if size.nodes < 20_000 and not size.sparse:  # few dense rows are soon learned by heart
        designs[1] = replace(designs[1], steps_per_epoch=designs[1].steps_per_epoch // 3)
    return designs[: 1 if size.large else 2]


def cheaper(design: Design, size: Size, features: int) -> Design | None:
    """The same student doing less arithmetic a row, if it has enough for that to matter."""
    pruned = 0.5 if not size.sparse and features >= 64 and design.layers > 1 else 0.0
    if design.layers < 3 and not pruned:
        return None
    return replace(design, active=0.1 if design.layers > 2 else None, pruned=pruned)


def plain_mlp(design: Design, labelled: int) -> Design:
    """The same shape on labels alone; few labels need few steps."""
    steps = min(design.steps_per_epoch, 5 * -(-labelled // design.batch_size))
    schedule = replace(
        design.schedule, learning_rate=design.schedule.learning_rate / 3, patience=5, anneal=False
    )
    return replace(design, schedule=schedule, label_weight=1.0, steps_per_epoch=steps)
