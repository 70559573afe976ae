"""Videos under review. A video has one row, one tile and one row of features, which are all made from its frames.

The frames are among those that `train` takes, so that it finds their features in the cache.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from sightsmith.datasets.examples import Example
from sightsmith.datasets.sources.videos import VideoFrame, read_video_frames
from sightsmith.images.decoding import Deferred, decode, preview_for_display
from sightsmith.images.video import is_video
from sightsmith.support.errors import UnreadablePicture

_FEATURE_FRAMES = 8  # A video's features are the mean of those of at most this many frames.
_SHEET_COLUMNS = 2  # A contact sheet has this many columns of frames, and as many rows.


class SampledVideo(NamedTuple):
    """Some frames from all over a video."""

    frames: list[VideoFrame]
    problem: str | None  # why a part of the video cannot be read


@dataclass(frozen=True, slots=True)
class ContactSheet(Deferred):
    """A video as one picture, for the checks that compare pictures. It has the size of one frame.

    One frame would not do, since two videos from a fixed camera may well have a frame in common.
    """

    file: str
    max_pixels: int

    @property
    def path(self) -> str:
        return self.file

    def load(self) -> Image.Image:
        return _make_contact_sheet(self.file, self.max_pixels).reduce(_SHEET_COLUMNS)


def sample_video(file: str, max_pixels: int, count: int = _FEATURE_FRAMES) -> SampledVideo:
    """Return up to `count` frames of a video, evenly spaced. Raise `UnreadablePicture` if it has none."""
    frames, problem = read_video_frames(Example(Path(file).name, "", file), max_pixels)
    if not frames:
        raise UnreadablePicture(problem or "none of its frames can be read")
    return SampledVideo(_evenly_spaced(frames, min(count, len(frames))), problem)


def preview_of(file: str, max_pixels: int, least_side: int) -> Image.Image:
    """Return what shows a file to a person: a picture's preview, or a video's contact sheet."""
    if is_video(file):
        return _make_contact_sheet(file, max_pixels)
    return preview_for_display(file, max_pixels, least_side)


def _make_contact_sheet(file: str, max_pixels: int) -> Image.Image:
    """Return a grid of a video's frames, in reading order. A short video has some of them twice."""
    count = _SHEET_COLUMNS**2
    frames = _evenly_spaced(sample_video(file, max_pixels, count).frames, count)
    pictures = [decode(frame, max_pixels) for frame in frames]

    width, height = pictures[0].size
    sheet = Image.new("RGB", (_SHEET_COLUMNS * width, _SHEET_COLUMNS * height))
    for index, picture in enumerate(pictures):
        row, column = divmod(index, _SHEET_COLUMNS)
        # The frames of one video may differ in size.
        sheet.paste(picture.resize((width, height)), (column * width, row * height))
    return sheet


def _evenly_spaced(frames: Sequence[VideoFrame], count: int) -> list[VideoFrame]:
    """Return the middle frame of each of `count` equal stretches."""
    return [frames[(2 * index + 1) * len(frames) // (2 * count)] for index in range(count)]
