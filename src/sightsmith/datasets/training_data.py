"""`TrainingData`, the checked training, validation and test pictures of a run, and the steps that make it."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from sightsmith.datasets.examples import Example
from sightsmith.datasets.grouping.groups import assign_groups, list_found_groups
from sightsmith.datasets.grouping.signatures import short_digest
from sightsmith.datasets.labels import LabelEncoder, unknown_classes
from sightsmith.datasets.layout import Layout
from sightsmith.datasets.options import SplitOptions
from sightsmith.datasets.picture_warnings import check_mirroring_by_thumbnails, size_caveats, warn_of_masks
from sightsmith.datasets.reader import Reader, commonest_skip_reason
from sightsmith.datasets.shrinking import Shrinking
from sightsmith.datasets.sources.pictures import ListedPictures, Pictures
from sightsmith.datasets.training_groups import announce_groups, check_leaks, group_splits, ungroup_look_alikes
from sightsmith.datasets.training_layout import check_class_counts
from sightsmith.datasets.training_split import SplitHistory, choose_split
from sightsmith.support.console import say, warn
from sightsmith.support.errors import SightsmithError, require, short_list
from sightsmith.support.intervals import effective_count
from sightsmith.tasks.task import Task

# The message for data that leaves no validation picture. It has no full stop, so that a command can add to it.
NO_VALIDATION_MESSAGE = (
    "Every class has one picture (or one group, or copies of one), so none can be held out; add more, give --val, or "
    "if they are wrongly joined add --no-find-groups"
)

# A model judges how novel a picture is by comparing it with this many training pictures, or with this many for each
# class if that is more.
REFERENCE_PICTURES = 1000
_REFERENCES_PER_CLASS = 5


@dataclass(frozen=True)
class TrainingData:
    """The readable pictures of a run, by split, with what was learnt while they were checked."""

    train: Pictures
    # The validation pictures. There are none if no picture can be held out.
    val: Pictures
    test: Pictures | None
    # Whether the validation pictures were drawn from the training pictures, rather than given by the user.
    val_is_drawn: bool
    encoder: LabelEncoder
    # A digest of each set of pictures as the user gave it, by which a resumed run sees whether its data has changed.
    fingerprints: dict[str, str]
    # The entries "skipped", "unknown_classes" and "leaks" of metrics.json.
    left_out: dict[str, Any] = field(default_factory=dict)
    # The number of "val" and of "test" pictures that belong with a picture of an earlier split.
    leaks: dict[str, int] = field(default_factory=dict)
    # Whether mirroring a picture changes its class, going by the thumbnails.
    mirroring_matters: bool = False
    # Sentences that say why any score on these pictures may mislead.
    caveats: list[str] = field(default_factory=list)
    # Sentences that say which key of the paths gives the groups.
    group_notes: list[str] = field(default_factory=list)
    # See `Layout.flat_folders`. The run records them, so that one that starts from it reads those folders alike.
    flat_folders: dict[str, str] = field(default_factory=dict)
    # How far the pictures are shrunk for the network, if that may lose what matters.
    shrinking: Shrinking | None = None
    # Further pictures, for a teacher to label.
    unlabelled: Sequence[Example] = ()

    @cached_property
    def epoch_pictures(self) -> Pictures:
        """The pictures that one epoch goes through: the training pictures, and then any unlabelled ones."""
        if not self.unlabelled:
            return self.train
        return replace(self.train.as_listed(), examples=[*self.train.in_order(), *self.unlabelled])

    @property
    def classes(self) -> list[str]:
        """The model's classes, in the order of its outputs."""
        return self.encoder.classes

    @property
    def group_count(self) -> int:
        """The number of groups among the training and validation pictures. Each picture of a stream counts as one."""
        group_ids = {example.group_id for example in self._grouped_examples()}
        streamed_count = sum(len(pictures) for pictures in (self.train, self.val) if not pictures.random_access)
        return len(group_ids) + streamed_count

    @property
    def found_groups(self) -> list[list[Example]]:
        """The groups among the training and validation pictures that the data's own groups do not account for."""
        return list_found_groups(self._grouped_examples())

    @cached_property
    def group_size(self) -> float:
        """The size of the group that a picture is in, on average, or 1 if the user gave the validation pictures.

        A drawn split holds large groups out less often than small ones, so its validation pictures would understate it.
        """
        group_ids = [example.group_id for example in self._grouped_examples() if not example.hard]
        if not (group_ids and self.val_is_drawn):
            return 1.0
        return len(group_ids) / effective_count(group_ids)

    @property
    def reference_count(self) -> int:
        """The number of training pictures that the model compares a picture with, to judge how novel it is."""
        return min(len(self.train), max(REFERENCE_PICTURES, _REFERENCES_PER_CLASS * len(self.classes)))

    @property
    def final_pass_count(self) -> int:
        """The number of pictures that go through the final model once training is over."""
        return self.reference_count + len(self.val) + len(self.test or ())

    def without_training_pictures(self, short_digests: Collection[str]) -> "TrainingData":
        """Return the same data without the training pictures that have these digests."""
        if not short_digests:
            return self
        digests = set(short_digests)
        train = self.train.as_listed()
        kept = [example for example in train.examples if short_digest(example) not in digests]
        return replace(self, train=replace(train, examples=kept))

    def split_record(self) -> dict[str, Any]:
        """Return the content of a run's split.json, which says which pictures it trained and validated on."""
        splits = {"train": self.train, "val": self.val}
        digests = None
        if self.train.random_access and self.val.random_access:
            digests = {name: list(map(short_digest, pictures.in_order())) for name, pictures in splits.items()}
        sources = [str(path.absolute()) for path in self.train.source_paths]
        return {
            "source": sources[0] if sources else None,
            "sources": sources,
            "flat_folders": self.flat_folders,
            "folders": {name: str(pictures.folder) if pictures.folder else None for name, pictures in splits.items()},
            "train": self.train.to_record(),
            "val": self.val.to_record(),
            "digests": digests,
        }

    def _grouped_examples(self) -> Iterator[Example]:
        """Yield the training and validation examples that have a `group_id`, which those of a stream lack."""
        for pictures in (self.train, self.val):
            if pictures.random_access:
                yield from pictures.in_order()


