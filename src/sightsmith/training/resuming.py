"""Where a run's steps start: at the beginning, or where it was stopped."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import torch

from sightsmith.datasets.reader import DecodeOptions, Reader
from sightsmith.datasets.training_data import TrainingData, check_training_data
from sightsmith.evaluation.targets import check_targets
from sightsmith.features.extractor import Extractor
from sightsmith.networks.network import Network
from sightsmith.runs.folder import RunDir
from sightsmith.runs.seen import Seen
from sightsmith.runs.storage import read_model
from sightsmith.support.console import say
from sightsmith.support.errors import require
from sightsmith.training.budget import Budget
from sightsmith.training.config import Inputs, TrainConfig
from sightsmith.training.distillation.targets import DistillationTargets
from sightsmith.training.distillation.teacher import with_unlabelled
from sightsmith.training.distributed.process_group import ProcessGroup
from sightsmith.training.fitters.linear_head import fit_head
from sightsmith.training.loop.checkpoint import read_checkpoint
from sightsmith.training.loop.state import Candidate, State
from sightsmith.training.plan import Plan
from sightsmith.training.preparation import announce, frozen_features, list_pictures, recorded_val, with_inherited_leaks
from sightsmith.training.run_record import RunRecord


class Start(NamedTuple):
    record: RunRecord
    data: TrainingData
    reader: Reader
    network: Network
    frozen: Extractor | None  # of the main process, while a head is still to be fitted
    lesson: DistillationTargets | None
    state: State


def resume(
    inputs: Inputs, config: TrainConfig, run: RunDir, group: ProcessGroup, begin: Callable[[], Start]
) -> Start | None:
    """From the checkpoint, so that nothing is chosen or downloaded a second time. None if the run is finished."""
    run.settle()
    if not (config.resume and run.plan.exists()):
        require(
            run.is_vacant(),
            f"{run.folder} holds a run; give another --out, --resume to continue it, or --overwrite to replace it.",
        )
        return begin()
    plan = (record := RunRecord.read(run)).plan
    processes = plan.batching.processes if plan.batching and run.checkpoint.exists() else group.size
    require(
        record.finished or processes == group.size,
        f"This run began with {processes} processes, which set its batches; resume it with --devices {processes}.",
    )
    if not (record.finished or run.checkpoint.exists()):
        return begin()
    reader = Reader(plan.model.preprocessing, config.part(DecodeOptions))
    data = _recorded_data(inputs, config, run, reader, plan)
    check_pictures(run, plan, data)
    if record.finished:
        say(f"{run.folder} is finished; there is nothing to resume.")
        return None
    announce(plan, config)
    if config.asked != record.config.asked:  # so that it outlasts another stop
        check_targets(plan.model, config.asked)
        record = replace(record, config=record.config.asking(config.asked))
        record.write(run)
    lesson = DistillationTargets.read(run.lesson) if config.teacher else None
    return Start(record, data, reader, plan.model.build(), None, lesson, read_checkpoint(run))


def start_record(config: TrainConfig, plan: Plan, data: TrainingData, run: RunDir) -> RunRecord:
    """Store a new plan. A run that is resumed before its first checkpoint begins again, on the same pictures."""
    if config.resume:
        if run.plan.exists():
            check_pictures(run, RunRecord.read(run).plan, data)
        say("Resuming at epoch 1, step 0: there is no checkpoint yet.")
    (record := RunRecord(config, plan)).write(run)
    return record


def check_pictures(run: RunDir, plan: Plan, data: TrainingData) -> None:
    require(
        plan.fingerprints == data.fingerprints,
        f"The pictures in {data.train.root} have changed since {run.folder} began, or are others, so it is left as "
        "it was; restore them, give another --out, or replace the run with --overwrite.",
    )


def shared(start: Start | None, options: DecodeOptions, run: RunDir, group: ProcessGroup) -> Start | None:
    """The other processes get the main one's plan and data, and later its weights."""
    sent = group.broadcast(start and (start.record, start.data, start.lesson, bool(start.state.saved)))
    if start or not sent:
        return start
    record, data, lesson, resumed = sent
    model_config, state = record.plan.model, read_checkpoint(run) if resumed else State()
    return Start(
        record,
        data,
        Reader(model_config.preprocessing, options.part(DecodeOptions)),
        model_config.build(),
        None,
        lesson,
        state,
    )


def saved_candidate(
    run: RunDir,
    plan: Plan,
    state: State,
    data: TrainingData,
    reader: Reader,
    config: TrainConfig,
    device: torch.device,
    budget: Budget,
) -> Candidate:
    """The best model from before a resumption. A head is fitted again, to get its held-out predictions."""
    assert state.best
    _, network = read_model(run.folder)
    if state.best.weights == "head" and (frozen := frozen_features(plan, network, reader, config, device)):
        return fit_head(frozen, plan, data, budget, run, config.balance).candidate
    return Candidate(state.best, network.state_dict())


def _recorded_data(inputs: Inputs, config: TrainConfig, run: RunDir, reader: Reader, plan: Plan) -> TrainingData:
    """The split is taken from the record, because a later release may find more copies and so split otherwise."""
    layout, unlabelled = list_pictures(inputs, config, plan.model.classes)
    inherits = plan.from_run or bool(config.teacher)
    data = check_training_data(layout, reader, config, config.flip is not False, recorded_val(run))
    data = with_inherited_leaks(data, Seen.stored(run.seen) if inherits and run.seen.exists() else None, reader)
    return with_unlabelled(data, unlabelled, reader)
