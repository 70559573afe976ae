"""Videos among labelled pictures. Each video is replaced by some of its frames, which together are one group."""

import hashlib
import io
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from sightsmith.datasets.examples import Example
from sightsmith.datasets.layout import Layout
from sightsmith.datasets.sources.spool import SpooledPicture, copy_to_spool
from sightsmith.images.decoding import MAX_PIXELS
from sightsmith.images.video import DEFAULT_FRAME_STEP, is_video, read_frames
from sightsmith.support.console import track
from sightsmith.support.formatting import frame_name

MAX_FRAMES_PER_VIDEO = 100  # A long video must not outweigh the rest of the data.
_MIN_REDUCED_SIDE = 1024  # A large frame is reduced by a whole factor that leaves its shorter side at least this long.


@dataclass(frozen=True, slots=True)
class VideoFrame(SpooledPicture):
    """One frame of a video. Its `number` is its time in milliseconds."""

    @property
    def seconds(self) -> float:
        """The frame's time in the video."""
        return self.number / 1000

    @property
    def path(self) -> str:
        """The video's path with the frame's time, as messages and tables show it."""
        return frame_name(self.file, self.seconds)


def expand_videos(examples: list[Example], layout: Layout) -> list[Example]:
    """Return the examples with each video replaced by its frames. Damaged videos get a warning in `layout`."""
    videos = [example for example in examples if is_video(example.source)]
    if not videos:
        return examples

    frames_by_video = {video: _frame_examples(video, layout) for video in track(videos, "Videos", len(videos))}
    layout.notes.append(f"Taking a frame a second of each video, and at most {MAX_FRAMES_PER_VIDEO}, as one group.")

    expanded = []
    for example in examples:
        expanded += frames_by_video.get(example, [example])
    return expanded


def _frame_examples(video: Example, layout: Layout) -> list[Example]:
    """Return an example for each frame that is taken from a video. All have its label and the same `subject`."""
    video_frames = _read_frames(video, layout)

    # The group is named after the frames' content, which stays the same when the video is moved or copied.
    digest = hashlib.sha256()
    for frame in video_frames:
        digest.update(frame.load())
    subject = video.subject or f"video {digest.hexdigest()[:12]}"

    return [
        replace(video, name=frame_name(video.name, frame.seconds), source=frame, subject=subject)
        for frame in video_frames
    ]


def _read_frames(video: Example, layout: Layout) -> list[VideoFrame]:
    """Return the frames of a video that can be read, and warn in `layout` if that is not all of them."""
    file = Path(str(video))
    try:
        index = copy_to_spool(file, _extract_frames)
        video_frames = [VideoFrame(file, milliseconds, _extract_frames) for milliseconds in index.ranges]
        problem = index.error
    except OSError as error:
        video_frames = []
        problem = str(error.strerror)

    if not video_frames:
        problem = problem or "none of its frames can be read"
        layout.warnings.append(f"{video}: {problem}. It is left out.")
        layout.leave_out([video], problem)
    elif problem:
        layout.warnings.append(f"{video}: {problem}. {len(video_frames)} frames are used.")
    return video_frames


def _extract_frames(file: Path, _column: str) -> Iterator[tuple[int, bytes]]:
    """Yield the time in milliseconds and the JPEG bytes of each frame that is taken from a video."""
    for seconds, picture in read_frames(file, DEFAULT_FRAME_STEP, MAX_PIXELS, MAX_FRAMES_PER_VIDEO):
        factor = max(1, min(picture.size) // _MIN_REDUCED_SIDE)
        stream = io.BytesIO()
        picture.reduce(factor).save(stream, "JPEG", quality=95, subsampling=0)
        yield round(1000 * seconds), stream.getvalue()
