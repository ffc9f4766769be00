"""What each recipe tries: its teachers, its methods and its students."""

from dataclasses import replace

from rkd.teachers import catalog
from rkd.teachers.catalog import Size
from rkd.teachers.encoder import Encoder
from rkd.teachers.loop import Schedule
from rkd.teachers.supervised import Teacher
from rkd.training.settings import Settings

from . import methods, policy
from .model import Design

_FEW_FEATURES = 64
_ACTIVE_UNITS, _PRUNED_WEIGHTS = 0.04, 0.5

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


def designs_for(settings: Settings, size: Size, features: int, ranking: bool) -> list[Design]:
    """The students to try. `ranking` means that the order of probabilities is what is scored."""
    paper = settings.recipe == "paper"
    narrow = not size.large and (paper or features < _FEW_FEATURES)
    layers = settings.layers or (3 if size.large or not (paper or size.sparse) else 2)
    hidden = settings.hidden or (128 if narrow else 256)
    if paper and not size.large:
        schedule = Schedule(settings.epochs(300), 0.01, 2e-4, patience=50)
        return [Design(hidden, layers, schedule, size.nodes, input_dropout=0.5 * size.sparse)]
    steps, batch = (600, 512) if size.nodes < 5000 else (1000, 1024)
    if size.large:
        steps = max(steps, round(3000 * (size.nodes / 170_000) ** 0.5))
    epochs = 100 if paper else 20  # the paper's policy takes a turn every epoch
    # Dense rows are soon learned by heart, so their weights forget within a few passes.
    rate, decay = (0.01, 0.3) if size.sparse else (0.005, min(2.0, 60 * batch / size.nodes))
    schedule = Schedule(settings.epochs(epochs), rate, decay, None, anneal=True, decoupled=True)
    base = Design(hidden, layers, schedule, batch, steps // epochs, dropout=0.1)
    if paper:
        return [base]
    base = replace(base, temperature=1.0 if ranking else 0.5, label_weight=0.7)
    if size.sparse:
        light = replace(base, dropout=0.2, input_dropout=0.15)
        designs = [light, replace(base, dropout=0.4, input_dropout=0.4)]
    else:
        designs = [base, replace(base, schedule=replace(schedule, weight_decay=decay / 10))]
    return designs[: 1 if size.large else 2]


def cheaper(design: Design, size: Size, features: int) -> list[Design]:
    """The same student doing less arithmetic a row, cheapest first, where that matters."""
    designs = [replace(design, active=_ACTIVE_UNITS)] if design.layers > 2 else []
    if not size.sparse and features >= _FEW_FEATURES and design.layers > 1:
        designs.insert(0, replace([*designs, design][0], pruned=_PRUNED_WEIGHTS))
    return designs


def plain_mlp(design: Design, labelled: int) -> Design:
    """The same shape on labels alone. Few labels need few steps, and a penalty on the weights."""
    batches = -(-labelled // design.batch_size)
    steps = min(design.steps_per_epoch, 5 * batches, max(100, batches))
    schedule = design.schedule
    if design.input_dropout > 0.2 and schedule.decoupled:
        schedule = replace(schedule, weight_decay=0.5 / labelled, decoupled=False)
    return replace(design, schedule=schedule, label_weight=1.0, steps_per_epoch=steps)
