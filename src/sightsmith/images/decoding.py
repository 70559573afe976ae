"""The one way from a file to upright 8-bit RGB."""

import io
import math
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import Image, TiffImagePlugin, UnidentifiedImageError
from PIL.PngImagePlugin import PngImageFile

from sightsmith.images import unsupported_formats
from sightsmith.images.bit_depth import Levels, Samples, levels_of
from sightsmith.support.errors import BrokenLibrary, TooManyPixels, UnreadablePicture, first_line, install_command
from sightsmith.support.files import PathLike
from sightsmith.support.libraries import explaining_imports


class Deferred(ABC):
    """A picture that is fetched when it is needed, such as an item of a Dataset. It must be hashable."""

    __slots__ = ()

    @property
    def path(self) -> str | None:
        """How to show where it is, if its name within the data does not say."""
        return None

    @abstractmethod
    def load(self) -> bytes | Image.Image: ...


PictureSource = PathLike | bytes | Image.Image | np.ndarray | Deferred
MAX_PIXELS = 100_000_000
PIXELS_VERSION = 2  # part of the cache's keys; raise it when `decode` gives other pixels for the same file
BACKGROUND = (255, 255, 255)  # under transparent pixels, and beside padded pictures

_FORMATS = ["JPEG", "PNG", "TIFF", "WEBP", "BMP", "GIF", "AVIF", "PPM"]
with suppress(ImportError):
    import pillow_heif

    pillow_heif.register_heif_opener()
    _FORMATS.append("HEIF")

_ORIENTATION = 0x0112
_TURNS = dict(  # what brings each EXIF orientation upright
    enumerate(
        ("FLIP_LEFT_RIGHT", "ROTATE_180", "FLIP_TOP_BOTTOM", "TRANSPOSE", "ROTATE_270", "TRANSVERSE", "ROTATE_90"), 2
    )
)
# The EXIF orientations whose stored columns, and those whose stored rows, run backwards in the upright picture.
_COLUMNS_REVERSED = (2, 3, 7, 8)
_ROWS_REVERSED = (3, 4, 6, 7)
_pillow_limit = threading.Lock()
_STRIP_PIXELS = 2**22


class _PixelBudget:
    """Bounds the pixels that all threads decode at one time. A picture larger than the bound goes alone."""

    def __init__(self, most: int) -> None:
        self.most, self.taken, self._changed = most, 0, threading.Condition()

    @contextmanager
    def taking(self, pixels: int) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: not self.taken or self.taken + pixels <= self.most)
            self.taken += pixels
        try:
            yield
        finally:
            with self._changed:
                self.taken -= pixels
                self._changed.notify_all()


_decoding = _PixelBudget(MAX_PIXELS)


def decode(
    source: PictureSource, max_pixels: int = MAX_PIXELS, least_side: int | None = None, levels: Levels | None = None
) -> Image.Image:
    """Read a picture by its content. A file gives the same pixels as an array or a PIL image of the whole of it.

    With `least_side`, the picture shrinks by the largest whole factor that leaves no side below that.
    `levels` are the samples that become black and white, if it has more than 8 bits.
    """
    return _decode(source, max_pixels, least_side, levels, draft=False)


def preview(source: PictureSource, max_pixels: int, least_side: int, levels: Levels | None = None) -> Image.Image:
    """Read a small copy of a picture quickly, to show it or to compare it with others.

    The format's own decoder shrinks it where it can, as JPEG's does. That gives other pixels than `decode`, by enough
    to change a model's answer, so no network may see a preview.
    """
    return _decode(source, max_pixels, least_side, levels, draft=True)


def preview_differs(source: PictureSource, max_pixels: int, least_side: int) -> bool:
    """Tell from the header whether `preview` gives other pixels than `decode`."""
    with _any_damage():
        source = source.load() if isinstance(source, Deferred) else source
        if not isinstance(source, str | bytes | os.PathLike):
            return False
        with opened(source, max_pixels) as stored:
            whole_size = stored.size
            stored.draft(None, (least_side, least_side))
            return stored.size != whole_size


