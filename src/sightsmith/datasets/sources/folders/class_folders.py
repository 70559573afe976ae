"""Deciding which folders are splits, which are classes, and which only wrap another folder.

In `archive/pets/train/cat/1.jpg`, `archive` and `pets` are wrappers, `train` is a split and `cat` is a class. A name
alone does not settle it, since "train" can be a class too, so a folder's siblings and content are also looked at.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

from sightsmith.datasets.examples import Example
from sightsmith.datasets.layout import Layout
from sightsmith.datasets.options import capture_from_path
from sightsmith.datasets.sources.folders.tree import Folder, Tree
from sightsmith.datasets.sources.names import (
    SPLIT_WORDS,
    is_generic_name,
    is_unlabelled,
    may_be_picture,
    nfc,
    split_of,
    topic_words,
)
from sightsmith.support.errors import SightsmithError, require, short_list
from sightsmith.support.formatting import shell_word
from sightsmith.tasks.numbers import split_quantity

_MAX_WRAPPER_PICTURES = 3  # A wrapper may hold a few pictures itself, such as a preview of the data.


@dataclass
class SplitFolders:
    """The folders of one split, or of all the data if it has no splits."""

    top_folder: Folder  # the split's own folder
    inner_folder: Folder  # the folder inside any wrappers, which holds the class folders; often the same as `top`
    class_folders: list[Folder] = field(default_factory=list)  # empty if the pictures are not in class folders


def find_splits_and_classes(
    root: Folder, known_classes: Collection[str], layout: Layout, are_measurements: bool = False
) -> dict[str, SplitFolders]:
    """Return the folders of each split, by the split's name. Data without splits is all "train".

    `known_classes` are those that the data is expected to have. They settle whether a lone folder is a class.
    Where the labels `are_measurements`, any number will do, since no two splits need share one.
    """
    data_folder = _skip_wrappers(root, known_classes)
    split_folders = _find_split_folders(data_folder)
    if not split_folders:
        _refuse_several_data_sets(data_folder)
    top_folders = split_folders or {"train": data_folder}

    parts = {}
    # "train" goes first, so that its classes are known when the other splits are read.
    for split in sorted(top_folders, key=lambda split: split != "train"):
        inner_folder = _skip_wrappers(top_folders[split], known_classes)
        class_folders = _find_class_folders(inner_folder, split, known_classes, are_measurements)
        parts[split] = SplitFolders(top_folders[split], inner_folder, class_folders)
        known_classes = known_classes or {folder.name for folder in class_folders}

    if split_folders:
        _leave_out_data_beside_splits(data_folder, split_folders.values(), layout)
    return parts


def class_folder_examples(
    part: SplitFolders, tree: Tree, labels_by_folder: Mapping[str, str]
) -> Iterator[tuple[Example, str]]:
    """Yield an example for each file in a split's class folders, with the file's path from the tree's root."""
    for folder in part.class_folders:
        label = labels_by_folder[folder.name]
        for file in folder.all_files():
            name = nfc(file.relative_path.removeprefix(part.inner_folder.relative_path))
            yield Example(name, label, tree.source(file.path)), file.relative_path


def pattern_labelled_examples(tree: Tree, pattern: str) -> Iterator[tuple[Example, str | None]]:
    """Yield an example for each picture, labelled by the pattern of --label-from, with its split or None.

    The label is "" where the pattern does not match. The split is that of the outermost folder that names one.
    """

    def visit(folder: Folder, split: str | None) -> Iterator[tuple[Example, str | None]]:
        for name in filter(may_be_picture, folder.files):
            relative_path = folder.relative_path + name
            label = capture_from_path(pattern, relative_path)
            yield Example(nfc(relative_path), label, tree.source(str(folder.path / name))), split

        subfolder_splits = {} if split else _splits_under_pattern(folder.picture_subfolders, pattern)
        for subfolder in folder.picture_subfolders:
            yield from visit(subfolder, subfolder_splits.get(subfolder, split))

    return visit(tree.root, None)


