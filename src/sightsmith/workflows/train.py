"""`sightsmith train`, from start to finish."""

import time
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from sightsmith.classifier.classifier import Classifier
from sightsmith.console import say
from sightsmith.data.finding import check_outside
from sightsmith.data.reader import Reader
from sightsmith.engines.hardware import choose_device
from sightsmith.engines.program import Features, Program
from sightsmith.engines.runner import Compute
from sightsmith.errors import SightsmithError, require, require_extra
from sightsmith.files import PathLike, make_folder, write_json
from sightsmith.training.checkpoint import Position
from sightsmith.training.features import Extractor
from sightsmith.training.plan import Plan
from sightsmith.training.run import Run
from sightsmith.training.team import Team, join_team, launched
from sightsmith.workflows.budget import Budget, forward_seconds
from sightsmith.workflows.finishing import Finish
from sightsmith.workflows.head import fit_head, make_extractor
from sightsmith.workflows.launch import launch
from sightsmith.workflows.loops import Loops, plan_stages
from sightsmith.workflows.options import Options
from sightsmith.workflows.planning import Preparation, prepare_again, prepare_new


def train(data: PathLike, out: PathLike, *, started: float | None = None, **options: Any) -> Classifier:
    """Train a classifier on `data`, save it as the run `out`, and return it.

    The keywords are the command's flags: `model`, `weights`, `recipe`, `size`, `epochs`, `time`, `resume` and the
    other fields of `Options`. `time` counts from now, or from `started` on the monotonic clock.
    """
    started = time.monotonic() if started is None else started
    data, run, asked = Path(data).expanduser(), Run(Path(out).expanduser()), Options.parse(options)
    if asked.resume and run.plan.exists():
        asked = asked.continuing(Plan.read(run.plan).options, [name for name in options if options[name] is not None])
    device = choose_device(asked.device, asked.engine)
    asked.compute(device)
    _check_request(data, run, asked)
    if asked.devices > 1 and not launched():
        launch(data, run.folder, asked, device, started)
    else:
        with join_team(device) as team, ExitStack() as claim:
            device = team.device
            team.lead(lambda: claim.enter_context(run.claimed()))
            Sitting(data, run, asked, team, started).work()
    return Classifier.read(run.folder, Compute(device, asked.engine))


def _check_request(data: Path, run: Run, options: Options) -> None:
    require(data.exists(), f"There is no folder or table {data}; check the path.")
    check_outside(run.folder, data, *([Path(options.val).expanduser()] if options.val else []))
    source = options.weights_run
    require(
        source is None or source.resolve() != run.folder.resolve(),
        f"{run.folder} cannot be both --weights and --out; give another --out.",
    )
    require(not options.shard or launched() or options.devices > 1, "--shard needs --devices N, or torchrun.")
    if options.tensorboard:
        require_extra("tensorboard", "--tensorboard", "tensorboard")


