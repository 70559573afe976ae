"""Taking segmentation masks out of a listing, since they are no pictures to classify.

A mask is always named after a picture. It is recognised by a word such as "mask" in its name or its folder's, or else
by its pixels. It stays if the user gives it a label, in a table or with --label-from.
"""

import os
import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import cast

from sightsmith.datasets.options import capture_from_path
from sightsmith.datasets.sources.folders.mask_pairs import Naming, PictureFile, Series, find_series
from sightsmith.datasets.sources.folders.tree import Folder, Tree
from sightsmith.datasets.sources.names import (
    PICTURE_EXTENSIONS,
    TABLE_EXTENSIONS,
    extension,
    find_mask_word,
    is_generic_name,
    nfc,
    split_of,
    stem,
    topic_words,
)
from sightsmith.datasets.sources.tables.parsing import parse_file
from sightsmith.images.decoding import MAX_PIXELS
from sightsmith.images.masks import GreyPreview, read_grey_preview
from sightsmith.support.errors import SightsmithError, short_list

# A folder of masks is named with a word for masks or one of these, perhaps with a qualifier, as in "ground_truth".
_ANNOTATION_WORDS = {"annotation", "annotations", "label", "labels", "ann", "truth"}
_QUALIFIER_WORDS = {"ground", "class", "object", "instance", "instances", "semantic", "binary", "aug"}
# What a mask's name adds to the name of its picture, as in "a_mask.png" or "a-seg2.png".
_MASK_SUFFIX = re.compile(r"[-_. ](masks?|seg|segmentation|gt|trimap)([-_]?\d+)?$", re.IGNORECASE)
_MIN_MATCHED_SHARE = 0.8  # In a folder of masks, at least this share is named after pictures elsewhere.
_MIN_MASK_SHARE = 1 / 3  # If less of a series looks like masks, the names match by chance.

# These limits keep the number of files that are decoded from growing with the data.
_MAX_SERIES = 24  # Only the longest series are looked at.
_SAMPLE_SIZE = 6  # A series is passed over if it has no mask among this many files.
_CONVINCING_RUN = 100  # After this many masks in a row, the rest of a series is taken on trust.
_MAX_TABLES_PER_FOLDER = 20  # If a folder has more, they are notes on single pictures.

# Each mask's picture, by the mask.
_Masks = dict[PictureFile, PictureFile]


def remove_masks(tree: Tree) -> bool:
    """Remove the masks from the tree, with a warning, and return whether there were any."""
    reasons = dict.fromkeys(map(str, _remove_mask_folders(tree.root)), "it holds the masks of other pictures")
    tree.clear_cached_pictures()

    masks = _find_masks_by_suffix(tree.root)
    masks |= _PixelJudge(tree).find_masks(known_masks=masks)
    masks = _without_labelled(masks, tree)
    _remove_files(tree, masks)
    reasons |= dict.fromkeys(sorted(mask.path for mask in masks), "it is the mask of a picture with a matching name")
    if not reasons:
        return False

    for path, reason in reasons.items():
        tree.layout.leave_out([path], reason)
    tree.layout.file_warnings.append(
        f"Masks are not pictures to classify, so these are left out: {short_list(reasons, 2)}. "
        "--ignore does that without a warning. To classify them, give a table that lists them."
    )
    return True


def _remove_mask_folders(root: Folder) -> list[Path]:
    """Remove the folders that are named for masks, at any depth, and return their paths."""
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
    if split := split_of(folder.name):
        # seg_train may be a split, whose pictures are numbered as those of seg_test are.
        other_folders = [other for other in other_folders if split_of(other.relative_path) in (split, None)]
    if name_words == {"mask"}:
        # "mask" may be a class beside faces without one, so only pictures under a folder such as "images" count.
        other_folders = [other for other in other_folders if any(map(is_generic_name, other.relative_path.split("/")))]

    picture_stems = {stem(name) for other in other_folders for name in other.pictures}
    mask_stems = [_MASK_SUFFIX.sub("", stem(name)) for inner in inner_folders for name in inner.pictures]
    matched_count = sum(mask_stem in picture_stems for mask_stem in mask_stems)
    return matched_count >= _MIN_MATCHED_SHARE * len(mask_stems)


def _find_masks_by_suffix(root: Folder) -> _Masks:
    """Return the files that are named as the mask of a picture beside them, as a_mask.png is beside a.png."""
    masks = {}
    for folder in root.walk():
        suffixed_names = [name for name in folder.pictures if _MASK_SUFFIX.search(stem(name))]
        names_by_stem = {stem(name): name for name in folder.pictures} if suffixed_names else {}
        for name in suffixed_names:
            if picture_name := names_by_stem.get(_MASK_SUFFIX.sub("", stem(name))):
                masks[PictureFile(folder, name)] = PictureFile(folder, picture_name)
    return masks


