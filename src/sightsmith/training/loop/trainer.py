"""The one training loop."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import islice
from random import Random
from typing import Any

import numpy as np
import torch

from sightsmith.datasets.examples import group_of
from sightsmith.datasets.training_data import TrainingData
from sightsmith.model.torch_model import write_model
from sightsmith.runs.folder import RunDir
from sightsmith.support.console import say, show_progress
from sightsmith.support.errors import Interrupted, SightsmithError
from sightsmith.support.files import write_json
from sightsmith.support.formatting import duration_text
from sightsmith.support.interrupts import deferred_signals
from sightsmith.support.intervals import is_clear_gain
from sightsmith.tasks.metrics.base import Metrics
from sightsmith.training.budget import TrainingLength
from sightsmith.training.candidate import Candidate, Validation
from sightsmith.training.config import Callback, RunOptions
from sightsmith.training.loop import progressive_resizing
from sightsmith.training.loop.checkpoint import restore, save_checkpoint
from sightsmith.training.loop.loader import Loader
from sightsmith.training.loop.optimizers import learning_rate
from sightsmith.training.loop.state import State
from sightsmith.training.loop.step import TrainStep
from sightsmith.training.plan import Plan

MAX_BAD_STEPS = 20  # in a row; fp16 needs a few to find its loss scale
LOG_STEPS = 50  # between readings of the loss from an accelerator, each of which waits for it


@dataclass
class Trainer:
    step: TrainStep
    loader: Loader
    length: TrainingLength
    state: State
    plan: Plan
    data: TrainingData
    run: RunDir
    options: RunOptions
    callbacks: Sequence[Callback]
    head_losses: list[float | None] | None  # as in `Tuning`

    def __post_init__(self) -> None:
        step, state = self.step, self.state
        assert self.plan.batching
        self.group, self.recipe, self.batching = step.group, step.recipe, self.plan.batching
        self.total_steps = self.length.initial_total_steps(state.step)
        self.best: Candidate | None = None
        self.lr, self.bad_steps, self.saved_at = 0.0, 0, time.monotonic()
        self.losses: list[torch.Tensor] = []  # of the steps that have not been counted yet
        self.log_steps = LOG_STEPS if step.decides_on_device else 1
        if state.saved:
            restore(self.run, step, state.saved)
            state.saved.clear()  # its tensors are as large as the network's and the optimiser's
            if state.timed:
                self.length.resume(*state.timed)
                self.total_steps = max(state.step + 1, self.group.broadcast(self.length.total_steps(state.step)))
            epoch, steps = len(state.history) + 1, self.batching.steps_per_epoch
            say(f"Resuming at epoch {epoch}, step {state.step % steps} of {steps} ({state.step} done).")

    def fit(self) -> Candidate | None:
        """Train to the end of the run. Returns its best model, if that beats every earlier one."""
        state = self.state
        with deferred_signals() as signals, show_progress("Training") as show:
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
        """Train to the end of the epoch or of the run, or until a signal, whose number it returns."""
        state, batching = self.state, self.batching
        epoch, first = len(state.history), state.step % batching.steps_per_epoch
        seed = f"{self.plan.seed} epoch {epoch}"
        batches = self.loader.training_batches(self.data.taught, self.recipe.augmentation, batching, seed, first, epoch)
        self.step.train_mode()
        for number in range(first, batching.steps_per_epoch):
            self.lr = learning_rate(self.recipe, state.step, self.total_steps, batching.steps_per_epoch)
            self.step.picture_scale = (
                progressive_resizing.scale_at(state.step / self.total_steps) if self.recipe.grow else 1.0
            )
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
        due, main = time.monotonic() - self.saved_at >= self.options.checkpoint_every, self.group.is_main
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
        epoch = len(state.history) + 1
        row: dict[str, Any] = {"epoch": epoch, "step": state.step, "lr": self.lr}
        row["train_loss"] = state.loss_sum / state.good_steps if state.good_steps else None
        row["skipped_steps"] = state.skipped_steps
        self.step.align_buffers()
        for weights, column in [("live", "val"), ("averaged", "averaged")][: 2 if average else 1]:
            with average.swapped_in() if average and weights == "averaged" else nullcontext():
                score = self.keep_if_best(*self.validate(), epoch, weights)
            row |= {f"{column}_top1": score.top1, f"{column}_loss": score.loss, f"{column}_score": score.score}

        since_best = epoch - state.best.epoch if state.best else 0
        state.history.append({**row, "best": since_best == 0, "seconds": self.length.budget.spent})
        state.loss_sum, state.good_steps, state.skipped_steps = 0.0, 0, 0
        state.done = self.group.broadcast(self.group.on_main(self.report_epoch)) or state.step >= self.total_steps
        if not state.done and since_best >= (self.recipe.patience or math.inf):
            say(f"Stopping early: no better score for {since_best} epochs.")
            state.done = True

    def report_epoch(self) -> bool:
        """Record the epoch and call the callbacks. Returns whether one of them stops the run."""
        _record_epoch(
            self.run,
            self.state.history,
            self.recipe.epochs,
            self.options.tensorboard,
            self.plan.model.task.telling.words.validation_pattern,
        )
        answers = [callback(dict(self.state.history[-1])) for callback in self.callbacks]
        return any(isinstance(answer, bool | np.bool_) and answer for answer in answers)

    @torch.no_grad()
    def validate(self) -> tuple[Metrics, bool]:
        """Score every validation picture once, in fp32 as `evaluate` does. Also says whether the head is beaten."""
        network, pictures, labels = self.step.network.eval(), self.data.val, self.loader.encoder
        metrics, passes, kept = labels.metrics(), 0, []
        for batch, targets in self.loader.evaluation_batches(pictures.in_order(self.group.share)):
            logits = network(batch).cpu().numpy()
            with np.errstate(invalid="ignore"):  # a diverged network is reported from its loss
                metrics.add(labels.task.deciding.outputs(logits), targets.numpy())
            kept += [(logits, targets.numpy())] * bool(self.head_losses)
            passes += 1
        if self.step.parallel.sharded:  # each pass gathers weights from every process, so all must make as many
            for _ in range(
                math.ceil(math.ceil(len(pictures) / self.group.size) / self.loader.evaluation_batch_size) - passes
            ):
                network(torch.zeros(1, 3, *self.plan.model.spec.size, device=self.group.device))
        self.step.parallel.reshard()
        whole = map(np.concatenate, zip(*kept, strict=True))
        sound = not self.head_losses or self.beats_head(
            labels.task.training.calibrated_losses(*whole)
        )  # of one process only
        return sum(self.group.gather(metrics), labels.metrics()), sound

    def beats_head(self, losses: np.ndarray) -> bool:
        """By a paired test, since the best of many epochs can score higher by chance."""
        gains = np.array(self.head_losses, float) - losses
        groups = np.array([group_of(example) for example in self.data.val.in_order()])
        return is_clear_gain(gains[known := np.isfinite(gains)], groups[known])

    def keep_if_best(self, metrics: Metrics, sound: bool, epoch: int, weights: str) -> Validation:
        if not math.isfinite(metrics.loss):
            raise self.diverged("the validation pictures")
        score = Validation.of(metrics, epoch, weights, self.recipe.balance)
        if sound and score.beats(self.state.best):
            self.state.best, self.best = score, Candidate(self.write_model(), score)
            self.group.on_main(lambda: score.write(metrics, self.loader.encoder.task, self.run))
        return score

    def write_model(self) -> dict[str, torch.Tensor]:
        """The best model so far is always on disk, in case the run is stopped. Returns a copy of its weights."""
        state = self.step.network.final_state_dict(self.step.parallel.full_state_dict())
        weights = {key: value.to("cpu", copy=True) for key, value in state.items()}
        self.group.on_main(lambda: write_model(self.run.folder, self.plan.model, weights))
        return weights

    def save(self) -> None:
        self.state.seconds, self.state.timed = self.length.budget.spent, self.length.timing()
        save_checkpoint(self.run, self.step, self.state)
        self.saved_at = time.monotonic()

    def diverged(self, where: str) -> SightsmithError:
        return SightsmithError(
            f"The loss was NaN or infinite for {where} at step {self.state.step}, so training stopped and kept what "
            "was saved before; start a new run with a lower --lr or --precision fp32."
        )


def _record_epoch(
    run: RunDir, history: list[dict[str, Any]], epochs: int | None, tensorboard: bool, merit: str
) -> None:
    """A line on the terminal, history.json, and TensorBoard if asked."""
    row = history[-1]
    parts = [
        f"Epoch {row['epoch']}" + (f"/{epochs}" if epochs else ""),
        "no step had a finite loss" if row["train_loss"] is None else f"loss {row['train_loss']:.3f}",
        f"validation {merit.format(row['val_score'])}",
        f"averaged {merit.format(row['averaged_score'])}" if "averaged_top1" in row else "",
        f"{row['skipped_steps']} steps skipped as not finite" if row["skipped_steps"] else "",
        duration_text(row["seconds"]),
        "best" if row["best"] else "",
    ]
    say("  ".join(filter(None, parts)))
    write_json(run.history, history)
    if tensorboard:
        from torch.utils.tensorboard import SummaryWriter

        # Purging drops what a killed run logged beyond its checkpoint.
        with SummaryWriter(run.tensorboard, purge_step=row["step"]) as writer:
            for name in row.keys() - {"step", "best"}:
                if row[name] is not None:
                    writer.add_scalar(name, row[name], row["step"])
