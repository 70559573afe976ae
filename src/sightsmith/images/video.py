"""Reading the frames of a video with PyAV, upright and one at a time."""

import os
import struct
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from PIL import Image

from sightsmith.images.headers import check_pixel_limit
from sightsmith.images.unsupported_formats import VIDEO
from sightsmith.support.errors import UnreadablePicture, first_line

DEFAULT_FRAME_STEP = 1.0  # the default number of seconds from one frame that is taken to the next

# Playlists are left out of the containers that FFmpeg may read, since they would open other files or addresses.
_CONTAINERS = "mov,matroska,avi,mpegts,mpeg,asf,flv"
_TIME_TOLERANCE = 1e-3  # Some containers round their times to milliseconds.
_DURATION_TOLERANCE = 0.5  # the seconds by which a complete file may end before its declared duration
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

    The step is lengthened where it would give more than `max_frames`. A cut or damaged file yields the frames that it
    has, and then raises `UnreadablePicture`.
    """
    import av  # It is an optional extra.

    if not path.is_file():
        raise UnreadablePicture("there is no such file")
    options = {"format_whitelist": _CONTAINERS}
    try:
        with path.open("rb") as file, av.open(file, "r", container_options=options) as container:
            stream = _find_video_stream(container, max_pixels)
            if max_frames:
                step_seconds = max(step_seconds, _declared_duration(container, stream) / max_frames)

            next_time = 0.0
            for time, frame in _decode_all_frames(container, stream):
                if time >= next_time - _TIME_TOLERANCE:
                    steps_passed = (time + _TIME_TOLERANCE) // step_seconds
                    next_time = (steps_passed + 1) * step_seconds
                    yield round(time, 3), _upright_picture(frame, stream)
    except (av.FFmpegError, OSError) as error:
        raise UnreadablePicture(f"a damaged video: {error.strerror or first_line(error)}") from None


def _find_video_stream(container: Any, max_pixels: int) -> Any:
    """Return the file's main video track, after checking that it can be decoded within the limit on pixels."""
    stream = container.streams.best("video")
    if not stream:
        raise UnreadablePicture("a file without a video track")
    if stream.codec_context is None:
        raise UnreadablePicture("a video whose codec is not known; convert it to H.264")
    check_pixel_limit(stream.width, stream.height, max_pixels)
    return stream


def _decode_all_frames(container: Any, stream: Any) -> Iterator[tuple[float, Any]]:
    """Yield every intact frame with its seconds since the first. At the end, raise if the file is cut or damaged."""
    import av  # It is an optional extra.

    start_time = None
    elapsed = 0.0
    end_time = 0.0
    is_damaged = False
    for packet in container.demux():
        # Every track counts towards the end of the file, since the sound may outlast the pictures.
        end_time = max(end_time, _packet_end_time(packet))
        try:
            packet_frames = packet.decode() if packet.stream.index == stream.index else []
        except av.FFmpegError:
            packet_frames = []
            is_damaged = True
        if packet.is_corrupt:
            is_damaged = True

        for frame in packet_frames:
            if frame.is_corrupt:
                is_damaged = True
            elif frame.time is not None:
                if start_time is None:
                    start_time = frame.time
                elapsed = frame.time - start_time
                yield elapsed, frame

    duration = _declared_duration(container, stream)
    if end_time < duration - _DURATION_TOLERANCE:
        raise UnreadablePicture(f"a video that is cut short, at {elapsed:.1f} of {duration:.1f} s; copy it again")
    if is_damaged or start_time is None:
        raise UnreadablePicture("a damaged video, some of whose frames cannot be read; copy it again")


def _packet_end_time(packet: Any) -> float:
    """Return the time in seconds at which a packet ends, or 0 if it has no time stamp."""
    time_stamp = packet.dts if packet.pts is None else packet.pts
    if time_stamp is None:
        return 0.0
    return float((time_stamp + (packet.duration or 0)) * packet.time_base)


def _declared_duration(container: Any, stream: Any) -> float:
    """Return the length in seconds that the file's header declares, or 0 if it declares none."""
    if container.format.name == "avi":
        # FFmpeg scales a cut AVI's `duration` down to what is left of the file, which would hide the cut.
        return float(stream.frames * stream.time_base)
    microseconds = container.duration or 0
    return microseconds / 1e6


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
