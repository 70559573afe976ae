"""Opening a picture's file as far as its header, and saying why when it cannot be opened."""

import io
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from PIL import Image, TiffImagePlugin, UnidentifiedImageError

from sightsmith.images import unsupported_formats
from sightsmith.support.errors import TooManyPixels, UnreadablePicture, install_command
from sightsmith.support.files import PathLike

_FORMATS = ["JPEG", "PNG", "TIFF", "WEBP", "BMP", "GIF", "AVIF", "PPM"]  # the only ones that Pillow may try
with suppress(ImportError):  # HEIC is an optional extra.
    import pillow_heif

    pillow_heif.register_heif_opener()
    _FORMATS.append("HEIF")

_HEIC_SIGNATURES = (b"ftypheic", b"ftypheix", b"ftypmif1")  # bytes 4 to 11 of the file
_pillow_limit_lock = threading.Lock()


@contextmanager
def open_file(file: PathLike | bytes, max_pixels: int) -> Iterator[Image.Image]:
    """Open a picture from its path or from its file's content. Its pixels can be loaded until the block ends."""
    with _open_stream(file) as stream:
        picture = _read_header(stream, max_pixels)
        check_pixel_limit(picture.width, picture.height, max_pixels)
        yield picture


def check_pixel_limit(width: int, height: int, max_pixels: int) -> None:
    """Raise `TooManyPixels` if a picture of this size is over the limit."""
    if width * height > max_pixels:
        raise TooManyPixels(f"{width}x{height} is over the limit of {max_pixels:,} pixels; raise it with --max-pixels")


def _open_stream(file: PathLike | bytes) -> BinaryIO:
    """Return a stream of the file's bytes. Folders, pipes and devices are refused."""
    if isinstance(file, bytes):
        return io.BytesIO(file)
    path = Path(file)
    if path.exists() and not path.is_file():
        raise UnreadablePicture("not a regular file")
    return path.open("rb")


def _read_header(stream: BinaryIO, max_pixels: int) -> Image.Image:
    """Identify the format from the content, and return a picture whose pixels are not yet loaded."""
    first_bytes = stream.read(unsupported_formats.SIGNATURE_BYTES)
    if first_bytes[:4] in TiffImagePlugin.PREFIXES:
        from sightsmith.images.tiff import open_high_bit_depth_tiff  # tifffile is slow to import.

        # Canon's raw files begin as a TIFF does.
        if unsupported_formats.find_by_content(first_bytes) == unsupported_formats.RAW:
            raise UnreadablePicture(str(unsupported_formats.RAW))
        picture = open_high_bit_depth_tiff(stream)
        if picture is not None:
            return picture

    _raise_pillow_limit(max_pixels)
    try:
        return Image.open(stream, formats=_FORMATS)
    except Image.DecompressionBombError:
        raise TooManyPixels(f"over the limit of {max_pixels:,} pixels; raise it with --max-pixels") from None
    except UnidentifiedImageError:
        file_name = str(getattr(stream, "name", ""))
        raise UnreadablePicture(_explain_unknown_format(first_bytes, file_name)) from None


def _raise_pillow_limit(max_pixels: int) -> None:
    """Raise Pillow's global limit on pixels as far as ours, which it would otherwise overrule."""
    with _pillow_limit_lock:
        if Image.MAX_IMAGE_PIXELS is not None:
            Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, max_pixels)


def _explain_unknown_format(first_bytes: bytes, file_name: str) -> str:
    """Say what a file is that Pillow does not recognise, and where possible how to make it readable."""
    if "HEIF" not in _FORMATS and first_bytes[4:12] in _HEIC_SIGNATURES:
        return f"HEIC needs an extra; install it with: {install_command('heic')}"
    file_format = unsupported_formats.find_by_content(first_bytes) or unsupported_formats.find_by_name(file_name)
    if file_format is not None:
        return str(file_format)
    return "not a picture in a supported format" if first_bytes else "empty file"