class Sitting:
    """One stretch of work on a run: all of it, or from a resumption to the next stop."""

    def __init__(self, data: Path, run: Run, options: Options, team: Team, started: float) -> None:
        self.data, self.run, self.options, self.team, self.started = data, run, options, team, started
        self.position: Position | None = Position()  # None is to be read from the checkpoint
        self.budget = Budget(options.budget, started) if options.budget else None
        self.extractor: Extractor | None = None
        self.compute = options.compute(team.device)

    def work(self) -> None:
        prepared = self.team.lead(self.prepare)
        shared = self.team.broadcast(prepared and (prepared.plan, prepared.data, self.position))
        if shared is None:
            return
        plan, data, self.position = shared
        if prepared is None:
            reader = Reader(plan.model.preprocessing, self.options.reading)
            prepared = Preparation(plan, data, reader, plan.model.build())
        if plan.recipe:
            self.extractor = None  # the network is about to change
            try:
                Loops(prepared, self.run, self.options, self.team, self.started).fit(self.position)
            except torch.OutOfMemoryError:
                raise SightsmithError(
                    "The device ran out of memory; use a smaller --batch-size, --checkpoint-activations or --shard."
                ) from None
        self.cross_validate()
        # Scores are taken as `evaluate` takes them, whatever the precision of training.
        compute = replace(self.compute, precision="fp32" if self.options.precision == "fp32" else "auto")
        self.team.lead(lambda: Finish(prepared, self.run, self.options, compute).work(self.extractor))

    def prepare(self) -> Preparation | None:
        """Everything before the loop. None if the run is finished already."""
        run, options = self.run, self.options
        earlier = Plan.read(run.plan) if options.resume and run.plan.exists() else None
        if earlier and earlier.finished:
            say(f"{run.folder} is finished; there is nothing to resume.")
            return None
        require(
            earlier or options.overwrite or run.is_vacant(),
            f"{run.folder} holds a run; give another --out, --resume to continue it, or --overwrite to replace it.",
        )
        if earlier and run.checkpoint.exists():
            prepared, self.position = prepare_again(self.data, options, earlier, self.team), None
        else:
            prepared = prepare_new(self.data, options, self.team, self.budget)
        require(
            earlier is None or earlier.data == prepared.data.fingerprints,
            f"The pictures in {self.data} have changed since {run.folder} began, so it is left as it was; "
            f"restore them, or start a new run with --weights {run.folder}.",
        )
        _announce(prepared.plan)
        if self.position is None:
            return prepared
        if options.resume:
            say("Resuming at epoch 1, step 0: there is no checkpoint yet.")
        return self.begin(prepared, self.position, afresh=earlier is None)

    def begin(self, prepared: Preparation, position: Position, afresh: bool) -> Preparation:
        run, data, card = self.run, prepared.data, prepared.plan.model
        extractor = self.extractor = make_extractor(prepared, self.compute) if card.taps else None
        if self.budget and not self.options.shard:  # a network that needs sharding cannot be timed on one device
            pictures = len(data.train) + len(data.val) + len(data.test or ())
            if extractor:
                needed = extractor.seconds_needed(data.train, pictures)
            else:
                program = Program(Features(prepared.network), card.spec, card.preprocessing)
                needed = pictures * forward_seconds(program, self.compute) / self.team.size
            self.budget.check_pass(needed, card.name)
        if afresh:
            run.clear()
        prepared.plan.write(run.plan)
        write_json(run.split, prepared.data.split_record())
        if extractor:
            prepared = fit_head(prepared, extractor, run, position)
            if self.budget and prepared.plan.tune == "staged":
                prepared = replace(prepared, plan=plan_stages(prepared, self.compute, self.budget))
                position.stage = "last" if prepared.plan.staging else "all"
            prepared.plan.write(run.plan)
        return prepared

    def cross_validate(self) -> None:
        """Each fold is an ordinary run, so it resumes like one."""
        folds = self.options.folds if self.options.fold is None else None
        for number in range(folds or 0):
            say(f"Fold {number + 1} of {folds}:")
            run = self.run.fold(number)
            self.team.lead(partial(make_folder, run.folder))
            options = replace(self.options, fold=number, resume=run.plan.exists(), overwrite=False)
            Sitting(self.data, run, self.team.broadcast(options), self.team, time.monotonic()).work()


def _announce(plan: Plan) -> None:
    height, width = plan.model.spec.size
    source = f"from {plan.weights}" if plan.weights else "from scratch"
    say(f"{plan.model.name} at {height}x{width}, {source}, on {plan.device} in {plan.execution.precision}.")
    if plan.recipe and (batching := plan.batching):
        wanted = plan.recipe.total_batch
        cut = (
            f" (the recipe's {wanted:,} does not suit this data)" if wanted not in (None, batching.total_batch) else ""
        )
        say(f"{batching.steps_per_epoch:,} steps an epoch, of {batching.total_batch:,} pictures each{cut}.")
