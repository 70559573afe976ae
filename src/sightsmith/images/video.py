"""Reading the frames of a video with PyAV, upright and one at a time.

A file is read twice: `video_timeline.py` finds when its frames are and whether any are missing, and then it is decoded.
"""

import math
import os
import struct
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from sightsmith.images.headers import check_pixel_limit
from sightsmith.images.unsupported_formats import VIDEO
from sightsmith.images.video_chunks import Fault
from sightsmith.images.video_timeline import Timeline, open_video, read_packets, read_timeline
from sightsmith.support.errors import UnreadablePicture, first_line

DEFAULT_FRAME_STEP = 1.0  # the default number of seconds from one frame that is taken to the next

# A video is decoded in full, so that any damage shows, up to this many pixels: 80 seconds of full HD.
_MAX_PIXELS_DECODED_IN_FULL = 5_000_000_000
_MIN_FRAME_COST = 100_000  # However small a frame is, it takes about as long to decode as this many pixels.
_TIME_TOLERANCE = 1e-3  # Some containers round their times to milliseconds.
_MAX_PIXEL_ASPECT = 4  # A pixel that claims to be more elongated than this is taken to be square.
_FIXED_POINT_ONE = 2**16  # the number 1 in a display matrix

# The operation that brings a frame upright, by the top left 2×2 entries of its display matrix.
_TRANSPOSITIONS: dict[tuple[int, ...], Image.Transpose] = {
    (-1, 0, 0, 1): Image.Transpose.FLIP_LEFT_RIGHT,
    (1, 0, 0, -1): Image.Transpose.FLIP_TOP_BOTTOM,
    (-1, 0, 0, -1): Image.Transpose.ROTATE_180,
    (0, 1, -1, 0): Image.Transpose.ROTATE_270,
    (0, -1, 1, 0): Image.Transpose.ROTATE_90,
    (0, 1, 1, 0): Image.Transpose.TRANSPOSE,
    (0, -1, -1, 0): Image.Transpose.TRANSVERSE,
}


class PartlyReadable(UnreadablePicture):
    """A video is cut short or damaged, but some of its frames can be used."""


def is_video(source: object) -> bool:
    """Tell whether a source is a path with a video's extension, and PyAV is there to read it.

    Without PyAV a video goes to the decoder of pictures, whose error says what to install.
    """
    if not isinstance(source, str | os.PathLike):
        return False
    return VIDEO.matches_name(os.fspath(source)) and find_spec("av") is not None


def read_frames(
    path: Path, step_seconds: float, max_pixels: int, max_frames: int | None = None
) -> Iterator[tuple[float, Image.Image]]:
    """Yield the first frame at or after each multiple of `step_seconds`, as its time and its picture.

    Times count from the first frame. The step is lengthened where it would give more than `max_frames`. A cut or
    damaged file yields the frames that it has, and then raises `UnreadablePicture`.
    """
    import av  # It is an optional extra.

    if not path.is_file():
        raise UnreadablePicture("there is no such file")
    try:
        timeline = read_timeline(path, max_pixels)
        if max_frames:
            step_seconds = _lengthen_step(step_seconds, timeline, max_frames)
        with open_video(path, max_pixels) as stream:
            sampler = _FrameSampler(stream, timeline, step_seconds, max_pixels)
            for number, (time, frame) in enumerate(sampler.frames()):
                if not max_frames or number < max_frames:
                    yield round(time, 3), _upright_picture(frame, stream)
    except (av.FFmpegError, OSError) as error:
        raise UnreadablePicture(f"a damaged video: {error.strerror or first_line(error)}") from None

    if timeline.fault is Fault.CUT:
        raise UnreadablePicture(f"a video that is cut short, at {timeline.span:.1f} s; copy it again")
    if timeline.fault is Fault.CUT_OR_DAMAGED:
        raise UnreadablePicture("a video that is cut short or damaged; copy it again")
    if timeline.fault or sampler.has_met_damage or sampler.start_time is None:
        raise UnreadablePicture("a damaged video, some of whose frames cannot be read; copy it again")


