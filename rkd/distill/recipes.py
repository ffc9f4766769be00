"""A recipe is data: what the stages of a run try, and which of their steps they take."""

from dataclasses import dataclass, replace

from rkd.teachers import catalog
from rkd.teachers.catalog import Size
from rkd.teachers.encoder import Encoder
from rkd.teachers.loop import Schedule
from rkd.teachers.supervised import GnnDesign
from rkd.training.settings import Settings

from .model import Design
from .observed import Observed

_FEW_FEATURES, _MANY_FEATURES = 64, 10_000
_PASSES_OVER_WIDE_ROWS = 45
"""A wide student soon knows each row by its rare words, and learns nothing more."""
_MANY_LABELS, _HEAVY_DROPOUT = 10_000, 0.4
_STEPS_ON_LONG_ROWS = 500
_ARXIV_STEPS = 3000
_DECAY_A_PASS, _STRONGEST_DECAY = 60, 2.0
"""Dense rows are soon learned by heart, so their weights forget within a few passes."""
_ACTIVE_UNITS, _PRUNED_WEIGHTS = 0.04, 0.5


@dataclass(frozen=True, kw_only=True)
class Recipe:
    teachers: list[GnnDesign]
    """The candidates, the likeliest to win first."""
    calibrates_teachers: bool
    refines: bool
    """The teachers' answers are pooled with other evidence before the student learns them."""
    method: str
    context: bool
    students: list[Design]
    """The candidates."""
    search_share: float
    """The share of their steps that the candidates are trained for."""
    holds_out: bool
    """Students are scored on nodes that they do not train on, against the plain MLP too."""
    speeds_up: bool
    """The best student is tried again with less arithmetic."""
    retrains: bool
    """The chosen student is trained again, on every observed node."""
    refits: bool
    """The final teachers and student learn the validation labels."""

    def for_search(self, design: Design) -> Design:
        return replace(design, steps_per_epoch=round(design.steps_per_epoch * self.search_share))

    def at_full_length(self, design: Design) -> Design:
        return replace(design, steps_per_epoch=self.students[0].steps_per_epoch)


def recipe_for(settings: Settings, observed: Observed, pretrained: Encoder | None) -> Recipe:
    return _RECIPES[settings.recipe](settings, observed, pretrained)


def _default(settings: Settings, observed: Observed, pretrained: Encoder | None) -> Recipe:
    size = observed.size
    teachers = catalog.candidates(settings.teacher, observed.task)
    if pretrained:
        rivals = teachers if settings.teacher == "auto" and not size.large else []
        teachers = [_fine_tuned(pretrained, settings, size), *rivals]
    return Recipe(
        teachers=_with_effort(teachers, settings),
        calibrates_teachers=True,
        refines=True,
        method=settings.method,
        context=settings.context,
        students=_default_students(settings, observed),
        search_share=0.5 if size.sparse and not size.large else 1.0,
        holds_out=True,
        speeds_up=True,
        retrains=not size.large,
        refits=settings.refit,
    )


def _paper(settings: Settings, observed: Observed, pretrained: Encoder | None) -> Recipe:
    size = observed.size
    name = {"auto": "sage" if size.large else "gcn"}.get(settings.teacher, settings.teacher)
    teacher = _fine_tuned(pretrained, settings, size) if pretrained else catalog.plain(name, size)
    layers, hidden = (3, 256) if size.large else (2, 128)
    shape = Design(hidden=settings.hidden or hidden, layers=settings.layers or layers)
    if size.large:
        student = _in_batches(shape, settings, observed, epochs=100)
    else:
        schedule = Schedule(
            settings.epochs(300), learning_rate=0.01, weight_decay=2e-4, patience=50
        )
        student = replace(
            shape, schedule=schedule, batch_size=size.nodes, input_dropout=0.5 * size.sparse
        )
    return Recipe(
        teachers=_with_effort([teacher], settings),
        calibrates_teachers=False,
        refines=False,
        method=settings.method,
        context=settings.context,
        students=[student],
        search_share=1.0,
        holds_out=False,
        speeds_up=False,
        retrains=False,
        refits=False,
    )


_RECIPES = {"default": _default, "paper": _paper}


def _fine_tuned(encoder: Encoder, settings: Settings, size: Size) -> GnnDesign:
    sampler = catalog.SAMPLED.get(settings.teacher, "neighbors" if size.large else None)
    return catalog.fine_tuned(encoder, sampler)


def _with_effort(teachers: list[GnnDesign], settings: Settings) -> list[GnnDesign]:
    return [
        replace(one, schedule=replace(one.schedule, epochs=settings.epochs(one.schedule.epochs)))
        for one in teachers
    ]


def _in_batches(shape: Design, settings: Settings, observed: Observed, epochs: int) -> Design:
    size = observed.size
    steps, batch = (600, 512) if size.nodes < catalog.SMALL_NODES else (1000, 1024)
    if size.large:
        steps = max(steps, round(_ARXIV_STEPS * (size.nodes / catalog.ARXIV_NODES) ** 0.5))
    elif observed.task.x.shape[1] > _MANY_FEATURES:
        steps = min(steps, max(200, _PASSES_OVER_WIDE_ROWS * size.nodes // batch))
    elif size.long_rows:
        steps = _STEPS_ON_LONG_ROWS
    dense_decay = min(_STRONGEST_DECAY, _DECAY_A_PASS * batch / size.nodes)
    schedule = Schedule(
        settings.epochs(epochs),
        learning_rate=0.01 if size.sparse else 0.005,
        weight_decay=0.3 if size.sparse else dense_decay,
        patience=None,
        anneal=True,
        decoupled=True,
    )
    return replace(
        shape, schedule=schedule, batch_size=batch, steps_per_epoch=steps // epochs, dropout=0.1
    )


def _width(observed: Observed) -> int:
    """With very many features, the first layer is nearly all of the time and of the file."""
    features, classes = observed.task.x.shape[1], observed.task.num_classes
    if features > _MANY_FEATURES:
        return min(256, max(64, 16 * -(-classes // 4)))
    return 128 if features < _FEW_FEATURES and not observed.size.large else 256


def _default_students(settings: Settings, observed: Observed) -> list[Design]:
    size = observed.size
    shape = Design(
        hidden=settings.hidden or _width(observed),
        layers=settings.layers or (3 if size.large or not size.sparse else 2),
        temperature=0.5 if observed.measure == "accuracy" else 1.0,
        label_weight=0.7,
    )
    base = _in_batches(shape, settings, observed, epochs=20)
    if size.sparse:
        light = replace(base, dropout=0.2, input_dropout=0.15)
        designs = [light, replace(base, dropout=_HEAVY_DROPOUT, input_dropout=_HEAVY_DROPOUT)]
    else:
        slow_decay = replace(base.schedule, weight_decay=base.schedule.weight_decay / 10)
        designs = [base, replace(base, schedule=slow_decay)]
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
    passes = 5 if labelled < _MANY_LABELS else 2  # in each epoch
    steps = min(design.steps_per_epoch, passes * batches, max(100, batches))
    schedule = design.schedule
    if design.input_dropout >= _HEAVY_DROPOUT and schedule.decoupled:
        schedule = replace(schedule, weight_decay=0.5 / labelled, decoupled=False)
    return replace(design, schedule=schedule, label_weight=1.0, steps_per_epoch=steps)
