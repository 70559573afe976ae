"""How long a run is: by its epochs, by its time budget, or by whichever ends first."""

import math
import time


class Pace:
    def __init__(self, steps: int | None, budget: float | None, started: float, closing_steps: float) -> None:
        """`started` is on the monotonic clock; `closing_steps` is what the final scoring costs, in steps."""
        self.steps, self.budget, self.started, self.closing_steps = steps, budget, started, closing_steps
        self._first: tuple[int, float] | None = None

    def seconds(self) -> float:
        return time.monotonic() - self.started

    def share_done(self, step: int) -> float:
        return min(1.0, max(step / (self.steps or math.inf), self.seconds() / (self.budget or math.inf)))

    def total_steps(self, step: int) -> int:
        """The run's length as it looks after `step`. Under a budget, the schedule stretches to follow it."""
        if self.budget is None:
            return self.steps or 0
        now = self.seconds()
        # Timed from the end of the first step, which pays for compilation and warm-up.
        first_step, first_time = self._first = self._first or (step, now)
        if step == first_step:
            affordable = self.opening_guess(step) if now < self.budget else step
        else:
            affordable = step + int((self.budget - now) * (step - first_step) / (now - first_time) - self.closing_steps)
        return max(step, min(affordable, self.steps or affordable))

    def opening_guess(self, step: int) -> int:
        """Before anything is timed: long enough that the first steps fall in the warm-up."""
        return step + 1000 if self.budget is not None else self.steps or 0
