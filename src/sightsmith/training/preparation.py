"""Planning a new run: listing and splitting its pictures, and choosing and building its network."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch

from sightsmith.datasets.examples import Example
from sightsmith.datasets.finding import list_pictures_below
from sightsmith.datasets.framing import check_framing, mean_view_count, typical_view_size
from sightsmith.datasets.labels import LabelEncoder
from sightsmith.datasets.layout import Layout
from sightsmith.datasets.options import DataOptions
from sightsmith.datasets.reader import DecodeOptions, Reader
from sightsmith.datasets.shrinking import find_shrinking
from sightsmith.datasets.sources.videos import expand_videos
from sightsmith.datasets.training_data import NO_VALIDATION_MESSAGE, TrainingData, prepare_training_data
from sightsmith.datasets.training_layout import read_training_layout
from sightsmith.datasets.training_split import SplitHistory
from sightsmith.datasets.unlabelled import prepare_unlabelled_data, read_unlabelled_layout
from sightsmith.evaluation.targets import check_targets
from sightsmith.features.backbone import Backbone
from sightsmith.features.int8_choice import gains_by_int8
from sightsmith.images.preprocessing import Preprocessing
from sightsmith.model.config import ModelConfig
from sightsmith.model.engines.runner import Compute
from sightsmith.networks.network import Network
from sightsmith.runs.folder import RunDir
from sightsmith.runs.framing import framing_for
from sightsmith.runs.rebuilding import add_region
from sightsmith.runs.seen import SeenPictures
from sightsmith.support.console import say, warn
from sightsmith.support.errors import require, short_list
from sightsmith.support.spelling import match_spellings
from sightsmith.training.announcing import announce
from sightsmith.training.budget import backbone_limit
from sightsmith.training.config import TrainConfig
from sightsmith.training.distillation.teacher import Teacher, choose_teacher, vet_teacher, with_unlabelled
from sightsmith.training.fitters import head_fitter_of
from sightsmith.training.inherited_targets import with_inherited_targets
from sightsmith.training.job import TrainJob, TrainRequest
from sightsmith.training.loop import progressive_resizing, whitening
from sightsmith.training.loop.recipes import Recipe
from sightsmith.training.parent_run import announce_class_changes, read_earlier_labels
from sightsmith.training.plan import adapt_recipe, choose_recipe, make_plan
from sightsmith.training.run_record import RunRecord

_MIN_PICTURES_PER_CLASS = 3  # A time budget must at least allow a head on this many.


class Preparation(NamedTuple):
    """A job that is planned, with what is needed only to begin it."""

    job: TrainJob
    teacher: Teacher | None
    inherited: SeenPictures | None  # The pictures that have made the starting weights or the teacher.


class _NetworkChoice(NamedTuple):
    """The network to start from, and how it is to be trained and fed."""

    backbone: Backbone
    tune: str
    recipe: Recipe | None
    preprocessing: Preprocessing


def prepare(request: TrainRequest) -> Preparation:
    """Plan a run from its pictures, without writing anything."""
    config = request.config
    group = request.group
    was_planned = config.resume and request.run.plan.exists()
    known_classes = RunRecord.read(request.run).plan.model.classes if was_planned else ()
    layout, unlabelled = list_pictures(request, known_classes)
    layout.announce()

    backbone, tune, recipe, preprocessing = _choose_network(request, layout)
    reader = Reader(preprocessing, config.subset(DecodeOptions))
    shrinking = find_shrinking(layout, preprocessing, config.max_pixels)
    if shrinking and not (config.words or config.classes):  # The note advises --tile, which words do not take.
        say(shrinking.note)
    teacher = choose_teacher(config.teacher, layout, len(unlabelled), request.budget, group.device, reader)
    data, teacher, inherited = _split(request, layout, unlabelled, reader, backbone, teacher)
    data = replace(data, shrinking=shrinking)
    if not data.val and not config.has_no_labels:
        _check_unscored(request, tune)
        tune = "head"
        recipe = None

    recipe = adapt_recipe(recipe, data, backbone, group, config)
    model_config, network = _starting_network(backbone, recipe, data, reader, config)
    if backbone.run_config and config.fold is None:
        announce_class_changes(backbone.run_config, model_config, str(backbone.origin))
    # A run that was planned before, and each of its folds, has taken over its parent's targets already.
    if backbone.run_config and data.val and not was_planned and config.fold is None:
        config = with_inherited_targets(config, backbone.run_config, model_config, str(backbone.origin))
    check_targets(model_config, config.targets)
    plan = make_plan(model_config, backbone, tune, recipe, data, group, config)

    job = TrainJob.of(request, RunRecord(config, plan), data=data, reader=reader, network=network)
    if model_config.taps:
        job.choose_extractor()
    announce(job.plan, config)
    _check_budget(job)
    return Preparation(job, teacher, inherited)


def list_pictures(request: TrainRequest, known_classes: Sequence[str]) -> tuple[Layout, list[Example]]:
    """List the labelled pictures and those of `--unlabelled`, without decoding any.

    A resumed run gives the classes that it began with.
    """
    config = request.config
    reading = config.subset(DataOptions)
    inputs = request.inputs
    if config.has_no_labels:
        return read_unlabelled_layout(inputs.data, reading), []
    earlier = read_earlier_labels(config, request.run)
    layout = read_training_layout(inputs.data, inputs.val, reading, config, known_classes, config, earlier)
    if config.teacher is not None:  # A teacher's outputs are looked up by picture, which a stream does not allow.
        layout.splits |= {name: pictures.as_listed() for name, pictures in layout.splits.items()}
    if config.unlabelled is None:
        return layout, []
    unlabelled = list_pictures_below(Path(config.unlabelled).expanduser(), reading)
    unlabelled = [replace(example, group=reading.group_of(example.name, "")) for example in unlabelled]
    if config.videos:
        unlabelled = expand_videos(unlabelled, layout, config.max_pixels)
    return layout, unlabelled


def _choose_network(request: TrainRequest, layout: Layout) -> _NetworkChoice:
    """Choose the backbone and the recipe that suit the pictures, the task and the time."""
    config = request.config
    train = layout.splits["train"]
    framing = framing_for(config, config)
    for pictures in layout.splits.values():
        check_framing(pictures, framing, config.max_pixels)
    # The test pictures count only against a time budget, so that adding some does not change the default model.
    picture_count = sum(len(pictures) for name, pictures in layout.splits.items() if name != "test" or config.time)
    view_count = picture_count * mean_view_count(train, framing, config.max_pixels)
    fitter = head_fitter_of(layout.task, config)
    device = request.group.device
    int8 = fitter.may_use_int8(config) and gains_by_int8(Compute(device, config.engine, config.precision))
    limit = backbone_limit(request.budget, device, view_count, len(train.class_counts()), int8=int8)

    backbone, tune = fitter.choose_backbone(request, train, limit)
    view_size = typical_view_size(train, framing, config.max_pixels)
    recipe, preprocessing = choose_recipe(config, backbone, tune, layout.task, view_size)
    if config.fit is None and preprocessing.fit != backbone.preprocessing.fit:
        say(f"Taking --fit {preprocessing.fit}, so that the whole of each picture is seen.")
    return _NetworkChoice(backbone, tune, recipe, preprocessing)


def _split(
    request: TrainRequest,
    layout: Layout,
    unlabelled: list[Example],
    reader: Reader,
    backbone: Backbone,
    teacher: Teacher | None,
) -> tuple[TrainingData, Teacher | None, SeenPictures | None]:
    """Check and divide the pictures, holding out none that made the starting weights or the teacher.

    Return them, the teacher as it may be used with them, and the pictures that the run inherits from those two.
    """
    config = request.config
    parent_seen = SeenPictures.from_run(backbone.file.parent) if backbone.run_config and backbone.file else None
    if parent_seen and backbone.file:
        parent_seen = add_region(parent_seen, RunDir(backbone.file.parent), reader)
    inherited = parent_seen.without_head() if parent_seen else None
    teacher_seen = teacher.seen.without_head() if teacher and teacher.seen else None
    seen_before = _joined(inherited, teacher_seen)

    # A run that is resumed before its first checkpoint keeps the split that it has recorded.
    history = read_split_history(request.run) if config.resume else None
    if history is None and seen_before:
        history = SplitHistory(find_earlier_sides=partial(seen_before.split_sides, reader=reader))
    data = check_pictures(layout, reader, config, history)
    data = with_unlabelled(data, unlabelled, reader)

    if backbone.run_config and not (inherited and data.val.random_access):
        warn(f"There is no record of whether {backbone.origin} has learnt the validation pictures.")
    if teacher:
        teacher = vet_teacher(teacher, data, reader)
        inherited = _joined(inherited, teacher.inherited_pictures)
    return with_inherited_leaks(data, inherited, reader), teacher, inherited


def check_pictures(layout: Layout, reader: Reader, config: TrainConfig, history: SplitHistory | None) -> TrainingData:
    """Return the readable pictures, divided into their splits, with the classes of the labels and of `--classes`."""
    listed_names = [name for name, _ in config.classes]
    if config.has_no_labels:
        return prepare_unlabelled_data(layout, reader, sorted(listed_names), config.seed)

    data = prepare_training_data(layout, reader, config, config.flip is not False, history)
    spellings = match_spellings(listed_names, data.classes)
    unlabelled_classes = [name for name in listed_names if spellings[name] not in data.classes]
    if not unlabelled_classes:
        return data
    names = short_list(unlabelled_classes)
    warn(f"No picture is labelled {names}, so the model knows those classes only by name, and no score covers them.")
    return replace(data, encoder=LabelEncoder(sorted(data.classes + unlabelled_classes), data.encoder.task))


def _joined(first: SeenPictures | None, second: SeenPictures | None) -> SeenPictures | None:
    return first + second if first else second


def read_split_history(run: RunDir) -> SplitHistory | None:
    """Return what a run has recorded of its split, or None if it has recorded no split."""
    split = run.read_split()
    if not split:
        return None
    digests = split.get("digests") or {}
    val_digests = frozenset(digests.get("val", ()))
    # A run on a stream records its split by position, so it has no digests.
    return SplitHistory(recorded_val_digests=val_digests, began_on_stream=not val_digests)


def with_inherited_leaks(data: TrainingData, inherited: SeenPictures | None, reader: Reader) -> TrainingData:
    """Count among the data's leaks the held-out pictures that the starting weights or the teacher have learnt."""
    if inherited is None:
        return data
    leaks = dict(data.leaks)
    for name, pictures in (("val", data.val), ("test", data.test)):
        if count := inherited.count_learnt(pictures, reader):
            warn(
                f"The starting weights or the teacher have learnt {count:,} {name} pictures, which flatters the score."
            )
            leaks[name] = max(count, leaks.get(name, 0))
    return replace(data, leaks=leaks, left_out=data.left_out | {"leaks": leaks})


