"""The one training loop."""

import math
import time
from collections.abc import Callable
from contextlib import nullcontext
from itertools import islice
from random import Random
from typing import Any

import numpy as np
import torch

from sightsmith.classifier.storage import write_model
from sightsmith.console import progress, say
from sightsmith.errors import Interrupted, SightsmithError
from sightsmith.evaluation.metrics import Metrics, new_metrics
from sightsmith.files import write_json
from sightsmith.interrupts import deferred_signals
from sightsmith.training.budget import PhaseLength
from sightsmith.training.checkpoint import restore, save_checkpoint
from sightsmith.training.context import Context
from sightsmith.training.history import record_epoch
from sightsmith.training.loader import Loader
from sightsmith.training.optimization import learning_rate
from sightsmith.training.state import Candidate, Score, State
from sightsmith.training.step import TrainStep

MAX_BAD_STEPS = 20  # in a row; fp16 needs a few to find its loss scale
LOG_STEPS = 50  # between readings of the loss from an accelerator, each of which waits for it


class Trainer:
    def __init__(self, context: Context, state: State, step: TrainStep, loader: Loader, length: PhaseLength) -> None:
        assert context.plan.batching
        self.context, self.state, self.step, self.loader, self.length = context, state, step, loader, length
        self.job, self.group, self.recipe, self.batching = context.job, step.group, step.recipe, context.plan.batching
        self.total_steps = length.opening_guess(state.step)
        self.best: Candidate | None = None
        self.lr, self.bad_steps, self.saved_at = 0.0, 0, time.monotonic()
        self.losses: list[torch.Tensor] = []  # of the steps that have not been counted yet
        self.log_steps = LOG_STEPS if step.decides_on_device else 1
        if state.saved:
            restore(self.job.run, step, state.saved)
            state.saved.clear()  # its tensors are as large as the network's and the optimiser's
            epoch, done = divmod(state.step, steps := self.batching.steps_per_epoch)
            say(f"Resuming at epoch {state.earlier_epochs + epoch + 1}, step {done} of {steps} ({state.step} done).")

    def fit(self) -> Candidate | None:
        """Train to the end of the phase. Returns its best model, if that beats every earlier one."""
        state = self.state
        with deferred_signals() as signals, progress("Training") as show:
            while not state.done:
                stop_signal = self.train_epoch(signals, show)
                if state.step % self.batching.steps_per_epoch == 0 or state.step >= self.total_steps:
                    self.finish_epoch()
                if not self.bad_steps:
                    self.save()
                if stop_signal:
                    if state.best is None:  # stopped before the first validation; leave a model all the same
                        self.write_model()
                    raise Interrupted(stop_signal)
        return self.best

    def train_epoch(self, signals: list[int], show: Callable[[float], None]) -> int:
        """Train to the end of the epoch or of the phase, or until a signal, whose number it returns."""
        state, batching = self.state, self.batching
        epoch, first = divmod(state.step, batching.steps_per_epoch)
        seed = f"{self.job.config.seed} epoch {state.earlier_epochs + epoch}"
        batches = self.loader.training(self.context.data.taught, self.recipe.augmentation, batching, seed, first)
        self.step.train_mode()
        for number in range(first, batching.steps_per_epoch):
            self.lr = learning_rate(self.recipe, state.step, self.total_steps, batching.steps_per_epoch)
            random = Random(f"{seed} step {number} process {self.group.share.rank}")
            self.losses.append(self.step(islice(batches, batching.passes), batching.passes, self.lr, random))
            state.step += 1
            if self.step.average:
                self.step.average.update(state.step)
            stop_signal, save_is_due = self.synchronise(signals)
            last = number + 1 == batching.steps_per_epoch or state.step >= self.total_steps
            if last or stop_signal or save_is_due or len(self.losses) >= self.log_steps:
                self.count_losses()
            show(self.length.share_done(state.step))
            if stop_signal or state.step >= self.total_steps:
                return stop_signal
            if save_is_due and not self.bad_steps and not last:
                self.save()
        return 0

    def synchronise(self, signals: list[int]) -> tuple[int, bool]:
        """Share any signal. Whatever depends on a clock is decided by the main process."""
        due, main = time.monotonic() - self.saved_at >= self.job.config.checkpoint_every, self.group.is_main
        signalled, total_steps, save = self.group.sum(
            len(signals), main * self.length.total_steps(self.state.step), main * due
        )
        self.total_steps = int(total_steps)
        return max(self.group.gather(max(signals, default=0))) if signalled else 0, bool(save)

    def count_losses(self) -> None:
        state, losses, self.losses = self.state, self.losses, []
        for loss in self.group.sum(*torch.stack(losses).tolist()):
            if math.isfinite(loss):
                self.bad_steps = 0
                state.loss_sum += loss / self.group.size
                state.good_steps += 1
            else:
                self.bad_steps += 1
                state.skipped_steps += 1
                if self.bad_steps >= MAX_BAD_STEPS:
                    raise self.diverged(f"{self.bad_steps} steps in a row")

    def finish_epoch(self) -> None:
        state, average = self.state, self.step.average
        if state.step >= self.total_steps and self.bad_steps >= min(3, state.step):
            raise self.diverged(f"the last {self.bad_steps} steps")
        epoch = state.earlier_epochs + math.ceil(state.step / self.batching.steps_per_epoch)
        row: dict[str, Any] = {"epoch": epoch, "step": state.step, "lr": self.lr, "stage": state.phase}
        row["train_loss"] = state.loss_sum / state.good_steps if state.good_steps else None
        row["skipped_steps"] = state.skipped_steps
        self.step.align_buffers()
        for weights, column in [("live", "val"), ("averaged", "averaged")][: 2 if average else 1]:
            with average.in_place() if average and weights == "averaged" else nullcontext():
                score = self.keep_if_best(self.validate(), epoch, weights)
            row |= {f"{column}_top1": score.top1, f"{column}_loss": score.loss, f"{column}_score": score.value}

        since_best = epoch - state.best.epoch if state.best else 0
        state.history.append({**row, "best": since_best == 0, "seconds": self.job.budget.spent})
        state.loss_sum, state.good_steps, state.skipped_steps = 0.0, 0, 0
        state.stopped = self.group.broadcast(self.group.on_main(self.report_epoch))
        state.done = state.stopped or state.step >= self.total_steps
        if not state.done and since_best >= (self.recipe.patience or math.inf):
            say(f"Stopping early: no better score for {since_best} epochs.")
            state.done = True

    def report_epoch(self) -> bool:
        """Record the epoch and call the callbacks. Returns whether one of them stops the run."""
        record_epoch(self.job.run, self.state.history, self.recipe.epochs, self.job.config.tensorboard)
        answers = [callback(dict(self.state.history[-1])) for callback in self.job.inputs.callbacks]
        return any(isinstance(answer, bool | np.bool_) and answer for answer in answers)

    @torch.no_grad()
    def validate(self) -> Metrics:
        """Score every validation picture once, in fp32 as `evaluate` does."""
        network, pictures, labels = self.step.network.eval(), self.context.data.val, self.loader.labels
        metrics, passes = new_metrics(labels), 0
        for batch, targets in self.loader.plain(pictures.in_order(self.group.share)):
            with np.errstate(invalid="ignore"):  # a diverged network is reported from its loss
                metrics.add(labels.task.probabilities(network(batch).cpu().numpy()), targets.cpu().numpy())
            passes += 1
        if self.step.parallel.sharded:  # each pass gathers weights from every process, so all must make as many
            for _ in range(math.ceil(math.ceil(len(pictures) / self.group.size) / self.loader.plain_size) - passes):
                network(torch.zeros(1, 3, *self.context.plan.model.spec.size, device=self.group.device))
        self.step.parallel.release()
        return sum(self.group.gather(metrics), new_metrics(labels))

    def keep_if_best(self, metrics: Metrics, epoch: int, weights: str) -> Score:
        if not math.isfinite(metrics.loss):
            raise self.diverged("the validation pictures")
        score = Score.of(metrics, epoch, weights, self.recipe.balance)
        if score.beats(self.state.best):
            self.state.best, self.best = score, Candidate(score, self.write_model())
            self.group.on_main(lambda: write_json(self.job.run.metrics, validation_record(score, metrics.to_json())))
        return score

    def write_model(self) -> dict[str, torch.Tensor]:
        """The best model so far is always on disk, in case the run is stopped. Returns a copy of its weights."""
        state = self.step.network.lasting(self.step.parallel.whole_state())
        weights = {key: value.to("cpu", copy=True) for key, value in state.items()}
        self.group.on_main(lambda: write_model(self.job.run.folder, self.context.plan.model, weights))
        return weights

    def save(self) -> None:
        self.state.seconds = self.job.budget.spent
        save_checkpoint(self.job.run, self.step, self.state)
        self.saved_at = time.monotonic()

    def diverged(self, where: str) -> SightsmithError:
        return SightsmithError(
            f"The loss was NaN or infinite for {where} at step {self.state.step}, so training stopped and kept what "
            "was saved before; start a new run with a lower --lr or --precision fp32."
        )


class RefitTrainer(Trainer):
    """Trains on the validation pictures too, so it validates nothing. If it is stopped, the saved model stands."""

    def finish_epoch(self) -> None:
        self.state.done = self.state.step >= self.total_steps

    def save(self) -> None:
        pass


def validation_record(score: Score, metrics: dict[str, Any]) -> dict[str, Any]:
    """The start of metrics.json."""
    return {"split": "val", "epoch": score.epoch, "weights": score.weights, **metrics}
