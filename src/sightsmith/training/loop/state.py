"""How far the training loop has come. A checkpoint stores this beside the weights."""

from dataclasses import dataclass, field
from typing import Any

from sightsmith.training.candidate import Validation


@dataclass
class State:
    """The position of a run. A new one is at its start."""

    step: int = 0
    done: bool = False
    seconds: float = 0.0  # The time spent so far, including that before any resumption.
    timed: tuple[int, float] | None = None  # The step from which steps have been timed, and the seconds since.

    # These three are of the epoch in progress.
    loss_sum: float = 0.0
    good_steps: int = 0
    skipped_steps: int = 0

    best: Validation | None = None
    history: list[dict[str, Any]] = field(default_factory=list)
    saved: dict[str, Any] = field(
        default_factory=dict
    )  # A checkpoint's tensors wait here until the trainer takes them.
