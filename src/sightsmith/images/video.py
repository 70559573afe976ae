"""The frames of a video, upright and one at a time."""

import os
import struct
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from PIL import Image

from sightsmith.images import unsupported_formats
from sightsmith.support.errors import TooManyPixels, UnreadablePicture, first_line

STEP = 1.0  # seconds between frames, unless another is asked for
_FORMATS = "mov,matroska,avi,mpegts,mpeg,asf,flv"  # no playlist, which would open other files or addresses
_SLACK = 0.5  # seconds by which a whole file may end before the length that it states
_TURNS: dict[tuple[int, ...], Image.Transpose] = {  # by the signs in its display matrix
    (-1, 0, 0, 1): Image.Transpose.FLIP_LEFT_RIGHT,
    (1, 0, 0, -1): Image.Transpose.FLIP_TOP_BOTTOM,
    (-1, 0, 0, -1): Image.Transpose.ROTATE_180,
    (0, 1, -1, 0): Image.Transpose.ROTATE_270,
    (0, -1, 1, 0): Image.Transpose.ROTATE_90,
    (0, 1, 1, 0): Image.Transpose.TRANSPOSE,
    (0, -1, -1, 0): Image.Transpose.TRANSVERSE,
}


def is_video(source: object) -> bool:
    """Whether it is a video that can be read here. Without PyAV, the decoder of pictures says what to install."""
    named = isinstance(source, str | os.PathLike) and os.fspath(source).lower().endswith(
        unsupported_formats.VIDEO_ENDINGS
    )
    return named and find_spec("av") is not None


def frames(path: Path, every: float, max_pixels: int, most: int | None = None) -> Iterator[tuple[float, Image.Image]]:
    """The first frame at or after each step, with its time. The step grows where it would give over `most`.

    A cut or damaged file gives the frames that it has, and then raises `UnreadablePicture`.
    """
    import av

    if not path.is_file():
        raise UnreadablePicture("there is no such file")
    try:
        with path.open("rb") as file, av.open(file, "r", container_options={"format_whitelist": _FORMATS}) as container:
            if not (stream := container.streams.best("video")):
                raise UnreadablePicture("a file without a video track")
            every, due = max(every, _stated_seconds(container, stream) / most if most else 0), 0.0
            for time, frame in _timed(container, stream, max_pixels):
                if time >= due - 1e-3:  # some formats round times to milliseconds
                    due = ((time + 1e-3) // every + 1) * every
                    yield round(time, 3), _upright(frame, stream)
    except (av.FFmpegError, OSError) as error:
        raise UnreadablePicture(f"a damaged video: {error.strerror or first_line(error)}") from None


def _timed(container: Any, stream: Any, max_pixels: int) -> Iterator[tuple[float, Any]]:
    import av

    if stream.codec_context is None:
        raise UnreadablePicture("a video whose codec is not known; convert it to H.264")
    if stream.width * stream.height > max_pixels:
        raise TooManyPixels(
            f"{stream.width}x{stream.height} is over the limit of {max_pixels:,} pixels; raise it with --max-pixels"
        )
    first, time, end, damaged = None, 0.0, 0.0, False
    for packet in container.demux():  # of every track, since the sound may outlast the picture
        if (stamp := packet.dts if packet.pts is None else packet.pts) is not None:
            end = max(end, float((stamp + (packet.duration or 0)) * packet.time_base))
        try:
            decoded = packet.decode() if packet.stream.index == stream.index else []
        except av.FFmpegError:
            decoded, damaged = [], True
        damaged |= packet.is_corrupt or any(frame.is_corrupt for frame in decoded)
        for frame in (frame for frame in decoded if not frame.is_corrupt and frame.time is not None):
            first = frame.time if first is None else first
            yield (time := frame.time - first), frame
    stated = _stated_seconds(container, stream)
    if end < stated - _SLACK:
        raise UnreadablePicture(f"a video that is cut short, at {time:.1f} of {stated:.1f} s; copy it again")
    if damaged or first is None:
        raise UnreadablePicture("a damaged video, some of whose frames cannot be read; copy it again")


def _stated_seconds(container: Any, stream: Any) -> float:
    if container.format.name == "avi":  # whose `duration` is scaled down to what is left of the file
        return float(stream.frames * stream.time_base)
    return (container.duration or 0) / 1e6


def _upright(frame: Any, stream: Any) -> Image.Image:
    picture = frame.to_image()
    if (aspect := stream.sample_aspect_ratio) and aspect != 1 and 1 / 4 < aspect < 4:
        picture = picture.resize((round(picture.width * aspect), picture.height))
    matrix = frame.side_data.get("DISPLAYMATRIX")
    a, b, _, c, d = struct.unpack_from("5i", bytes(matrix)) if matrix else (0,) * 5
    turn = _TURNS.get(tuple(round(entry / 2**16) for entry in (a, b, c, d)))
    return picture if turn is None else picture.transpose(turn)