def _decode(
    source: PictureSource, max_pixels: int, least_side: int | None, levels: Levels | None, draft: bool
) -> Image.Image:
    with _any_damage():
        source = source.load() if isinstance(source, Deferred) else source
        if hasattr(source, "detach"):
            picture = _from_array(as_array(source), levels)
        elif isinstance(source, np.ndarray):
            picture = _from_array(source, levels)
        elif isinstance(source, Image.Image):
            return _finished(source, least_side, levels)
        else:
            with opened(source, max_pixels) as stored:
                if draft and least_side:
                    stored.draft(None, (least_side, least_side))
                with _decoding.taking(stored.width * stored.height), closing(stored):
                    return _finished(stored, least_side, levels)
    return _reduced(picture, least_side)


def find_levels(sources: Iterable[PictureSource], max_pixels: int) -> Levels | None:
    """The one range for a data set that these pictures stand for."""

    def deep_ones() -> Iterator[Samples]:
        for source in sources:
            # The check of the pictures names those that cannot be read.
            with suppress(UnreadablePicture), _any_damage(), opened(source, max_pixels) as picture:
                yield from filter(None, [_samples(picture, colours=True)])

    return levels_of(deep_ones())


def for_display(source: PictureSource, max_pixels: int, least_side: int) -> Image.Image:
    """For a person to look at: a deep picture is shown in its own range."""
    return preview(source, max_pixels, least_side, find_levels([source], max_pixels))


def _reduced(picture: Image.Image, least_side: int | None, orientation: int = 1) -> Image.Image:
    """Average square blocks of pixels. The blocks start at the corner that is the top left once it is upright.

    So reducing and then turning gives the pixels of turning and then reducing, and far fewer of them are turned.
    """
    factor = min(picture.size) // least_side if least_side else 1
    if factor <= 1:
        return picture
    # The pixels that fill no whole block lie at the upright picture's end, which may be the stored one's start.
    spare_columns = picture.width % factor if orientation in _COLUMNS_REVERSED else 0
    spare_rows = picture.height % factor if orientation in _ROWS_REVERSED else 0
    if not spare_columns and not spare_rows:
        return picture.reduce(factor)
    reduced = Image.new(picture.mode, (math.ceil(picture.width / factor), math.ceil(picture.height / factor)))
    for left, right in (0, spare_columns), (spare_columns, picture.width):
        for top, bottom in (0, spare_rows), (spare_rows, picture.height):
            if left < right and top < bottom:
                part = picture.reduce(factor, (left, top, right, bottom))
                reduced.paste(part, (math.ceil(left / factor), math.ceil(top / factor)))
    return reduced


def upright_size(source: PictureSource, max_pixels: int) -> tuple[int, int]:
    """The height and width, from the header."""
    with _any_damage(), opened(source, max_pixels) as picture:
        turned = picture.format == "JPEG" and _orientation(picture) > 4
        return picture.size if turned else picture.size[::-1]


def check_header(source: PathLike | bytes, max_pixels: int) -> None:
    with _any_damage(), opened(source, max_pixels):
        pass


@contextmanager
def _any_damage() -> Iterator[None]:
    try:
        with explaining_imports():  # some decoders are imported only for the files that need them
            yield
    except (UnreadablePicture, BrokenLibrary):
        raise
    except Exception as error:  # Pillow's decoders report damage with many kinds of exception
        raise UnreadablePicture(getattr(error, "strerror", None) or f"damaged: {first_line(error)}") from error