def warn_about_class_folders(part: SplitFolders, layout: Layout) -> None:
    """Warn of empty folders, of pictures outside the class folders, and of class folders that may not be classes."""
    empty_paths = [
        folder.path for folder in part.inner_folder.subfolders if not folder.picture_count and not folder.files
    ]
    if empty_paths:
        layout.warnings.append(f"These folders are empty, so they are left out: {short_list(empty_paths)}.")
    if part.inner_folder.pictures:
        layout.warnings.append(
            f"Ignoring files in {part.inner_folder.path} that are in no class folder: "
            f"{short_list(part.inner_folder.pictures)}."
        )

    class_names = [folder.name for folder in part.class_folders]
    if len(class_names) < 2:
        return
    shared_names = _shared_subfolder_names(part.class_folders)
    if len(shared_names) > 1:
        deep_pattern = _subfolder_pattern(_skip_wrappers(part.class_folders[0]))
        shallow_pattern = _subfolder_pattern(part.inner_folder)
        layout.warnings.append(
            f"The classes are read as {short_list(class_names, 3)}, "
            f"but each has the folders {short_list(shared_names, 3)}. If those are the classes, "
            f"add --label-from {shell_word(deep_pattern)}; "
            f"if not, add --label-from {shell_word(shallow_pattern)}, "
            "and leave any that do not belong out with --ignore."
        )
    elif all(map(is_generic_name, class_names)):
        layout.warnings.append(
            f"The folders {short_list(class_names, 3)} are read as the classes. If they only hold the pictures, give a "
            "table of labels, or --label-from; leave any masks out with --ignore."
        )


def _skip_wrappers(folder: Folder, known_classes: Collection[str] = ()) -> Folder:
    """Go down through folders that only wrap another, as unzipping leaves them, and return the first that does not."""
    while _is_wrapper(folder, known_classes):
        [folder] = _labelled_subfolders(folder)
    return folder


def _is_wrapper(folder: Folder, known_classes: Collection[str]) -> bool:
    """Return whether a folder holds just one other, which has subfolders and is neither a class nor a split."""
    subfolders = _labelled_subfolders(folder)
    if len(subfolders) != 1 or len(folder.pictures) > _MAX_WRAPPER_PICTURES:
        return False
    [child] = subfolders
    # In train/train/, the inner folder only repeats the name of the split.
    is_split = _has_exact_split_name(child) and not _has_exact_split_name(folder)
    return bool(child.picture_subfolders) and child.name not in known_classes and not is_split


def _find_split_folders(parent: Folder) -> dict[str, Folder]:
    """Return the train, val and test folders in `parent`, by split. Return none if its subfolders are classes."""
    subfolders = _labelled_subfolders(parent)
    candidates = _split_candidates(subfolders)
    other_folders = [folder for folder in subfolders if folder not in candidates]
    if _look_like_classes(candidates, other_folders):
        return {}

    split_folders: dict[str, Folder] = {}
    for folder, split in candidates.items():
        first_folder = split_folders.setdefault(split, folder)
        require(
            first_folder is folder,
            f"Both {first_folder.path} and {folder.path} name the same split; merge them, leave one out with --ignore, "
            "or say with --label-from where the class stands in a path.",
        )
    if "train" in split_folders and len(split_folders) > 1:
        return split_folders

    # Without "train" and a second split, the candidates could be classes among their siblings.
    possible_classes = [folder.name for folder in other_folders if _could_be_class(folder.name)]
    if possible_classes and not any(map(_has_exact_split_name, candidates)):
        return {}
    require(
        not possible_classes,
        f"It is unclear whether {short_list(folder.path for folder in candidates)} is a split or a class beside "
        f"{short_list(possible_classes)}; if a split, put the training classes in train/ and give that; "
        f"if a class, add --label-from {shell_word('^([^/]+)/')}.",
    )
    return split_folders


def _refuse_several_data_sets(parent: Folder) -> None:
    """Refuse a folder whose subfolders each have splits with classes in them, as bolt/train/good and nut/train/good do.

    In cat/train/1.jpg there is no class below the split, so that "cat" is the class.
    """
    subfolders = _labelled_subfolders(parent)
    data_sets = []
    for folder in subfolders:
        splits = _split_candidates(_labelled_subfolders(_skip_wrappers(folder)))
        if len(splits) > 1 and any(map(_holds_class_folders, splits)):
            data_sets.append(folder)
    if len(data_sets) > max(1, len(subfolders) / 2):
        raise SightsmithError(
            f"{parent.path} holds several data sets ({short_list((folder.name for folder in data_sets), 3)}), each "
            f"with its own splits; give one of them, such as {data_sets[0].path}. If they are the classes, add "
            f"--label-from {shell_word(_subfolder_pattern(parent))}."
        )


def _split_candidates(siblings: list[Folder]) -> dict[Folder, str]:
    """Return the folders whose names suggest that they are splits, each with its split.

    "train_images" says nothing else, so it is one. "bullet train" is a class. "seg_train" is a split only if a folder
    for another split goes with it, such as "seg_test".
    """
    mentions = {}
    for folder in siblings:
        if split := split_of(folder.name):
            mentions[folder] = split

    candidates = {}
    for folder, split in mentions.items():
        other_splits = (other for other in mentions if mentions[other] != split)
        if not topic_words(folder.name) or any(_are_counterparts(folder, other) for other in other_splits):
            candidates[folder] = split

    # A folder called just "train" is preferred to one such as "train_images".
    exact_splits = {split for folder, split in candidates.items() if _has_exact_split_name(folder)}
    return {
        folder: split
        for folder, split in candidates.items()
        if _has_exact_split_name(folder) or split not in exact_splits
    }


