"""The ways of fitting a model: a linear head, a bank of patches, a head from words, and fine-tuning.

A task names its fitters in `Training.fitters`. `base.py` has their interface.
"""

from sightsmith.tasks.task import Task
from sightsmith.training.config import WordsOptions
from sightsmith.training.fitters.base import Fitter, HeadFitter
from sightsmith.training.fitters.fine_tuning import FineTuner
from sightsmith.training.fitters.linear_head import LinearHeadFitter
from sightsmith.training.fitters.patch_bank import PatchBankFitter
from sightsmith.training.fitters.words import WordsHeadFitter, ZeroShotFitter

FITTERS: dict[str, Fitter] = {
    "linear head": LinearHeadFitter(),
    "patch bank": PatchBankFitter(),
    "zero-shot head": ZeroShotFitter(),
    "head with words": WordsHeadFitter(),
    "fine-tuning": FineTuner(),
}


def fitters_of(task: Task, options: WordsOptions) -> list[Fitter]:
    """Return a task's fitters, in the order in which they run. One that uses words takes the place of the first."""
    first, *later = task.training.fitters
    if options.has_no_labels:
        first = "zero-shot head"
    elif options.words:
        first = "head with words"
    return [FITTERS[name] for name in (first, *later)]


def head_fitter_of(task: Task, options: WordsOptions) -> HeadFitter:
    """Return a task's first fitter, which also chooses the backbone and gives it a head."""
    first = fitters_of(task, options)[0]
    assert isinstance(first, HeadFitter)
    return first
