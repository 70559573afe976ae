"""Warnings about pictures that can be trained on, but perhaps not as the user means."""

import zlib
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from random import Random

import numpy as np

from sightsmith.datasets.examples import Example
from sightsmith.datasets.grouping.look_alikes import thumbnails_of
from sightsmith.datasets.sources.names import MASK_LETTERS, extension, mask_word, words
from sightsmith.images.decoding import opened
from sightsmith.support.console import warn

_LOOKED_AT = 40  # pictures, for the colours of a mask
_MASK_COLOURS = 8
_SIZED = 400  # pictures, for whether their sizes give the class away
_COMPARED = 1000  # pictures on each side, for the effect of mirroring
_LEAST_DROP = 0.2  # of the right answers, that mirroring must spoil


def doubt_masks(examples: Sequence[Example], max_pixels: int) -> None:
    """Some of a class's pictures are named as masks, or have only a few colours where the others have many."""
    named = [e for e in examples if MASK_LETTERS.search(e.name) and mask_word(_own_name(e))]
    totals, counts = Counter(e.label for e in examples), Counter(e.label for e in named)
    masks = named if sum(count < totals[label] for label, count in counts.items()) > len(totals) / 2 else []
    word = masks and mask_word(_own_name(masks[0]))
    if not masks:
        sample = Random(0).sample(examples, min(len(examples), _LOOKED_AT))
        masks = [e for e in sample if extension(e.name) not in ("jpg", "jpeg") and _is_flat(e, max_pixels)]
        if not max(2, 0.15 * len(sample)) <= len(masks) <= 0.85 * len(sample):
            return
        others = {word for example in sample if example not in masks for word in words(example.name)}
        word = min(set.intersection(*(set(words(mask.name)) for mask in masks)) - others, default="GLOB")
    warn(
        f"Some pictures look like masks, such as {masks[0]}, and are trained on like the others; "
        f"to leave them out, add --ignore '*{word}*'."
    )


def doubt_sizes(examples: Sequence[Example], max_pixels: int) -> list[str]:
    """Judge each picture by those of the nearest size in its format. One picture stands for each unit."""
    units = list({example.group_id: example for example in examples}.values())
    headers, sample = [], Random(0).sample(units, min(len(units), _SIZED))
    for example in sample:
        with opened(example.source, max_pixels) as picture:
            headers.append((*np.log(picture.size), 100 * zlib.crc32(str(picture.format).encode())))
    classes, labels = np.unique([example.label for example in sample], return_inverse=True)
    if len(sample) < 20 or len(classes) < 2:
        return []
    distances = np.abs(np.array(headers)[:, None] - headers).sum(2) + np.diag(np.full(len(sample), np.inf))
    nearest = distances == distances.min(1, keepdims=True)
    right = (nearest & (labels[:, None] == labels)).sum(1) / nearest.sum(1)
    share, chance = float((np.bincount(labels, right) / np.bincount(labels)).mean()), 1 / len(classes)
    return [
        f"A picture's size and file format alone tell its class {share:.0%} of the time, so the score may rest on "
        "them; check it on pictures that are alike in both."
    ] * (share >= chance + 0.8 * (1 - chance))


def doubt_mirroring(train: Sequence[Example], val: Sequence[Example]) -> bool:
    """Judge by each validation picture's nearest thumbnail among the training ones, as it is and mirrored."""
    train, val = (Random(0).sample(part, min(len(part), _COMPARED)) for part in (train, val))
    known, asked = (thumbnails_of(part).astype(np.float32) for part in (train, val))
    known = known.reshape(len(known), -1)
    labels, truth = (np.array([example.label for example in part]) for part in (train, val))
    scores = (2 * way.reshape(len(way), -1) @ known.T - np.square(known).sum(1) for way in (asked, asked[:, :, ::-1]))
    plain, mirrored = (labels[score.argmax(1)] == truth for score in scores)
    return warn_of_mirroring(plain, mirrored)


def warn_of_mirroring(plain: np.ndarray, mirrored: np.ndarray) -> bool:
    """From which pictures are answered rightly each way. The loss must be large, and beyond chance."""
    lost, won = int((plain & ~mirrored).sum()), int((mirrored & ~plain).sum())
    if matters := lost - won >= max(_LEAST_DROP * plain.sum(), 2.6 * (lost + won) ** 0.5, 1):
        warn(
            f"Mirroring changes the class of these pictures ({lost} of {plain.sum()} right answers turn wrong), so "
            "training mirrors none of them unless --flip is given, and prediction should use one crop."
        )
    return matters


def _own_name(example: Example) -> str:
    return example.name.replace(example.label, "", 1)


def _is_flat(example: Example, max_pixels: int) -> bool:
    with suppress(Exception), opened(example.source, max_pixels) as picture:
        return picture.format != "JPEG" and picture.getcolors(_MASK_COLOURS) is not None
    return False
