"""From options and data to a plan and a network that is ready to train."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from sightsmith.classifier.storage import Card
from sightsmith.console import say
from sightsmith.data.labels import Labels
from sightsmith.data.preprocessing import Fit, Preprocessing
from sightsmith.data.reader import Reader
from sightsmith.engines.hardware import choose_precision
from sightsmith.engines.program import Features, Program
from sightsmith.errors import require, some
from sightsmith.networks.creation import build
from sightsmith.networks.inception import InceptionSpec
from sightsmith.networks.network import Network, Spec
from sightsmith.networks.weights import load_weights
from sightsmith.schema import Size
from sightsmith.training.plan import Plan
from sightsmith.training.recipe import Batching, Recipe
from sightsmith.training.recipes import find_recipe, usual_recipe, with_changes
from sightsmith.training.scaling import Execution
from sightsmith.training.team import Team
from sightsmith.workflows.budget import Budget
from sightsmith.workflows.options import Options
from sightsmith.workflows.starting_point import StartingPoint, choose_start
from sightsmith.workflows.training_data import TrainingData, check_training_data, find_training_data

# Without --epochs or --time: about this many pictures are shown, within these numbers of epochs.
_SCRATCH_LENGTH = (300_000, 6, 60)
_FINETUNE_LENGTH = (5_000, 3, 10)
_LONGEST = 2.5  # times the input's proportions, beyond which pictures are not cropped unasked


@dataclass(frozen=True)
class Preparation:
    plan: Plan
    data: TrainingData
    reader: Reader
    network: Network


def prepare_new(data: Path, options: Options, team: Team, budget: Budget | None) -> Preparation:
    splits = find_training_data(data, options)

    def objection(start: StartingPoint) -> str | None:
        if budget is None:
            return None
        program = Program(Features(build(start.spec, 1)), start.spec, start.preprocessing)
        return budget.objection(program, options.compute(team.device), sum(map(len, splits.values())))

    typical = splits["train"].typical_size(options.max_pixels) or (1, 1)
    start = choose_start(options, typical, objection)
    tune = _tune(options, start, team)
    recipe = None if tune == "head" else _recipe(options, start, splits["train"].multi_label)
    spec = spec_under(recipe, start.spec)
    preprocessing, recipe = _fitted(start, recipe, options.fit, typical)

    reader = Reader(preprocessing, options.reading)
    pictures = check_training_data(splits, reader, options)
    torch.manual_seed(options.seed)
    network, taps = _network(start, spec, pictures.labels, recipe)
    batching = Batching.of(recipe, len(pictures.train), team.size) if recipe else None
    if recipe and batching and recipe.steps:
        recipe = replace(recipe, epochs=math.ceil(recipe.steps / batching.steps_per_epoch))
    if recipe and recipe.epochs is None and options.time is None:
        shown, fewest, most = _FINETUNE_LENGTH if start.file else _SCRATCH_LENGTH
        recipe = replace(recipe, epochs=min(most, max(fewest, round(shown / len(pictures.train)))))

    precision = choose_precision(options.precision, team.device)
    plan = Plan(
        model=Card(start.name, spec, pictures.classes, preprocessing, taps, pictures.labels.multi_label),
        weights=start.origin,
        passed_over=start.passed_over,
        tune=tune,
        recipe=recipe,
        batching=batching,
        execution=Execution(precision=precision, shard=options.shard),
        device=team.device.type,
        seed=options.seed,
        seconds=options.budget,
        options=options.given(),
        data=pictures.fingerprints,
        from_run=start.run is not None,
    )
    return Preparation(plan, pictures, reader, network)


def prepare_again(data: Path, options: Options, plan: Plan, team: Team) -> Preparation:
    """For a run whose checkpoint holds the weights: nothing is chosen or downloaded a second time."""
    processes = plan.batching.processes if plan.batching else 1
    require(
        processes == team.size,
        f"This run began with {processes} processes, which set its batches; resume it with --devices {processes}.",
    )
    reader = Reader(plan.model.preprocessing, options.reading)
    pictures = check_training_data(find_training_data(data, options), reader, options)
    return Preparation(plan, pictures, reader, plan.model.build())


def _tune(options: Options, start: StartingPoint, team: Team) -> str:
    flags = options.loop_flags() + ["torchrun"] * (team.size > options.devices)
    if options.tune == "head":
        require(start.file, "--tune head needs pretrained weights; give --weights, or leave --tune out.")
        require(
            not flags,
            f"--tune head runs no training loop, so {some(flags)} would do nothing; use --tune all.",
        )
        return "head"
    if options.tune == "all" or start.file is None or start.run is not None or flags:
        return "all"
    return "staged" if options.time else "head"


def _recipe(options: Options, start: StartingPoint, multi_label: bool) -> Recipe:
    default = usual_recipe(start.spec.size, pretrained=start.file is not None)
    # A network that sets its own stochastic depth keeps it, and Inception has no use for one.
    takes_depth = getattr(start.spec, "stochastic_depth", None) == 0
    recipe = find_recipe(options.recipe or default, default, start.name if takes_depth else None)
    return with_changes(recipe, options.recipe_changes() | ({"loss": "sigmoid"} if multi_label else {}), "train")


def _fitted(
    start: StartingPoint, recipe: Recipe | None, fit: Fit | None, typical: Size
) -> tuple[Preprocessing, Recipe | None]:
    """Where the whole picture is to be seen, training must not crop it either."""
    preprocessing, (height, width) = start.preprocessing, start.spec.size
    stretch = typical[0] * width / (typical[1] * height)
    if fit is None and preprocessing.fit == "crop" and not 1 / _LONGEST <= stretch <= _LONGEST:
        say(f"Taking --fit squash: a centre crop would cut off most of these {typical[0]}x{typical[1]} pictures.")
        fit = "squash"
    if fit is None and start.run and preprocessing.fit != "crop" and (recipe is None or recipe.centre_crop):
        fit = preprocessing.fit
    if fit in ("squash", "pad"):
        whole = recipe and replace(recipe, augmentation=replace(recipe.augmentation, crop="none"))
        return replace(preprocessing, fit=fit, crop_fraction=1.0), whole
    if fit is None and recipe and not recipe.centre_crop:
        return replace(preprocessing, fit="squash", crop_fraction=1.0), recipe
    return replace(preprocessing, fit=fit or preprocessing.fit), recipe


def spec_under(recipe: Recipe | None, spec: Spec) -> Spec:
    changes: dict[str, Any] = {}
    if isinstance(spec, InceptionSpec):
        require(
            not (recipe and recipe.stochastic_depth),
            "Inception has no residual blocks to drop; take 'stochastic_depth' out of the recipe.",
        )
        if not (recipe and recipe.auxiliary_weight):
            changes = {"auxiliary": "none", "lower_auxiliary": "none"}
    elif recipe and recipe.stochastic_depth is not None:
        changes = {"stochastic_depth": recipe.stochastic_depth}
    return replace(spec, **changes)


def _network(
    start: StartingPoint, spec: Spec, labels: Labels, recipe: Recipe | None
) -> tuple[Network, tuple[str, ...] | None]:
    """The network, and the taps of its transfer head if one is to be fitted."""
    classes = labels.classes
    network = build(spec, len(classes))
    if start.file is None:
        if recipe and recipe.loss == "sigmoid":  # start at the prior, or the first steps go to finding it
            torch.nn.init.constant_(network.head.linear.bias, -math.log(len(classes) - 1))
        return network, None
    # A transfer head is fitted anew: the delivered one may have seen the validation pictures.
    same_task = recipe and start.run and start.run.taps is None
    same_task = same_task and start.run and (start.run.classes, start.run.multi_label) == (classes, labels.multi_label)
    if load_weights(network, spec, start.file) and same_task:
        say(f"The classes are those of {start.origin}, so its head carries over.")
        return network, None
    network.use_transfer_head(network.trunk.transfer_taps, len(classes))
    return network, network.trunk.transfer_taps