class _PixelJudge:
    """Decides by their pixels which of the files that are named after pictures are the masks of those."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self._preview = lru_cache(maxsize=4 * _SAMPLE_SIZE)(self._read_preview)

    def find_masks(self, known_masks: Collection[PictureFile]) -> _Masks:
        """Return the masks in the tree, other than the known ones."""
        all_series = find_series(self._tree.root)
        masks: _Masks = {}
        for naming in sorted(all_series, key=lambda naming: -len(all_series[naming]))[:_MAX_SERIES]:
            series = all_series[naming]
            files = [file for file in series if file not in known_masks and file not in masks]
            sample = files[:: len(files) // _SAMPLE_SIZE + 1]
            if any(self._find_picture(file, series) for file in sample):
                masks |= self._masks_in_series(files, series, naming)
        return masks

    def _masks_in_series(self, files: list[PictureFile], series: Series, naming: Naming) -> _Masks:
        """Return those of a series' files that are masks, or none if they are so few that it may be chance."""
        masks = {}
        run_length = 0
        has_marked_mask = False
        are_all_black = True
        # Masks compress well, so any real pictures are among the largest files, which come first.
        for file in sorted(files, key=self._byte_count, reverse=True):
            if run_length >= _CONVINCING_RUN:
                masks[file] = series[file][0]
            elif picture := self._find_picture(file, series):
                masks[file] = picture
                run_length += 1
                preview = cast(GreyPreview, self._preview(file))
                has_marked_mask |= not preview.is_blank
                are_all_black &= not preview.pixels.any()
            else:
                run_length = 0

        if not has_marked_mask:
            # Good parts have black masks, one beside each picture. Other blank files are dark frames or empty pages.
            picture_count = sum(len(folder.pictures) for folder in {mask.folder for mask in masks}) - len(masks)
            is_beside_most = not naming.folder_mark and len(masks) >= _MIN_MATCHED_SHARE * picture_count
            return masks if are_all_black and is_beside_most else {}
        return masks if len(masks) >= _MIN_MASK_SHARE * len(files) else {}

    def _find_picture(self, file: PictureFile, series: Series) -> PictureFile | None:
        """Return the picture of which a file is the mask, or None."""
        preview = self._preview(file)
        if not preview or not preview.looks_like_mask:
            return None
        for picture in series[file]:
            picture_preview = self._preview(picture)
            if picture_preview and preview.is_mask_of(picture_preview):
                return picture
        return None

    def _read_preview(self, file: PictureFile) -> GreyPreview | None:
        return read_grey_preview(self._tree.source(file.path), MAX_PIXELS)

    def _byte_count(self, file: PictureFile) -> int:
        """Return a file's size, or 0 if it cannot be read."""
        source = self._tree.source(file.path)
        with suppress(OSError, zipfile.BadZipFile, zlib.error):
            return Path(source).stat().st_size if isinstance(source, str) else len(cast(bytes, source.load()))
        return 0


def _without_labelled(masks: _Masks, tree: Tree) -> _Masks:
    """Return the masks to which neither a table nor --label-from gives a label of their own."""
    if not masks:
        return masks
    listed_files = _find_listed_files(masks, tree)
    pattern = tree.options.label_from or "()"
    unlabelled = {}
    for mask, picture in masks.items():
        label = capture_from_path(pattern, mask.relative_path)
        has_own_label = label not in ("", capture_from_path(pattern, picture.relative_path))
        if not has_own_label and mask not in listed_files:
            unlabelled[mask] = picture
    return unlabelled


def _find_listed_files(masks: _Masks, tree: Tree) -> set[PictureFile]:
    """Return the masks that have a row of their own in a table, rather than a cell in their picture's row."""
    masks_by_name = defaultdict(list)
    for mask in masks:
        masks_by_name[nfc(mask.name).casefold()].append(mask)

    listed_files = set()
    for cells in _table_rows(tree):
        paths = [nfc(cell).strip().replace("\\", "/").casefold() for cell in cells]
        picture_paths = [path for path in paths if extension(path) in PICTURE_EXTENSIONS]
        if len(cells) < 2 or len(picture_paths) != 1:
            continue
        [path] = picture_paths
        for mask in masks_by_name.get(path.rpartition("/")[2], []):
            if _shared_depth(path, mask) > _shared_depth(path, masks[mask]):
                listed_files.add(mask)
    return listed_files


def _shared_depth(path: str, file: PictureFile) -> int:
    """Return how many names at the end of a table's path, which is in lower case, are those of a file's path."""
    file_names = nfc(file.relative_path).casefold().split("/")
    return len(os.path.commonprefix([path.split("/")[::-1], file_names[::-1]]))  # noqa: RUF071


def _table_rows(tree: Tree) -> Iterator[list[str]]:
    """Yield the cells of each row of the tree's tables, in every way that they can be split."""
    for folder in tree.root.walk():
        tables = [folder.path / name for name in folder.files if extension(name) in TABLE_EXTENSIONS]
        if len(tables) > _MAX_TABLES_PER_FOLDER:
            continue
        for table in tables:
            with suppress(SightsmithError):  # The reader of the labels reports a table that cannot be read.
                for parse in parse_file(table, tree.source(str(table))):
                    yield from (row.cells for row in parse.rows())


def _remove_files(tree: Tree, files: Collection[PictureFile]) -> None:
    """Remove files from the tree, and with them each folder that held nothing else."""
    folders = {file.folder for file in files}
    for folder in folders:
        folder.files[:] = [name for name in folder.files if (folder, name) not in files]
    # In reverse order, a folder comes after all that are in it.
    for parent in reversed(list(tree.root.walk())):
        emptied = {child for child in parent.subfolders if child in folders and not (child.files or child.subfolders)}
        if emptied:
            parent.subfolders[:] = [folder for folder in parent.subfolders if folder not in emptied]
            folders.add(parent)
    tree.clear_cached_pictures()
