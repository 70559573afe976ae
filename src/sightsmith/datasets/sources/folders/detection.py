"""Recognising data that was laid out for object detection or segmentation.

Such data would be misread for classification: its folders are not classes. `masks` deals with its masks.
"""

import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, cast

from sightsmith.datasets.sources.folders.tree import Folder, Tree
from sightsmith.datasets.sources.names import extension, stem, topic_words
from sightsmith.support.errors import SightsmithError
from sightsmith.support.formatting import command_text, shell_word

_MIN_ANNOTATED_SHARE = 0.25  # In data for detection, more than this share of the pictures has a sidecar file.
_MAX_SAMPLED_SIDECARS = 10  # the number of files that are opened to recognise a format
_PEEK_BYTES = 1024  # how much of each is read


class _SidecarFormat(NamedTuple):
    """A format that keeps each picture's boxes in a sidecar: a file of the same name with another extension."""

    name: str
    extension: str
    signature: bytes  # a regular expression that finds the format near the start of a file


_SIDECAR_FORMATS = (
    _SidecarFormat("Pascal VOC", "xml", rb"<annotation[ >]"),
    _SidecarFormat("YOLO", "txt", rb"\A\d+( +[-.\de]+){4}"),
    _SidecarFormat("LabelMe", "json", rb'"shapes"\s*:'),
)


class _FileInFolder(NamedTuple):
    """A file's name, with the folder that it is in."""

    folder: Folder
    name: str

    @property
    def path(self) -> str:
        return str(self.folder.path / self.name)


class DetectionLayout(NamedTuple):
    """The detection format that data is in, and the files that belong to it."""

    format_name: str  # such as "YOLO"; "" if the data is not laid out for detection
    annotation_files: set[str]  # the paths of its boxes and lists, which must not be read as tables of labels


def find_detection_layout(tree: Tree) -> DetectionLayout:
    """Recognise the layouts of Pascal VOC, YOLO, LabelMe and CVAT.

    Class folders that have sidecar files beside their pictures are still read as class folders.
    """
    files_by_extension = _files_by_extension(tree, [sidecar_format.extension for sidecar_format in _SIDECAR_FORMATS])
    # Pascal VOC lists the pictures of each split in the folder ImageSets.
    voc_lists = {file.path for file in files_by_extension["txt"] if "ImageSets" in file.folder.relative_path}

    for file in files_by_extension["xml"]:
        if file.name == "annotations.xml" and b"<annotations>" in _peek(tree, file.path):
            return DetectionLayout("CVAT", voc_lists)

    if any(files_by_extension.values()):
        picture_stems = {stem(name) for folder in tree.root.walk() for name in folder.pictures}
        for sidecar_format in _SIDECAR_FORMATS:
            files = files_by_extension[sidecar_format.extension]
            sidecars = [file for file in files if stem(file.name) in picture_stems]
            are_common = len(sidecars) > _MIN_ANNOTATED_SHARE * len(picture_stems)
            if are_common and not _are_in_class_folders(sidecars) and _have_format(tree, sidecars, sidecar_format):
                return DetectionLayout(sidecar_format.name, voc_lists | {file.path for file in sidecars})

    return DetectionLayout("Pascal VOC" if voc_lists else "", voc_lists)


def detection_advice(data: Path, format_name: str) -> str:
    """Return the message that says how to label data that is laid out for detection or segmentation."""
    return (
        f"{data} is laid out for detection or segmentation ({format_name}), so its folders are not taken for classes. "
        "To classify its pictures, put a CSV table with the columns path and label in it, or an export in COCO's JSON; "
        f"or label them with: {command_text('review', data, '--out', 'labels.csv')}. "
        f"If the folders that hold the pictures do name their classes, add --label-from {shell_word('([^/]+)/[^/]+$')}."
    )


def _files_by_extension(tree: Tree, extensions: Collection[str]) -> dict[str, list[_FileInFolder]]:
    """Return the tree's files that have each of these extensions."""
    files: dict[str, list[_FileInFolder]] = {file_extension: [] for file_extension in extensions}
    for folder in tree.root.walk():
        for name in folder.files:
            if extension(name) in files:
                files[extension(name)].append(_FileInFolder(folder, name))
    return files


def _are_in_class_folders(sidecars: list[_FileInFolder]) -> bool:
    """Return whether sidecar files lie beside pictures in folders that are named for at least two different things."""
    folder_names = {file.folder.name for file in sidecars if file.folder.pictures}
    folder_names.discard("obj_train_data")  # This is the usual name of the pictures' folder in a YOLO export.
    topics = {topic_words(name) for name in folder_names if topic_words(name)}
    return len(topics) > 1


def _have_format(tree: Tree, sidecars: list[_FileInFolder], sidecar_format: _SidecarFormat) -> bool:
    """Return whether any file of a small, evenly spaced sample is in this format."""
    step = len(sidecars) // _MAX_SAMPLED_SIDECARS + 1
    return any(re.search(sidecar_format.signature, _peek(tree, file.path)) for file in sidecars[::step])


def _peek(tree: Tree, path: str) -> bytes:
    """Return the first bytes of a file, or none if it cannot be read."""
    source = tree.source(path)
    with suppress(OSError, SightsmithError):
        if not isinstance(source, str):
            return cast(bytes, source.load())[:_PEEK_BYTES]
        if Path(source).is_file():
            with Path(source).open("rb") as stream:
                return stream.read(_PEEK_BYTES)
    return b""
