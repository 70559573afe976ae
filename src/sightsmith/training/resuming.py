"""Starting a job, either at the beginning or where its run was stopped."""

from dataclasses import replace
from functools import partial

from sightsmith.datasets.reader import DecodeOptions, Reader
from sightsmith.datasets.shrinking import find_shrinking
from sightsmith.datasets.training_data import TrainingData
from sightsmith.evaluation.targets import check_targets
from sightsmith.model.engines.hardware import choose_precision
from sightsmith.runs.folder import RunDir
from sightsmith.runs.seen import SeenPictures
from sightsmith.support.console import say
from sightsmith.support.errors import join_with_and, require
from sightsmith.support.files import write_json
from sightsmith.training.announcing import announce
from sightsmith.training.distillation.targets import DistillationTargets
from sightsmith.training.distillation.teacher import compute_distillation_targets, with_unlabelled
from sightsmith.training.job import TrainJob, TrainRequest
from sightsmith.training.loop.checkpoint import read_checkpoint
from sightsmith.training.loop.state import State
from sightsmith.training.plan import Plan
from sightsmith.training.preparation import (
    check_pictures,
    list_pictures,
    prepare,
    read_split_history,
    with_inherited_leaks,
)
from sightsmith.training.run_record import RunRecord


def start_job(request: TrainRequest) -> TrainJob | None:
    """Return the job for a new or a resumed run, or None if the run is finished already.

    The main process reads the pictures and makes the plan, and the other processes get those from it.
    """
    job = _share(request.group.on_main(partial(_begin_or_resume, request)), request)
    if job:
        job.budget.started -= job.state.seconds  # The time before a resumption counts against the budget.
    return job


def _begin_or_resume(request: TrainRequest) -> TrainJob | None:
    """Start the job in the way that the run's folder calls for."""
    run = request.run
    run.move_incoming_files()
    if not (request.config.resume and run.plan.exists()):
        require(
            run.is_vacant(),
            f"{run.folder} holds a run; give another --out, --resume to continue it, or --overwrite to replace it.",
        )
        return _begin(request, earlier_plan=None)

    record = RunRecord.read(run)
    if record.finished:
        _recorded_data(request, record.plan)  # This refuses pictures that are not the run's own.
        say(f"{run.folder} is finished; there is nothing to resume.")
        return None
    if run.checkpoint.exists():
        return _resume(request, record)
    return _begin(request, earlier_plan=record.plan)


def _begin(request: TrainRequest, earlier_plan: Plan | None) -> TrainJob:
    """Plan a run and write its first files. A run that was stopped before its first checkpoint begins again."""
    job, teacher, inherited = prepare(request)
    run = job.run
    data = job.data
    if earlier_plan:
        _check_same_pictures(run, earlier_plan, data)
    if job.config.resume:
        say("Resuming at epoch 1, step 0: there is no checkpoint yet.")

    job.record.write(run)
    write_json(run.split, data.split_record())
    if job.config.has_no_labels:  # The model learns no picture's label, so any of them can score it later.
        SeenPictures.from_examples([], [], None).write(run.seen)
    elif data.train.random_access and data.val.random_access:
        seen = (
            SeenPictures.from_examples(
                data.epoch_pictures.as_listed().examples, data.val.as_listed().examples, job.reader
            )
            + inherited
        )
        seen.write(run.seen)
    if teacher:
        student = job.plan.model, job.network
        job.distillation_targets = compute_distillation_targets(
            teacher, student, data, job.config, job.budget, job.group.device, run.distillation_targets
        )
    return job


def _resume(request: TrainRequest, record: RunRecord) -> TrainJob:
    """Take a run up from its checkpoint, so that nothing is chosen or downloaded a second time."""
    config = request.config
    run = request.run
    plan = record.plan
    if plan.batching:
        processes = plan.batching.processes
        require(
            processes == request.group.size,
            f"This run began with {processes} processes, which set its batches; resume it with --devices {processes}.",
        )
    data, reader = _recorded_data(request, plan)
    record = _on_this_hardware(record, request)
    announce(record.plan, config)

    if config.targets != record.config.targets:  # New targets are recorded at once, so that they outlast another stop.
        check_targets(plan.model, config.targets)
        record = replace(record, config=record.config.with_targets(config.targets))
        record.write(run)
    return TrainJob.of(
        request,
        record,
        data=data,
        reader=reader,
        distillation_targets=DistillationTargets.read(run.distillation_targets) if config.teacher else None,
        network=plan.model.build(),
        state=read_checkpoint(run),
    )


def _on_this_hardware(record: RunRecord, request: TrainRequest) -> RunRecord:
    """Return a run's record with the device and the precision that it goes on in, and write it if they are new."""
    device = request.group.device
    precision = request.config.precision
    plan = replace(record.plan, device=device.type, precision=choose_precision(precision, device))
    if (plan.device, plan.precision, precision) == (record.plan.device, record.plan.precision, record.config.precision):
        return record
    record = replace(record, plan=plan, config=replace(record.config, precision=precision))
    record.write(request.run)
    return record


def _recorded_data(request: TrainRequest, plan: Plan) -> tuple[TrainingData, Reader]:
    """Read a run's pictures again, and refuse them if they have changed.

    The split is taken from the run's record, because a later release may find more copies and so split otherwise.
    """
    config = request.config
    run = request.run
    reader = Reader(plan.model.preprocessing, config.subset(DecodeOptions))
    layout, unlabelled = list_pictures(request, plan.model.classes)
    data = check_pictures(layout, reader, config, read_split_history(run))
    if (plan.from_run or config.teacher) and run.seen.exists():
        data = with_inherited_leaks(data, SeenPictures.from_file(run.seen), reader)
    data = with_unlabelled(data, unlabelled, reader)
    _check_same_pictures(run, plan, data)
    return replace(data, shrinking=find_shrinking(layout, reader.preprocessing, config.max_pixels)), reader


def _check_same_pictures(run: RunDir, plan: Plan, data: TrainingData) -> None:
    """Refuse pictures that are not those which the plan was made for."""
    sources = run.read_split().get("sources", [])
    began_with = f" It began with {join_with_and(sources)}, in that order." if len(sources) > 1 else ""
    require(
        plan.fingerprints == data.fingerprints,
        f"The pictures in {data.train.root} have changed since {run.folder} began, or are others, so it is left as "
        f"it was; restore them, give another --out, or replace the run with --overwrite.{began_with}",
    )


def _share(job: TrainJob | None, request: TrainRequest) -> TrainJob | None:
    """Give every other process the main one's job. They get its weights later, when the training step is built."""
    message = None
    if job:
        message = job.record, job.data, job.distillation_targets, bool(job.state.saved)
    message = request.group.broadcast(message)
    if request.group.is_main or message is None:
        return job

    record, data, distillation_targets, has_checkpoint = message
    return TrainJob.of(
        request,
        record,
        data=data,
        reader=Reader(record.plan.model.preprocessing, request.config.subset(DecodeOptions)),
        distillation_targets=distillation_targets,
        state=read_checkpoint(request.run) if has_checkpoint else State(),
        network=record.plan.model.build(),
    )
