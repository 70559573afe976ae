"""Videos under review. A video has one row, one tile and one row of features, which are all made from its frames.

The frames are among those that `train` takes, so that it finds their features in the cache.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from PIL import Image

from sightsmith.datasets.examples import Example
from sightsmith.datasets.sources.videos import VideoFrame, read_video_frames
from sightsmith.images.decoding import Deferred, decode, preview_for_display
from sightsmith.images.region import region_box
from sightsmith.images.video import is_video
from sightsmith.support.errors import UnreadablePicture

_FEATURE_FRAMES = 8  # A video's features are the mean of those of at most this many frames.
_SHEET_COLUMNS = 2  # A contact sheet has this many columns of frames, and as many rows.
_MEASURED_VIDEOS = 3  # A video is slow to open, so only this many are held against a region before the review begins.


class SampledVideo(NamedTuple):
    """Some frames from all over a video."""

    frames: list[VideoFrame]
    problem: str | None  # why a part of the video cannot be read


@dataclass(frozen=True, slots=True)
class ContactSheet(Deferred):
    """A video as one picture, for the checks that compare pictures. It has the size of one frame.

    One frame would not do, since two videos from a fixed camera may well have a frame in common. With a `region`, the
    sheet is made of that part of each frame, and fills that part of the picture, which is all that a reader sees.
    """

    file: str
    max_pixels: int
    region: str | None = None

    @property
    def path(self) -> str:
        return self.file

    def load(self) -> Image.Image:
        sheet = _make_contact_sheet(self.file, self.max_pixels, self.region).reduce(_SHEET_COLUMNS)
        if self.region is None:
            return sheet
        [frame] = sample_video(self.file, self.max_pixels, 1).frames
        picture = decode(frame, self.max_pixels)
        picture.paste(sheet, region_box(self.region, picture.width, picture.height)[:2])
        return picture


def sample_video(file: str, max_pixels: int, count: int = _FEATURE_FRAMES) -> SampledVideo:
    """Return up to `count` frames of a video, evenly spaced. Raise `UnreadablePicture` if it has none."""
    frames, problem = read_video_frames(Example(Path(file).name, "", file), max_pixels)
    if not frames:
        raise UnreadablePicture(problem or "none of its frames can be read")
    return SampledVideo(_evenly_spaced(frames, min(count, len(frames))), problem)


def with_frames_for_videos(examples: Sequence[Example], max_pixels: int) -> list[Example]:
    """Return the examples with a frame in place of each of the first few videos, so that those have a size."""
    videos = [example for example in examples if is_video(str(example.source))]
    frame_by_video = {}
    for video in videos[:_MEASURED_VIDEOS]:
        with suppress(UnreadablePicture, OSError):  # The page reports such a video.
            [frame] = sample_video(str(video.source), max_pixels, 1).frames
            frame_by_video[video] = replace(video, source=frame)
    return [frame_by_video.get(example, example) for example in examples]


def preview_of(file: str, max_pixels: int, least_side: int, region: str | None = None) -> Image.Image:
    """Return what shows a file, or its region, to a person: a picture's preview, or a video's contact sheet."""
    if is_video(file):
        return _make_contact_sheet(file, max_pixels, region)
    return preview_for_display(file, max_pixels, least_side, region)


def _make_contact_sheet(file: str, max_pixels: int, region: str | None) -> Image.Image:
    """Return a grid of a video's frames, in reading order. A short video has some of them twice."""
    count = _SHEET_COLUMNS**2
    frames = _evenly_spaced(sample_video(file, max_pixels, count).frames, count)
    pictures = [decode(frame, max_pixels, region=region) for frame in frames]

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
