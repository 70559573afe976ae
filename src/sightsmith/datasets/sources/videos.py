"""Videos among labelled pictures. Each video is replaced by some of its frames, which together are one group.

What cannot be read of a video stays among the examples as one unreadable picture. So each command reports it, or stops
under `--strict`, just as it does for any other file.
"""

import hashlib
import io
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from sightsmith.datasets.examples import Example
from sightsmith.datasets.layout import Layout
from sightsmith.datasets.sources.spool import SpooledPicture, copy_to_spool
from sightsmith.images.decoding import MAX_PIXELS, Deferred
from sightsmith.images.video import DEFAULT_FRAME_STEP, PartlyReadable, is_video, read_frames
from sightsmith.support.console import track
from sightsmith.support.errors import UnreadablePicture
from sightsmith.support.formatting import frame_name

MAX_FRAMES_PER_VIDEO = 100  # A long video must not outweigh the rest of the data.
_MIN_REDUCED_SIDE = 1024  # A large frame is reduced by a whole factor that leaves its shorter side at least this long.


@dataclass(frozen=True, slots=True)
class VideoFrame(SpooledPicture):
    """One frame of a video. Its `number` is its time in milliseconds."""

    video_subject: str = field(default="", compare=False)  # the `subject` that the data gives the video, if any

    @property
    def seconds(self) -> float:
        """The frame's time in the video."""
        return self.number / 1000

    @property
    def path(self) -> str:
        """The video's path with the frame's time, as messages and tables show it."""
        return frame_name(self.file, self.seconds)


@dataclass(frozen=True, slots=True)
class UnreadableVideo(Deferred):
    """A video that cannot be read, or the part of one that cannot. Loading it raises the reason."""

    file: Path
    problem: str
    has_frames: bool  # whether some frames have been taken from it all the same

    @property
    def path(self) -> str:
        return str(self.file)

    def load(self) -> bytes:
        if self.has_frames:
            raise PartlyReadable(f"{self.problem}, or make do with the frames that can be read")
        raise UnreadablePicture(self.problem)


@dataclass(frozen=True)
class _FrameExtractor:
    """The function that takes a video's frames for the spool. Unlike a closure, it can be compared and pickled."""

    max_pixels: int

    def __call__(self, file: Path, _column: str) -> Iterator[tuple[int, bytes]]:
        """Yield the time in milliseconds and the JPEG bytes of each frame that is taken from a video."""
        for seconds, picture in read_frames(file, DEFAULT_FRAME_STEP, self.max_pixels, MAX_FRAMES_PER_VIDEO):
            factor = max(1, min(picture.size) // _MIN_REDUCED_SIDE)
            stream = io.BytesIO()
            picture.reduce(factor).save(stream, "JPEG", quality=95, subsampling=0)
            yield round(1000 * seconds), stream.getvalue()


def expand_videos(examples: list[Example], layout: Layout, max_pixels: int = MAX_PIXELS) -> list[Example]:
    """Return the examples with each video replaced by its frames, and say so in the notes of `layout`.

    If a video cannot be read in full, an example whose source is an `UnreadableVideo` follows any frames that it has.
    """
    videos = [example for example in examples if is_video(example.source)]
    if not videos:
        return examples

    tracked_videos = track(videos, "Opening videos", len(videos))
    frames_by_video = {video: _frame_examples(video, max_pixels) for video in tracked_videos}
    layout.notes.append(f"Taking a frame a second of each video, and at most {MAX_FRAMES_PER_VIDEO}, as one group.")

    expanded = []
    for example in examples:
        expanded += frames_by_video.get(example, [example])
    return expanded


def file_of(example: Example) -> str | None:
    """Return the file on disk that is an example's picture or its video, or None if it has no such file."""
    if isinstance(example.source, VideoFrame | UnreadableVideo):
        return str(example.source.file)
    return example.source if isinstance(example.source, str) else None


def _frame_examples(video: Example, max_pixels: int) -> list[Example]:
    """Return an example for each frame that is taken from a video. All have its label and the same `subject`."""
    video_frames, problem = read_video_frames(video, max_pixels)

    # The group is named after the frames' content, which stays the same when the video is moved or copied.
    digest = hashlib.sha256()
    for frame in video_frames:
        digest.update(frame.load())
    subject = video.subject or f"video {digest.hexdigest()[:12]}"

    examples = [
        replace(video, name=frame_name(video.name, frame.seconds), source=frame, subject=subject)
        for frame in video_frames
    ]
    if problem:
        examples.append(replace(video, source=UnreadableVideo(Path(str(video)), problem, bool(video_frames))))
    return examples


def read_video_frames(video: Example, max_pixels: int) -> tuple[list[VideoFrame], str | None]:
    """Return the frames of a video that can be read, and the reason if that is not all of them."""
    file = Path(str(video))
    extract = _FrameExtractor(max_pixels)
    try:
        index = copy_to_spool(file, extract)
    except OSError as error:
        return [], str(error.strerror)
    frames = [VideoFrame(file, milliseconds, extract, video_subject=video.subject) for milliseconds in index.ranges]
    return frames, index.error
