"""Finding the groups among a run's pictures, and the leaks where a group has pictures in more than one split.

`grouping` decides which pictures belong together. This module applies that to the training and the validation pictures
as one set, and deals with streams of shards, which have to be listed before they can be searched.
"""

from collections import Counter
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from sightsmith.datasets.examples import Example
from sightsmith.datasets.framing import needs_grouping
from sightsmith.datasets.grouping.groups import COPIES, SHARED_PATH, assign_groups, list_found_groups
from sightsmith.datasets.grouping.overlap import PictureSignatures, find_overlap
from sightsmith.datasets.layout import Layout
from sightsmith.datasets.random_draws import mark_hard_examples
from sightsmith.datasets.reader import Reader
from sightsmith.datasets.sources.pictures import ListedPictures, Pictures
from sightsmith.datasets.sources.shards.webdataset import ShardPictures
from sightsmith.support.console import say, warn
from sightsmith.support.errors import short_list


class GroupedSplits(NamedTuple):
    """The training and the validation pictures, after their examples have been assigned their groups."""

    train: Pictures
    val: Pictures | None  # This is None if the user gave no validation pictures.
    examples: list[Example]  # All the examples that were searched for groups.
    caveats: list[str]  # Sentences that say why a score on these pictures may mislead.
    notes: list[str]  # Sentences that say which key of the paths gives the groups.


def group_splits(
    train: Pictures, val: Pictures | None, reader: Reader, layout: Layout, search: bool, keep_streams: bool
) -> GroupedSplits:
    """Assign groups to the checked training and validation pictures, so that a group can span both.

    They are those of `layout`, and `search` says to look for bursts and repeated shots. With
    `keep_streams`, a stream is not searched. Otherwise it becomes a list if any pictures turn out to belong together.
    """
    splits = [train, val] if val else [train]
    listed_splits = [_list_for_grouping(pictures, reader, keep_streams) for pictures in splits]
    examples = [example for listed in listed_splits if listed for example in listed.examples]

    # The pictures that `review` chose for being hard matter only to a split that is yet to be drawn.
    caveats: list[str] = []
    will_split = val is None or bool(layout.undivided)
    if will_split:
        examples, caveats = mark_hard_examples(examples, layout.tables)
    if val is not None:
        examples = [replace(example, hard=example.hard and example in layout.undivided) for example in examples]
    if any(map(_is_too_large_to_search, splits)):
        caveats.append(
            "These shards are too large to be searched for copies; `sightsmith pack` finds them as it packs."
        )

    grouping = assign_groups(examples, reader, search, will_split=will_split)
    has_groups = len({example.group_id for example in grouping.examples}) < len(examples)

    # The grouped examples are in the order of the splits, so each split takes back as many as it gave.
    remaining_examples = iter(grouping.examples)
    for index, listed in enumerate(listed_splits):
        if not listed:
            continue
        split_examples = list(islice(remaining_examples, len(listed)))
        if has_groups or splits[index].random_access:
            splits[index] = replace(listed, examples=split_examples)
    caveats = grouping.caveats + caveats
    return GroupedSplits(splits[0], splits[1] if val else None, grouping.examples, caveats, grouping.notes)


def ungroup_look_alikes(splits: GroupedSplits, label: str) -> GroupedSplits:
    """Undo a group that was found among most training pictures of a class that is meant to look alike, with a caveat.

    Good parts on a production line are such a class. The groups that the data itself gives are kept.
    """
    train = splits.train.as_listed()
    class_examples = [example for example in train.examples if example.label == label]
    [(largest_id, size)] = Counter(example.group_id for example in class_examples).most_common(1)
    was_found = any(example.grouping_reason for example in class_examples if example.group_id == largest_id)
    if size <= len(class_examples) / 2 or not was_found:
        return splits._replace(train=train)

    examples = [_ungroup(example) if example.group_id == largest_id else example for example in train.examples]
    caveat = f"Most pictures of {label} look like shots of one thing. If they are, the score is optimistic."
    return splits._replace(train=replace(train, examples=examples), caveats=[*splits.caveats, caveat])


