"""Layouts that were made for detection or segmentation, whose folders are no classes and whose masks no pictures."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import cast

from sightsmith.datasets.sources.folders.tree import Folder, Tree
from sightsmith.datasets.sources.names import extension, is_container, mask_word, topic
from sightsmith.support.console import command
from sightsmith.support.errors import SightsmithError, some

_MARKING = {"annotation", "annotations", "label", "labels", "ann", "truth"}  # beside the words for masks
_QUALIFIERS = {"ground", "class", "object", "instance", "instances", "semantic", "binary", "aug"}
_SUFFIX = re.compile(r"[-_. ](masks?|seg|segmentation|gt|trimap)([-_]?\d+)?$", re.IGNORECASE)
# By the ending of the file that goes with each picture: how it begins, and the layout's name.
_SIDECARS = {
    "xml": (rb"<annotation[ >]", "Pascal VOC"),
    "txt": (rb"\A\d+( +[-.\de]+){4}", "YOLO"),
    "json": (rb'"shapes"\s*:', "LabelMe"),
}


def leave_masks_out(tree: Tree, beside: bool) -> bool:
    """Take folders of masks from the tree, and with `beside` also a.mask.png beside a.png. True if there were any."""
    root, found = tree.root, list[Path]()
    for parent in list(root.walk()):
        for folder in [folder for folder in parent.folders if _holds_masks(folder, root)]:
            parent.folders.remove(folder)
            found.append(folder.path)
    for folder in root.walk() if beside else ():
        if marked := [name for name in folder.files if _SUFFIX.search(_stem(name))]:
            stems, pictures = set(map(_stem, folder.pictures)), set(folder.pictures)
            masks = {name for name in marked if name in pictures and _SUFFIX.sub("", _stem(name)) in stems}
            folder.files[:] = [name for name in folder.files if name not in masks]
            found += [folder.path / name for name in sorted(masks)]
    if found:
        tree.forget_counts()
        tree.layout.leave_out(found, "it is a mask, or holds masks")
        tree.layout.warnings.append(
            f"Masks are no pictures to classify, so these are left out: {some(found, 2)}. "
            "--ignore does that without a warning."
        )
    return bool(found)


def _holds_masks(folder: Folder, root: Folder) -> bool:
    """Its name says so, and its pictures are named after others."""
    said = set(topic(folder.name)) - _QUALIFIERS
    if not (said and folder.picture_count and all(word in _MARKING or mask_word(word) for word in said)):
        return False
    inside = set(folder.walk())
    homes = [f for f in root.walk() if f not in inside and not mask_word(f.name)]
    if said == {"mask"}:  # which may be a class, beside faces without one
        homes = [f for f in homes if any(map(is_container, f.below.split("/")))]
    others = {_stem(name) for home in homes for name in home.pictures}
    stems = [_SUFFIX.sub("", _stem(name)) for inner in inside for name in inner.pictures]
    return sum(stem in others for stem in stems) >= 0.8 * len(stems)


def detection_layout(tree: Tree) -> tuple[str, set[str]]:
    """The name of the layout, if it is one, and the files that hold its boxes and lists.

    Class folders that have such files beside their pictures are still class folders.
    """
    notes = defaultdict(list)
    for folder, name in _files(tree):
        if extension(name) in _SIDECARS:
            notes[extension(name)].append((folder, name))
    lists = {str(folder.path / name) for folder, name in notes["txt"] if "ImageSets" in folder.below}
    for folder, name in notes["xml"]:
        if name == "annotations.xml" and b"<annotations>" in _start(tree, folder, name):
            return "CVAT", lists
    stems = {_stem(name) for f in tree.root.walk() for name in f.pictures} if any(notes.values()) else set()
    for kind, (pattern, layout) in _SIDECARS.items():
        own = [(folder, name) for folder, name in notes[kind] if _stem(name) in stems]
        homes = {folder.name for folder, _ in own if folder.pictures and topic(folder.name)} - {"obj_train_data"}
        in_classes = len({topic(name) for name in homes}) > 1
        starts = (_start(tree, *file) for file in own[:: len(own) // 10 + 1])
        if 4 * len(own) > len(stems) and not in_classes and any(re.search(pattern, start) for start in starts):
            return layout, lists | {str(folder.path / name) for folder, name in own}
    return "Pascal VOC" * bool(lists), lists


def advice(data: Path, layout: str) -> str:
    return (
        f"{data} is laid out for detection or segmentation ({layout}), so its folders are not taken for classes. "
        "To classify its pictures, put a CSV table with the columns path and label in it, or an export in COCO's JSON; "
        f"or label them with: {command('review', data, '--out', 'labels.csv')}. If the folders that hold the pictures "
        "do name their classes, add --label-from '([^/]+)/[^/]+$'."
    )


def _files(tree: Tree) -> Iterator[tuple[Folder, str]]:
    return ((folder, name) for folder in tree.root.walk() for name in folder.files)


def _stem(name: str) -> str:
    return name.rpartition(".")[0] or name


def _start(tree: Tree, folder: Folder, name: str) -> bytes:
    source = tree.source(str(folder.path / name))
    with suppress(OSError, SightsmithError):
        if not isinstance(source, str):
            return cast(bytes, source.load())[:1024]
        if Path(source).is_file():
            with Path(source).open("rb") as stream:
                return stream.read(1024)
    return b""
