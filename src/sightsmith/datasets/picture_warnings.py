"""Checks for pictures that can be trained on, but perhaps not as the user means.

They look for segmentation masks among the pictures, for sizes and file formats that give the class away, and for
classes that change when a picture is mirrored. The last two try a nearest-neighbour classifier on a sample.
"""

import string
import zlib
from collections import Counter
from collections.abc import Sequence
from os.path import commonprefix
from pathlib import Path, PurePosixPath
from random import Random

import numpy as np

from sightsmith.datasets.examples import Example
from sightsmith.datasets.grouping.look_alikes import thumbnails_of
from sightsmith.datasets.options import DataOptions
from sightsmith.datasets.sources.names import MASK_WORD_PATTERN, find_mask_word, words_in
from sightsmith.images.decoding import open_header
from sightsmith.images.masks import read_grey_preview
from sightsmith.support.console import warn
from sightsmith.support.formatting import shell_word

_MASK_SAMPLE = 40  # The pixels of this many pictures are looked at.
# Pictures of flat regions are taken for masks only if their share of the sample lies between these.
_MIN_MASK_SHARE = 0.15
_MAX_MASK_SHARE = 0.85

_SIZE_SAMPLE = 400  # The headers of this many pictures are read.
_MIN_SIZE_SAMPLE = 20
_SIZE_LEAK_LEVEL = 0.8  # Sizes give the class away if their accuracy is this share of the way from chance to 100%.

_MIRRORING_SAMPLE = 1000  # This many training pictures and this many validation pictures are compared.
_MIN_MIRRORING_LOSS = 0.2  # Mirroring matters if it spoils this share of the right answers.
_MIN_Z_SCORE = 2.6  # The loss must also be this many standard errors from none.


def warn_of_masks(examples: Sequence[Example], max_pixels: int) -> None:
    """Warn if some pictures seem to be masks, by their names or their pixels, though of no picture in particular."""
    if masks := _find_masks_by_name(examples):
        mask_set = set(masks)
        others = [example for example in examples if example not in mask_set]
    else:
        masks, others = _divide_by_pixels(_sample(examples, _MASK_SAMPLE), max_pixels)
    if not masks:
        return

    advice = "if they are, move them out of the data"
    for glob in _globs_for(masks):
        if _leaves_out_only_masks(glob, masks, others, examples):
            advice = f"to leave them out, add --ignore {shell_word(glob)}"
            break
    warn(f"Some pictures look like masks, such as {masks[0]}, and are trained on like the others; {advice}.")


def size_caveats(examples: Sequence[Example], max_pixels: int) -> list[str]:
    """Return a caveat if a picture's size and file format alone predict its class, and otherwise an empty list."""
    # Pictures of one group would predict each other, so one picture stands for each group.
    representatives = list({example.group_id: example for example in examples}.values())
    sample = _sample(representatives, _SIZE_SAMPLE)
    classes, labels = np.unique([example.label for example in sample], return_inverse=True)
    if len(sample) < _MIN_SIZE_SAMPLE or len(classes) < 2:
        return []

    features = np.array([_header_features(example, max_pixels) for example in sample])
    accuracy = _leave_one_out_accuracy(features, labels)
    chance = 1 / len(classes)
    if accuracy < chance + _SIZE_LEAK_LEVEL * (1 - chance):
        return []
    return [
        f"A picture's size and file format alone tell its class {accuracy:.0%} of the time, so the score may rest on "
        "them; check it on pictures that are alike in both."
    ]


def check_mirroring_by_thumbnails(train: Sequence[Example], val: Sequence[Example]) -> bool:
    """Return whether mirroring changes the class of these pictures, going by their thumbnails, and warn if it does.

    Each validation picture is classified by the nearest training thumbnail, once as it is and once mirrored.
    """
    train = _sample(train, _MIRRORING_SAMPLE)
    val = _sample(val, _MIRRORING_SAMPLE)
    references = thumbnails_of(train).astype(np.float32).reshape(len(train), -1)
    train_labels = np.array([example.label for example in train])
    val_labels = np.array([example.label for example in val])

    def is_right(thumbnails: np.ndarray) -> np.ndarray:
        queries = thumbnails.reshape(len(thumbnails), -1)
        # Since |q - r|² = |q|² - (2 q·r - |r|²), the nearest reference has the highest of these scores.
        scores = 2 * queries @ references.T - np.square(references).sum(1)
        return train_labels[scores.argmax(1)] == val_labels

    val_thumbnails = thumbnails_of(val).astype(np.float32)
    return check_mirroring(is_right(val_thumbnails), is_right(val_thumbnails[:, :, ::-1]))


