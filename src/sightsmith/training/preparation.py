"""The steps before the plan: listing and splitting the pictures, and choosing and building the network."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from sightsmith.datasets.examples import Example
from sightsmith.datasets.finding import unlabelled_pictures
from sightsmith.datasets.layout import Layout
from sightsmith.datasets.options import DataOptions
from sightsmith.datasets.reader import Reader
from sightsmith.datasets.training_data import SplitOptions, TrainingData, check_training_data, find_training_data
from sightsmith.features.backbone import Backbone, choose_backbone
from sightsmith.features.backbone_candidates import for_small_files
from sightsmith.features.extractor import Extractor
from sightsmith.images.preprocessing import Preprocessing
from sightsmith.model.config import ModelConfig
from sightsmith.model.engines.hardware import choose_precision
from sightsmith.networks.network import Network
from sightsmith.networks.patches import NearestPatches, patch_bank
from sightsmith.networks.weights.loading import load_weights
from sightsmith.runs.folder import RunDir
from sightsmith.runs.seen import Seen
from sightsmith.support.console import say, warn
from sightsmith.support.errors import require, some
from sightsmith.support.files import write_json
from sightsmith.support.options import Options
from sightsmith.training.budget import Budget, ladder_limit, matrix_rate
from sightsmith.training.config import SERVES_EPOCHS, Inputs, TrainConfig, flag
from sightsmith.training.distillation.teacher import Teacher, vetted, with_unlabelled
from sightsmith.training.distributed.process_group import ProcessGroup
from sightsmith.training.loop import progressive_resizing, whitening
from sightsmith.training.loop.recipes import Recipe
from sightsmith.training.plan import Plan, choose_recipe, choose_tune

_FEWEST_OF_A_CLASS = 3


def list_pictures(inputs: Inputs, config: TrainConfig, known: Sequence[str] = ()) -> tuple[Layout, list[Example]]:
    """The labelled and the unlabelled ones, without decoding any. `known` are the classes of a resumed run."""
    reading = config.part(DataOptions)
    layout = find_training_data(inputs.data, inputs.val, reading, config, known, config)
    if config.teacher is not None:  # its answers are looked up by picture
        layout.splits |= {name: pictures.listed() for name, pictures in layout.splits.items()}
    found = [] if config.unlabelled is None else unlabelled_pictures(Path(config.unlabelled).expanduser(), reading)
    return layout, [replace(example, group=reading.group_of(example.name, "")) for example in found]


def choose_network(
    layout: Layout, config: TrainConfig, group: ProcessGroup, budget: Budget
) -> tuple[Backbone, str, Recipe | None, Preprocessing]:
    """The backbone, what of it is tuned, the recipe, and how pictures are prepared for it."""
    splits, typical_size = layout.splits, layout.splits["train"].typical_size(config.max_pixels)
    pictures = sum(len(splits[name]) for name in splits if name != "test" or config.time)
    limit = ladder_limit(budget, group.device, pictures, len(splits["train"].class_counts()))
    if layout.task.normal:
        backbone = choose_backbone(config, splits["train"], config.max_pixels, for_small_files(limit))
        require(backbone.file, f"--normal needs pretrained weights, and {backbone.name} has none; give --weights.")
    else:
        precision = choose_precision(config.precision, group.device)
        work = (lambda: budget.left * matrix_rate(group.device, precision) * group.size) if budget.seconds else None
        backbone = choose_backbone(config, splits["train"], config.max_pixels, limit, config.tiny_side, work)
    tune = "head" if layout.task.normal else choose_tune(config, backbone, group.size)
    recipe, preprocessing = choose_recipe(config, backbone, tune, layout.task, typical_size)
    if config.fit is None and preprocessing.fit != backbone.preprocessing.fit:
        say(f"Taking --fit {preprocessing.fit}, so that the whole of each picture is seen.")
    return backbone, tune, recipe, preprocessing


def split(
    layout: Layout,
    unlabelled: list[Example],
    reader: Reader,
    backbone: Backbone,
    teacher: Teacher | None,
    options: SplitOptions,
    flip: bool | None,
    recorded: frozenset[str] | None,
) -> tuple[TrainingData, Teacher | None, Seen | None]:
    """Check and divide the pictures, holding out none that made the starting weights or the teacher.

    Returns them, the teacher as it may be used with them, and the pictures that the run inherits from those two.
    `recorded` is the validation side of a run that is resumed before its first checkpoint.
    """
    earlier = Seen.read(backbone.file.parent) if backbone.run and backbone.file else None
    earlier = earlier and earlier.inherited()
    met = _joined(earlier, teacher.seen.inherited() if teacher and teacher.seen else None)
    sides = partial(met.sides, reader=reader) if met and recorded is None else recorded
    data = check_training_data(layout, reader, options, flip is not False, sides)
    data = with_unlabelled(data, unlabelled, reader)
    if backbone.run and not (earlier and data.val.random_access):
        warn(f"There is no record of whether {backbone.origin} has learnt the validation pictures.")
    if teacher:
        teacher = vetted(teacher, data, reader)
        earlier = _joined(earlier, teacher.passed_on)
    return with_inherited_leaks(data, earlier, reader), teacher, earlier


def with_inherited_leaks(data: TrainingData, earlier: Seen | None, reader: Reader) -> TrainingData:
    leaks = dict(data.leaks)
    for name, pictures in {"val": data.val, "test": data.test}.items():
        if count := earlier and earlier.learnt_among(pictures, reader):
            warn(
                f"The starting weights or the teacher have learnt {count:,} {name} pictures, which flatters the score."
            )
            leaks[name] = max(count, leaks.get(name, 0))
    return replace(data, leaks=leaks, left_out=data.left_out | {"leaks": leaks})


def starting_network(
    backbone: Backbone, recipe: Recipe | None, data: TrainingData, reader: Reader, seed: int
) -> tuple[ModelConfig, Network]:
    """With its starting weights. The card has taps if a transfer head is to be fitted."""
    spec = recipe.network(backbone.spec) if recipe else backbone.spec.for_training(None, auxiliary_heads=False)
    model_config, parent = (
        ModelConfig(backbone.name, spec, data.classes, reader.preprocessing, task=data.labels.task),
        backbone.run,
    )
    torch.manual_seed(seed)
    network = model_config.build()
    if recipe and recipe.grow:
        progressive_resizing.check_smallest(network, spec.size)
    if backbone.file is None:
        if recipe and recipe.loss == "sigmoid":  # start at the prior, or the first steps go to finding it
            torch.nn.init.constant_(network.head.linear.bias, -math.log(len(model_config.classes) - 1))
        if recipe and recipe.whiten:
            view, (_, sample) = reader.preprocessing, data.train.sample(whitening.PICTURES, seed)
            pixels = (view.pixels(reader.read(example))[None].copy() for example in sample)
            whitening.whiten_first_layer(network, (view.normalise(one, torch.device("cpu")) for one in pixels))
        return model_config, network
    # A transfer head is fitted anew, because the delivered one may have seen the validation pictures.
    same_task = (
        parent and parent.taps is None and (parent.classes, parent.task) == (model_config.classes, model_config.task)
    )
    whole = load_weights(network, model_config.spec, backbone.file)
    if normal := model_config.task.normal:
        good = data.train.counts()[normal] + data.val.counts()[normal] * data.own_split
        tap, count = patch_bank(network, model_config.spec.size, good)
        network.head = NearestPatches(tap, network.trunk.widths[tap], count)
        return replace(model_config, taps=(tap,), patches=count), network
    if whole and same_task and recipe:
        say(f"The classes are those of {backbone.origin}, so its head carries over.")
        return model_config, network
    network.use_transfer_head(network.trunk.head_taps, len(model_config.classes))
    return replace(model_config, taps=network.trunk.head_taps), network


def frozen_features(
    plan: Plan, network: Network, reader: Reader, config: TrainConfig, device: torch.device
) -> Extractor | None:
    """What a transfer head is fitted on; None if there is to be none."""
    if not plan.model.taps:
        return None
    return Extractor(plan.model, network, plan.compute(config, device), reader, not plan.exact, config.batch_size)


def check_budget(
    budget: Budget,
    model_config: ModelConfig,
    network: Network,
    frozen: Extractor | None,
    data: TrainingData,
    group: ProcessGroup,
    sharded: bool,
) -> None:
    if budget.seconds is None or sharded:  # a network that needs sharding cannot be timed on one device
        return
    pictures = len(data.train) + len(data.val)
    if frozen:  # a head can be fitted on a sample
        pictures = round(min(pictures, _FEWEST_OF_A_CLASS * len(data.classes)) * frozen.new_share(data.train))
    each = frozen.seconds if frozen else model_config.program(network).seconds(group.device) / group.size
    budget.check_pass(each * (pictures + len(data.test or ())), model_config.name)


def announce(plan: Plan, options: Options) -> None:
    (height, width), source = plan.model.spec.size, f"from {plan.weights}" if plan.weights else "from scratch"
    say(f"{plan.model.name} at {height}x{width}, {source}, on {plan.device} in {plan.precision}.")
    if plan.recipe and (batching := plan.batching):
        wanted = plan.recipe.total_batch
        note = "" if wanted in (None, batching.total_batch) else f" (the recipe's {wanted:,} does not suit this data)"
        say(f"{batching.steps_per_epoch:,} steps an epoch, of {batching.total_batch:,} pictures each{note}.")
        if plan.recipe.grow:
            say("The pictures start small and grow, so validation scores stay low until the last third of the time.")
    elif unused := list(map(flag, options.changed(SERVES_EPOCHS))):
        say(f"A head on a frozen network has no epochs, so {some(unused)} will do nothing; --tune all fine-tunes.")


def record_pictures(data: TrainingData, inherited: Seen | None, reader: Reader, run: RunDir) -> None:
    write_json(run.split, data.split_record())
    if data.train.random_access and data.val.random_access:
        seen = Seen.of(data.taught.listed().examples, data.val.listed().examples, reader) + inherited
        seen.write(run.seen)


def _joined(first: Seen | None, second: Seen | None) -> Seen | None:
    return first + second if first else second


def recorded_val(run: RunDir) -> frozenset[str] | None:
    """The short digests of the run's validation pictures. Those of a stream are not recorded."""
    split = run.read_split()
    return frozenset((split.get("digests") or {}).get("val", ())) if split else None