@contextmanager
def opened(source: PictureSource, max_pixels: int) -> Iterator[Image.Image]:
    """A picture of which only the header has been read."""
    source = source.load() if isinstance(source, Deferred) else source
    if isinstance(source, Image.Image):
        yield source
        return
    if not isinstance(source, str | bytes | os.PathLike):
        raise UnreadablePicture(f"a {type(source).__name__} is not a path, a PIL image or a NumPy array")
    if not isinstance(source, bytes) and Path(source).exists() and not Path(source).is_file():
        raise UnreadablePicture("not a regular file")
    with io.BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb") as stream:
        picture = _identify(stream, max_pixels)
        if picture.width * picture.height > max_pixels:
            raise TooManyPixels(
                f"{picture.width}x{picture.height} is over the limit of {max_pixels:,} pixels; "
                "raise it with --max-pixels"
            )
        yield picture


def _identify(stream: BinaryIO, max_pixels: int) -> Image.Image:
    start = stream.read(unsupported_formats.START_BYTES)
    if start[:4] in TiffImagePlugin.PREFIXES:
        from sightsmith.images.tiff import deep_tiff  # loads slowly

        if unsupported_formats.by_content(start) == unsupported_formats.RAW:
            raise UnreadablePicture(str(unsupported_formats.RAW))
        if deep := deep_tiff(stream):
            return deep
    with _pillow_limit:
        # Pillow's own limit is a global that would overrule ours, so it is raised as far as ours goes.
        if Image.MAX_IMAGE_PIXELS is not None:
            Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, max_pixels)
    try:
        return Image.open(stream, formats=_FORMATS)
    except Image.DecompressionBombError:
        raise TooManyPixels(f"over the limit of {max_pixels:,} pixels; raise it with --max-pixels") from None
    except UnidentifiedImageError:
        if "HEIF" not in _FORMATS and start[4:12] in (b"ftypheic", b"ftypheix", b"ftypmif1"):
            raise UnreadablePicture(f"HEIC needs an extra; install it with: {install_command('heic')}") from None
        if known := unsupported_formats.by_content(start) or unsupported_formats.by_name(
            str(getattr(stream, "name", ""))
        ):
            raise UnreadablePicture(str(known)) from None
        raise UnreadablePicture("not a picture in a supported format" if start else "empty file") from None


def _finished(stored: Image.Image, least_side: int | None = None, levels: Levels | None = None) -> Image.Image:
    """A new picture. Each step replaces the one before, since a large picture takes hundreds of megabytes."""
    picture = stored
    deep = _from_deep(picture, levels)
    if not deep:
        _scale_colour_key(picture)
    if not hasattr(picture, "samples"):
        picture.load()  # this turns a TIFF, and drops its orientation
    orientation = _orientation(picture)
    picture = deep or picture
    picture = _on_background(picture) if picture.has_transparency_data else picture
    picture = picture if picture.mode in ("RGB", "L") else picture.convert("RGB")
    picture = _reduced(picture, least_side, orientation)
    if orientation in _TURNS:
        picture = picture.transpose(Image.Transpose[_TURNS[orientation]])
    picture = picture if picture.mode == "RGB" else picture.convert("RGB")  # grey is cheaper to reduce and turn
    picture = picture.copy() if picture is stored else picture
    picture.info = {}  # the orientation has been applied, and metadata would fill the cache
    return picture