class _ReadableSplits(NamedTuple):
    """The splits as the user gave them, without the pictures that cannot be read or scored."""

    train: Pictures
    val: Pictures | None
    test: Pictures | None
    classes: list[str]
    fingerprints: dict[str, str]
    unknown_val_classes: dict[str, int]  # The number of validation pictures of each class that is not trained on.


def prepare_training_data(
    layout: Layout, reader: Reader, options: SplitOptions, flip: bool = True, history: SplitHistory | None = None
) -> TrainingData:
    """Decode a layout's pictures, find their groups, hold out validation pictures, and warn of what may mislead.

    Unreadable pictures are left out. `flip` says that training may mirror pictures, so that it is worth checking
    whether that changes their class. `history` is for a run that is resumed, or that builds on another.
    """
    history = history or SplitHistory()
    readable = _keep_readable(layout, reader)
    class_counts = readable.train.class_counts()

    test = readable.test
    if isinstance(test, ListedPictures):
        grouped_test = assign_groups(test.examples, reader, options.find_groups, will_split=False)
        test = replace(test, examples=grouped_test.examples)
    grouped = group_splits(readable.train, readable.val, reader, layout, options.find_groups, history.began_on_stream)
    for label in layout.task.reading.look_alike_classes:
        grouped = ungroup_look_alikes(grouped, label)

    train, val = choose_split(grouped.train, grouped.val, options, history, layout.undivided)
    _warn_of_unscored_classes(class_counts, val)
    leaks = check_leaks(train, val, test, reader)

    val_is_drawn = "val" not in layout.splits
    caveats = grouped.caveats
    if val_is_drawn or layout.undivided:
        caveats = caveats + layout.split_caveats
        for warning in layout.split_warnings:
            warn(warning)

    data = TrainingData(
        train=train,
        val=val,
        test=test,
        val_is_drawn=val_is_drawn,
        encoder=LabelEncoder(readable.classes, _task_with_values(layout.task, train)),
        fingerprints=readable.fingerprints,
        left_out={"skipped": reader.skipped, "unknown_classes": readable.unknown_val_classes, "leaks": leaks},
        leaks=leaks,
        caveats=caveats,
        group_notes=grouped.notes,
        flat_folders=layout.flat_folders,
    )
    data = _inspect_pictures(data, reader, flip)

    announce_groups(grouped)
    for caveat in data.caveats:
        warn(caveat)
    _announce_counts(data, layout, len(class_counts), len(reader.skipped))
    return data


