"""The training, validation and test pictures of a run."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

from sightsmith.datasets.examples import Example
from sightsmith.datasets.finding import Data, Opened, check_table_flags, read_layout
from sightsmith.datasets.grouping.groups import COPIES, FindGroups, GroupedExamples, assign_groups, list_found_groups
from sightsmith.datasets.grouping.overlap import PictureSignatures, find_overlap
from sightsmith.datasets.grouping.signatures import short_digest
from sightsmith.datasets.labels import LabelEncoder, unknown_classes
from sightsmith.datasets.layout import Layout
from sightsmith.datasets.options import DataOptions, TaskOptions
from sightsmith.datasets.picture_warnings import check_mirroring_by_thumbnails, size_caveats, warn_of_masks
from sightsmith.datasets.random_draws import mark_hard_examples
from sightsmith.datasets.reader import Reader, commonest_skip_reason
from sightsmith.datasets.sources.pictures import ListedPictures, Pictures
from sightsmith.support.console import say, warn
from sightsmith.support.errors import SightsmithError, require, short_list
from sightsmith.support.intervals import effective_count
from sightsmith.support.options import PYTHON_ONLY, Option, Options, above, between
from sightsmith.support.quantities import parse_share
from sightsmith.tasks.task import Task

_FEWEST_HELD_OUT = 20
NONE_HELD_OUT = (
    "Every class has one picture (or one group, or copies of one), so none can be held out; add more, give --val, or "
    "if they are wrongly joined add --no-find-groups"
)
REFERENCE_PICTURES = 1000  # for novelty, or five to a class if that is more
Val = Annotated[Data | None, Option("Validation pictures. Default: val/, or a fifth of the data.", "DATA")]
# Gives the side that each picture had for the starting weights: "train", "val", "learnt val" or "".
Sides = Callable[[Sequence[Example]], list[str]]


@dataclass(frozen=True, kw_only=True)
class SplitOptions(Options):
    title = "Splitting"
    seed: Annotated[int, Option("For the split, the starting weights and the order.", check=between(0, 2**63 - 1))] = 0
    split_seed: Annotated[int | None, Option("Another seed for the split alone.")] = None
    share: Annotated[float, Option("Keep this share of the training pictures.", "SHARE", above(0, 1), parse_share)] = 1
    test: Annotated[bool, Option("Whether test/ is scored, as it is by default.")] = True
    find_groups: FindGroups = True
    folds: Annotated[int | None, Option("Also cross-validate over this many folds.", check=between(2, 100))] = None
    fold: Annotated[int | None, Option("Train only this one of `folds`, counted from 0."), PYTHON_ONLY] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.fold is None or 0 <= self.fold < (self.folds or 0), "'fold' counts from 0 within `folds`.")


@dataclass(frozen=True)
class TrainingData:
    train: Pictures
    val: Pictures
    test: Pictures | None
    own_split: bool  # whether the validation pictures were taken from the training folder
    encoder: LabelEncoder
    fingerprints: dict[str, str]
    left_out: dict[str, Any] = field(default_factory=dict)  # for metrics.json
    leaks: dict[str, int] = field(
        default_factory=dict
    )  # pictures of each split that belong with one of an earlier split
    mirroring_matters: bool = False  # whether it changes their class, going by their thumbnails
    caveats: list[str] = field(default_factory=list)  # why any score on these pictures may mislead
    unlabelled: Sequence[Example] = ()  # for a teacher to label

    @cached_property
    def taught(self) -> Pictures:
        """What an epoch goes through."""
        if not self.unlabelled:
            return self.train
        return replace(self.train.as_listed(), examples=[*self.train.in_order(), *self.unlabelled])

    @property
    def classes(self) -> list[str]:
        return self.encoder.classes

    @property
    def group_count(self) -> int:
        """Of the training and validation pictures. Those of a stream are not compared, so each counts as one."""
        parts = [self.train, self.val]
        units = {example.group_id for part in parts if part.random_access for example in part.in_order()}
        return len(units) + sum(len(part) for part in parts if not part.random_access)

    @property
    def found_groups(self) -> list[list[Example]]:
        return list_found_groups(e for part in (self.train, self.val) if part.random_access for e in part.in_order())

    @cached_property
    def group_size(self) -> float:
        """Of the group that a picture is in, on average. The split holds large groups out less often."""
        units = [
            e.group_id for part in (self.train, self.val) if part.random_access for e in part.in_order() if not e.hard
        ]
        return len(units) / effective_count(units) if units and self.own_split else 1.0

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
            "source": str(self.train.root.absolute()) if isinstance(self.train.root, Path) else None,
            "folders": {name: pictures.folder and str(pictures.folder) for name, pictures in parts.items()},
            **{name: pictures.to_record() for name, pictures in parts.items()},
            "digests": {name: [*map(short_digest, p.in_order())] for name, p in parts.items()} if listed else None,
        }


def find_training_data(
    data: Opened,
    val: Opened | None,
    reading: DataOptions,
    options: SplitOptions,
    known: Collection[str] = (),
    asked: TaskOptions = TaskOptions(),
) -> Layout:
    """List the pictures without decoding them, so that a wrong folder is refused before anything is downloaded."""
    layout = read_layout(data, reading, known, task=asked.task)
    splits = layout.splits
    if "train" not in splits:
        no_train = f"{data} has no train/ folder or rows; add them, or give the folder of the classes."
        raise SightsmithError(layout.task.reading.no_training_pictures(data) or layout.why_no_train or no_train)
    train = splits["train"]
    if val:
        _add_validation(layout, val, reading)
    check_table_flags(reading, layout)
    if options.folds or options.share < 1:
        splits["train"] = train.as_listed()
    if not options.test:
        splits.pop("test", None)
    _need_classes(train, layout.task, [])
    return layout if options.fold is None else replace(layout, splits={"train": splits["train"]})


def check_training_data(
    layout: Layout,
    reader: Reader,
    options: SplitOptions,
    flip: bool = True,
    earlier: Sides | frozenset[str] | None = None,
) -> TrainingData:
    """Decode every picture, leave out the unreadable, make any missing split, and warn of what is doubtful.

    `flip` says that training may mirror pictures. `earlier` gives the sides that they had for the starting weights, or
    for a resumed run the short digests of its validation pictures.
    """
    splits = layout.splits
    train = splits["train"].keep_readable(reader)
    _need_classes(train, task := layout.task, reader.skipped)
    counts = train.class_counts()
    classes = task.reading.classes(counts)
    if lost := sorted(splits["train"].class_counts().keys() - counts.keys()):
        warn(f"The class '{short_list(lost)}' has no readable picture, so it is left out.")
    fingerprints, unknown, val = {"train": train.fingerprint()}, {}, None
    if "val" in splits:
        val = splits["val"].keep_readable(reader)
        require(val, f"No picture in {val.root} can be read{commonest_skip_reason(reader.skipped)}; give others.")
        unknown = unknown_classes(val, classes, reader.decoding.strict)
        fingerprints["val"], val = val.fingerprint(), val.select_classes(classes)
        _check_groups(train, val)
    test = _checked_test(splits["test"], classes, reader) if "test" in splits else None
    if isinstance(test, ListedPictures):
        test = replace(test, examples=assign_groups(test.examples, reader, options.find_groups).examples)
    # A run that began on a stream goes on with it, since its split was recorded by position.
    train, val, settled = _settled(train, val, reader, options.find_groups, layout.tables, earlier == frozenset())
    for label in task.reading.look_alike_classes:
        train = _look_alikes_apart(train.as_listed(), label, settled.caveats)
    train, val = _divided(train, val, options, earlier)
    if val and (unscored := sorted(counts.keys() - val.class_counts().keys())):
        warn(f"No validation picture for {short_list(unscored)}: the score says nothing about them.")
    leaks, mirrors, doubts = _leaks(train, val, test, reader), False, settled.caveats
    if train.random_access and val.random_access:
        doubts += size_caveats([*train.in_order(), *val.in_order()], reader.decoding.max_pixels)
        warn_of_masks(train.as_listed().examples, reader.decoding.max_pixels)
        mirrors = (
            flip and bool(val) and check_mirroring_by_thumbnails(train.as_listed().examples, val.as_listed().examples)
        )

    if any(example.crowded for example in settled.examples):
        say("Many pictures look alike, as parts before a fixed camera do. That alone does not make them one group.")
    if kinds := Counter(
        unit[0].grouping_reason for unit in list_found_groups(settled.examples) if unit[0].grouping_reason != COPIES
    ):
        words = ", and ".join(f"{count:,} taken for {tie}" for tie, count in kinds.items())
        say(f"Groups found: {words}. Each stays on one side of the split; --no-find-groups turns that off.")
    for doubt in doubts:
        warn(doubt)
    aside = {"to test": len(test or ()), "without a label": layout.unlabelled_count}
    aside |= {
        "unreadable files skipped": len(reader.skipped),
        "left out (`sightsmith data` says why)": len(layout.left_out),
    }
    rest = "".join(f"; {count:,} {kind}" for kind, count in aside.items() if count)
    class_count = task.telling.count_classes(len(counts))
    kinds_of = f"{class_count}; " if class_count else ""
    say(f"{kinds_of}{len(train):,} pictures to train on and {len(val):,} to validate{rest}.")
    left_out = {"skipped": reader.skipped, "unknown_classes": unknown, "leaks": leaks}
    values = [example.value for example in train.in_order() if example.value is not None] if train.random_access else []
    own_split, labels = "val" not in splits, LabelEncoder(classes, task.with_values(values))
    return TrainingData(train, val, test, own_split, labels, fingerprints, left_out, leaks, mirrors, doubts)


def _add_validation(layout: Layout, val: Opened, reading: DataOptions) -> None:
    splits, train = layout.splits, layout.splits["train"]
    own = read_layout(val, reading, train.class_counts(), task=layout.task, scoring=True)
    layout.add_findings(own)
    splits["val"] = given = next(own.splits[name] for name in ("val", "test", "train") if name in own.splits)
    require(
        train.multi_label or not given.multi_label,
        f"{given.root} has several labels to a picture, and {train.root} has one; give data of one kind.",
    )
    for name in splits.keys() - {"val"} if isinstance(val, Path) else ():
        same = (
            Path(splits[name].root).resolve() == Path(given.root).resolve()
            and splits[name].to_record() == given.to_record()
        )
        require(not same, f"--val names the {name} pictures; give other pictures, or leave it out.")


def _settled(
    train: Pictures,
    val: Pictures | None,
    reader: Reader,
    search: bool,
    tables: list[Path],
    streams: bool,
) -> tuple[Pictures, Pictures | None, GroupedExamples]:
    """With units, which are joined across both. A stream in which no pictures belong together stays a stream."""
    given = [part for part in (train, val) if part]
    listed = [
        p.as_listed()
        if p.random_access
        else p.as_listed().keep_readable(reader)
        if p.needs_grouping and not streams
        else None
        for p in given
    ]
    examples = [example for part in listed if part for example in part.examples]
    examples, doubts = (
        mark_hard_examples(examples, tables) if val is None else ([replace(e, hard=False) for e in examples], [])
    )
    if any(getattr(part, "groups", 0) is None and not part.needs_grouping for part in given):
        doubts.append("These shards are too large to be searched for copies; `sightsmith pack` finds them as it packs.")
    settled = assign_groups(examples, reader, search)
    joined, alone = iter(settled.examples), len({example.group_id for example in settled.examples}) == len(examples)
    parts = [
        replace(own, examples=list(islice(joined, len(own)))) if own else part
        for part, own in zip(given, listed, strict=True)
    ]
    parts = [old if alone and not old.random_access else new for old, new in zip(given, parts, strict=True)]
    return parts[0], parts[1] if val else None, replace(settled, caveats=settled.caveats + doubts)


def _look_alikes_apart(pictures: ListedPictures, normal: str, doubts: list[str]) -> ListedPictures:
    """Good parts are meant to look alike, so a group that was found among most of them is no group."""
    good = [example for example in pictures.examples if example.label == normal]
    [(unit, count)] = Counter(example.group_id for example in good).most_common(1)
    if 2 * count <= len(good) or not any(example.grouping_reason for example in good if example.group_id == unit):
        return pictures
    doubts.append(f"Most pictures of {normal} look like shots of one thing. If they are, the score is optimistic.")
    apart = (
        replace(e, group_id=e.group or e.subject or e.digest.hex(), grouping_reason="", crowded=True)
        if e.group_id == unit
        else e
        for e in pictures.examples
    )
    return replace(pictures, examples=list(apart))


def _leaks(train: Pictures, val: Pictures, test: Pictures | None, reader: Reader) -> dict[str, int]:
    """Warn of pictures that belong with one in an earlier split, which only a given or recorded split can have."""
    learnt, held, tested = (
        part.as_listed().examples if part and part.random_access else [] for part in (train, val, test)
    )
    units, earlier = {example.group_id: example for example in learnt}, learnt + held
    found = {"val": {example: units[example.group_id] for example in held if example.group_id in units}, "test": {}}
    for link in find_overlap(PictureSignatures.from_examples(earlier, reader), tested, reader) if tested else ():
        found["test"] |= {tested[index]: earlier[link.known[0]] for index in link.new}
    for name, pairs in found.items():
        if pairs:
            warn(
                f"{len(pairs)} {name} pictures have copies or other shots in another split, a leak that flatters the "
                f"score: {short_list((f'{one} (as {other})' for one, other in pairs.items()), 2)}. "
                "`sightsmith audit` lists them."
            )
    return {name: len(pairs) for name, pairs in found.items() if pairs}


def _divided(
    train: Pictures, val: Pictures | None, options: SplitOptions, earlier: Sides | frozenset[str] | None
) -> tuple[Pictures, Pictures]:
    seed = options.seed if options.split_seed is None else options.split_seed
    # Also for the delivered model, so that too many folds are refused before any training.
    folded = options.folds and train.as_listed().fold(options.fold or 0, options.folds, seed)
    recorded = earlier if isinstance(earlier, frozenset) and val is None and train.random_access else frozenset()
    if held := recorded and {example for example in train.in_order() if short_digest(example) in recorded}:
        train, val = train.as_listed().partition(held)
    elif folded and options.fold is not None:
        train, val = folded
    elif val is None and callable(earlier) and train.random_access:
        train, val = _on_inherited_sides(train.as_listed(), earlier(train.as_listed().examples), seed)
    elif val is None:
        train, val = train.split(seed)
    assert val is not None
    return train.as_listed().subsample(options.share, seed) if options.share < 1 else train, val


def _on_inherited_sides(pictures: ListedPictures, sides: list[str], seed: int) -> tuple[Pictures, Pictures]:
    """Where too few pictures are left that the weights have not learnt, some that they have must do."""
    fresh = pictures.split(seed)
    for learnt_val in ("train", "val"):
        kept = {
            e: learnt_val if side == "learnt val" else side for e, side in zip(pictures.examples, sides, strict=True)
        }
        train, val = pictures.split(seed, kept)
        if len(val) >= min(_FEWEST_HELD_OUT, len(fresh[1]) / 4) and val:
            return train, val
    return fresh


def _checked_test(test: Pictures, classes: Collection[str], reader: Reader) -> Pictures:
    """A fault in the test pictures is to stop the run now, rather than after the training."""
    if reader.decoding.strict or test.class_counts().keys().isdisjoint(classes):
        unknown_classes(test, classes, reader.decoding.strict)
    if not (test.random_access or reader.decoding.strict):
        return test
    uncached = Reader(reader.preprocessing, replace(reader.decoding, cache_mb=0))
    uncached.skipped = reader.skipped
    checked = test.keep_readable(uncached)
    require(checked, f"No picture in {test.root} can be read{commonest_skip_reason(reader.skipped)}; add --no-test.")
    return checked


def _check_groups(train: Pictures, val: Pictures) -> None:
    if train.random_access and val.random_access:
        groups = [{example.group for example in part.in_order()} - {""} for part in (train, val)]
        if both := sorted(groups[0] & groups[1]):
            raise SightsmithError(
                f"The groups {short_list(both)} are in both {train.root} and {val.root}; keep each in one."
            )


def _need_classes(pictures: Pictures, task: Task, skipped: list[dict[str, str]]) -> None:
    counts = pictures.class_counts()
    require(counts, f"{pictures.root} has no readable picture{commonest_skip_reason(skipped)}.")
    task.reading.check_class_counts(counts, pictures.root, commonest_skip_reason(skipped))
