"""The steps from the head to the training loop."""

from dataclasses import replace

from sightsmith.datasets.reader import Reader
from sightsmith.datasets.training_data import TrainingData
from sightsmith.networks.network import Network
from sightsmith.support.console import clock, say
from sightsmith.training.budget import REPORT_PICTURES, SCORING_COST, STEP_COST, Budget, Length, closing_seconds
from sightsmith.training.config import Loss, TrainConfig
from sightsmith.training.distillation.objective import Distillation, LessonLoader, Student
from sightsmith.training.distillation.targets import DistillationTargets
from sightsmith.training.distributed.process_group import ProcessGroup
from sightsmith.training.fitters.linear_head import FittedHead
from sightsmith.training.loop import progressive_resizing
from sightsmith.training.loop.loader import Loader
from sightsmith.training.loop.objective import Objective
from sightsmith.training.loop.recipes import Recipe
from sightsmith.training.loop.step import TrainStep
from sightsmith.training.plan import Plan, Tuning

# Of fine-tuning that only a budget has asked for: fewer epochs do not catch up with the head, and more overfit.
FEWEST_EPOCHS, MOST_EPOCHS = 3, 30
FEWEST_JUDGES = 100  # independent validation pictures


def plan_tuning(plan: Plan, head: FittedHead | None, data: TrainingData, budget: Budget, flip: bool | None) -> Tuning:
    """`flip` is the user's own choice, which overrules what the head found of mirroring."""
    if not head:
        return Tuning(plan.recipe)
    recipe, alone = plan.recipe, Tuning(None, head.blend, None, head.near_copies)
    if not recipe:
        return alone
    recipe = recipe.without_mirroring() if head.mirroring_matters and not flip else recipe
    if plan.tune == "all":
        return replace(alone, recipe=recipe)
    if len(data.val) < FEWEST_JUDGES * data.group_size:
        say("The head is the model: too few pictures are held out to show that fine-tuning would do better.")
        return alone
    passes = FEWEST_EPOCHS * (STEP_COST * len(data.train) + len(data.val)) + data.closing_pictures + REPORT_PICTURES
    if passes * head.seconds <= budget.left - closing_seconds(len(data.classes)):
        return replace(alone, recipe=replace(recipe, epochs=MOST_EPOCHS), head_losses=head.losses)
    say(f"The head is the model: the {clock(max(0, budget.left))} left are too little to train further.")
    return alone


def training_parts(
    network: Network,
    plan: Plan,
    recipe: Recipe,
    data: TrainingData,
    reader: Reader,
    lesson: DistillationTargets | None,
    loss: Loss | None,
    config: TrainConfig,
    group: ProcessGroup,
) -> tuple[TrainStep, Loader]:
    """A teacher's lesson changes the objective and the targets, and nothing else of the loop."""
    counts = data.train.class_counts()
    objective = Objective(recipe, data.labels.task, [counts[c] for c in data.classes], group.device, loss)
    loader = Loader(reader, data.labels, group.device, group.share, config.batch_size)
    if lesson:
        objective = Distillation(objective, lesson, data, reader.preprocessing, plan.precision)
        network, loader = Student(network, len(lesson.bias) - len(data.classes)), LessonLoader.of(loader, lesson, data)
    return TrainStep(network, objective, config, plan.precision, group), loader


def training_length(plan: Plan, recipe: Recipe, data: TrainingData, budget: Budget) -> Length:
    batching = plan.batching
    assert batching
    closing = (data.closing_pictures + REPORT_PICTURES) * batching.processes  # one process makes those passes
    scored = len(data.val) * (2 if recipe.average_decay else 1) + closing
    pace = progressive_resizing.pace(plan.model.spec.size) if recipe.grow else 1.0
    pace *= 1 if plan.precision == "fp32" else 2  # steps in half precision are faster, and validation stays in fp32
    closing_steps = pace * SCORING_COST * scored / batching.total_batch
    return Length(batching.steps_of(recipe), budget, closing_steps, data.closing_pictures)
