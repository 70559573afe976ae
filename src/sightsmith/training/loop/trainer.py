"""The training loop: steps, epochs, checkpoints, and the reasons to stop.

Every process of a distributed run goes through the same loop. Their clocks differ and a signal may reach only one of
them, so after each step they agree on the length of the run, on whether to save, and on whether to stop.

A "bad" step is one whose gradient was not finite. `TrainStep` skips it, and gives NaN as its loss.
"""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from random import Random
from typing import Any, NamedTuple

import torch

from sightsmith.datasets.training_data import TrainingData
from sightsmith.runs.folder import RunDir
from sightsmith.support.console import say, show_progress
from sightsmith.support.errors import Interrupted, SightsmithError
from sightsmith.support.interrupts import deferred_signals
from sightsmith.training.budget import TrainingLength
from sightsmith.training.candidate import Candidate, Validation
from sightsmith.training.config import Callback, RunOptions
from sightsmith.training.loop import progressive_resizing
from sightsmith.training.loop.checkpoint import restore_step, save_checkpoint
from sightsmith.training.loop.epoch_report import EpochReporter
from sightsmith.training.loop.loader import Batch, Loader
from sightsmith.training.loop.optimizers import learning_rate
from sightsmith.training.loop.selection import ModelSelector
from sightsmith.training.loop.state import State
from sightsmith.training.loop.step import TrainStep
from sightsmith.training.plan import Plan

_MAX_BAD_STEPS = 20  # This many bad steps in a row stop the run. fp16 needs a few to find its loss scale.
_MAX_FINAL_BAD_STEPS = 3  # A run that ends with this many bad steps has diverged too.
_GPU_READING_INTERVAL = 50  # Reading a loss waits for the GPU, so the losses of this many steps are read together.


class _Agreement(NamedTuple):
    """What all the processes do after a step."""

    stop_signal: int  # the number of a signal that one of them has received, or 0
    checkpoint_is_due: bool


