"""Small pictures as data URLs, so that an HTML page can carry them inside itself."""

import base64
import io
from collections.abc import Iterable

from markupsafe import Markup
from PIL import Image

from sightsmith.images.decoding import PictureSource, preview_for_display
from sightsmith.support.errors import UnreadablePicture
from sightsmith.support.parallel import default_workers, ordered_map

THUMBNAIL_SIDE = 144
_MAX_LOSSLESS_SIDE = 48  # A picture up to this size is kept exact as a PNG, because the browser will enlarge it.
_JPEG_QUALITY = 75
_PICTURES_PER_CHUNK = 8  # how many pictures a thread takes at a time


def to_data_url(picture: Image.Image, max_side: int = THUMBNAIL_SIDE) -> Markup:
    """Return a picture as a data URL, shrunk if need be so that no side is longer than `max_side`."""
    longest_side = max(picture.size)
    file_format = "png" if longest_side <= _MAX_LOSSLESS_SIDE else "jpeg"
    if longest_side > max_side:
        picture = picture.resize([max(1, side * max_side // longest_side) for side in picture.size])

    stream = io.BytesIO()
    picture.save(stream, file_format, quality=_JPEG_QUALITY)
    content = base64.b64encode(stream.getvalue()).decode()
    return Markup(f"data:image/{file_format};base64,{content}")


def thumbnail_urls(sources: Iterable[PictureSource], max_pixels: int, region: str | None = None) -> list[Markup]:
    """Return a data URL with a thumbnail of each picture, or of its region. One that cannot be read is plain grey."""

    def make_thumbnail(source: PictureSource) -> Markup:
        try:
            picture = preview_for_display(source, max_pixels, THUMBNAIL_SIDE, region)
        except UnreadablePicture:  # The file has changed since it was checked.
            picture = Image.new("RGB", (1, 1), "grey")
        return to_data_url(picture)

    return list(ordered_map(make_thumbnail, sources, default_workers(), _PICTURES_PER_CHUNK))
