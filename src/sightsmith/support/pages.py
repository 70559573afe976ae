"""Pages from the templates of each package, in which every value is text."""

import re
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from sightsmith.support.console import amount, chance, printable
from sightsmith.support.ownership import write_sealed
from sightsmith.support.version import VERSION


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=FileSystemLoader(sorted(Path(__file__).parents[1].glob("*/templates"))),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value,
    )
    templates.filters |= {"percent": "{:.1%}".format, "thousands": "{:,}".format, "amount": amount, "chance": chance}
    return templates


def render(template: str, **values: Any) -> str:
    return _templates().get_template(template).render(version=VERSION, **values)


def write_page(file: Path, template: str, **values: Any) -> None:
    write_sealed(file, render(template, **values))


def markdown_text(words: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&#!])", r"\\\1", printable(words))