@dataclass
class Trainer:
    """Trains a network to the end of a run, from its start or from the checkpoint that `state` was read from."""

    step: TrainStep
    loader: Loader
    length: TrainingLength
    state: State
    plan: Plan
    data: TrainingData
    run: RunDir
    options: RunOptions
    callbacks: Sequence[Callback]
    head_losses: list[float | None] | None  # A head on the frozen network had these, and an epoch must beat them.

    def __post_init__(self) -> None:
        assert self.plan.batching
        self.batching = self.plan.batching
        self.group = self.step.group
        self.recipe = self.step.recipe
        self.selector = ModelSelector(
            self.step, self.loader, self.data.val, self.plan.model, self.run, self.state, self.head_losses
        )
        self.reporter = EpochReporter(
            self.run, self.plan.model.task, self.recipe.epochs, self.options.tensorboard, self.callbacks
        )

        self._total_steps = self.length.initial_total_steps(self.state.step)  # A time budget keeps changing this.
        self._lr = 0.0
        self._bad_steps_in_a_row = 0
        self._unread_losses: list[torch.Tensor] = []  # These are still on the device.
        self._reading_interval = _GPU_READING_INTERVAL if self.step.decides_on_device else 1
        self._last_saved = time.monotonic()
        if self.state.saved:
            self._resume()

    def fit(self) -> Candidate | None:
        """Train to the end of the run. Return the best weights, or None if no epoch beat the run's earlier best."""
        with deferred_signals() as signals, show_progress("Training") as show_share_done:
            while not self.state.done:
                stop_signal = self._train_epoch(signals, show_share_done)
                if self._epoch_is_over:
                    self._finish_epoch()
                self._save_checkpoint()
                if stop_signal:
                    if self.state.best is None:  # Nothing has been validated yet, but the run should leave a model.
                        self.selector.save_weights()
                    raise Interrupted(stop_signal)
        return self.selector.best

    def _train_epoch(self, signals: list[int], show_share_done: Callable[[float], None]) -> int:
        """Take steps until the epoch is over or a signal comes. Return that signal's number, or 0."""
        epoch = len(self.state.history)
        first_step = self.state.step % self.batching.steps_per_epoch  # It is above 0 on resuming within an epoch.
        seed = f"{self.plan.seed} epoch {epoch}"
        batches = self.loader.training_batches(
            self.data.epoch_pictures, self.recipe.augmentation, self.batching, seed, first_step, epoch
        )

        self.step.train_mode()
        for number in range(first_step, self.batching.steps_per_epoch):
            self._take_step(batches, Random(f"{seed} step {number} process {self.group.share.rank}"))
            stop_signal, checkpoint_is_due = self._agree_with_other_processes(signals)
            is_last_step = self._epoch_is_over or stop_signal != 0
            if is_last_step or checkpoint_is_due or len(self._unread_losses) >= self._reading_interval:
                self._read_losses()
            show_share_done(self.length.share_done(self.state.step))
            if is_last_step:
                break
            if checkpoint_is_due:
                self._save_checkpoint()
        return stop_signal

    @property
    def _is_at_end(self) -> bool:
        """Whether the run has taken all its steps."""
        return self.state.step >= self._total_steps

    @property
    def _epoch_is_over(self) -> bool:
        """Whether the latest step was its epoch's last. The end of the run cuts an epoch short."""
        return self.state.step % self.batching.steps_per_epoch == 0 or self._is_at_end

    def _take_step(self, batches: Iterator[Batch], random: Random) -> None:
        """Update the weights once, at the learning rate and the picture size that the schedules give."""
        state = self.state
        self._lr = learning_rate(self.recipe, state.step, self._total_steps, self.batching.steps_per_epoch)
        if self.recipe.grow:
            self.step.picture_scale = progressive_resizing.scale_at(state.step / self._total_steps)

        passes = self.batching.passes
        loss = self.step(islice(batches, passes), passes, self._lr, random)
        self._unread_losses.append(loss)
        state.step += 1
        if self.step.average:
            self.step.average.update(state.step)

    def _agree_with_other_processes(self, signals: list[int]) -> _Agreement:
        """Share any signal, and take from the main process all that depends on a clock, including the total steps."""
        checkpoint_is_due = time.monotonic() - self._last_saved >= self.options.checkpoint_every
        total_steps = self.length.total_steps(self.state.step)
        if not self.group.is_main:  # The others add zeros, so that one sum carries the main process's values too.
            checkpoint_is_due = False
            total_steps = 0
        signal_count, main_total_steps, main_is_due = self.group.sum(len(signals), total_steps, checkpoint_is_due)
        self._total_steps = int(main_total_steps)

        stop_signal = 0
        if signal_count:
            stop_signal = max(self.group.gather(max(signals, default=0)))
        return _Agreement(stop_signal, bool(main_is_due))

    def _read_losses(self) -> None:
        """Fetch the latest steps' losses from the device and add them up. Stop the run after too many bad steps."""
        losses = torch.stack(self._unread_losses).tolist()
        self._unread_losses = []
        for loss_over_processes in self.group.sum(*losses):
            if math.isfinite(loss_over_processes):
                self._bad_steps_in_a_row = 0
                self.state.loss_sum += loss_over_processes / self.group.size
                self.state.good_steps += 1
            else:
                self._bad_steps_in_a_row += 1
                self.state.skipped_steps += 1
                if self._bad_steps_in_a_row >= _MAX_BAD_STEPS:
                    raise self._divergence_error(f"{self._bad_steps_in_a_row} steps in a row")

    def _finish_epoch(self) -> None:
        """Validate the epoch, add its row to the history, report it, and decide whether the run is done."""
        state = self.state
        self._check_final_steps()

        epoch = len(state.history) + 1
        validation_columns = self._validate_live_and_averaged(epoch)
        # If the validation has used up the time, one more step would bring another validation, and overrun the budget.
        if not self._is_at_end and self.group.broadcast(self.length.total_steps(state.step)) == state.step:
            self._total_steps = state.step
            self._check_final_steps()

        epochs_since_best = epoch - state.best.epoch if state.best else 0
        row = {
            "epoch": epoch,
            "step": state.step,
            "lr": self._lr,
            "train_loss": state.loss_sum / state.good_steps if state.good_steps else None,
            "skipped_steps": state.skipped_steps,
            **validation_columns,
            "best": epochs_since_best == 0,
            "seconds": self.length.budget.spent,
        }
        state.history.append(row)
        state.loss_sum = 0.0
        state.good_steps = 0
        state.skipped_steps = 0

        stopped_by_callback = self.group.on_main(lambda: self.reporter.report(state.history))
        state.done = self.group.broadcast(stopped_by_callback) or self._is_at_end
        if not state.done and epochs_since_best >= (self.recipe.patience or math.inf):
            say(f"Stopping early: no better score for {epochs_since_best} epochs.")
            state.done = True

    def _check_final_steps(self) -> None:
        """Refuse to end the run on several bad steps."""
        if self._is_at_end and self._bad_steps_in_a_row >= min(_MAX_FINAL_BAD_STEPS, self.state.step):
            raise self._divergence_error(f"the last {self._bad_steps_in_a_row} steps")

    def _validate_live_and_averaged(self, epoch: int) -> dict[str, Any]:
        """Validate the weights, and their moving average if there is one. Return their columns of the history."""
        self.step.align_buffers()
        columns = _as_columns("val", self.validate(epoch, "live"))
        if self.step.average:
            with self.step.average.swapped_in():
                columns |= _as_columns("averaged", self.validate(epoch, "averaged"))
        return columns

    def validate(self, epoch: int, weights: str) -> Validation:
        """Score the weights that are in the network, "live" or "averaged", and keep them if they are the best yet."""
        started = time.monotonic()
        metrics, beats_head = self.selector.score_network()
        self.length.record_validation(time.monotonic() - started, len(self.data.val) / self.group.size)
        if not math.isfinite(metrics.loss):
            raise self._divergence_error("the validation pictures")
        validation = Validation.of(metrics, epoch, weights, self.recipe.balance)
        if beats_head:
            self.selector.keep_if_best(validation, metrics)
        return validation

    def _save_checkpoint(self) -> None:
        """Save a checkpoint, unless the latest step was bad. A run that is diverging keeps its earlier checkpoint."""
        if self._bad_steps_in_a_row:
            return
        self.state.seconds = self.length.budget.spent
        self.state.timed = self.length.timing()
        save_checkpoint(self.run, self.step, self.state)
        self._last_saved = time.monotonic()

    def _resume(self) -> None:
        """Take over the checkpoint's weights and optimiser and, under a time budget, the pace of its steps."""
        state = self.state
        restore_step(self.run, self.step, state.saved)
        state.saved.clear()  # This frees a whole copy of the network's and the optimiser's tensors.
        if state.timed:
            self.length.resume(*state.timed)
            total_steps = self.group.broadcast(self.length.total_steps(state.step))
            self._total_steps = max(state.step + 1, total_steps)

        epoch = len(state.history) + 1
        steps_per_epoch = self.batching.steps_per_epoch
        say(f"Resuming at epoch {epoch}, step {state.step % steps_per_epoch} of {steps_per_epoch} ({state.step} done).")

    def _divergence_error(self, what_failed: str) -> SightsmithError:
        """Return the error for a loss that is not finite. `what_failed` may be, say, "the last 3 steps"."""
        return SightsmithError(
            f"The loss was NaN or infinite for {what_failed} at step {self.state.step}, so training stopped and kept "
            "what was saved before; start a new run with a lower --lr or --precision fp32."
        )


def _as_columns(prefix: str, validation: Validation) -> dict[str, Any]:
    """Return a validation's figures under their names in history.json."""
    return {f"{prefix}_top1": validation.top1, f"{prefix}_loss": validation.loss, f"{prefix}_score": validation.score}
