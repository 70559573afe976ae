"""Training, as its steps. `prepare`, `begin` and `take_steps` are the whole of a run."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from time import monotonic
from typing import NamedTuple

import torch

from sightsmith.datasets.reader import DecodeOptions, Reader
from sightsmith.datasets.training_data import NONE_HELD_OUT, TrainingData
from sightsmith.evaluation.targets import check_targets
from sightsmith.features.extractor import Extractor
from sightsmith.networks.network import Network
from sightsmith.runs.folder import RunDir
from sightsmith.runs.seen import Seen
from sightsmith.support.console import say, warn
from sightsmith.support.errors import SightsmithError, require
from sightsmith.support.files import make_folder
from sightsmith.training.budget import Budget
from sightsmith.training.config import Callback, Inputs, TrainConfig
from sightsmith.training.distillation.teacher import Teacher, choose_teacher, take_lesson
from sightsmith.training.distributed.launcher import launch
from sightsmith.training.distributed.process_group import ProcessGroup, join_group, launched
from sightsmith.training.final_model import calibrated, fold_scores, head_row, measured, save, save_unscored
from sightsmith.training.fitters.fine_tuning import plan_tuning, training_length, training_parts
from sightsmith.training.fitters.linear_head import fit_head, unscored_head
from sightsmith.training.fitters.patch_bank import fit_bank
from sightsmith.training.inherited_targets import with_inherited_targets
from sightsmith.training.loop.state import State
from sightsmith.training.loop.trainer import Trainer
from sightsmith.training.plan import Plan, Tuning, fitted_recipe, make_plan
from sightsmith.training.preparation import (
    announce,
    check_budget,
    choose_network,
    frozen_features,
    list_pictures,
    record_pictures,
    recorded_val,
    split,
    starting_network,
)
from sightsmith.training.resuming import Start, resume, saved_candidate, shared, start_record
from sightsmith.training.run_record import RunRecord


class Planned(NamedTuple):
    plan: Plan
    data: TrainingData
    reader: Reader
    network: Network
    frozen: Extractor | None
    teacher: Teacher | None
    inherited: Seen | None
    config: TrainConfig  # with the targets of the run that it starts from


def prepare(inputs: Inputs, config: TrainConfig, run: RunDir, group: ProcessGroup, budget: Budget) -> Planned:
    """From the pictures to the plan, without writing anything."""
    planned = config.resume and run.plan.exists()
    layout, unlabelled = list_pictures(inputs, config, RunRecord.read(run).plan.model.classes if planned else ())
    layout.announce()
    backbone, tune, recipe, preprocessing = choose_network(layout, config, group, budget)
    teacher = choose_teacher(config.teacher, layout, len(unlabelled), budget, group.device, config.max_pixels)
    reader = Reader(preprocessing, config.part(DecodeOptions))
    recorded = recorded_val(run) if config.resume else None
    data, teacher, seen = split(layout, unlabelled, reader, backbone, teacher, config, config.flip, recorded)
    if not data.val:
        promised = config.max_error or config.catch or config.expect or config.normal
        require(tune != "all" and group.size == 1 and not promised, f"{NONE_HELD_OUT}.")
        warn(f"{NONE_HELD_OUT}. Until then, the model has no score and no calibration.")
        tune, recipe = "head", None
    recipe = fitted_recipe(recipe, data, backbone, group, config)
    model_config, network = starting_network(backbone, recipe, data, reader, config.seed)
    if backbone.run and data.val and not planned and config.fold is None:  # a plan or a fold has them already
        config = with_inherited_targets(config, backbone.run, model_config, str(backbone.origin))
    check_targets(model_config, config.asked)
    plan = make_plan(model_config, backbone, tune, recipe, data, group, config)
    announce(plan, config)
    frozen = frozen_features(plan, network, reader, config, group.device)
    check_budget(budget, model_config, network, frozen, data, group, config.shard)
    return Planned(plan, data, reader, network, frozen, teacher, seen, config)


def begin(inputs: Inputs, config: TrainConfig, run: RunDir, group: ProcessGroup, budget: Budget) -> Start:
    """The main process does this alone."""
    plan, data, reader, network, frozen, teacher, seen, config = prepare(inputs, config, run, group, budget)
    record, model_config = start_record(config, plan, data, run), plan.model
    record_pictures(data, seen, reader, run)
    lesson = (
        take_lesson(teacher, (model_config, network), data, config, budget, group.device, run.lesson)
        if teacher
        else None
    )
    return Start(record, data, reader, network, frozen, lesson, State())


def take_steps(inputs: Inputs, config: TrainConfig, run: RunDir, group: ProcessGroup, budget: Budget) -> None:
    """Every process of the group takes them together."""
    start = group.on_main(lambda: resume(inputs, config, run, group, lambda: begin(inputs, config, run, group, budget)))
    if not (start := shared(start, config, run, group)):
        return
    record, data, reader, network, frozen, lesson, state = start
    plan, best = record.plan, None
    config = config.asking(record.config.asked)
    budget.started -= state.seconds
    if not data.val:
        assert frozen
        unscored_head(frozen, plan, data, config.balance)
        save_unscored(run, replace(record, tuning=Tuning(None)), network, data, config, group.device)
        return
    if plan.model.task.normal:
        best = group.on_main(lambda: frozen and fit_bank(frozen, plan, data, budget, run))
        record = replace(record, tuning=Tuning(None))
    if not (tuning := record.tuning):
        head = group.on_main(lambda: fit_head(frozen, plan, data, budget, run, config.balance) if frozen else None)
        best = head.candidate if head else None
        tuning, state.best = group.broadcast(
            (plan_tuning(plan, head, data, budget, config.flip), best and best.validation)
        )
        group.on_main(partial((record := replace(record, tuning=tuning)).write, run))
    if tuning.recipe and not state.done:
        step, loader = training_parts(network, plan, tuning.recipe, data, reader, lesson, inputs.loss, config, group)
        length = training_length(plan, tuning.recipe, data, budget)
        trainer = Trainer(step, loader, length, state, plan, data, run, config, inputs.callbacks, tuning.head_losses)
        best = trainer.fit() or best
    cross_validate(inputs, config, run, group)
    with group.together() as is_main:
        if is_main:
            best = best or saved_candidate(run, plan, state, data, reader, config, group.device, budget)
            model, results = calibrated(
                best, plan, None if tuning.recipe else network, data, reader, config, group.device
            )
            metrics, findings = measured(model, best, results, data, config, lesson, tuning, state.history)
            metrics |= fold_scores(run, config, model.task)
            save(run, record, model, metrics, results, findings, data, state.history)
            for callback in () if state.history else inputs.callbacks:
                callback(head_row(best.validation, budget.spent))


def cross_validate(inputs: Inputs, config: TrainConfig, run: RunDir, group: ProcessGroup) -> None:
    """Each fold is an ordinary run, so it resumes like one."""
    for number in range(config.folds or 0) if config.fold is None else ():
        say(f"Fold {number + 1} of {config.folds}:")
        fold = run.fold(number)
        group.on_main(partial(make_folder, fold.folder))
        own = group.broadcast(replace(config, fold=number, resume=fold.plan.exists(), overwrite=False))
        take_steps(replace(inputs, callbacks=()), own, fold, group, Budget(own.budget, monotonic()))


def start_processes(inputs: Inputs, config: TrainConfig, run: RunDir, started: float) -> None:
    """Take the steps here, or in a process for each device."""
    count, gpus = config.devices, torch.cuda.device_count()
    require(not config.shard or launched() or count > 1, "--shard needs --devices N, or torchrun.")
    on_gpus = config.compute().device.type == "cuda"
    require(not on_gpus or count <= gpus, f"--devices {count} needs {count} GPUs; there are {gpus}.")
    work = partial(_in_group, replace(inputs, callbacks=()), config, run, started)
    if count > 1 and not launched():
        launch(work, count, torch.get_num_threads(), inputs.callbacks)
    else:
        work(inputs.callbacks)


def _in_group(inputs: Inputs, config: TrainConfig, run: RunDir, started: float, callbacks: Sequence[Callback]) -> None:
    with join_group(config.compute().device) as group, ExitStack() as stack:
        writing = run.writing(config.overwrite, config.resume, config.folds or 0)
        target = group.broadcast(group.on_main(lambda: stack.enter_context(writing)))
        try:
            take_steps(replace(inputs, callbacks=callbacks), config, target, group, Budget(config.budget, started))
        except torch.OutOfMemoryError:
            raise SightsmithError(
                "The device ran out of memory; use a smaller --batch-size, --checkpoint-activations or --shard."
            ) from None
        group.on_main(stack.close)
