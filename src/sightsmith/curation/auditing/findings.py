"""Running every check of the audit, and gathering what they find into one result."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from sightsmith.curation.auditing.feature_matrix import FeatureMatrix, compute_feature_matrix
from sightsmith.curation.auditing.label_issues import LabelCheck, check_labels, values_without_outliers
from sightsmith.curation.auditing.oddities import find_oddities
from sightsmith.curation.auditing.videos import copy_sets_between_items, count_frames, merge_frame_oddities
from sightsmith.datasets.examples import Example
from sightsmith.datasets.framing import check_framing
from sightsmith.datasets.grouping.groups import COPIES, assign_groups, list_found_groups
from sightsmith.datasets.grouping.signatures import check_examples, make_preview_reader
from sightsmith.datasets.labels import LabelEncoder
from sightsmith.datasets.reader import DecodeOptions, Reader, refusal_of_misfit
from sightsmith.datasets.sources.pictures import ListedPictures, Pictures
from sightsmith.features.blend import Blend
from sightsmith.features.extractor import Extractor
from sightsmith.features.frozen import choose_frozen_network
from sightsmith.features.near_copies import find_copy_sets
from sightsmith.images.options import FramingOptions
from sightsmith.model.options import EngineOptions
from sightsmith.networks.options import NetworkOptions
from sightsmith.runs.framing import framing_for
from sightsmith.support.console import say, track, warn
from sightsmith.support.errors import DoesNotFit, WeightsUnavailable, require
from sightsmith.tasks.task import Task


@dataclass(frozen=True)
class AuditFindings:
    """The result of an audit, with what is needed to write its page and its cleaned table."""

    result: dict[str, Any]  # what `--json` prints
    examples: list[Example]  # the readable pictures
    split_names: list[str]  # the split of each example
    true_copy_sets: list[list[int]]  # indices into `examples`; near-copies are not included
    all_copy_sets: list[list[int]]  # the same with the near-copies
    reader: Reader  # for comparing the pictures' pixels


class _CheckedFiles(NamedTuple):
    """The outcome of trying to read every picture."""

    examples: list[Example]  # the readable pictures
    split_names: list[str]  # the split of each example
    errors: dict[str, str]  # why each other picture cannot be read, by path


def run_audit(
    splits: dict[str, Pictures],
    task: Task,
    network: NetworkOptions,
    hardware: EngineOptions,
    decoding: DecodeOptions,
    framing: FramingOptions,
    *,
    needs_weights: bool,
    find_groups: bool,
) -> AuditFindings:
    """Run every check on the pictures of all splits.

    If the default weights cannot be fetched, the checks that use features are skipped, unless `needs_weights` makes
    that an error.
    """
    framing = framing_for(network, framing)
    for split in splits.values():
        check_framing(split, framing, decoding.max_pixels)
    first_split = next(iter(splits.values()))
    reader = make_preview_reader(decoding, first_split, framing.region)
    files = _check_files(splits, reader)
    grouping = assign_groups(files.examples, reader, find_groups, quiet=True)
    examples = grouping.examples
    pictures = ListedPictures(first_split.root, examples, first_split.multi_label)

    network_name, extractor = _load_network(pictures, network, hardware, decoding, framing, needs_weights)
    if extractor:
        features = compute_feature_matrix(examples, extractor)
        all_copy_sets = find_copy_sets(grouping, extractor.mean_pooled_columns(features.rows))
    else:
        features = None
        all_copy_sets = find_copy_sets(grouping, None)
    label_check = _check_labels_if_possible(pictures, task, all_copy_sets, features)

    result: dict[str, Any] = {
        "count": len(examples),
        "videos": len(count_frames(examples)),
        "unreadable": list(files.errors),
        "errors": files.errors,
        **_describe_copies(examples, files.split_names, all_copy_sets, grouping.copies),
        "label_issues": [issue.to_json() for issue in label_check.issues] if label_check else [],
        "labels_judged_by": network_name if label_check else None,
        "wrong_labels": round(label_check.expected_error_count) if label_check else None,
        "classes": _count_classes(examples, files.split_names),
        "oddities": merge_frame_oddities(examples, find_oddities(examples, reader)),
    }
    return AuditFindings(result, examples, files.split_names, grouping.copies, all_copy_sets, reader)


def _check_files(splits: dict[str, Pictures], reader: Reader) -> _CheckedFiles:
    """Read every picture, which gives each readable example its digest and its thumbnail."""
    files = _CheckedFiles(examples=[], split_names=[], errors={})
    for split_name, pictures in splits.items():
        for example, error in track(check_examples(pictures.as_listed().examples, reader), "Reading", len(pictures)):
            if isinstance(error, DoesNotFit):
                raise refusal_of_misfit(example, error)
            if error:
                files.errors[str(example)] = str(error)
            else:
                files.examples.append(example)
                files.split_names.append(split_name)
    return files


def _load_network(
    pictures: ListedPictures,
    network: NetworkOptions,
    hardware: EngineOptions,
    decoding: DecodeOptions,
    framing: FramingOptions,
    needs_weights: bool,
) -> tuple[str, Extractor] | tuple[None, None]:
    """Return the name and the feature extractor of the pretrained network, or two Nones if there is none to use."""
    if network.weights == "none" or len(pictures) < 2:
        return None, None
    try:
        return choose_frozen_network(pictures, network, hardware, decoding, framing)
    except WeightsUnavailable as error:
        is_default_network = network.model == "auto" and network.weights == "auto"
        if not is_default_network:
            raise
        require(
            not needs_weights,
            f"--write needs weights to judge the labels, and none are available ({error.reason}); give a local file "
            "with --weights PATH, or add --weights none to leave out only copies and unreadable files.",
        )
        warn(f"No weights are available ({error.reason}); give a local file with --weights PATH.")
        return None, None


def _check_labels_if_possible(
    pictures: ListedPictures, task: Task, all_copy_sets: list[list[int]], features: FeatureMatrix | None
) -> LabelCheck | None:
    """Find the labels that are probably wrong. Return None if the labels cannot be judged."""
    examples = pictures.examples
    if features is None or len({example.answer for example in examples}) < 2:
        say("Labels are not judged: that takes two classes or values, and pretrained weights.")
        return None
    labels = LabelEncoder(sorted(pictures.class_counts()), task.with_values(values_without_outliers(examples)))
    label_check = check_labels(examples, Blend(labels, features.feature_sets), all_copy_sets, features.rows)
    if label_check is None:
        warn(
            "Labels are not judged: each class is one picture or one group, so no other picture can confirm it; add "
            "more, or if they are wrongly grouped add --no-find-groups."
        )
    return label_check


def _describe_copies(
    examples: list[Example], split_names: list[str], all_copy_sets: list[list[int]], true_copy_sets: list[list[int]]
) -> dict[str, list[list[str]]]:
    """Return the result's lists of copies and of repeated shots, in which each set is a list of paths."""

    def as_paths(index_sets: Iterable[Sequence[int]]) -> list[list[str]]:
        return [[str(examples[index]) for index in members] for members in index_sets]

    copy_sets = copy_sets_between_items(examples, all_copy_sets, true_copy_sets)
    original_of = {index: members[0] for members in true_copy_sets for index in members}
    identical, with_near_copies, across_splits, across_classes = [], [], [], []
    for members in copy_sets:
        if len({original_of.get(index, index) for index in members}) > 1:
            with_near_copies.append(members)
        if len({examples[index].digest for index in members}) == 1:
            identical.append(members)
        if len({split_names[index] for index in members}) > 1:
            across_splits.append(members)
        if len({examples[index].answer for index in members}) > 1:
            across_classes.append(members)

    shot_groups = [group for group in list_found_groups(examples) if group[0].grouping_reason != COPIES]
    return {
        "duplicates": as_paths(copy_sets),
        "exact_duplicates": as_paths(identical),
        "near_duplicates": as_paths(sorted(with_near_copies)),
        "repeated_shots": [[str(example) for example in group] for group in shot_groups],
        "across_splits": as_paths(across_splits),
        "across_classes": as_paths(across_classes),
    }


def _count_classes(examples: list[Example], split_names: list[str]) -> dict[str, dict[str, int]]:
    """Return the number of pictures by class, and then by split. Labels that are numbers make no classes."""
    counts = Counter[tuple[str, str]]()
    for example, split_name in zip(examples, split_names, strict=True):
        if example.value is None:
            counts.update((label, split_name) for label in example.all_labels)

    classes = sorted({label for label, _ in counts})
    distinct_splits = dict.fromkeys(split_names)
    return {label: {split_name: counts[label, split_name] for split_name in distinct_splits} for label in classes}