def announce_groups(splits: GroupedSplits) -> None:
    """Tell the user if many pictures look alike, and how many groups were found other than mere copies."""
    examples = splits.examples
    for note in splits.notes:
        say(note)
    if any(example.crowded for example in examples):
        say("Many pictures look alike, as parts before a fixed camera do. That alone does not make them one group.")

    reasons = [group[0].grouping_reason for group in list_found_groups(examples)]
    counts = Counter(reason for reason in reasons if reason not in (COPIES, SHARED_PATH))
    if counts:
        phrases = [f"{count:,} {'set' if count == 1 else 'sets'} of {reason}" for reason, count in counts.items()]
        summary = ", and ".join(phrases)
        say(f"Found {summary}. Each set is kept on one side of the split; --no-find-groups turns that off.")


def check_leaks(train: Pictures, val: Pictures, test: Pictures | None, reader: Reader) -> dict[str, int]:
    """Warn of held-out pictures that belong with a picture of an earlier split, and return their number by split.

    The order of the splits is train, val, test. Leaks arise where the user gave a split, or where a run has recorded
    one. Streams are not checked, and a split without leaks is left out of the result.
    """
    train_examples = _examples_unless_stream(train)
    val_examples = _examples_unless_stream(val)
    test_examples = _examples_unless_stream(test)
    leaks_by_split = {
        "val": _match_by_group(val_examples, train_examples),
        "test": _match_by_overlap(test_examples, train_examples + val_examples, reader),
    }

    counts = {}
    for split, leaks in leaks_by_split.items():
        if not leaks:
            continue
        counts[split] = len(leaks)
        pairs = short_list((f"{example} (as {earlier_example})" for example, earlier_example in leaks.items()), 2)
        warn(
            f"{len(leaks)} {split} pictures have copies or other shots in another split, a leak that flatters the "
            f"score: {pairs}. `sightsmith audit` lists them."
        )
    return counts


def _list_for_grouping(pictures: Pictures, reader: Reader, keep_streams: bool) -> ListedPictures | None:
    """Return checked pictures as a list, or None if they are a stream that is not to be searched."""
    if pictures.random_access:
        return pictures.as_listed()
    if keep_streams or not needs_grouping(pictures, reader.preprocessing.region):
        return None
    # A stream keeps no digests or thumbnails, so its examples are checked again to get those.
    return pictures.as_listed().keep_readable(reader)


def _is_too_large_to_search(pictures: Pictures) -> bool:
    """Return whether these are shards that `pack` has not searched for copies, and that are too large to list."""
    return isinstance(pictures, ShardPictures) and pictures.group_count is None and not pictures.needs_grouping


def _ungroup(example: Example) -> Example:
    """Return an example in the group that the data gives it, or else in one with only the files identical to it."""
    group_id = example.group or example.subject or example.digest.hex()
    return replace(example, group_id=group_id, grouping_reason="", crowded=True)


def _examples_unless_stream(pictures: Pictures | None) -> list[Example]:
    """Return the examples of listed pictures, and none for a stream or a missing split."""
    return pictures.as_listed().examples if pictures and pictures.random_access else []


def _match_by_group(examples: list[Example], earlier_examples: list[Example]) -> dict[Example, Example]:
    """Map each example that shares its group with some earlier examples to one of those."""
    earlier_by_group = {example.group_id: example for example in earlier_examples}
    return {example: earlier_by_group[example.group_id] for example in examples if example.group_id in earlier_by_group}


def _match_by_overlap(
    examples: list[Example], earlier_examples: list[Example], reader: Reader
) -> dict[Example, Example]:
    """Map each example that belongs with some earlier examples to one of those, without relying on shared IDs.

    The test pictures need this, because their groups are assigned separately from those of the other splits.
    """
    if not examples:
        return {}
    signatures = PictureSignatures.from_examples(earlier_examples, reader)
    matches = {}
    for link in find_overlap(signatures, examples, reader):
        for index in link.new:
            matches[examples[index]] = earlier_examples[link.known[0]]
    return matches
