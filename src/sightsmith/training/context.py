"""From a config to everything that the phases work with."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import torch

from sightsmith.console import say, warn
from sightsmith.data.reader import Reader
from sightsmith.data.training_data import TrainingData, check_training_data, find_training_data
from sightsmith.engines.hardware import choose_precision
from sightsmith.engines.runner import Compute
from sightsmith.errors import require, some
from sightsmith.features.extractor import Extractor
from sightsmith.files import read_json, write_json
from sightsmith.networks.network import Network
from sightsmith.networks.weights import load_weights
from sightsmith.training import whitening
from sightsmith.training.backbone import Backbone, choose_backbone
from sightsmith.training.budget import Budget, forward_seconds, ladder_limit
from sightsmith.training.config import Config, Inputs
from sightsmith.training.distributed import ProcessGroup
from sightsmith.training.formats import write_plan
from sightsmith.training.lesson import Lesson
from sightsmith.training.plan import DataSummary, Hardware, Plan, choose_recipe, choose_tune, make_plan
from sightsmith.training.run_dir import RunDir
from sightsmith.training.seen import Seen
from sightsmith.training.teacher import (
    Teacher,
    choose_teacher,
    find_unlabelled,
    prepare_lesson,
    vetted,
    with_unlabelled,
)

_FEWEST_OF_A_CLASS = 3


@dataclass(frozen=True)
class Job:
    """One run, as it was asked for."""

    inputs: Inputs
    config: Config
    run: RunDir
    group: ProcessGroup
    budget: Budget


@dataclass
class Context:
    job: Job
    plan: Plan
    data: TrainingData
    reader: Reader
    network: Network
    earlier: Seen | None = None  # the pictures that made the starting weights or the teacher
    teacher: Teacher | None = None  # until its lesson is prepared
    lesson: Lesson | None = None

    @property
    def compute(self) -> Compute:
        """For passes whose results end up in the model. In an exact run, no timing may choose their engine."""
        compute = self.job.config.compute(self.job.group.device)
        return replace(compute, engine="eager") if self.plan.exact and compute.engine == "auto" else compute

    @cached_property
    def frozen_features(self) -> Extractor:
        batch_limit = self.job.config.batch_size
        return Extractor(self.plan.model, self.network, self.compute, self.reader, not self.plan.exact, batch_limit)

    @cached_property
    def forward_seconds(self) -> float:
        return forward_seconds(self.plan.model.program(self.network), self.compute)

    def amend_plan(self, **changes: object) -> None:
        self.plan = replace(self.plan, **changes)  # type: ignore[arg-type]
        write_plan(self.job.run.plan, self.plan)


def new_context(job: Job) -> Context:
    """Find the pictures, choose the network, check the pictures at its size, make the plan and load the weights."""
    config, group = job.config, job.group
    layout = find_training_data(job.inputs.data, job.inputs.val, config.data_options, config.splitting)
    layout.announce()
    splits, unlabelled, compute = layout.splits, find_unlabelled(config), config.compute(group.device)
    task, typical_size = splits["train"].task, splits["train"].typical_size(config.max_pixels)

    pictures = sum(len(splits[name]) for name in splits if name != "test" or config.time)
    limit = ladder_limit(job.budget, compute, pictures, len(splits["train"].class_counts()))
    backbone = choose_backbone(config, typical_size, limit)
    _, preprocessing = choose_recipe(config, backbone, choose_tune(config, backbone, group.size), task, typical_size)
    if config.fit is None and preprocessing.fit != backbone.preprocessing.fit:
        say(f"Taking --fit {preprocessing.fit}, so that the whole of each picture is seen.")
    reader = Reader(preprocessing, config.decoding)
    teacher = (
        choose_teacher(config, layout, len(unlabelled), job.budget, compute) if config.teacher is not None else None
    )
    earlier = Seen.read(config.weights_run) if config.weights_run else None
    earlier = earlier and earlier.inherited()
    met = _joined(earlier, teacher.seen.inherited() if teacher and teacher.seen else None)
    data = check_training_data(layout, reader, replace(config.splitting, inherited=met.sides if met else None))
    data = with_unlabelled(data, unlabelled, reader)
    if backbone.run and not (earlier and data.val.random_access):
        warn(f"There is no record of whether {backbone.origin} has learnt the validation pictures.")

    if teacher:
        teacher = vetted(teacher, data)
        earlier = _joined(earlier, teacher.passed_on)
    summary = DataSummary(data.classes, task, len(data.taught), typical_size, data.fingerprints)
    hardware = Hardware(group.device.type, group.size, choose_precision(config.precision, group.device))
    plan = make_plan(config, backbone, summary, hardware)
    plan = plan.without_mirroring() if data.mirroring_matters else plan
    network, taps = _starting_network(plan, backbone)
    if plan.recipe and plan.recipe.whiten and backbone.file is None:
        _, sample = data.train.sample(whitening.PICTURES, config.seed)
        pixels = (preprocessing.pixels(reader.read(example))[None].copy() for example in sample)
        whitening.whiten_first_layer(network, (preprocessing.normalise(one, torch.device("cpu")) for one in pixels))
    plan = replace(plan, model=replace(plan.model, taps=taps))
    return Context(job, plan, _with_inherited_leaks(data, earlier), reader, network, earlier, teacher)


def resumed_context(job: Job, plan: Plan) -> Context:
    """For a run whose checkpoint holds the weights: nothing is chosen or downloaded a second time."""
    config, processes = job.config, plan.batching.processes if plan.batching else 1
    require(
        processes == job.group.size,
        f"This run began with {processes} processes, which set its batches; resume it with --devices {processes}.",
    )
    data, reader, earlier = recorded_data(job, plan)
    lesson = Lesson.read(job.run.lesson) if config.teacher else None
    return Context(job, plan, data, reader, plan.model.build(), earlier, lesson=lesson)


def recorded_data(job: Job, plan: Plan) -> tuple[TrainingData, Reader, Seen | None]:
    """The split is taken from the record, because a later release may find more copies and so split otherwise."""
    config = job.config
    layout = find_training_data(job.inputs.data, job.inputs.val, config.data_options, config.splitting)
    digests = read_json(job.run.split).get("digests") if job.run.split.exists() else None
    splitting = replace(config.splitting, resumed_val=digests and frozenset(digests["val"]))
    reader = Reader(plan.model.preprocessing, config.decoding)
    earlier = Seen.stored(job.run) if (plan.from_run or config.teacher) and job.run.seen.exists() else None
    data = _with_inherited_leaks(check_training_data(layout, reader, splitting), earlier)
    return with_unlabelled(data, find_unlabelled(config), reader), reader, earlier


def take_lesson(context: Context) -> None:
    """If there is a teacher, collect its answers. They are saved, so that a resumed run learns the very same."""
    job, student = context.job, (context.plan.model, context.network)
    if teacher := context.teacher:
        compute = job.config.compute(job.group.device)
        context.teacher, context.lesson = (
            None,
            prepare_lesson(teacher, student, context.data, job.config, job.budget, compute),
        )
        context.lesson.write(job.run.lesson)


def _joined(first: Seen | None, second: Seen | None) -> Seen | None:
    return first + second if first else second


def record_pictures(context: Context) -> None:
    data, run = context.data, context.job.run
    write_json(run.split, data.split_record())
    if data.train.random_access and data.val.random_access:
        (Seen.of(data.taught.listed().examples, data.val.listed().examples) + context.earlier).write(run)


def _with_inherited_leaks(data: TrainingData, earlier: Seen | None) -> TrainingData:
    leaks = dict(data.leaks)
    for name, pictures in {"val": data.val, "test": data.test}.items():
        if count := earlier and earlier.learnt_among(pictures):
            warn(
                f"The starting weights or the teacher have learnt {count:,} {name} pictures, which flatters the score."
            )
            leaks[name] = max(count, leaks.get(name, 0))
    return replace(data, leaks=leaks, left_out=data.left_out | {"leaks": leaks})


def check_budget(context: Context) -> None:
    job, data, card = context.job, context.data, context.plan.model
    if job.config.time is None or job.config.shard:  # a network that needs sharding cannot be timed on one device
        return
    pictures = len(data.train) + len(data.val)
    if card.taps:  # a head can be fitted on a sample
        pictures = round(
            min(pictures, _FEWEST_OF_A_CLASS * len(data.classes)) * context.frozen_features.new_share(data.train)
        )
    each = context.forward_seconds / (1 if card.taps else job.group.size)
    job.budget.check_pass(each * (pictures + len(data.test or ())), card.name)


def announce(context: Context) -> None:
    plan, (height, width) = context.plan, context.plan.model.spec.size
    source = f"from {plan.weights}" if plan.weights else "from scratch"
    say(f"{plan.model.name} at {height}x{width}, {source}, on {plan.device} in {plan.precision}.")
    if plan.recipe and (batching := plan.batching):
        wanted = plan.recipe.total_batch
        note = "" if wanted in (None, batching.total_batch) else f" (the recipe's {wanted:,} does not suit this data)"
        say(f"{batching.steps_per_epoch:,} steps an epoch, of {batching.total_batch:,} pictures each{note}.")
    elif unused := plan.config.flags_serving_epochs() + ["`callbacks`"] * bool(context.job.inputs.callbacks):
        say(f"A head on a frozen network has no epochs, so {some(unused)} will do nothing; --tune all fine-tunes.")


def _starting_network(plan: Plan, backbone: Backbone) -> tuple[Network, tuple[str, ...] | None]:
    """The network, and the taps of its transfer head if one is to be fitted."""
    card, parent = plan.model, backbone.run
    torch.manual_seed(plan.config.seed)
    network = card.build()
    if backbone.file is None:
        if plan.recipe and plan.recipe.loss == "sigmoid":  # start at the prior, or the first steps go to finding it
            torch.nn.init.constant_(network.head.linear.bias, -math.log(len(card.classes) - 1))
        return network, None
    # A transfer head is fitted anew, because the delivered one may have seen the validation pictures.
    same_task = parent and parent.taps is None and (parent.classes, parent.task) == (card.classes, card.task)
    if load_weights(network, card.spec, backbone.file) and same_task and plan.recipe:
        say(f"The classes are those of {backbone.origin}, so its head carries over.")
        return network, None
    network.use_transfer_head(network.trunk.transfer_taps, len(card.classes))
    return network, network.trunk.transfer_taps
