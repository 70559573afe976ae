"""Videos among labelled pictures. Each stands for some of its frames, which are one group."""

import hashlib
import io
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from sightsmith.datasets.examples import Example
from sightsmith.datasets.layout import Layout
from sightsmith.datasets.sources.spool import Spooled, spooled
from sightsmith.images.decoding import MAX_PIXELS
from sightsmith.images.video import STEP, frames, is_video
from sightsmith.support.console import frame_name, track

MOST_FRAMES = 100  # of one file, so that a long one does not outweigh the rest
_LEAST_SIDE = 1024  # that a larger frame is reduced to, or a little above


@dataclass(frozen=True, slots=True)
class VideoFrame(Spooled):
    """Its number is its time in milliseconds."""

    @property
    def path(self) -> str:
        return frame_name(self.file, self.number / 1000)


def with_frames(examples: list[Example], layout: Layout) -> list[Example]:
    """Frames take the place of each video. What is wrong with a video is noted in `layout`."""
    videos = [example for example in examples if is_video(example.source)]
    if not videos:
        return examples
    found = {video: _frames_of(video, layout) for video in track(videos, "Videos", len(videos))}
    layout.notes.append(f"Taking a frame a second of each video, and at most {MOST_FRAMES}, as one group.")
    return [one for example in examples for one in found.get(example, [example])]


def _frames_of(video: Example, layout: Layout) -> list[Example]:
    file = Path(str(video))
    try:
        entry = spooled(file, _encoded, "")
        times, fault = list(entry.places), entry.fault or (None if entry.places else "none of its frames can be read")
    except OSError as error:
        times, fault = [], str(error.strerror)
    if fault:
        layout.warnings.append(
            f"{video}: {fault}. " + (f"{len(times)} frames are used." if times else "It is left out.")
        )
        layout.leave_out([video] * (not times), fault)
    sources, digest = [VideoFrame(file, time, _encoded) for time in times], hashlib.sha256()
    for source in sources:  # named by its content, which neither a move nor a copy changes
        digest.update(source.load())
    shared = replace(video, subject=video.subject or f"video {digest.hexdigest()[:12]}")
    return [replace(shared, name=frame_name(video.name, source.number / 1000), source=source) for source in sources]


def _encoded(file: Path, _: str) -> Iterator[tuple[int, bytes]]:
    for time, picture in frames(file, STEP, MAX_PIXELS, MOST_FRAMES):
        picture = picture.reduce(max(1, min(picture.size) // _LEAST_SIDE))
        picture.save(stream := io.BytesIO(), "JPEG", quality=95, subsampling=0)
        yield round(1000 * time), stream.getvalue()
