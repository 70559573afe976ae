"""The training, validation and test pictures of a run."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sightsmith.console import say, warn
from sightsmith.data.finding import find_held_out, find_splits
from sightsmith.data.pictures import Pictures
from sightsmith.data.reader import Reader
from sightsmith.errors import require, some
from sightsmith.evaluation.scoring import unknown_classes


@dataclass(frozen=True)
class TrainingData:
    train: Pictures
    val: Pictures
    test: Pictures | None
    own_split: bool  # whether the validation pictures were taken from the training folder
    classes: list[str]
    fingerprints: dict[str, str]
    left_out: dict[str, Any] = field(default_factory=dict)  # for metrics.json

    @property
    def closing_pictures(self) -> int:
        """How many go through the delivered model once training is over."""
        return len(self.test or ())

    def split_record(self) -> dict[str, Any]:
        parts = {"train": self.train, "val": self.val}
        roots = {name: str(pictures.root.resolve()) for name, pictures in parts.items()}
        return {"folders": roots, **{name: pictures.record() for name, pictures in parts.items()}}


def find_training_data(data: Path, val: str | None) -> dict[str, Pictures]:
    """Only lists files, so that a wrong folder is refused before anything is downloaded or decoded."""
    splits = find_splits(data)
    require("train" in splits, f"{data} has no train/ folder; add one, or give the folder that holds the classes.")
    if val is not None:
        splits["val"] = find_held_out(Path(val).expanduser(), ("val", "test", "train"))
        for name in ("train", "test"):
            same = name in splits and splits[name].root.resolve() == splits["val"].root.resolve()
            require(not same, f"--val names the {name} pictures; give other pictures, or leave it out.")
    _need_two_classes(splits["train"])
    return splits


def check_training_data(splits: dict[str, Pictures], reader: Reader, seed: int) -> TrainingData:
    train = splits["train"].checked(reader)
    for label in splits["train"].counts().keys() - train.counts().keys():
        warn(f"The class '{label}' has no readable picture, so it is left out.")
    _need_two_classes(train)
    counts = train.counts()
    fingerprints, unknown = {"train": train.fingerprint()}, {}
    if "val" in splits:
        val = splits["val"].checked(reader)
        require(val, f"No picture in {val.root} can be read; see the warnings above.")
        unknown = unknown_classes(val, counts, reader.reading.strict)
        fingerprints["val"], val = val.fingerprint(), val.only(counts)
    else:
        train, val = train.split(seed)
        require(
            val,
            f"Every class in {train.root} has one picture, so none can be held out; add more, or give --val.",
        )
    if unscored := sorted(counts.keys() - val.counts().keys()):
        warn(f"No validation picture for {some(unscored)}: the score says nothing about them.")
    test = splits.get("test")
    if test and (reader.reading.strict or not test.counts().keys() & counts.keys()):
        unknown_classes(test, counts, reader.reading.strict)  # stop now rather than after the training
        test.checked(reader)

    skipped = f"; {len(reader.skipped):,} unreadable files skipped" if reader.skipped else ""
    say(f"{len(counts)} classes; {len(train):,} pictures to train on and {len(val):,} to validate{skipped}.")
    left_out = {"skipped": reader.skipped, "unknown_classes": unknown}
    return TrainingData(train, val, test, "val" not in splits, sorted(counts), fingerprints, left_out)


def _need_two_classes(pictures: Pictures) -> None:
    counts = pictures.counts()
    found = f"only one class with pictures ({some(counts)})" if counts else "no readable picture"
    require(len(counts) >= 2, f"{pictures.root} has {found}; give a folder with two or more class folders in it.")