def _on_background(picture: Image.Image) -> Image.Image:
    flat, rows = Image.new("RGB", picture.size), max(1, _STRIP_PIXELS // picture.width)
    for top in range(0, picture.height, rows):
        strip = picture.crop((0, top, picture.width, min(picture.height, top + rows))).convert("RGBA")
        flat.paste(Image.alpha_composite(Image.new("RGBA", strip.size, BACKGROUND), strip), (0, top))
    return flat


def _orientation(picture: Image.Image) -> int:
    try:
        return int(picture.getexif().get(_ORIENTATION, 1))
    except Exception:  # a viewer shows a picture whose EXIF block is damaged, too
        return 1


def _scale_colour_key(picture: Image.Image) -> None:
    """Pillow brings a PNG's samples to 8 bits, but leaves its transparent colour at the stored depth."""
    key, tiles = picture.info.get("transparency"), getattr(picture, "tile", None)
    if key is None or not tiles:
        return
    layout = tiles[0].args
    if layout == "RGB;16B":
        picture.info["transparency"] = tuple(sample >> 8 for sample in key)
    elif layout in ("L;2", "L;4") and key <= (top := 2 ** int(layout[-1]) - 1):
        picture.info["transparency"] = key * 255 // top


def _samples(picture: Image.Image, colours: bool) -> Samples | None:
    """None for 8 bits. Without `colours`, a colour PNG is left to Pillow, which takes each sample's high byte."""
    if hasattr(picture, "samples"):
        return picture.samples()
    if picture.mode in ("I", "F") or picture.mode.startswith("I;16"):
        return Samples(np.asarray(picture)[:, :, None], 1 if picture.mode == "F" else 65535)
    if colours and isinstance(picture, PngImageFile) and picture.tile and ";16" in str(picture.tile[0].args):
        from imagecodecs import png_decode

        assert picture.fp
        picture.fp.seek(0)
        return Samples(png_decode(picture.fp.read()), 65535)
    return None


def _from_deep(picture: Image.Image, levels: Levels | None) -> Image.Image | None:
    """Pillow's own conversion of deep grey clips at 255."""
    if (samples := _samples(picture, colours=levels is not None)) is None:
        return None
    values = samples.values
    if levels is None and values.shape[2] > 2 and values.dtype == np.uint16 and samples.white == 65535:
        return Image.fromarray((values >> 8).astype(np.uint8))  # as for a PNG
    flat = Image.fromarray(samples.as_bytes(levels))
    if flat.mode == "L" and (key := picture.info.get("transparency")) is not None:
        flat.putalpha(Image.fromarray(values[:, :, 0] != key))
    return flat


def as_array(tensor: Any) -> np.ndarray:
    """PyTorch puts the channels first."""
    array = (tensor.float() if tensor.is_floating_point() else tensor).numpy(force=True)
    return array.transpose(1, 2, 0) if array.ndim == 3 and len(array) in (1, 3, 4) else array


def _from_array(array: np.ndarray, levels: Levels | None) -> Image.Image:
    values = array[:, :, None] if array.ndim == 2 else array
    if not array.size or values.ndim != 3 or values.shape[2] not in (1, 3, 4):
        raise UnreadablePicture(f"an array must be H×W, H×W×3 or H×W×4, not of shape {array.shape}")
    if array.dtype == np.uint8:
        return _finished(Image.fromarray(values[:, :, 0] if values.shape[2] == 1 else values))
    white = 1 if array.dtype.kind in "fb" else 65535 if array.dtype == np.uint16 else 255
    return _finished(Image.fromarray(Samples(values, white).as_bytes(None if array.dtype == bool else levels)))


def kept(picture: Any) -> bytes | Image.Image:
    """A picture in memory, decoded. An instrument's counts become a TIFF, to get their range as a file would."""
    deep = isinstance(picture, Image.Image) and picture.mode[0] in "IF"
    array = as_array(picture) if hasattr(picture, "detach") else np.asarray(picture) if deep else picture
    if isinstance(array, np.ndarray) and array.size and (array.ndim == 2 or array.shape[2:] in ((1,), (3,), (4,))):
        deep |= array.dtype == np.uint16 or (array.dtype.kind in "iu" and array.max() > 255)
    if not deep:
        return picture if isinstance(picture, bytes) and find_levels([picture], MAX_PIXELS) else decode(picture)
    import tifffile

    colour = array.ndim == 3 and array.shape[2] > 1
    values = array if colour else array.reshape(array.shape[:2])
    tifffile.imwrite(stream := io.BytesIO(), values, photometric="rgb" if colour else "minisblack", software=False)
    return stream.getvalue()