def _lengthen_step(step_seconds: float, timeline: Timeline, max_frames: int) -> float:
    """Return a step of at least `step_seconds` that gives at most `max_frames`, spread over the whole video."""
    long_step = timeline.duration / max_frames
    if long_step <= step_seconds:
        return step_seconds

    # A camera that records only when something moves leaves most steps without a frame, so shorter ones may do.
    times = np.asarray(timeline.frame_times)
    times = times - times.min() + _TIME_TOLERANCE
    while long_step > step_seconds:
        shorter_step = max(step_seconds, long_step / 2)
        if len(np.unique(times // shorter_step)) > max_frames:
            break
        long_step = shorter_step
    return long_step


class _FrameSampler:
    """Decodes a video track, and picks out the first intact frame at or after each multiple of a step."""

    def __init__(self, stream: Any, timeline: Timeline, step_seconds: float, max_pixels: int) -> None:
        self.start_time: float | None = None  # that of the first frame, by the file's own clock
        self.has_met_damage = False
        self._stream = stream
        self._keyframe_times = timeline.keyframe_times
        self._step_seconds = step_seconds
        self._max_pixels = max_pixels
        self._next_time = 0.0  # the seconds from the first frame to the next one that is wanted

        frame_cost = max(_MIN_FRAME_COST, stream.codec_context.width * stream.codec_context.height)
        self._is_long = frame_cost * len(timeline.frame_times) > _MAX_PIXELS_DECODED_IN_FULL

    def frames(self) -> Iterator[tuple[float, Any]]:
        """Yield each frame that is picked, with its seconds since the first."""
        for frame_time, frame in _with_times(self._intact_frames(), self._stream):
            check_pixel_limit(frame.width, frame.height, self._max_pixels)  # The size can change within a track.
            if self.start_time is None:
                self.start_time = frame_time
            time = frame_time - self.start_time
            if time >= self._next_time - _TIME_TOLERANCE:
                steps_passed = (time + _TIME_TOLERANCE) // self._step_seconds
                self._next_time = (steps_passed + 1) * self._step_seconds
                yield time, frame

    def _intact_frames(self) -> Iterator[Any]:
        """Yield the decoded frames, except those from any damage to the next keyframe, which would be smeared."""
        import av  # It is an optional extra.

        is_smeared = False
        for packet in chain(self._needed_packets(), [None]):  # None makes the decoder give up its last frames.
            try:
                frames = self._stream.codec_context.decode(packet)
            except av.FFmpegError:
                is_smeared = self.has_met_damage = True
                continue
            for frame in frames:
                if frame.is_corrupt:
                    is_smeared = self.has_met_damage = True
                elif frame.key_frame:
                    is_smeared = False
                if not is_smeared and frame.pts is not None:
                    yield frame

    def _needed_packets(self) -> Iterator[Any]:
        """Yield the packets to decode. In a long video, those are only the ones that lead up to a wanted frame."""
        import av  # It is an optional extra.

        keyframe_time = -math.inf
        resumed_at = -math.inf
        is_skipping = False
        with suppress(av.FFmpegError):  # The timeline has met the same error, and holds it as its fault.
            for packet in read_packets(self._stream):
                time = math.inf if packet.pts is None else packet.pts * float(self._stream.time_base)
                if packet.is_keyframe:
                    keyframe_time = time
                if keyframe_time < self._needed_keyframe_time():
                    is_skipping = True
                    continue
                if is_skipping:
                    self._stream.codec_context.flush_buffers()
                    resumed_at = keyframe_time
                    is_skipping = False
                if time >= resumed_at:  # A frame that is shown before its keyframe needs those that were skipped.
                    yield packet

    def _needed_keyframe_time(self) -> float:
        """Return the time of the keyframe before which nothing need be decoded any more."""
        if not self._keyframe_times:
            return -math.inf
        if self.start_time is None or not self._is_long:
            return self._keyframe_times[0]
        index = bisect_right(self._keyframe_times, self.start_time + self._next_time)
        return self._keyframe_times[max(0, index - 1)]


def _with_times(frames: Iterator[Any], stream: Any) -> Iterator[tuple[float, Any]]:
    """Yield each frame with its time in seconds by the file's own clock."""
    seconds_per_tick = float(stream.time_base)
    # AVI stores only the times of decoding, and FFmpeg cannot infer the order of showing for these codecs.
    is_order_unknown = stream.container.format.name == "avi" and stream.codec_context.name in ("h264", "hevc")
    tick = -1
    for frame in frames:
        if not is_order_unknown:
            tick = frame.pts
        elif frame.dts is not None:
            tick = frame.dts
        else:  # The last frames leave the decoder with no packet, and so with no time.
            tick += 1
        yield tick * seconds_per_tick, frame


def _upright_picture(frame: Any, stream: Any) -> Image.Image:
    """Return a frame as a player shows it: with square pixels, and turned as its display matrix says."""
    picture = frame.to_image()
    pixel_aspect = stream.sample_aspect_ratio
    if pixel_aspect and pixel_aspect != 1 and 1 / _MAX_PIXEL_ASPECT < pixel_aspect < _MAX_PIXEL_ASPECT:
        picture = picture.resize((round(picture.width * pixel_aspect), picture.height))

    matrix = frame.side_data.get("DISPLAYMATRIX")
    if not matrix:
        return picture
    a, b, _, c, d = struct.unpack_from("5i", bytes(matrix))  # The matrix is 3×3, stored row by row.
    entries = tuple(round(entry / _FIXED_POINT_ONE) for entry in (a, b, c, d))
    transposition = _TRANSPOSITIONS.get(entries)
    return picture if transposition is None else picture.transpose(transposition)
