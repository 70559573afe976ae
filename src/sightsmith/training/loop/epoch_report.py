"""Reporting an epoch: on the terminal, in history.json, to TensorBoard and to the user's callbacks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sightsmith.runs.folder import RunDir
from sightsmith.support.console import say
from sightsmith.support.files import write_json
from sightsmith.support.formatting import duration_text
from sightsmith.tasks.task import Task
from sightsmith.training.config import Callback


@dataclass(frozen=True)
class EpochReporter:
    """Reports each epoch of a run. Only the main process does so."""

    run: RunDir
    task: Task
    epochs: int | None  # None if only a time budget ends the run
    uses_tensorboard: bool
    callbacks: Sequence[Callback]

    def report(self, history: list[dict[str, Any]]) -> bool:
        """Report the epoch in the history's last row. Return whether a callback has asked to stop the run."""
        row = history[-1]
        say(self._progress_line(row))
        write_json(self.run.history, history)
        if self.uses_tensorboard:
            self._log_to_tensorboard(row)

        results = [callback(dict(row)) for callback in self.callbacks]
        # Only True stops the run, since a callback that merely logs may well return some other value.
        return any(isinstance(result, bool | np.bool_) and result for result in results)

    def _progress_line(self, row: dict[str, Any]) -> str:
        """Return the terminal's line for an epoch, such as "Epoch 2/6  loss 0.412  validation 93.1%  00:14  best"."""
        score_pattern = self.task.telling.words.validation_pattern
        parts = [
            f"Epoch {row['epoch']}/{self.epochs}" if self.epochs else f"Epoch {row['epoch']}",
            "no step had a finite loss" if row["train_loss"] is None else f"loss {row['train_loss']:.3f}",
            f"validation {score_pattern.format(row['val_score'])}",
        ]
        if "averaged_score" in row:
            parts.append(f"averaged {score_pattern.format(row['averaged_score'])}")
        if row["skipped_steps"]:
            parts.append(f"{row['skipped_steps']} steps skipped as not finite")
        parts.append(duration_text(row["seconds"]))
        if row["best"]:
            parts.append("best")
        return "  ".join(parts)

    def _log_to_tensorboard(self, row: dict[str, Any]) -> None:
        """Log each figure of the row as a scalar at the row's step."""
        from torch.utils.tensorboard import SummaryWriter  # This needs tensorboard, which is optional.

        # `purge_step` drops whatever a killed run had logged beyond its checkpoint.
        with SummaryWriter(self.run.tensorboard, purge_step=row["step"]) as writer:
            for name, value in row.items():
                if name not in ("step", "best") and value is not None:
                    writer.add_scalar(name, value, row["step"])
