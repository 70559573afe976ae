"""Joining the layouts of several sources into one, in which each file stands once and has a name of its own."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from sightsmith.datasets.examples import Example
from sightsmith.datasets.layout import Layout
from sightsmith.datasets.sources.pictures import JoinedPictures, Pictures, path_below, with_rarest_label
from sightsmith.support.errors import join_with_and, short_list

_SPLITS = ("train", "val", "test")  # A file that two sources put in different splits goes to the later of these.


@dataclass
class _Entry:
    """A picture of the joined data, and the split that it is in."""

    example: Example
    split: str
    is_undivided: bool  # Whether no source that lists it has splits of its own.


def join_layouts(layouts: Sequence[Layout]) -> Layout:
    """Return one layout with the pictures and the messages of all these, which have one task and no streams."""
    joined = Layout(task=layouts[0].task)
    for layout in layouts:
        joined.merge_without_splits(layout)
        joined.split_warnings += layout.split_warnings
        joined.split_caveats += layout.split_caveats
        joined.flat_folders |= layout.flat_folders
        joined.label_header = joined.label_header or layout.label_header

    folder = _shared_folder(layouts)
    entries = _list_each_file_once(layouts, folder, joined)
    _follow_groups(list(entries.values()))
    _forget_labelled_files(joined, set(entries))

    parts = [pictures for layout in layouts for pictures in layout.splits.values()]
    multi_label = any(pictures.multi_label for pictures in parts)
    examples = [entry.example for entry in entries.values()]
    if multi_label:
        examples = with_rarest_label([replace(example, labels=example.all_labels) for example in examples])

    examples_by_split = defaultdict(list)
    for example, entry in zip(examples, entries.values(), strict=True):
        examples_by_split[entry.split].append(example)
        if entry.is_undivided and entry.split == "train":
            joined.undivided.add(example)
    for split, split_examples in examples_by_split.items():
        roots = tuple(layout.splits[split].root for layout in layouts if split in layout.splits)
        name = join_with_and(roots)
        joined.splits[split] = JoinedPictures(name, split_examples, multi_label, roots=roots, shared_folder=folder)
    # A source that has only validation pictures was given to be the whole of them, as those of --val are.
    if not any({"train", "val"} <= layout.splits.keys() for layout in layouts):
        joined.undivided.clear()
    return joined


def locations_of(pictures: Pictures) -> set[Path | Example]:
    """Return where each picture is, however its path was spelt. One that is only in memory stands for itself."""
    examples = pictures.as_listed().examples
    return {location or example for example, location in zip(examples, locate(examples), strict=True)}


def locate(examples: Iterable[Example]) -> list[Path | None]:
    """Return each picture's absolute path through no linked folder, or None for one that is only in memory."""
    resolve = cache(Path.resolve)  # Many pictures share each folder.
    return [resolve(path.parent) / path.name if path else None for path in map(_path_of, examples)]


def _path_of(example: Example) -> Path | None:
    """Return a picture's path, if it has one. A file that holds many, such as a shard, counts as their folder."""
    if isinstance(example.source, str) or getattr(example.source, "path", None):
        return Path(str(example))
    file = getattr(example.source, "file", None)
    if file is None:
        return None
    if example.name.startswith(file.name):
        return file.parent / example.name
    return file / example.name.lstrip("/")


def _shared_folder(layouts: Sequence[Layout]) -> Path | None:
    """Return the nearest folder above all the sources. Sources in memory or on several drives have none."""
    folders = [pictures.folder for layout in layouts for pictures in layout.splits.values() if pictures.folder]
    if len({folder.anchor for folder in folders}) != 1:
        return None
    return Path(os.path.commonpath(folders))


def _entries_of(layout: Layout, number: int, folder: Path | None) -> dict[object, _Entry]:
    """Return the pictures of one source by their locations, named by their paths from `folder`."""
    is_undivided = set(layout.splits) == {"train"}
    entries: dict[object, _Entry] = {}
    for split, pictures in layout.splits.items():
        examples = pictures.as_listed().examples
        for example, location in zip(examples, locate(examples), strict=True):
            name = path_below(location, folder) if location else f"{example.name} of source {number}"
            named = replace(example, name=name, source_number=number, name_in_source=example.name)
            # What one source lists twice stays so, as it would if that were the only source.
            is_new = location and location not in entries
            entries[location if is_new else (number, len(entries))] = _Entry(named, split, is_undivided)
    return entries


def _list_each_file_once(layouts: Sequence[Layout], folder: Path | None, joined: Layout) -> dict[object, _Entry]:
    """Return the pictures of all the sources by their locations, and tell `joined` of those that several list."""
    entries: dict[object, _Entry] = {}
    repeat_count = 0
    corrections = []
    for number, layout in enumerate(layouts, 1):
        for location, entry in _entries_of(layout, number, folder).items():
            earlier = entries.get(location)
            entries[location] = _merge(earlier, entry) if earlier else entry
            repeat_count += bool(earlier)
            if earlier and earlier.example.answer != entry.example.answer:
                answers = f"{_answer_text(earlier.example)}, then {_answer_text(entry.example)}"
                corrections.append(f"{entry.example} ({answers})")

    if repeat_count:
        joined.notes.append(f"{repeat_count:,} pictures are in more than one source, and each is taken once.")
    if corrections:
        joined.warnings.append(
            f"The sources give {len(corrections):,} pictures different labels, and the last one's counts: "
            f"{short_list(corrections, 2)}. If that is the wrong one, give the sources in another order."
        )
    return entries


def _answer_text(example: Example) -> str:
    return ";".join(example.answer) or "no label"


def _merge(earlier: _Entry, later: _Entry) -> _Entry:
    """Return the one entry for a file that two sources list. It has the later label, and stays held out if it was."""
    first = earlier.example
    second = later.example
    example = replace(
        first,
        label=second.label,
        labels=second.labels,
        value=second.value,
        group=second.group or first.group,
        subject=second.subject or first.subject,
    )
    split = max(earlier.split, later.split, key=_SPLITS.index)
    return _Entry(example, split, earlier.is_undivided and later.is_undivided)


def _follow_groups(entries: list[_Entry]) -> None:
    """Move the pictures of sources without splits to the split in which another source has their group."""
    split_by_group = {}
    for entry in entries:
        if not entry.is_undivided:
            split_by_group[entry.example.group or entry.example.subject] = entry.split
    for entry in entries:
        group = entry.example.group or entry.example.subject
        if entry.is_undivided and group:
            entry.split = split_by_group.get(group, entry.split)


def _forget_labelled_files(joined: Layout, locations: set[object]) -> None:
    """Stop counting as unlabelled the files that another source has labelled, and count each of the rest once."""
    unlabelled: dict[object, Example] = {}
    for example, location in zip(joined.unlabelled, locate(joined.unlabelled), strict=True):
        if location not in locations:
            unlabelled.setdefault(location or len(unlabelled), example)
    joined.unlabelled = list(unlabelled.values())
