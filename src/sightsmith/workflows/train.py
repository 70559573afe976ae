"""`sightsmith train`, from start to finish."""

import time
from contextlib import ExitStack
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from sightsmith.classifier.classifier import Classifier
from sightsmith.classifier.hardware import choose_device
from sightsmith.classifier.loading import run_folder
from sightsmith.classifier.storage import read_model
from sightsmith.console import say
from sightsmith.data.finding import check_outside
from sightsmith.data.reader import Reader
from sightsmith.errors import SightsmithError, require
from sightsmith.evaluation.scoring import score
from sightsmith.files import PathLike, read_json, write_json
from sightsmith.networks.network import Network
from sightsmith.training.checkpoint import Position, load_checkpoint
from sightsmith.training.feed import Feed
from sightsmith.training.learner import Learner
from sightsmith.training.loop import Loop
from sightsmith.training.pace import Pace
from sightsmith.training.plan import Plan
from sightsmith.training.run import Run
from sightsmith.training.team import Team, join_team, launched
from sightsmith.workflows.head import fit_head
from sightsmith.workflows.launch import launch
from sightsmith.workflows.options import Options
from sightsmith.workflows.planning import Preparation, prepare_again, prepare_new
from sightsmith.workflows.training_data import TrainingData

_SCORING_COST = 0.35  # of scoring a picture, as a share of training on one


def train(data: PathLike, out: PathLike, **options: Any) -> Classifier:
    """Train a classifier on `data`, save it as the run `out`, and return it.

    The keywords are the command's flags: `model`, `weights`, `recipe`, `size`, `epochs`, `time`, `resume` and the
    other fields of `Options`.
    """
    started = time.monotonic()
    data, run, asked = Path(data).expanduser(), Run(Path(out).expanduser()), Options.parse(options)
    if asked.resume and run.plan.exists():
        asked = asked.continuing(Plan.read(run.plan).options, [name for name in options if options[name] is not None])
    device = choose_device(asked.device)
    _check_request(data, run, asked)
    if asked.devices > 1 and not launched():
        launch(data, run.folder, asked, device)
    else:
        with join_team(device) as team, ExitStack() as claim:
            device = team.device
            team.lead(lambda: claim.enter_context(run.claimed()))
            Sitting(data, run, asked, team, started).work()
    return Classifier(*read_model(run.folder), device)


def _check_request(data: Path, run: Run, options: Options) -> None:
    require(data.exists(), f"There is no folder {data}; check the path.")
    check_outside(run.folder, data, *([Path(options.val).expanduser()] if options.val else []))
    source = run_folder(options.weights)
    require(
        source is None or source.resolve() != run.folder.resolve(),
        f"{run.folder} cannot be both --weights and --out; give another --out.",
    )
    require(not options.shard or launched() or options.devices > 1, "--shard needs --devices N, or torchrun.")
    require(
        not options.tensorboard or find_spec("tensorboard"),
        '--tensorboard needs an extra: pip install ".[tensorboard]" in the sightsmith clone.',
    )


class Sitting:
    """One stretch of work on a run: all of it, or from a resumption to the next stop."""

    def __init__(self, data: Path, run: Run, options: Options, team: Team, started: float) -> None:
        self.data, self.run, self.options, self.team, self.started = data, run, options, team, started
        self.position: Position | None = Position()  # None is to be read from the checkpoint

    def work(self) -> None:
        prepared = self.team.lead(self.prepare)
        shared = self.team.broadcast(prepared and (prepared.plan, prepared.data, self.position))
        if shared is None:
            return
        plan, data, self.position = shared
        if plan.recipe:
            network = prepared.network if prepared else plan.model.build()
            reader = prepared.reader if prepared else Reader(plan.model.preprocessing, self.options.reading)
            try:
                self.loop(plan, data, network, reader).fit()
            except torch.OutOfMemoryError:
                raise SightsmithError(
                    "The device ran out of memory; use a smaller --batch-size, --checkpoint-activations or --shard."
                ) from None
        self.team.lead(lambda: self.finish(plan, data))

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
            prepared = prepare_new(self.data, options, self.team)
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
        if earlier is None:
            run.clear()
        prepared.plan.write(run.plan)
        write_json(run.split, prepared.data.split_record())
        return fit_head(prepared, run, self.team.device, self.position) if prepared.plan.model.taps else prepared

    def loop(self, plan: Plan, data: TrainingData, network: Network, reader: Reader) -> Loop:
        recipe, batching, options = plan.recipe, plan.batching, self.options
        assert recipe and batching
        execution = replace(
            plan.execution, compile=options.compile, checkpoint_activations=options.checkpoint_activations
        )
        counts = data.train.counts()
        learner = Learner(network, recipe, execution, [counts[name] for name in data.classes], self.team)
        position = self.position
        if position is None:
            position = load_checkpoint(self.run, learner)
            epoch, step = divmod(position.step, batching.steps_per_epoch)
            say(f"Resuming at epoch {epoch + 1}, step {step} of {batching.steps_per_epoch} ({position.step} done).")
        scored = len(data.val) * (2 if recipe.average_decay else 1) + len(data.test or ()) * self.team.size
        pace = Pace(
            recipe.epochs and recipe.epochs * batching.steps_per_epoch,
            plan.seconds,
            self.started - position.seconds,
            closing_steps=_SCORING_COST * scored / batching.total_batch,
        )
        return Loop(
            run=self.run,
            plan=plan,
            batching=batching,
            learner=learner,
            feed=Feed(reader, data.classes, self.team.device, self.team.share, options.batch_size),
            train=data.train,
            val=data.val,
            pace=pace,
            position=position,
            checkpoint_seconds=options.checkpoint_every,
            tensorboard=options.tensorboard,
        )

    def finish(self, plan: Plan, data: TrainingData) -> None:
        metrics = read_json(self.run.metrics) | data.left_out
        if data.test:
            model = Classifier(*read_model(self.run.folder), self.team.device)
            metrics["test"] = score(model, data.test, self.options.reading)
        write_json(self.run.metrics, metrics)
        replace(plan, finished=True).write(self.run.plan)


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
