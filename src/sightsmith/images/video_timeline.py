"""Opening a video, and finding the times of its frames and its faults without decoding it.

A header's duration may be missing or false, so the times come from the packets, each of which holds one encoded frame.
"""

import threading
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sightsmith.images.headers import check_pixel_limit
from sightsmith.images.video_chunks import Fault, find_chunk_fault
from sightsmith.support.errors import UnreadablePicture

# Playlists are left out of the containers that FFmpeg may read, since they would open other files or addresses.
_CONTAINERS = "mov,matroska,avi,mpegts,mpeg,asf,flv"
_BROADCAST_FORMATS = ("mpegts", "mpeg")  # A whole recording in one of these may begin between two keyframes.
_DURATION_TOLERANCE = 1.0  # the seconds by which a true duration may exceed that of the frames, as the sound's does
_MAX_STEP_BACK = 1.0  # A clock that goes back by more seconds than this has been reset.

_log_lock = threading.Lock()  # The settings of FFmpeg's log are those of the whole process.


@dataclass
class Timeline:
    """The times of a video's frames, in seconds by the file's own clock, and the fault that its container shows."""

    declared_duration: float  # 0 if the header declares none
    frame_times: "array[float]" = field(default_factory=lambda: array("d"))  # in the order of the file
    keyframe_times: "array[float]" = field(default_factory=lambda: array("d"))
    fault: Fault | None = None

    @property
    def lacks_first_keyframe(self) -> bool:
        """Whether the video begins with frames that cannot be decoded, since the keyframe before them is missing."""
        return bool(self.keyframe_times and self.frame_times) and self.frame_times[0] < self.keyframe_times[0]

    @property
    def span(self) -> float:
        """The seconds from the first frame to the last."""
        return max(self.frame_times, default=0) - min(self.frame_times, default=0)

    @property
    def duration(self) -> float:
        """The declared duration if the frames bear it out, and otherwise theirs."""
        span = self.span
        measured = span + span / max(1, len(self.frame_times) - 1)  # The last frame is shown for a while too.
        is_borne_out = span < self.declared_duration <= measured + _DURATION_TOLERANCE
        return self.declared_duration if is_borne_out else measured


@contextmanager
def open_video(path: Path, max_pixels: int) -> Iterator[Any]:
    """Open a file's main video track, after checking that it can be decoded within the limit on pixels."""
    import av  # It is an optional extra.

    options: dict[str, Any] = {"container_options": {"format_whitelist": _CONTAINERS}}
    # Titles and the like are not used, and old files have them in any encoding. From version 19, PyAV takes any.
    if int(av.__version__.partition(".")[0]) < 19:
        options["metadata_errors"] = "replace"
    with path.open("rb") as file, av.open(file, "r", **options) as container:
        stream: Any = container.streams.best("video")
        if not stream:
            raise UnreadablePicture("a file without a video track")
        if stream.codec_context is None:
            raise UnreadablePicture("a video whose codec is not known; convert it to H.264")
        check_pixel_limit(stream.codec_context.width, stream.codec_context.height, max_pixels)
        yield stream


def read_packets(stream: Any) -> Iterator[Any]:
    """Yield a track's packets. Where its clock is reset, as in recordings that were joined, their times run on."""
    offset = 0
    previous_dts = None
    for packet in stream.container.demux(stream):
        if not packet.size:
            if packet.pts is None and packet.dts is None:  # PyAV marks the end so.
                return
            continue
        if packet.pts is None:
            packet.pts = packet.dts
        if packet.dts is not None:
            if previous_dts is not None and (previous_dts - packet.dts - offset) * stream.time_base > _MAX_STEP_BACK:
                offset = previous_dts + (packet.duration or 1) - packet.dts
            packet.dts += offset
            previous_dts = packet.dts
        if packet.pts is not None:
            packet.pts += offset
        yield packet


def read_timeline(path: Path, max_pixels: int) -> Timeline:
    """Go through a video's packets, and return their times and any sign that some are missing."""
    with _capturing_errors() as log, open_video(path, max_pixels) as stream:
        format_name = stream.container.format.name
        timeline = Timeline(_declared_duration(stream))
        packet_count, is_intact = _add_packet_times(timeline, stream)
        if format_name == "avi":  # Its header also counts the empty chunks that stand for dropped frames.
            packet_count = round(timeline.span / stream.time_base) + 1
        has_every_frame = 0 < stream.frames <= packet_count
    if timeline.lacks_first_keyframe and format_name not in _BROADCAST_FORMATS:
        is_intact = False
    if is_intact and has_every_frame:  # Whatever else is amiss in the file has cost no frame.
        return timeline

    with path.open("rb") as file:
        timeline.fault = find_chunk_fault(file, format_name)
    # Only FFmpeg's log tells that it has skipped a part of a Matroska file, or met its end too early.
    has_logged_error = any(origin == format_name for _, origin, _ in log)
    if timeline.fault is None and (has_logged_error or not is_intact):
        timeline.fault = _fault_by_duration(timeline)
    return timeline


def _add_packet_times(timeline: Timeline, stream: Any) -> tuple[int, bool]:
    """Add the times of a track's packets to a timeline. Return their number, and whether all of them were intact."""
    import av  # It is an optional extra.

    count = 0
    is_intact = True
    seconds_per_tick = float(stream.time_base)
    try:
        for packet in read_packets(stream):
            count += 1
            if packet.is_corrupt:
                is_intact = False
            if packet.pts is None:
                continue
            if packet.is_keyframe:
                timeline.keyframe_times.append(packet.pts * seconds_per_tick)
            if not packet.is_discard:  # A clip that was trimmed without encoding it again keeps frames that it hides.
                timeline.frame_times.append(packet.pts * seconds_per_tick)
    except av.FFmpegError:
        is_intact = False
    return count, is_intact


def _fault_by_duration(timeline: Timeline) -> Fault:
    """Return the kind of fault in a file that is known to have one, by whether its frames reach the declared end."""
    if not timeline.declared_duration:
        return Fault.CUT_OR_DAMAGED
    # Some formats count the duration from the first frame, and others from the zero of their clock.
    last_time = max(timeline.frame_times, default=0)
    ends = (timeline.duration, last_time + timeline.duration - timeline.span)
    reaches_end = any(abs(end - timeline.declared_duration) <= _DURATION_TOLERANCE for end in ends)
    return Fault.DAMAGED if reaches_end or timeline.span > timeline.declared_duration else Fault.CUT


def _declared_duration(stream: Any) -> float:
    """Return the length in seconds that the file's header declares, or 0 if it declares none."""
    if stream.container.format.name == "avi":
        # FFmpeg scales an AVI's `duration` by the size of the file.
        return float(stream.frames * stream.time_base)
    microseconds = stream.container.duration or 0
    return microseconds / 1e6


@contextmanager
def _capturing_errors() -> Iterator[list[tuple[int, str, str]]]:
    """Collect the level, the origin and the text of each error that FFmpeg logs in this thread."""
    import av.logging  # It is an optional extra.

    with _log_lock:
        level, skips_repeats = av.logging.get_level(), av.logging.get_skip_repeated()
        av.logging.set_level(av.logging.ERROR)
        av.logging.set_skip_repeated(False)  # The second of two cut files logs the same as the first.
        try:
            with av.logging.Capture() as log:
                yield log
        finally:
            av.logging.set_level(level)
            av.logging.set_skip_repeated(skips_repeats)
