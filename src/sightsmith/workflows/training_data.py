"""The training, validation and test pictures of a run."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from sightsmith.console import say, track, warn
from sightsmith.data.copies import copies
from sightsmith.data.finding import check_columns, find_held_out, find_splits
from sightsmith.data.labels import Labels
from sightsmith.data.pictures import FilePictures, Pictures
from sightsmith.data.reader import Reader
from sightsmith.data.signatures import examined, short_digest
from sightsmith.errors import SightsmithError, require, some
from sightsmith.evaluation.scoring import unknown_classes
from sightsmith.workflows.options import Options

REFERENCE_PICTURES = 1000  # for novelty, or five to a class if that is more


@dataclass(frozen=True)
class TrainingData:
    train: Pictures
    val: Pictures
    test: Pictures | None
    own_split: bool  # whether the validation pictures were taken from the training folder
    classes: list[str]
    fingerprints: dict[str, str]
    left_out: dict[str, Any] = field(default_factory=dict)  # for metrics.json
    leaks: dict[str, int] = field(default_factory=dict)  # pictures of each split with a copy in an earlier one

    @cached_property
    def labels(self) -> Labels:
        return Labels(self.classes, self.train.multi_label)

    @property
    def reference_pictures(self) -> int:
        return min(len(self.train), max(REFERENCE_PICTURES, 5 * len(self.classes)))

    @property
    def closing_pictures(self) -> int:
        """How many go through the delivered model once training is over."""
        return self.reference_pictures + len(self.val) + len(self.test or ())

    def split_record(self) -> dict[str, Any]:
        parts = {"train": self.train, "val": self.val}
        roots = {name: (p.root.parent if p.root.is_file() else p.root).resolve() for name, p in parts.items()}
        files = {name: pictures.examples for name, pictures in parts.items() if isinstance(pictures, FilePictures)}
        return {
            "folders": {name: str(root) for name, root in roots.items()},
            **{name: pictures.record() for name, pictures in parts.items()},
            "digests": {name: list(map(short_digest, files[name])) for name in parts} if len(files) == 2 else None,
        }


def find_training_data(data: Path, options: Options) -> dict[str, Pictures]:
    """Only lists files, so that a wrong folder is refused before anything is downloaded or decoded."""
    val = options.val and Path(options.val).expanduser()
    check_columns(options.columns, data, val or data)
    splits = find_splits(data, options.columns)
    require("train" in splits, f"{data} has no train/ folder or rows; add them, or give the folder of the classes.")
    multi_label = splits["train"].multi_label
    if val:
        columns = replace(options.columns, multi_label=multi_label)
        splits["val"] = find_held_out(val, columns, ("val", "test", "train"))
        require(multi_label or not splits["val"].multi_label, f"{val} has several labels to a picture; {data} has one.")
        for name in ("train", "test"):
            same = name in splits and splits[name].root.resolve() == splits["val"].root.resolve()
            require(not same, f"--val names the {name} pictures; give other pictures, or leave it out.")
    files = isinstance(splits["train"], FilePictures)
    require(files or not options.folds, "--folds takes a folder or a table, not shards.")
    require(files or options.share == 1, "--share takes a folder or a table, not shards.")
    if not options.test:
        splits.pop("test", None)
    _need_two_classes(splits["train"])
    return splits if options.fold is None else {"train": splits["train"]}


def check_training_data(splits: dict[str, Pictures], reader: Reader, options: Options) -> TrainingData:
    train = splits["train"].checked(reader)
    for label in splits["train"].class_counts().keys() - train.class_counts().keys():
        warn(f"The class '{label}' has no readable picture, so it is left out.")
    _need_two_classes(train)
    counts = train.class_counts()
    fingerprints, unknown = {"train": train.fingerprint()}, {}
    seed = options.seed if options.split_seed is None else options.split_seed
    if "val" in splits:
        val = splits["val"].checked(reader)
        require(val, f"No picture in {val.root} can be read; see the warnings above.")
        unknown = unknown_classes(val, counts, reader.reading.strict)
        fingerprints["val"], val = val.fingerprint(), val.only(counts)
        _check_groups(train, val)
    if options.folds and isinstance(train, FilePictures):  # too many folds are refused before any training
        folded = train.fold(options.fold or 0, options.folds, seed)
    if options.fold is not None:
        train, val = folded
    elif "val" not in splits:
        train, val = train.split(seed)
        require(
            val,
            f"Every class in {train.root} has one picture (or one group, or copies of one), so none can be held out; "
            "add more, or give --val.",
        )
    if options.share < 1 and isinstance(train, FilePictures):
        train = train.part(options.share, seed)
    if unscored := sorted(counts.keys() - val.class_counts().keys()):
        warn(f"No validation picture for {some(unscored)}: the score says nothing about them.")
    test = splits.get("test")
    if test and (reader.reading.strict or not test.class_counts().keys() & counts.keys()):
        unknown_classes(test, counts, reader.reading.strict)  # stop now rather than after the training
        test.checked(reader)
    leaks = _leaks({"train": train, "val": val, "test": test}, reader) if len(splits) > 1 else {}

    skipped = f"; {len(reader.skipped):,} unreadable files skipped" if reader.skipped else ""
    say(f"{len(counts)} classes; {len(train):,} pictures to train on and {len(val):,} to validate{skipped}.")
    left_out = {"skipped": reader.skipped, "unknown_classes": unknown, "leaks": leaks}
    return TrainingData(train, val, test, "val" not in splits, sorted(counts), fingerprints, left_out, leaks)


def _check_groups(train: Pictures, val: Pictures) -> None:
    if isinstance(train, FilePictures) and isinstance(val, FilePictures):
        groups = [{example.group for example in part.examples} - {""} for part in (train, val)]
        if both := sorted(groups[0] & groups[1]):
            raise SightsmithError(f"The groups {some(both)} are in both {train.root} and {val.root}; keep each in one.")


def _leaks(parts: dict[str, Pictures | None], reader: Reader) -> dict[str, int]:
    """Warn of copies across the user's splits."""
    examples, homes = [], []
    for name, pictures in parts.items():
        if isinstance(pictures, FilePictures):
            mine = pictures.examples
            if name == "test":  # unchecked, and not worth room in the cache
                uncached = Reader(reader.preprocessing, replace(reader.reading, cache_mb=0))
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
