"""The one training loop."""

import math
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import islice
from random import Random
from typing import Any

from sightsmith.classifier.storage import write_model
from sightsmith.console import progress, say
from sightsmith.data.pictures import Pictures
from sightsmith.errors import Interrupted, SightsmithError
from sightsmith.evaluation.multi_label import AnyTally
from sightsmith.files import write_json
from sightsmith.training.checkpoint import Position, save_checkpoint
from sightsmith.training.feed import Feed
from sightsmith.training.interrupts import deferred_signals
from sightsmith.training.journal import record_epoch
from sightsmith.training.learner import Learner
from sightsmith.training.optimization import learning_rate
from sightsmith.training.pace import Pace
from sightsmith.training.plan import Plan
from sightsmith.training.recipe import Batching
from sightsmith.training.run import Run
from sightsmith.training.validation import validate

MAX_BAD_STEPS = 20  # in a row; fp16 needs a few to find its loss scale


def standing(tally: AnyTally, epoch: int, weights: str, balanced: bool) -> dict[str, Any]:
    return {"merit": tally.merit(balanced), "top1": tally.top1, "loss": tally.loss, "epoch": epoch, "weights": weights}


def write_metrics(run: Run, tally: AnyTally, best: dict[str, Any]) -> None:
    write_json(run.metrics, {"split": "val", "epoch": best["epoch"], "weights": best["weights"], **tally.metrics()})


@dataclass(kw_only=True)
class Loop:
    run: Run
    plan: Plan
    batching: Batching
    learner: Learner
    feed: Feed
    train: Pictures
    val: Pictures
    pace: Pace
    position: Position
    checkpoint_seconds: float
    tensorboard: bool

    def __post_init__(self) -> None:
        self.team, self.recipe = self.learner.team, self.learner.recipe
        self.total_steps = self.pace.opening_guess(self.position.step)
        self.saved_at = time.monotonic()
        self.bad_steps = 0
        self.lr = 0.0

    def fit(self) -> None:
        start = self.pace.share_done(self.position.step)
        with deferred_signals() as signals, progress("Training", start) as show:
            while not self.position.done:
                stop = self.train_epoch(signals, show)
                if self.position.step % self.batching.steps_per_epoch == 0 or self.position.step >= self.total_steps:
                    self.finish_epoch()
                if not self.bad_steps:
                    self.save()
                if stop:
                    self.deliver_something()
                    raise Interrupted(stop)

    def train_epoch(self, signals: list[int], show: Callable[[float], None]) -> int:
        """To the end of the epoch or of the run, or until a signal, whose number it returns."""
        position, batching = self.position, self.batching
        epoch, first = divmod(position.step, batching.steps_per_epoch)
        seed = f"{self.plan.seed} epoch {position.earlier_epochs + epoch}"
        batches = self.feed.training(self.train, self.recipe.augmentation, batching, seed, first)
        self.learner.train_mode()
        for step in range(first, batching.steps_per_epoch):
            self.lr = learning_rate(self.recipe, position.step, self.total_steps, batching.steps_per_epoch)
            random = Random(f"{seed} step {step} process {self.team.share.rank}")
            loss = self.learner.step(islice(batches, batching.passes), batching.passes, self.lr, random)
            position.step += 1
            stop, save_is_due = self.confer(loss, signals)
            show(self.pace.share_done(position.step))
            if stop or position.step >= self.total_steps:
                return stop
            if save_is_due and not self.bad_steps and step + 1 < batching.steps_per_epoch:
                self.save()
        return 0

    def confer(self, loss: float, signals: list[int]) -> tuple[int, bool]:
        """Pool the step's loss and any signal, and take the leader's word for whatever a clock decides."""
        position, leads = self.position, self.team.leads
        due = time.monotonic() - self.saved_at >= self.checkpoint_seconds
        loss, signalled, total_steps, save = self.team.total(
            loss, len(signals), leads * self.pace.total_steps(position.step), leads * due
        )
        self.total_steps = int(total_steps)
        if math.isfinite(loss):
            self.bad_steps = 0
            position.loss_sum += loss / self.team.size
            position.good_steps += 1
            if self.learner.average:
                self.learner.average.update(position.step)
        else:
            self.bad_steps += 1
            position.skipped_steps += 1
            if self.bad_steps >= MAX_BAD_STEPS:
                raise self.diverged(f"{self.bad_steps} steps in a row")
        return max(self.team.gather(max(signals, default=0))) if signalled else 0, bool(save)

    def finish_epoch(self) -> None:
        position = self.position
        if position.step >= self.total_steps and self.bad_steps >= min(3, position.step):
            raise self.diverged(f"the last {self.bad_steps} steps")
        epoch = position.earlier_epochs + math.ceil(position.step / self.batching.steps_per_epoch)
        row: dict[str, Any] = {"epoch": epoch, "step": position.step, "lr": self.lr, "stage": position.stage}
        row |= {
            "train_loss": position.loss_sum / max(position.good_steps, 1),
            "skipped_steps": position.skipped_steps,
        }
        self.learner.align_buffers()
        average = self.learner.average
        for weights, column in [("live", "val"), ("averaged", "averaged")][: 2 if average else 1]:
            with average.in_place() if average and weights == "averaged" else nullcontext():
                tally = self.judge(epoch, weights)
            row |= {f"{column}_top1": tally.top1, f"{column}_loss": tally.loss}
            row[f"{column}_score"] = tally.merit(self.recipe.balance)

        since_best = epoch - (position.best or row)["epoch"]
        position.history.append({**row, "best": since_best == 0, "seconds": self.pace.seconds()})
        self.team.lead(lambda: record_epoch(self.run, position.history, self.recipe.epochs, self.tensorboard))
        position.loss_sum, position.good_steps, position.skipped_steps = 0.0, 0, 0
        position.done = position.step >= self.total_steps
        if not position.done and since_best >= (self.recipe.patience or math.inf):
            say(f"Stopping early: no better score for {since_best} epochs.")
            position.done = True

    def judge(self, epoch: int, weights: str) -> AnyTally:
        """Validate the weights that the network holds, and deliver them if they are the best so far."""
        tally, best = validate(self.learner, self.feed, self.val), self.position.best
        if not math.isfinite(tally.loss):
            raise self.diverged("the validation pictures")
        new_best = standing(tally, epoch, weights, self.recipe.balance)
        if best is None or (new_best["merit"], -tally.loss) > (best.get("merit", best["top1"]), -best["loss"]):
            self.position.best = new_best
            self.deliver()
            self.team.lead(lambda: write_metrics(self.run, tally, new_best))
        return tally

    def deliver(self) -> None:
        state = self.learner.scaled.whole_state()
        self.team.lead(lambda: write_model(self.run.folder, self.plan.model, state))

    def deliver_something(self) -> None:
        """Stopped before the first validation, the weights as they are make the best model so far."""
        if self.position.best is None:
            self.deliver()

    def save(self) -> None:
        self.position.seconds = self.pace.seconds()
        save_checkpoint(self.run, self.learner, self.position)
        self.saved_at = time.monotonic()

    def diverged(self, where: str) -> SightsmithError:
        return SightsmithError(
            f"The loss was NaN or infinite for {where} at step {self.position.step}, so training stopped and left "
            f"{self.run.folder} as it last was good; start a new run with a lower --lr or --precision fp32."
        )
