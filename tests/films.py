"""Small videos for tests, in any container and at any frame rate."""

from fractions import Fraction
from types import SimpleNamespace

import av
import numpy as np

_FORMATS = {".mkv": "matroska", ".mts": "mpegts", ".wmv": "asf", ".mpg": "mpeg"}


def pattern(seed, colour=(128, 128, 128), spread=60):
    """Return 64×48 pixels of random blocks around a colour."""
    blocks = np.random.default_rng(seed).normal(colour, spread, (6, 8, 3))
    return blocks.clip(0, 255).astype(np.uint8).repeat(8, 0).repeat(8, 1)


def write_film(file, ticks, rate=10, codec="mpeg4", show=None, piped=False, title="", encoder=None, **options):
    """Write a frame at each of `ticks`, of which `rate` make a second. `show` gives the pixels for a tick.

    A `piped` file is written without seeking, as a browser's recording is, so its header has no true duration.
    """
    base = pattern(0)
    show = show or (lambda tick: np.roll(base, tick, 1))
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("wb") as output:
        target = SimpleNamespace(write=output.write) if piped else output
        with av.open(target, "w", _FORMATS.get(file.suffix, file.suffix[1:]), options) as container:
            container.metadata["title"] = title
            stream = container.add_stream(codec, rate, encoder, width=64, height=48, gop_size=10)
            stream.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
            for tick in ticks:
                frame = av.VideoFrame.from_ndarray(show(tick), "rgb24")
                frame.pts, frame.time_base = tick, 1 / Fraction(rate)
                container.mux(stream.encode(frame))
            container.mux(stream.encode())
    return file


def cut_short(file):
    """Remove the last third of a file."""
    file.write_bytes(file.read_bytes()[: file.stat().st_size * 2 // 3 + 1])
    return file
