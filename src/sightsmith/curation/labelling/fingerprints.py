"""Recognising a picture: by its bytes after it has been renamed, and by its appearance after it was saved again."""

import base64
from typing import NamedTuple

import numpy as np
from PIL import Image

from sightsmith.curation.labelling.file_stamps import FileStamp, read_stamp
from sightsmith.curation.labelling.videos import preview_of
from sightsmith.datasets.examples import Example
from sightsmith.datasets.grouping.signatures import THUMBNAIL_SIDE, content_digest
from sightsmith.images.decoding import MAX_PIXELS
from sightsmith.support.errors import UnreadablePicture

_DIGEST_BYTES = 12
_APPEARANCE_SIDE = THUMBNAIL_SIDE // 2
# How far resizing and compression move a pixel of an appearance, out of 255. JPEG keeps colour less well than grey.
_GREY_TOLERANCE = 3
_COLOUR_TOLERANCE = 10
_GREY_WEIGHTS = (0.299, 0.587, 0.114)


class FileFingerprint(NamedTuple):
    """A digest of a file's bytes, with the file's stamp when it was taken. It is stored as a list, in this order."""

    digest: str
    size: int
    modified_ns: int
    inode: int
    appearance: str = ""  # the pixels of a tiny copy, in base64; empty until the picture has been decoded

    @property
    def stamp(self) -> FileStamp:
        return FileStamp(self.size, self.modified_ns, self.inode)


def take_fingerprint(file: str, previous: FileFingerprint | None = None, digest: bytes = b"") -> FileFingerprint | None:
    """Return a file's fingerprint, or None if the file is missing or cannot be read.

    The file is not read if the caller has its `digest`, or if it has not changed since the `previous` fingerprint.
    """
    file_stamp = read_stamp(file)
    if not file_stamp:
        return None
    if previous and file_stamp == previous.stamp:
        return previous
    try:
        full_digest = digest or content_digest(Example("", "", file))
    except OSError:
        return None
    return FileFingerprint(full_digest[:_DIGEST_BYTES].hex(), *file_stamp)


def appearance_of(thumbnail: bytes) -> str:
    """Return the appearance of a picture, given the thumbnail of its checked example."""
    picture = Image.frombytes("RGB", (THUMBNAIL_SIDE, THUMBNAIL_SIDE), thumbnail)
    return base64.b64encode(picture.reduce(THUMBNAIL_SIDE // _APPEARANCE_SIDE).tobytes()).decode()


def read_appearance(file: str) -> str:
    """Return the appearance of the picture in a file, or "" if it cannot be read."""
    try:
        picture = preview_of(file, MAX_PIXELS, 8 * THUMBNAIL_SIDE)
    except UnreadablePicture:
        return ""
    return appearance_of(picture.resize((THUMBNAIL_SIDE, THUMBNAIL_SIDE), Image.Resampling.BILINEAR).tobytes())


def look_alike(first: str, second: str) -> bool:
    """Return whether two appearances are of the same picture, which may have been turned by right angles."""
    if not (first and second):
        return first == second
    first_pixels, second_pixels = _pixels_of(first), _pixels_of(second)
    for turns in range(4):
        difference = first_pixels - np.rot90(second_pixels, turns)
        if abs(difference).max() <= _COLOUR_TOLERANCE and abs(difference @ _GREY_WEIGHTS).max() <= _GREY_TOLERANCE:
            return True
    return False


def _pixels_of(appearance: str) -> np.ndarray:
    values = np.frombuffer(base64.b64decode(appearance), np.uint8)
    return values.reshape(_APPEARANCE_SIDE, _APPEARANCE_SIDE, 3).astype(int)
