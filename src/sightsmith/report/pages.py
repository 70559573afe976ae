"""What the pages share: templates in which every value is text, and pictures carried inside the file."""

import base64
import io
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from PIL import Image

import sightsmith
from sightsmith.console import amount, chance, printable
from sightsmith.data.decoding import Source, decode
from sightsmith.data.parallel import default_workers, ordered_map
from sightsmith.errors import UnreadablePicture
from sightsmith.ownership import write_sealed

THUMBNAIL_SIDE = 144


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader("sightsmith.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value,
    )
    templates.filters |= {"percent": "{:.1%}".format, "thousands": "{:,}".format, "amount": amount, "chance": chance}
    return templates


def render(template: str, **values: Any) -> str:
    return _templates().get_template(template).render(version=sightsmith.__version__, **values)


def write_page(file: Path, template: str, **values: Any) -> None:
    write_sealed(file, render(template, **values))


def markdown_text(words: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&#!])", r"\\\1", printable(words))


def inline(picture: Image.Image, side: int = THUMBNAIL_SIDE) -> Markup:
    """A data URL. Small pictures stay exact, for the browser to enlarge."""
    stream, kind = io.BytesIO(), "png" if max(picture.size) <= 48 else "jpeg"
    if max(picture.size) > side:
        picture = picture.resize([max(1, length * side // max(picture.size)) for length in picture.size])
    picture.save(stream, kind, quality=75)
    return Markup(f"data:image/{kind};base64,{base64.b64encode(stream.getvalue()).decode()}")


def thumbnails(sources: Iterable[Source], max_pixels: int) -> list[Markup]:
    def one(source: Source) -> Markup:
        try:
            return inline(decode(source, max_pixels, THUMBNAIL_SIDE))
        except UnreadablePicture:  # it has changed since it was read
            return inline(Image.new("RGB", (1, 1), "grey"))

    return list(ordered_map(one, sources, default_workers(), 8))