def _check_unscored(request: TrainRequest, tune: str) -> None:
    """Warn that no picture can be held out, or refuse the run if it needs validation pictures."""
    config = request.config
    needs_limits = config.max_error or config.catch or config.expect or config.task.calibrating.is_required
    require(tune != "all" and request.group.size == 1 and not needs_limits, f"{NO_VALIDATION_MESSAGE}.")
    warn(f"{NO_VALIDATION_MESSAGE}. Until then, the model has no score and no calibration.")


def _starting_network(
    backbone: Backbone, recipe: Recipe | None, data: TrainingData, reader: Reader, options: TrainConfig
) -> tuple[ModelConfig, Network]:
    """Build the network with its starting weights. Its config has `taps` if a new head is to be fitted."""
    task = data.encoder.task
    spec = recipe.adapt_spec(backbone.spec) if recipe else backbone.spec.for_training(None, auxiliary_heads=False)
    config = ModelConfig(backbone.name, spec, data.classes, reader.preprocessing, task=task)
    torch.manual_seed(options.seed)
    network = config.build()
    if recipe and recipe.grow:
        progressive_resizing.check_smallest_size(network, spec.size)

    if backbone.file is None:
        assert recipe  # Only a network with pretrained weights is left frozen.
        _initialise(network, recipe, data, reader, options.seed)
        return config, network

    has_loaded_head = backbone.load_into(network, spec)
    # A parent's transfer head is never carried over, because it may have been refitted on the validation pictures.
    parent = backbone.run_config
    has_same_head = parent and parent.taps is None and parent.classes == config.classes and parent.task == task
    if recipe and has_loaded_head and has_same_head:
        say(f"The classes are those of {backbone.origin}, so its head carries over.")
        return config, network
    return head_fitter_of(task, options).attach_head(network, config, data), network


