"""Recognising data that was laid out for object detection or segmentation.

Such data would be misread for classification: its folders are not classes, and its masks are not pictures to classify.
"""

import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, cast

from sightsmith.datasets.sources.folders.tree import Folder, Tree
from sightsmith.datasets.sources.names import extension, find_mask_word, is_generic_name, topic_words
from sightsmith.support.errors import SightsmithError, short_list
from sightsmith.support.formatting import command_text

# A folder of masks is named with a word for masks or one of these, perhaps with a qualifier, as in "ground_truth".
_ANNOTATION_WORDS = {"annotation", "annotations", "label", "labels", "ann", "truth"}
_QUALIFIER_WORDS = {"ground", "class", "object", "instance", "instances", "semantic", "binary", "aug"}
# What a mask's name adds to the name of its picture, as in "a_mask.png" or "a-seg2.png".
_MASK_SUFFIX = re.compile(r"[-_. ](masks?|seg|segmentation|gt|trimap)([-_]?\d+)?$", re.IGNORECASE)
_MIN_MATCHED_SHARE = 0.8  # In a folder of masks, at least this share is named after pictures elsewhere.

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


def remove_masks(tree: Tree, also_beside_pictures: bool) -> bool:
    """Remove folders of masks from the tree, with a warning, and return whether anything was removed.

    If `also_beside_pictures` is true, also remove masks that lie beside their pictures, such as a_mask.png beside
    a.png.
    """
    removed_paths = _remove_mask_folders(tree.root)
    if also_beside_pictures:
        for folder in tree.root.walk():
            removed_paths += _remove_mask_files(folder)
    if not removed_paths:
        return False

    tree.clear_cached_pictures()
    tree.layout.leave_out(removed_paths, "it is a mask, or holds masks")
    tree.layout.warnings.append(
        f"Masks are no pictures to classify, so these are left out: {short_list(removed_paths, 2)}. "
        "--ignore does that without a warning."
    )
    return True


def _remove_mask_folders(root: Folder) -> list[Path]:
    """Remove the folders of masks at any depth, and return their paths."""
    removed_paths = []
    for parent in list(root.walk()):
        mask_folders = [folder for folder in parent.subfolders if _is_mask_folder(folder, root)]
        for folder in mask_folders:
            parent.subfolders.remove(folder)
            removed_paths.append(folder.path)
    return removed_paths


def _is_mask_folder(folder: Folder, root: Folder) -> bool:
    """Return whether a folder is named for masks, and most of its pictures are named after pictures elsewhere."""
    name_words = set(topic_words(folder.name)) - _QUALIFIER_WORDS
    if not name_words or not folder.picture_count:
        return False
    if not all(word in _ANNOTATION_WORDS or find_mask_word(word) for word in name_words):
        return False

    inner_folders = set(folder.walk())
    other_folders = [other for other in root.walk() if other not in inner_folders and not find_mask_word(other.name)]
    if name_words == {"mask"}:
        # "mask" may be a class beside faces without one, so only pictures under a folder such as "images" count.
        other_folders = [other for other in other_folders if any(map(is_generic_name, other.relative_path.split("/")))]

    picture_stems = {_stem(name) for other in other_folders for name in other.pictures}
    mask_stems = [_stem_without_mask_suffix(name) for inner in inner_folders for name in inner.pictures]
    matched_count = sum(stem in picture_stems for stem in mask_stems)
    return matched_count >= _MIN_MATCHED_SHARE * len(mask_stems)


def _remove_mask_files(folder: Folder) -> list[Path]:
    """Remove the masks that are in the same folder as their pictures, and return their paths."""
    suffixed_names = [name for name in folder.pictures if _MASK_SUFFIX.search(_stem(name))]
    if not suffixed_names:
        return []
    picture_stems = set(map(_stem, folder.pictures))
    mask_names = {name for name in suffixed_names if _stem_without_mask_suffix(name) in picture_stems}
    folder.files[:] = [name for name in folder.files if name not in mask_names]
    return [folder.path / name for name in sorted(mask_names)]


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
        picture_stems = {_stem(name) for folder in tree.root.walk() for name in folder.pictures}
        for sidecar_format in _SIDECAR_FORMATS:
            files = files_by_extension[sidecar_format.extension]
            sidecars = [file for file in files if _stem(file.name) in picture_stems]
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
        "If the folders that hold the pictures do name their classes, add --label-from '([^/]+)/[^/]+$'."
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


def _stem(name: str) -> str:
    """Return a file's name without its extension."""
    return name.rpartition(".")[0] or name


def _stem_without_mask_suffix(name: str) -> str:
    """Return the stem of the picture that a mask would belong to: "a" for "a_mask.png", and also for "a.png"."""
    return _MASK_SUFFIX.sub("", _stem(name))