def _are_counterparts(first: Folder, second: Folder) -> bool:
    """Return whether two folders look like splits of the same data: their names or several of their classes agree."""
    return topic_words(first.name) == topic_words(second.name) or len(_shared_subfolder_names([first, second])) > 1


def _look_like_classes(candidates: Mapping[Folder, str], other_folders: list[Folder]) -> bool:
    """Return whether folders that are named like splits are more likely classes, as "train" is beside "bus"."""
    if any(map(_holds_class_folders, candidates)):
        return False
    if len(other_folders) >= len(candidates):
        return True
    if len(set(candidates.values())) > 1:
        return False
    # Only one split is named. It counts as a split if it has the exact name and nothing beside it.
    return bool(other_folders) or not any(map(_has_exact_split_name, candidates))


def _holds_class_folders(folder: Folder) -> bool:
    """Return whether a folder has subfolders of pictures, and at least as many of them as loose pictures."""
    return len(folder.picture_subfolders) >= max(1, len(folder.pictures))


def _could_be_class(name: str) -> bool:
    """Return whether a folder beside a split could be a class. One such as "seg_pred" holds pictures to predict."""
    return not is_generic_name(name) and "pred" not in name.lower()


def _find_class_folders(
    parent: Folder, split: str, known_classes: Collection[str], are_measurements: bool
) -> list[Folder]:
    """Return the class folders in a split's folder. Return none if its subfolders only hold unlabelled pictures."""
    subfolders = _labelled_subfolders(parent)
    names = [folder.name for folder in subfolders]
    if any(name in known_classes for name in names):
        return subfolders
    are_numbers = all(quantity and not quantity.may_be_name for quantity in map(split_quantity, names))
    if are_measurements and are_numbers and not parent.pictures:
        return subfolders

    # A lone folder, as in test/unknown/, is a class only if nothing speaks against it.
    if len(names) == 1 and (known_classes or is_generic_name(names[0]) or split_of(names[0]) or parent.pictures):
        return []
    if split == "test" and known_classes and all(map(is_generic_name, names)):
        return []
    return subfolders


def _leave_out_data_beside_splits(parent: Folder, split_folders: Collection[Folder], layout: Layout) -> None:
    """Warn of each folder beside the splits that seems to have classes of its own, and record it as left out."""
    for folder in _labelled_subfolders(parent):
        if folder not in split_folders and len(_skip_wrappers(folder).picture_subfolders) > 1:
            layout.leave_out([folder.path], "it lies beside the splits")
            layout.warnings.append(
                f"Ignoring {folder.path}, which lies beside the splits; give it to evaluate if need be."
            )


def _splits_under_pattern(siblings: list[Folder], pattern: str) -> dict[Folder, str]:
    """Return the folders that are splits when --label-from gives the labels, each with its split.

    As elsewhere, "seg_train" needs a sibling such as "seg_test". A folder whose name the pattern captures is a class.
    """
    mentions = {}
    splits_by_topic = defaultdict(set)
    for folder in siblings:
        if split := split_of(folder.name):
            mentions[folder] = split
            splits_by_topic[topic_words(folder.name)].add(split)

    splits = {}
    for folder, split in mentions.items():
        folder_topic = topic_words(folder.name)
        if folder_topic and len(splits_by_topic[folder_topic]) == 1:
            continue
        is_class = any(capture_from_path(pattern, file.relative_path) == folder.name for file in folder.all_files())
        if not is_class:
            splits[folder] = split
    return splits


def _shared_subfolder_names(folders: list[Folder]) -> list[str]:
    """Return the sorted names of the subfolders of pictures that all these folders have, inside any wrappers."""
    name_sets = []
    for folder in folders:
        name_sets.append({subfolder.name for subfolder in _skip_wrappers(folder).picture_subfolders})
    return sorted(set.intersection(*name_sets))


def _subfolder_pattern(folder: Folder) -> str:
    """Return a pattern for --label-from that captures the names at the depth of a folder's subfolders."""
    depth = folder.relative_path.count("/")
    return f"^(?:[^/]+/){{{depth}}}([^/]+)/"


def _labelled_subfolders(folder: Folder) -> list[Folder]:
    """Return the subfolders that have pictures, except those with a name such as "unlabelled"."""
    return [subfolder for subfolder in folder.picture_subfolders if not is_unlabelled(subfolder.name)]


def _has_exact_split_name(folder: Folder) -> bool:
    """Return whether a folder's whole name is a split word, such as "Validation"."""
    return folder.name.lower() in SPLIT_WORDS