def _initialise(network: Network, recipe: Recipe, data: TrainingData, reader: Reader, seed: int) -> None:
    """Give a network without pretrained weights the start that its recipe asks for."""
    if recipe.loss == "sigmoid":
        # Each class starts at a probability of 1/K, or the first steps would go to finding that.
        torch.nn.init.constant_(network.head.linear.bias, -math.log(len(data.classes) - 1))
    if recipe.whiten:
        preprocessing = reader.preprocessing
        _, sample = data.train.sample(whitening.SAMPLE_PICTURES, seed)
        batches = (preprocessing.pixels(reader.read(example))[None].copy() for example in sample)
        whitening.whiten_first_layer(
            network, (preprocessing.normalise(batch, torch.device("cpu")) for batch in batches)
        )


def _check_budget(job: TrainJob) -> None:
    """Refuse a time budget that is too short for even the least pass over the pictures."""
    if job.budget.seconds is None or job.config.shard:  # A network that needs sharding cannot be timed on one device.
        return
    data = job.data
    pictures = len(data.train) + len(data.val)
    if job.extractor:  # A head can be fitted on a sample.
        sample_size = min(pictures, _MIN_PICTURES_PER_CLASS * len(data.classes))
        pictures = round(sample_size * job.extractor.uncached_share(data.train))
        picture_seconds = job.extractor.seconds_per_picture
    else:
        picture_seconds = job.plan.model.program(job.network).seconds_per_picture(job.group.device) / job.group.size
    job.budget.check_pass(picture_seconds * (pictures + len(data.test or ())), job.plan.model.name)
