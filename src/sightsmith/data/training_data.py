"""The training, validation and test pictures of a run."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from sightsmith.console import say, track, warn
from sightsmith.data.copies import copies
from sightsmith.data.finding import Opened, check_columns, find_held_out, find_splits
from sightsmith.data.labels import Labels, unknown_classes
from sightsmith.data.reader import Reader
from sightsmith.data.signatures import examined, short_digest
from sightsmith.data.sources.base import Pictures
from sightsmith.data.sources.tables import Columns
from sightsmith.data.tasks import SINGLE_LABEL
from sightsmith.errors import SightsmithError, require, some

REFERENCE_PICTURES = 1000  # for novelty, or five to a class if that is more


@dataclass(frozen=True, kw_only=True)
class SplitOptions:
    seed: int = 0
    folds: int | None = None
    fold: int | None = None  # the one of `folds` to validate on
    share: float = 1.0  # of the training pictures to keep
    test: bool = True  # whether the test pictures are wanted


@dataclass(frozen=True)
class TrainingData:
    train: Pictures
    val: Pictures
    test: Pictures | None
    own_split: bool  # whether the validation pictures were taken from the training folder
    classes: list[str]
    fingerprints: dict[str, str]
    whole: Pictures | None = None  # the training and validation pictures together, where all may be trained on
    left_out: dict[str, Any] = field(default_factory=dict)  # for metrics.json
    leaks: dict[str, int] = field(default_factory=dict)  # pictures of each split with a copy in an earlier one

    @cached_property
    def labels(self) -> Labels:
        return Labels(self.classes, self.train.task)

    @property
    def reference_pictures(self) -> int:
        return min(len(self.train), max(REFERENCE_PICTURES, 5 * len(self.classes)))

    @property
    def closing_pictures(self) -> int:
        """How many go through the delivered model once training is over."""
        return self.reference_pictures + len(self.val) + len(self.test or ())

    def split_record(self) -> dict[str, Any]:
        parts = {"train": self.train, "val": self.val}
        listed = all(pictures.random_access for pictures in parts.values())
        return {
            "folders": {name: pictures.folder and str(pictures.folder) for name, pictures in parts.items()},
            **{name: pictures.record() for name, pictures in parts.items()},
            "digests": {name: [*map(short_digest, p.in_order())] for name, p in parts.items()} if listed else None,
        }


def find_training_data(
    data: Opened, val: Opened | None, columns: Columns, options: SplitOptions
) -> dict[str, Pictures]:
    """List the pictures without decoding them, so that a wrong folder is refused before anything is downloaded."""
    check_columns(columns, data, val or data)
    splits = find_splits(data, columns)
    require("train" in splits, f"{data} has no train/ folder or rows; add them, or give the folder of the classes.")
    train = splits["train"]
    if val:
        splits["val"] = find_held_out(val, columns.for_task(train.task), ("val", "test", "train"))
        require(
            splits["val"].task in (train.task, SINGLE_LABEL),
            f"{splits['val'].root} has several labels to a picture, and {train.root} has one; give data of one kind.",
        )
        for name in splits.keys() - {"val"} if isinstance(val, Path) else ():
            same = Path(splits[name].root).resolve() == Path(splits["val"].root).resolve()
            require(not same, f"--val names the {name} pictures; give other pictures, or leave it out.")
    if options.folds or options.share < 1:
        splits["train"] = train.listed()
    if not options.test:
        splits.pop("test", None)
    _need_two_classes(train)
    return splits if options.fold is None else {"train": splits["train"]}


def check_training_data(splits: dict[str, Pictures], reader: Reader, options: SplitOptions) -> TrainingData:
    """Decode every training and validation picture, leave out the unreadable, and make any missing split."""
    train = splits["train"].checked(reader)
    for label in splits["train"].class_counts().keys() - train.class_counts().keys():
        warn(f"The class '{label}' has no readable picture, so it is left out.")
    _need_two_classes(train)
    counts = train.class_counts()
    fingerprints, unknown = {"train": train.fingerprint()}, {}
    seed = options.seed
    if "val" in splits:
        val = splits["val"].checked(reader)
        require(val, f"No picture in {val.root} can be read; see the warnings above.")
        unknown = unknown_classes(val, counts, reader.decoding.strict)
        fingerprints["val"], val = val.fingerprint(), val.only(counts)
        _check_groups(train, val)
    if options.folds:  # too many folds are refused before any training
        folded = train.listed().fold(options.fold or 0, options.folds, seed)
    whole = train if "val" not in splits and options.fold is None and options.share == 1 else None
    if options.fold is not None:
        train, val = folded
    elif "val" not in splits:
        train, val = train.split(seed)
        require(
            val,
            f"Every class in {train.root} has one picture (or one group, or copies of one), so none can be held out; "
            "add more, or give --val.",
        )
    if options.share < 1:
        train = train.listed().part(options.share, seed)
    if unscored := sorted(counts.keys() - val.class_counts().keys()):
        warn(f"No validation picture for {some(unscored)}: the score says nothing about them.")
    test = splits.get("test")
    if test and (reader.decoding.strict or not test.class_counts().keys() & counts.keys()):
        unknown_classes(test, counts, reader.decoding.strict)  # stop now rather than after the training
        test.checked(reader)
    leaks = _leaks({"train": train, "val": val, "test": test}, reader) if len(splits) > 1 else {}

    skipped = f"; {len(reader.skipped):,} unreadable files skipped" if reader.skipped else ""
    say(f"{len(counts)} classes; {len(train):,} pictures to train on and {len(val):,} to validate{skipped}.")
    left_out = {"skipped": reader.skipped, "unknown_classes": unknown, "leaks": leaks}
    return TrainingData(train, val, test, "val" not in splits, sorted(counts), fingerprints, whole, left_out, leaks)


def _check_groups(train: Pictures, val: Pictures) -> None:
    if train.random_access and val.random_access:
        groups = [{example.group for example in part.in_order()} - {""} for part in (train, val)]
        if both := sorted(groups[0] & groups[1]):
            raise SightsmithError(f"The groups {some(both)} are in both {train.root} and {val.root}; keep each in one.")


def _leaks(parts: dict[str, Pictures | None], reader: Reader) -> dict[str, int]:
    """Warn of copies across the user's splits."""
    examples, homes = [], []
    for name, pictures in parts.items():
        if pictures and pictures.random_access:
            mine = pictures.listed().examples
            if name == "test":  # unchecked, and not worth room in the cache
                uncached = Reader(reader.preprocessing, replace(reader.decoding, cache_mb=0))
                mine = [e for e, error in track(examined(mine, uncached), "Reading", len(mine)) if not error]
            examples += mine
            homes += [name] * len(mine)
    found: dict[str, list[str]] = {}
    for first, *others in copies(examples):
        for index in (index for index in others if homes[index] != homes[first]):
            found.setdefault(homes[index], []).append(f"{examples[index]} (as {examples[first]})")
    for name, pairs in found.items():
        warn(
            f"{len(pairs)} {name} pictures have copies in another split, a leak that flatters the score: "
            f"{some(pairs, 2)}. `sightsmith audit` lists them."
        )
    return {name: len(pairs) for name, pairs in found.items()}


def _need_two_classes(pictures: Pictures) -> None:
    counts = pictures.class_counts()
    found = f"only one class with pictures ({some(counts)})" if counts else "no readable picture"
    require(len(counts) >= 2, f"{pictures.root} has {found}; give data with two or more classes.")
