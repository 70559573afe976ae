"""Frames that one camera took in quick succession."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from itertools import pairwise

from PIL import Image

from sightsmith.datasets.examples import Example
from sightsmith.datasets.grouping.components import Pair
from sightsmith.images.decoding import opened

_LONGEST_GAP = 10  # seconds between frames
_MOST_FRAMES = 60  # without a pause; more are a session, as in a studio
_EXIF, _TAKEN, _CAMERA, _SERIAL = 0x8769, 0x9003, (0x010F, 0x0110), 0xA431


def successive(examples: Sequence[Example], max_pixels: int) -> dict[Pair, float]:
    """Each frame of a short run with the next one of its class, and the seconds between them, by EXIF."""
    by_camera, pairs = defaultdict(list), {}
    for index, example in enumerate(examples):
        with suppress(Exception), opened(example.source, max_pixels) as picture:  # the block may be damaged
            # Asked for EXIF that its header lacks, a PNG would be decoded whole.
            tags = picture.getexif() if picture.format != "PNG" or "exif" in picture.info else Image.Exif()
            more = tags.get_ifd(_EXIF)
            taken = datetime.strptime(more[_TAKEN].strip("\0 "), "%Y:%m:%d %H:%M:%S")
            by_camera[(*map(tags.get, _CAMERA), more.get(_SERIAL), picture.size)].append((taken, index))
    for frames in map(sorted, by_camera.values()):
        gaps = [(later - earlier).total_seconds() for (earlier, _), (later, _) in pairwise(frames)]
        starts = [0, *(place for place, gap in enumerate(gaps, 1) if gap > _LONGEST_GAP), len(frames)]
        for start, end in pairwise(starts):
            for place in range(start, end - 1) if end - start <= _MOST_FRAMES else ():
                first, second = frames[place][1], frames[place + 1][1]
                if examples[first].all_labels == examples[second].all_labels:
                    pairs[first, second] = gaps[place]
    return pairs
