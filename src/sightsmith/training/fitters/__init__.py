"""The ways of fitting a model: a linear head, a bank of patches, and fine-tuning.

A task names its fitters in `Training.fitters`. `base.py` has their interface.
"""

from sightsmith.tasks.task import Task
from sightsmith.training.fitters.base import Fitter, HeadFitter
from sightsmith.training.fitters.fine_tuning import FineTuner
from sightsmith.training.fitters.linear_head import LinearHeadFitter
from sightsmith.training.fitters.patch_bank import PatchBankFitter

FITTERS: dict[str, Fitter] = {
    "linear head": LinearHeadFitter(),
    "patch bank": PatchBankFitter(),
    "fine-tuning": FineTuner(),
}


def fitters_of(task: Task) -> list[Fitter]:
    """Return a task's fitters, in the order in which they run."""
    return [FITTERS[name] for name in task.training.fitters]


def head_fitter_of(task: Task) -> HeadFitter:
    """Return a task's first fitter, which also chooses the backbone and gives it a head."""
    first = fitters_of(task)[0]
    assert isinstance(first, HeadFitter)
    return first
