"""What a run records on words: the command that measures a zero-shot model, and the advice to try `--words`."""

from pathlib import Path
from statistics import mean, median
from typing import Any

from sightsmith.datasets.class_list import classes_argument, looks_like_words
from sightsmith.datasets.opening import each_source
from sightsmith.features.text import SECONDS_PER_PICTURE
from sightsmith.model.zero_shot import LABELS_FILE
from sightsmith.support.errors import join_with_and
from sightsmith.support.formatting import command_text
from sightsmith.support.outputs import is_within
from sightsmith.training.config import TrainConfig, flag_of
from sightsmith.training.job import TrainJob

_FEW_LABELS = 10  # With fewer than this for the median class, its name is worth having.
_MAX_PUBLIC_CLASSES_LENGTH = 400  # A longer list is given by the name of its file, if it has one.
_SOME_PICTURES = "PICTURES"  # This stands for pictures whose path is not known, or must not be shown.


def review_record(job: TrainJob) -> dict[str, Any]:
    """Return the `review` command for a zero-shot run's pictures, with its table, and the same without any path."""
    config = job.config
    class_file = Path(config.classes_file) if config.classes_file else None
    classes = classes_argument(config.classes)
    public_classes = class_file.name if class_file and len(classes) > _MAX_PUBLIC_CLASSES_LENGTH else classes
    public_review = _review_command(_SOME_PICTURES, public_classes, LABELS_FILE, config, "region")
    public = {"review": public_review, "labels": LABELS_FILE}

    source = each_source(job.inputs.data)[0]
    data = source.absolute() if isinstance(source, Path) else _SOME_PICTURES
    labels = Path(LABELS_FILE)
    if isinstance(source, Path) and source.is_dir() and is_within(labels, source):  # Nothing is written among the data.
        labels = source.resolve().parent / LABELS_FILE
    options = "region", "ignore", "pictures", "path_column", "group_from", "group_column"
    review = _review_command(data, class_file or classes, labels, config, *options)
    return {"review": review, "labels": str(labels), "public": public}


def _review_command(data: object, classes: object, labels: object, config: TrainConfig, *options: str) -> str:
    """Return the command, with those of the named options that the run was given."""
    words = [data, "--classes", classes, "--out", labels]
    given = config.non_default_values()
    for name in filter(given.__contains__, options):
        values = given[name] if isinstance(given[name], list | tuple) else [given[name]]
        for value in values:
            words += [flag_of(name), value]
    return command_text("review", *words)


def words_suggestion(job: TrainJob) -> str:
    """Return the advice to add `--words`, if the labels are few and the names may say something, and else nothing."""
    config = job.config
    data = job.data
    if config.words or config.classes or config.tile or not job.task.supports("words"):
        return ""
    counts = data.train.class_counts() + data.val.class_counts()
    if median(counts[name] for name in data.classes) >= _FEW_LABELS or mean(map(looks_like_words, data.classes)) <= 0.5:
        return ""

    flags = config.flags_against_words()
    if config.weights not in ("auto", "none"):
        flags.append("--weights")
    changes = f", and without {join_with_and(flags)}" if flags else ""
    return (
        f"With so few labels, the classes' names may help on photos: train again with --words{changes}. That downloads "
        f"1.4 GB once, and adds about {SECONDS_PER_PICTURE} s a picture on two cores, in training and in use."
    )
