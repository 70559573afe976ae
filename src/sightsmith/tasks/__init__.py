"""The tasks: the kinds of answer that a model can give.

Each task is one file, its words in `telling`, and a line in `TASKS`. Code outside this package never asks which task it
has. It calls the part of the task that it needs, and `task.py` lists those parts.
"""

from collections.abc import Mapping
from typing import Any

from sightsmith.support.errors import SightsmithError
from sightsmith.tasks.multi_label import MultiLabel
from sightsmith.tasks.normal_only import NormalOnly
from sightsmith.tasks.regression import Regression
from sightsmith.tasks.single_label import SingleLabel
from sightsmith.tasks.task import Task

DEFAULT_TASK: Task = SingleLabel()
TASKS: list[Task] = [Regression(), NormalOnly(), MultiLabel(), DEFAULT_TASK]


def task_for_options(options: Any) -> Task:
    """Return the task that a command's options ask for, such as `--numeric`, or else the default task."""
    for task in TASKS:
        if requested := task.from_options(options):
            return requested
    return DEFAULT_TASK


def task_for_data(task: Task, multi_label: bool) -> Task:
    """Return the task to use once the labels have been read.

    No option chooses between one label and several for a picture, so the data does. Any other task stays as it is.
    """
    if type(task) not in (SingleLabel, MultiLabel):
        return task
    return MultiLabel() if multi_label else SingleLabel()


def task_named(name: str, source: object = "The file") -> Task:
    """Return the task with a stored name. `source` is where the name was read, for the error message."""
    for task in TASKS:
        if task.name == name:
            return task
    raise SightsmithError(f"{source} is for the task '{name}', which this release lacks; upgrade sightsmith.")


def task_of_result(result: Mapping[str, Any]) -> Task:
    """Return the task that a score or a command's result names, with the unit and the quantity of its figures."""
    task = task_named(result["task"]).with_unit(result.get("unit", ""))
    return task.with_quantity(result.get("quantity", ""))
