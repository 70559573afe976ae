"""Collecting examples into splits, for the readers that yield one example for each picture.

Those are the readers of shards, of Parquet files, of pictures in memory, and of a folder under --label-from.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path

from sightsmith.datasets.examples import Example
from sightsmith.datasets.layout import Layout
from sightsmith.datasets.options import DataOptions, capture_from_path
from sightsmith.datasets.sources.label_values import interpret_labels, missing_marker_warnings
from sightsmith.datasets.sources.pictures import ListedPictures, Pictures, with_rarest_label

# An example and the name of its split. One whose split is None goes to "train".
ExampleWithSplit = tuple[Example, str | None]


def collect_splits(
    examples: Iterable[ExampleWithSplit],
    root: Path | str,
    options: DataOptions,
    layout: Layout,
    known_classes: Collection[str],
) -> dict[str, Pictures]:
    """Return the labelled pictures of each split, after applying --ignore, --label-from and --group-from.

    Notes, warnings and the pictures that are set aside are recorded in `layout`.
    """
    examples_by_split = _apply_path_flags(examples, options, layout)

    labels = {label for split_examples in examples_by_split.values() for label in _labels_of(split_examples)}
    detect_missing = not (options.label_from or options.has_literal_labels)
    class_by_label = interpret_labels(labels, known_classes, detect_missing)
    layout.warnings += missing_marker_warnings(class_by_label, root)
    if any(label != name for label, name in class_by_label.items()):
        for split, split_examples in examples_by_split.items():
            examples_by_split[split] = [_with_class_names(example, class_by_label) for example in split_examples]

    multi_label = options.multi_label or any(map(_has_several_labels, examples_by_split.values()))
    splits: dict[str, Pictures] = {}
    for split, split_examples in examples_by_split.items():
        labelled_examples = [example for example in split_examples if example.labels]
        if multi_label and labelled_examples:
            # Where a picture can have any number of labels, one without any is an example of no class.
            labelled_examples = split_examples
        else:
            layout.unlabelled += [example for example in split_examples if not example.labels]
        if labelled_examples:
            splits[split] = ListedPictures(root, with_rarest_label(labelled_examples), multi_label)

    if options.label_from:
        _report_labels_from_paths(examples_by_split.get("train", []), root, layout)
    return splits


def _apply_path_flags(
    examples: Iterable[ExampleWithSplit], options: DataOptions, layout: Layout
) -> dict[str, list[Example]]:
    """Return the examples that are not ignored, by split, with any label and group that the flags find in their names.

    An example's labels are then all in `labels`. Its `label` is empty until the rarest of them is known.
    """
    examples_by_split = defaultdict(list)
    for example, split in examples:
        if glob := options.matching_ignore_glob(example.name):
            layout.record_ignored(example, glob)
            continue
        labels = (capture_from_path(options.label_from, example.name),) if options.label_from else example.all_labels
        labels = tuple(label for label in labels if label)
        group = options.group_of(example.name, example.group)
        examples_by_split[split or "train"].append(replace(example, label="", labels=labels, group=group))
    return examples_by_split


def _labels_of(examples: list[Example]) -> set[str]:
    """Return every label that any of these examples has."""
    return {label for example in examples for label in example.labels}


def _has_several_labels(examples: list[Example]) -> bool:
    """Return whether any of these examples has more than one label."""
    return any(len(example.labels) > 1 for example in examples)


def _with_class_names(example: Example, class_by_label: dict[str, str]) -> Example:
    """Return an example with each label replaced by its class. A label that stands for no class is dropped."""
    classes = {class_by_label[label] for label in example.labels} - {""}
    return replace(example, labels=tuple(sorted(classes)))


def _report_labels_from_paths(training_examples: list[Example], root: Path | str, layout: Layout) -> None:
    """Add the note that --label-from gives the labels, and a warning if it finds none for some training pictures."""
    layout.notes.append(f"Reading the labels from the paths in {root}.")
    unmatched_paths = [example.name for example in training_examples if not example.labels]
    if unmatched_paths:
        problem = f"--label-from finds no label in {len(unmatched_paths):,} paths, such as {unmatched_paths[0]}"
        layout.no_train_message = f"{problem}; correct the pattern."
        layout.warnings.append(f"{problem}, so those pictures are set aside.")
