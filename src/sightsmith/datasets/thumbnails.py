"""Pictures carried inside a page."""

import base64
import io
from collections.abc import Iterable

from markupsafe import Markup
from PIL import Image

from sightsmith.images.decoding import PictureSource, for_display
from sightsmith.support.errors import UnreadablePicture
from sightsmith.support.parallel import default_workers, ordered_map

THUMBNAIL_SIDE = 144


def inline(picture: Image.Image, side: int = THUMBNAIL_SIDE) -> Markup:
    """A data URL. Small pictures stay exact, for the browser to enlarge."""
    stream, kind = io.BytesIO(), "png" if max(picture.size) <= 48 else "jpeg"
    if max(picture.size) > side:
        picture = picture.resize([max(1, length * side // max(picture.size)) for length in picture.size])
    picture.save(stream, kind, quality=75)
    return Markup(f"data:image/{kind};base64,{base64.b64encode(stream.getvalue()).decode()}")


def thumbnails(sources: Iterable[PictureSource], max_pixels: int) -> list[Markup]:
    def one(source: PictureSource) -> Markup:
        try:
            return inline(for_display(source, max_pixels, THUMBNAIL_SIDE))
        except UnreadablePicture:  # it has changed since it was read
            return inline(Image.new("RGB", (1, 1), "grey"))

    return list(ordered_map(one, sources, default_workers(), 8))