def _keep_readable(layout: Layout, reader: Reader) -> _ReadableSplits:
    """Decode the pictures of each split, and keep those that can be used. Refuse a split that is left unusable."""
    splits = layout.splits
    train = splits["train"].keep_readable(reader)
    check_class_counts(train, layout.task, reader.skipped)
    class_counts = train.class_counts()
    classes = layout.task.reading.classes(class_counts)
    if lost_classes := sorted(splits["train"].class_counts().keys() - class_counts.keys()):
        warn(f"The class '{short_list(lost_classes)}' has no readable picture, so it is left out.")
    fingerprints = {"train": train.fingerprint()}

    val = None
    unknown_val_classes = {}
    if "val" in splits:
        val = splits["val"].keep_readable(reader)
        require(val, f"No picture in {val.root} can be read{commonest_skip_reason(reader.skipped)}; give others.")
        unknown_val_classes = unknown_classes(val, classes, reader.decoding.strict)
        fingerprints["val"] = val.fingerprint()
        val = val.select_classes(classes)
        _check_no_shared_groups(train, val)

    test = None
    if "test" in splits:
        test_reader = _reader_for_test(reader, [train] if val is None else [train, val])
        test = _readable_test_pictures(splits["test"], classes, test_reader)
    return _ReadableSplits(train, val, test, classes, fingerprints, unknown_val_classes)


def _check_no_shared_groups(train: Pictures, val: Pictures) -> None:
    """Refuse validation pictures that the user has put in a group with training pictures. Streams are not checked."""
    if not (train.random_access and val.random_access):
        return
    train_groups = {example.group for example in train.in_order() if example.group}
    val_groups = {example.group for example in val.in_order() if example.group}
    if shared_groups := sorted(train_groups & val_groups):
        raise SightsmithError(
            f"The groups {short_list(shared_groups)} are in both {train.root} and {val.root}; keep each in one."
        )


def _reader_for_test(reader: Reader, other_splits: Sequence[Pictures]) -> Reader:
    """Return a reader that caches the test pictures for their scoring only if the other splits are cached already.

    Those come first, since they are read in every epoch.
    """
    if all(pictures.random_access and reader.has_cached(pictures.in_order()) for pictures in other_splits):
        return reader
    return reader.without_cache()


def _readable_test_pictures(test: Pictures, classes: Collection[str], reader: Reader) -> Pictures:
    """Return the test pictures that can be read. A stream is checked only under --strict.

    They are checked this early so that a fault in them stops the run before the training, and not after it.
    """
    strict = reader.decoding.strict
    # Only in these two cases are unknown classes an error. Otherwise they get their warning when they are scored.
    if strict or test.class_counts().keys().isdisjoint(classes):
        unknown_classes(test, classes, strict)
    if not test.random_access and not strict:
        return test

    readable = test.keep_readable(reader)
    require(readable, f"No picture in {test.root} can be read{commonest_skip_reason(reader.skipped)}; add --no-test.")
    return readable


def _warn_of_unscored_classes(training_labels: Collection[str], val: Pictures) -> None:
    """Warn of the classes that have no validation picture, unless there are no validation pictures at all."""
    unscored_classes = sorted(set(training_labels) - val.class_counts().keys())
    if val and unscored_classes:
        warn(f"No validation picture for {short_list(unscored_classes)}: the score says nothing about them.")


def _task_with_values(task: Task, train: Pictures) -> Task:
    """Return the task with any settings that it takes from the numeric labels of the training pictures."""
    values = []
    if train.random_access:
        values = [example.value for example in train.in_order() if example.value is not None]
    return task.with_values(values)


def _inspect_pictures(data: TrainingData, reader: Reader, flip: bool) -> TrainingData:
    """Look for sizes that give the class away, for masks, and for classes that mirroring changes.

    Return the data with what was found. Streams are not inspected.
    """
    if not (data.train.random_access and data.val.random_access):
        return data
    train = data.train.as_listed().examples
    val = data.val.as_listed().examples
    max_pixels = reader.decoding.max_pixels

    caveats = data.caveats + size_caveats(train + val, max_pixels)
    warn_of_masks(train, max_pixels)
    mirroring_matters = False
    if flip and val:
        mirroring_matters = check_mirroring_by_thumbnails(train, val)
    return replace(data, caveats=caveats, mirroring_matters=mirroring_matters)


def _announce_counts(data: TrainingData, layout: Layout, class_count: int, unreadable_count: int) -> None:
    """Tell the user, in one line, how many classes there are, and how many pictures are used and set aside."""
    phrases = []
    if class_phrase := layout.task.telling.count_classes(class_count):
        phrases.append(class_phrase)
    phrases.append(f"{len(data.train):,} pictures to train on and {len(data.val):,} to validate")

    other_counts = {
        "to test": len(data.test or ()),
        "without a label": layout.unlabelled_count,
        "unreadable files skipped": unreadable_count,
        "left out (`sightsmith data` says why)": len(layout.left_out),
    }
    phrases += [f"{count:,} {description}" for description, count in other_counts.items() if count]
    say(f"{'; '.join(phrases)}.")
