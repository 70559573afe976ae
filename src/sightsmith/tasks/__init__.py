"""The kinds of answer. Each is one file, and nothing outside this package asks which of them it has."""

from typing import Any

from sightsmith.support.errors import require
from sightsmith.tasks.multi_label import MultiLabel
from sightsmith.tasks.normal_only import NormalOnly
from sightsmith.tasks.regression import Regression
from sightsmith.tasks.single_label import SingleLabel
from sightsmith.tasks.task import Task

TASKS: list[Task] = [  # the first that suits the data is taken
    Regression(),
    NormalOnly(),
    MultiLabel(),
    SingleLabel(),
]


def task_for(several: bool, options: Any = None) -> Task:
    """`several` says that a picture can have any number of labels. `options` may ask for a task."""
    return next(found for task in TASKS if (found := task.suits(several, options)))


def task_named(name: str, source: object = "The file") -> Task:
    found = [task for task in TASKS if task.name == name]
    require(found, f"{source} is for the task '{name}', which this release lacks; upgrade sightsmith.")
    return found[0]