def check_mirroring(right_unmirrored: np.ndarray, right_mirrored: np.ndarray) -> bool:
    """Return whether mirroring matters, and warn if it does, given which pictures are classified rightly each way.

    It matters if the loss of accuracy is large, and also beyond chance by McNemar's test.
    """
    right_count = int(right_unmirrored.sum())
    losses = int((right_unmirrored & ~right_mirrored).sum())
    gains = int((right_mirrored & ~right_unmirrored).sum())
    net_loss = losses - gains
    is_large = net_loss > 0 and net_loss >= _MIN_MIRRORING_LOSS * right_count
    is_significant = net_loss >= _MIN_Z_SCORE * (losses + gains) ** 0.5
    if not (is_large and is_significant):
        return False
    warn(
        f"Mirroring changes the class of these pictures ({losses} of {right_count} right answers turn wrong), so "
        "training mirrors none of them unless --flip is given, and prediction should use one crop."
    )
    return True


def _sample(examples: Sequence[Example], size: int) -> list[Example]:
    """Return a random sample of at most `size` examples, which is the same on every call."""
    return Random(0).sample(examples, min(len(examples), size))


def _find_masks_by_name(examples: Sequence[Example]) -> list[Example]:
    """Return the examples that are named like masks, provided that most classes have both such pictures and others."""
    masks = [
        example
        for example in examples
        if MASK_WORD_PATTERN.search(example.name) and find_mask_word(_name_without_label(example))
    ]
    class_sizes = Counter(example.label for example in examples)
    mask_counts = Counter(example.label for example in masks)
    mixed_classes = [label for label, count in mask_counts.items() if count < class_sizes[label]]
    return masks if len(mixed_classes) > len(class_sizes) / 2 else []


def _name_without_label(example: Example) -> str:
    """Return an example's path without its class's name, since a class may well be called "mask"."""
    return example.name.replace(example.label, "", 1)


def _divide_by_pixels(sample: Sequence[Example], max_pixels: int) -> tuple[list[Example], list[Example]]:
    """Return the pictures that look like masks, and the others. Where nearly all or hardly any do, none is a mask."""
    masks, others = [], []
    has_marked_mask = False  # Blank pictures alone may be dark frames.
    for example in sample:
        preview = read_grey_preview(example.source, max_pixels)
        if preview and preview.looks_like_mask and not preview.is_jpeg:
            masks.append(example)
            has_marked_mask |= not preview.is_blank
        else:
            others.append(example)
    is_plausible_count = max(2, _MIN_MASK_SHARE * len(sample)) <= len(masks) <= _MAX_MASK_SHARE * len(sample)
    return (masks, others) if has_marked_mask and is_plausible_count else ([], list(sample))


def _globs_for(masks: Sequence[Example]) -> list[str]:
    """Return globs for what these paths have in common: a folder, the end or the start of the names, or a word."""
    paths = [PurePosixPath(mask.name) for mask in masks]
    folders = set.intersection(*(set(path.parent.parts) for path in paths))
    words = set.intersection(*(set(words_in(path.stem)) for path in paths))
    # Digits are stripped, since the masks outside a sample may have others.
    end = commonprefix([path.name[::-1] for path in paths])[::-1].lstrip(string.digits)  # noqa: RUF071
    start = commonprefix([path.name for path in paths]).rstrip(string.digits)  # noqa: RUF071
    globs = [*sorted(folders), f"*{end}", f"{start}*", *(f"*{word}*" for word in sorted(words))]
    return [glob for glob in globs if "'" not in glob]


def _leaves_out_only_masks(
    glob: str, masks: Sequence[Example], others: Sequence[Example], all_examples: Sequence[Example]
) -> bool:
    """Return whether a glob of --ignore matches all of the masks and none of the others, and spares every class."""
    matches = DataOptions(ignore=(glob,)).matching_ignore_glob
    if not all(matches(mask.name) for mask in masks):
        return False
    # The whole paths are tried, since --ignore also sees the split's folder, which an example's name lacks.
    if any(matches(Path(str(example)).as_posix()) for example in others):
        return False
    remaining_classes = {example.label for example in all_examples if not matches(example.name)}
    return all(mask.label in remaining_classes for mask in masks)


def _header_features(example: Example, max_pixels: int) -> list[float]:
    """Return the logarithms of a picture's width and height, and a number that stands for its format."""
    with open_header(example.source, max_pixels) as picture:
        log_width, log_height = np.log(picture.size)
        # The factor puts two formats further apart than any two sizes.
        format_code = 100 * zlib.crc32(str(picture.format).encode())
    return [log_width, log_height, format_code]


def _leave_one_out_accuracy(features: np.ndarray, labels: np.ndarray) -> float:
    """Return the balanced accuracy of labelling each row by its nearest other row. Equally near rows share the vote."""
    distances = np.abs(features[:, None] - features).sum(2)
    np.fill_diagonal(distances, np.inf)
    is_nearest = distances == distances.min(1, keepdims=True)
    has_same_label = labels[:, None] == labels
    right_shares = (is_nearest & has_same_label).sum(1) / is_nearest.sum(1)
    recalls = np.bincount(labels, weights=right_shares) / np.bincount(labels)
    return float(recalls.mean())
