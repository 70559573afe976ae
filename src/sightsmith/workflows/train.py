"""`sightsmith train`. `run_job` is the list of its steps."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from time import monotonic
from typing import Any, Literal, Unpack

import torch

from sightsmith.arguments import public
from sightsmith.classifier.classifier import Classifier
from sightsmith.classifier.storage import read_card
from sightsmith.console import command, say
from sightsmith.data.finding import Data, open_data
from sightsmith.data.options import DataKeywords, plain_keywords
from sightsmith.data.reader import Reader
from sightsmith.data.training_data import TrainingData
from sightsmith.engines.hardware import choose_device
from sightsmith.engines.runner import Compute
from sightsmith.errors import SightsmithError, WriteFailure, require, require_extra
from sightsmith.files import PathLike, make_folder
from sightsmith.networks.network import Spec
from sightsmith.outputs import lies_in, output_path
from sightsmith.schema import Size
from sightsmith.training.budget import Budget
from sightsmith.training.checkpoint import read_checkpoint
from sightsmith.training.config import Callback, Config, Inputs, Loss, flag
from sightsmith.training.context import (
    Context,
    Job,
    announce,
    check_budget,
    new_context,
    record_pictures,
    recorded_data,
    resumed_context,
    take_lesson,
)
from sightsmith.training.distributed import join_group, launched
from sightsmith.training.formats import read_plan
from sightsmith.training.launcher import launch
from sightsmith.training.phases import run_phases, saved_candidate
from sightsmith.training.plan import Plan
from sightsmith.training.recipes import Recipe
from sightsmith.training.run_dir import RunDir
from sightsmith.training.state import State
from sightsmith.workflows.delivery import deliver


@public
def train(
    data: Data,
    out: PathLike,
    *,
    val: Data | None = None,
    model: PathLike | dict[str, Any] | Spec | None = None,
    weights: PathLike | None = "auto",
    recipe: PathLike | dict[str, Any] | Recipe | None = None,
    tune: Literal["auto", "head", "all"] | None = None,
    teacher: PathLike | None = None,
    unlabelled: PathLike | None = None,
    size: int | str | Size | None = None,
    epochs: int | None = None,
    time: float | str | None = None,
    batch_size: int | None = None,
    total_batch: int | None = None,
    lr: float | None = None,
    patience: int | None = None,
    loss: Loss | None = None,
    callbacks: Sequence[Callback] = (),
    flip: bool | None = None,
    fit: Literal["crop", "squash", "pad"] | None = None,
    balance: bool | None = None,
    folds: int | None = None,
    fold: int | None = None,
    refuse: float | str | None = None,
    max_error: float | str | None = None,
    seed: int | None = None,
    split_seed: int | None = None,
    share: float | str | None = None,
    test: bool | None = None,
    resume: bool | None = None,
    overwrite: bool | None = None,
    checkpoint_every: float | str | None = None,
    strict: bool | None = None,
    max_pixels: int | None = None,
    cache_mb: int | None = None,
    workers: int | None = None,
    device: str | torch.device | None = None,
    devices: int | None = None,
    shard: bool | None = None,
    precision: Literal["auto", "fp32", "bf16", "fp16"] | None = None,
    engine: Literal["auto", "eager", "onnxruntime", "openvino"] | None = None,
    compile: bool | None = None,
    checkpoint_activations: bool | None = None,
    tensorboard: bool | None = None,
    started: float | None = None,
    **reading: Unpack[DataKeywords],
) -> Classifier:
    """Train a classifier, save it as a run, and return it.

    An argument that is left out takes its default, or with `resume` the value that the run began with.

    Args:
        data: A folder, table, zip archive, shards or Parquet; `(pictures, labels)`; or a map-style Dataset.
        out: The run's folder.
        val: Validation pictures, in any form that `data` takes. Default: val/, or a fifth of `data`.
        model: "auto" (default), a name, `timm:NAME`, a TOML file, or what such a file would hold.
        weights: "auto", None or "none" to start from scratch, a file, a run or `hf:REPO`.
        recipe: A recipe's name, a TOML file, or what such a file would hold.
        tune: "head" fits a head on the frozen network, and "all" also fine-tunes it. Default: "auto".
        teacher: A run, or "auto" for the default model, whose probabilities and features `model` is to learn.
        unlabelled: A folder of more pictures, for the teacher to label.
        size: The network's input: one side, or (height, width).
        epochs: Passes over the data.
        time: A time budget, in seconds or as text such as "10m".
        batch_size: Pictures in one pass of one process.
        total_batch: Pictures in one step, reached by accumulating gradients.
        lr: The peak learning rate.
        patience: Stop after this many epochs without a better score.
        loss: `loss(logits, targets)`, giving a scalar, in place of the recipe's loss. Targets are positions in the
            sorted class names, or N×K shares with mixup or several labels. They are not smoothed.
        callbacks: Functions called with each epoch's row of the history. One that returns True stops the run.
        flip: Whether training pictures are mirrored. Turn it off for text.
        fit: How pictures reach the input's proportions.
        balance: Weigh every class alike, however few its pictures.
        folds: Also cross-validate over this many folds.
        fold: Train only this one of `folds`, counted from 0.
        refuse: The share of ordinary pictures to call unknown. Default: 0.05.
        max_error: A share such as 0.05 or "5%". Answers are marked `needs_review` so that the errors among the
            others stay under it, with 95% confidence.
        seed: For the split, the starting weights and the order. Default: 0.
        split_seed: Another seed for the split alone.
        share: Train on this share of the training pictures. Default: 1.
        test: Whether test/ is scored at the end. Default: True.
        resume: Continue the run in `out`.
        overwrite: Replace the run in `out`, once the new one is finished.
        checkpoint_every: The time between checkpoints within an epoch. Default: "5m".
        strict: Stop at an unreadable file or an unknown class.
        max_pixels: Refuse pictures with more pixels than this. Default: 100,000,000.
        cache_mb: Memory for decoded pictures. Default: 2,048.
        workers: The number of threads that decode pictures.
        device: "cpu", "cuda" or "mps". Default: the best present.
        devices: The number of processes to launch, one for each GPU.
        shard: Divide the weights among the processes (FSDP2).
        precision: Default: "auto", which is half precision where the hardware is faster with it.
        engine: What runs the frozen network. Default: "auto", the fastest.
        compile: Use `torch.compile`.
        checkpoint_activations: Recompute activations in the backward pass, to save memory.
        tensorboard: Log each epoch to the run's tensorboard folder.
        started: When `time` began to count, by `time.monotonic()`. Default: now.
    """
    given = {name: value for name, value in locals().items() if name in Config.__dataclass_fields__} | plain_keywords(
        reading
    )
    started, run = monotonic() if started is None else started, RunDir(output_path(out, "--out"))
    given |= {"val": val if isinstance(val, str | os.PathLike) else None, "custom_loss": loss is not None or None}
    config = _config(given, run)
    val = config.val if val is None else val
    inputs = Inputs(open_data(data), None if val is None else open_data(val), loss)
    compute = config.compute(choose_device(config.device, config.engine))
    _check_request(inputs, config, run, callbacks := list(callbacks))

    work = partial(_run_in_group, inputs, config, run, started)
    try:
        if config.devices > 1 and not launched():
            launch(work, config.devices, torch.get_num_threads(), callbacks)
        else:
            work(callbacks)
    except WriteFailure as error:
        raise WriteFailure(f"{error} {run.how_to_continue(config.overwrite)}") from error
    return Classifier.read(run.folder, Compute(compute.device, config.engine))


def run_job(job: Job) -> None:
    """The steps of one run. Every process of the group takes them together."""
    prepared = _prepare_every_process(job)
    if prepared is None:
        return
    context, state = prepared
    try:
        best = run_phases(context, state)
    except torch.OutOfMemoryError:
        raise SightsmithError(
            "The device ran out of memory; use a smaller --batch-size, --checkpoint-activations or --shard."
        ) from None
    _cross_validate(job)
    job.group.on_main(lambda: deliver(context, state, best or saved_candidate(context, state)))


def _prepare(job: Job) -> tuple[Context, State] | None:
    """Read the data, make the plan and build the network, or take them up again. None if the run is finished."""
    run, config = job.run, job.config
    run.settle()
    earlier = read_plan(run.plan) if config.resume and run.plan.exists() else None
    if earlier and earlier.finished:
        _check_pictures(run, earlier, recorded_data(job, earlier)[0])
        say(f"{run.folder} is finished; there is nothing to resume.")
        return None
    require(
        earlier or run.is_vacant(),
        f"{run.folder} holds a run; give another --out, --resume to continue it, or --overwrite to replace it.",
    )
    context = resumed_context(job, earlier) if earlier and run.checkpoint.exists() else new_context(job)
    if earlier:
        _check_pictures(run, earlier, context.data)
    announce(context)
    if context.plan is earlier:
        if config.max_error != earlier.config.max_error:  # so that it outlasts another stop
            context.amend_plan(config=replace(earlier.config, max_error=config.max_error))
        return context, read_checkpoint(run)
    if config.resume:
        say("Resuming at epoch 1, step 0: there is no checkpoint yet.")
    check_budget(context)
    context.amend_plan()
    record_pictures(context)
    take_lesson(context)
    return context, State()


def _check_pictures(run: RunDir, plan: Plan, data: TrainingData) -> None:
    require(
        plan.fingerprints == data.fingerprints,
        f"The pictures in {data.train.root} have changed since {run.folder} began, or are others, so it is left as "
        "it was; restore them, give another --out, or replace the run with --overwrite.",
    )


def _prepare_every_process(job: Job) -> tuple[Context, State] | None:
    """The main process prepares. The others get its plan and data, and later its weights."""
    prepared = job.group.on_main(lambda: _prepare(job))
    shared = job.group.broadcast(
        prepared and (prepared[0].plan, prepared[0].data, prepared[0].lesson, bool(prepared[1].saved))
    )
    if shared and not prepared:
        plan, data, lesson, resumed = shared
        context = Context(job, plan, data, Reader(plan.model.preprocessing, job.config.decoding), plan.model.build())
        context.lesson = lesson
        prepared = context, read_checkpoint(job.run) if resumed else State()
    if prepared:
        job.budget.started -= prepared[1].seconds
    return prepared


def _cross_validate(job: Job) -> None:
    """Each fold is an ordinary run, so it resumes like one."""
    folds = job.config.folds if job.config.fold is None else None
    for number in range(folds or 0):
        say(f"Fold {number + 1} of {folds}:")
        run = job.run.fold(number)
        job.group.on_main(partial(make_folder, run.folder))
        config = job.group.broadcast(replace(job.config, fold=number, resume=run.plan.exists(), overwrite=False))
        run_job(Job(replace(job.inputs, callbacks=()), config, run, job.group, Budget(config.budget, monotonic())))


def _run_in_group(inputs: Inputs, config: Config, run: RunDir, started: float, callbacks: Sequence[Callback]) -> None:
    with join_group(choose_device(config.device, config.engine)) as group, ExitStack() as stack:
        target = group.broadcast(
            group.on_main(lambda: stack.enter_context(run.writing(config.overwrite, config.resume, config.folds or 0)))
        )
        run_job(Job(replace(inputs, callbacks=callbacks), config, target, group, Budget(config.budget, started)))
        group.on_main(stack.close)


def _config(given: dict[str, Any], run: RunDir) -> Config:
    config, resumed = Config.parse(given), run.in_progress
    if not (config.resume and {resumed.plan, *filter(Path.exists, resumed.model)} <= set(resumed.contents())):
        return config
    plan, named = read_plan(resumed.plan), {name for name, value in given.items() if value is not None} - {"weights"}
    if plan.finished:
        calibration = read_card(resumed.folder).calibration
        for name in named & {"max_error", "refuse"}:
            require(
                (asked := getattr(config, name)) == getattr(calibration, name),
                f"{run.folder} is finished, so --resume cannot give it {flag(name)} {asked:g}; "
                f"set that with: {command('calibrate', run.folder, flag(name), asked)}",
            )
        named -= {"max_error", "refuse"}
    return config.resuming(plan.config, named | ({"weights"} if config.weights != "auto" else set()))


def _check_request(inputs: Inputs, config: Config, run: RunDir, callbacks: list[Callback]) -> None:
    output_path(run.folder, "--out", inputs.data, inputs.val, config.unlabelled, config.pictures)
    replaced = [*run.contents(), *run.replacement.contents()]
    for name, source in {"--weights": config.weights, "--teacher": config.teacher, "DATA": inputs.data}.items():
        if isinstance(source, str | Path) and source not in ("auto", "none"):
            path = Path(source).expanduser()
            inside = lies_in(path, run.folder) and any(lies_in(file, path) for file in replaced)
            require(not inside, f"{source} cannot be both {name} and part of --out; give another --out.")
    require(all(map(callable, callbacks)), "Each of `callbacks` must be a function that takes an epoch's row.")
    count, gpus = config.devices, torch.cuda.device_count()
    require(not config.shard or launched() or count > 1, "--shard needs --devices N, or torchrun.")
    on_gpus = choose_device(config.device, config.engine).type == "cuda"
    require(not on_gpus or count <= gpus, f"--devices {count} needs {count} GPUs; there are {gpus}.")
    if config.tensorboard:
        require_extra("tensorboard", "--tensorboard", "tensorboard")
