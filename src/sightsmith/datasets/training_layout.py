"""Listing the pictures of a training run, from DATA and from --val.

Nothing is decoded here, so that a wrong folder is refused quickly, before any weights are downloaded.
"""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from sightsmith.datasets.finding import check_table_flags, read_layout
from sightsmith.datasets.joining import locations_of
from sightsmith.datasets.layout import Layout
from sightsmith.datasets.opening import Data, OpenedData, SeveralSources
from sightsmith.datasets.options import DataOptions, SplitOptions, TaskOptions
from sightsmith.datasets.reader import commonest_skip_reason
from sightsmith.datasets.several_sources import NO_EARLIER_LABELS, EarlierLabels, read_several_sources
from sightsmith.datasets.sources.pictures import JoinedPictures, Pictures
from sightsmith.support.errors import SightsmithError, require
from sightsmith.support.formatting import command_text, shell_word
from sightsmith.support.options import Option
from sightsmith.tasks.task import Task

# The declaration of --val, which `train` and `data` share.
ValArgument = Annotated[Data | None, Option("Validation pictures. Default: val/, or a fifth of the data.", "DATA")]


def read_training_layout(
    data: OpenedData | SeveralSources,
    val: OpenedData | None,
    data_options: DataOptions,
    split_options: SplitOptions,
    known_classes: Collection[str] = (),
    task_options: TaskOptions = TaskOptions(),
    earlier: EarlierLabels = NO_EARLIER_LABELS,
) -> Layout:
    """Return the layout of a run's pictures, and refuse data that cannot be trained on.

    It always has a "train" split. It has "val" and "test" only if the user gave those and the run is to use them.
    `known_classes` are those of a resumed run, and `earlier` is of a run that this one starts from.
    """
    if isinstance(data, SeveralSources):
        earlier = replace(earlier, names=[*earlier.names, *known_classes])
        layout = read_several_sources(data, data_options, earlier, task_options.task)
    else:
        layout = read_layout(data, data_options, known_classes, task=task_options.task)
    if layout.tables and layout.unlabelled:
        counts = layout.splits["train"].class_counts() if "train" in layout.splits else Counter[str]()
        layout.task.reading.check_unlabelled_are_spare(counts, len(layout.unlabelled), data)
    if "train" not in layout.splits:
        raise SightsmithError(_explain_missing_training_set(layout, data))
    train = layout.splits["train"]
    if val:
        _add_validation_pictures(layout, val, data_options)
    check_table_flags(data_options, layout)

    if split_options.folds or split_options.share < 1:  # A stream cannot be divided into folds or subsampled.
        layout.splits["train"] = train.as_listed()
    if not split_options.test:
        layout.splits.pop("test", None)
    _check_is_more_than_an_addition(train, layout.task, earlier)
    check_class_counts(train, layout.task, skipped_files=[])

    if split_options.fold is not None:  # A fold of a cross-validation is made of the training pictures alone.
        return replace(layout, splits={"train": layout.splits["train"]})
    return layout


def check_class_counts(train: Pictures, task: Task, skipped_files: list[dict[str, str]]) -> None:
    """Refuse training pictures that are too few for the task, or of too few classes.

    `skipped_files` are those that could not be read, as `Reader.skipped` has them. The message gives their main reason.
    """
    counts = train.class_counts()
    skip_reason = commonest_skip_reason(skipped_files)
    require(counts, f"{train.root} has no readable picture{skip_reason}.")
    task.reading.check_class_counts(counts, train.root, skip_reason)


def _check_is_more_than_an_addition(train: Pictures, task: Task, earlier: EarlierLabels) -> None:
    """Refuse the pictures of one class alone for a run that starts from another, and say how to add them to it."""
    classes = task.reading.classes(train.class_counts())
    are_named_classes = task.reading.known_labels(classes, scoring=False)
    if earlier.sources and are_named_classes and len(classes) == 1:
        command = command_text("train", *earlier.sources, *train.source_paths)
        message = f"{train.root} has only the class {classes[0]}, and a model learns all its classes anew; "
        message += f"give the earlier pictures too, as in `{command} ...`"
        if classes[0] in earlier.names:
            message += f", or add --normal {shell_word(classes[0])} to learn from good ones alone"
        raise SightsmithError(f"{message}.")


def _explain_missing_training_set(layout: Layout, data: object) -> str:
    """Return the error message for data without training pictures: the task's, the reader's, or a general one."""
    general_message = f"{data} has no train/ folder or rows; add them, or give the folder of the classes."
    return layout.task.reading.no_training_pictures(data) or layout.no_train_message or general_message


def _add_validation_pictures(layout: Layout, val_data: OpenedData, options: DataOptions) -> None:
    """Make the pictures of --val the layout's validation split, in place of any that DATA has.

    If --val has splits of its own, its "val" is taken, or else its "test", or else its "train".
    """
    train = layout.splits["train"]
    val_layout = read_layout(val_data, options, train.class_counts(), task=layout.task, scoring=True)
    val = next(val_layout.splits[name] for name in ("val", "test", "train") if name in val_layout.splits)
    layout.merge_without_splits(val_layout)
    layout.splits["val"] = val
    layout.undivided = set()

    require(
        train.multi_label or not val.multi_label,
        f"{val.root} has several labels to a picture, and {train.root} has one; give data of one kind.",
    )
    if isinstance(val_data, Path):
        for name, pictures in layout.splits.items():
            if name != "val" and _are_same_files(pictures, val):
                raise SightsmithError(f"--val names the {name} pictures; give other pictures, or leave it out.")


def _are_same_files(first: Pictures, second: Pictures) -> bool:
    """Return whether two sets of pictures come from the same place and have the same names.

    Of several sources, it is enough that one gave the second set.
    """
    if isinstance(first, JoinedPictures):
        return locations_of(second) <= locations_of(first)
    have_same_root = Path(first.root).resolve() == Path(second.root).resolve()
    return have_same_root and first.to_record() == second.to_record()
