"""Finding the frames that one camera took in quick succession, from their EXIF data.

The frames of each camera are sorted by time and cut into sequences at every long pause. Time alone does not make a
burst, so `repeated_shots` goes on to check that successive frames show the same scene.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from contextlib import suppress
from datetime import datetime
from itertools import pairwise
from typing import NamedTuple

from PIL import Image

from sightsmith.datasets.examples import Example
from sightsmith.datasets.grouping.components import Pair
from sightsmith.images.decoding import open_header

_MAX_GAP_SECONDS = 10  # A longer pause between two frames ends a sequence.
_MAX_BURST_FRAMES = 60  # A longer sequence is no burst but a session, as in a studio.

# The numbers of EXIF tags.
_MAKE = 0x010F
_MODEL = 0x0110
_EXIF_DIRECTORY = 0x8769
_DATE_TIME_ORIGINAL = 0x9003
_BODY_SERIAL_NUMBER = 0xA431


class _TimedFrame(NamedTuple):
    """When a picture was taken, and its index among the examples."""

    time: datetime
    example_index: int


def find_successive_frames(examples: Sequence[Example], max_pixels: int) -> dict[Pair, float]:
    """Return the pairs of successive frames that may be part of a burst, with the seconds between the two.

    Both frames of a pair come from the same camera and have the same labels.
    """
    gaps = {}
    for frames in _frames_by_camera(examples, max_pixels):
        for sequence in _split_at_pauses(sorted(frames)):
            if len(sequence) > _MAX_BURST_FRAMES:
                continue
            for earlier, later in pairwise(sequence):
                first, second = earlier.example_index, later.example_index
                if examples[first].all_labels == examples[second].all_labels:
                    gaps[first, second] = _seconds_between(earlier, later)
    return gaps


def _frames_by_camera(examples: Sequence[Example], max_pixels: int) -> list[list[_TimedFrame]]:
    """Return the frames of each camera. A camera is known by its make, model, serial number and picture size."""
    frames = defaultdict[Hashable, list[_TimedFrame]](list)
    for index, example in enumerate(examples):
        # A picture whose EXIF data is damaged, or has no time, is simply in no burst.
        with suppress(Exception), open_header(example.source, max_pixels) as picture:
            tags = _read_exif(picture)
            photo_tags = tags.get_ifd(_EXIF_DIRECTORY)
            time = datetime.strptime(photo_tags[_DATE_TIME_ORIGINAL].strip("\0 "), "%Y:%m:%d %H:%M:%S")
            camera = (tags.get(_MAKE), tags.get(_MODEL), photo_tags.get(_BODY_SERIAL_NUMBER), picture.size)
            frames[camera].append(_TimedFrame(time, index))
    return list(frames.values())


def _read_exif(picture: Image.Image) -> Image.Exif:
    """Return the EXIF data in a picture's header."""
    if picture.format == "PNG" and "exif" not in picture.info:
        return Image.Exif()  # Pillow would decode the whole file to look for it.
    return picture.getexif()


def _split_at_pauses(frames: Sequence[_TimedFrame]) -> list[list[_TimedFrame]]:
    """Cut frames that are sorted by time into sequences that have no long pause."""
    sequences = [[frames[0]]]
    for earlier, later in pairwise(frames):
        if _seconds_between(earlier, later) > _MAX_GAP_SECONDS:
            sequences.append([])
        sequences[-1].append(later)
    return sequences


def _seconds_between(earlier: _TimedFrame, later: _TimedFrame) -> float:
    return (later.time - earlier.time).total_seconds()
