"""Rendering pages from the Jinja templates in each package's `templates` folder.

Values such as file and class names come from the user's data, so they are always escaped and never run as HTML.
"""

import re
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from sightsmith.support.console import printable
from sightsmith.support.formatting import abbreviate_count, probability_text
from sightsmith.support.ownership import write_sealed
from sightsmith.support.version import VERSION


def render(template: str, **values: Any) -> str:
    """Return the text of a template, given its file's name and its values. Every template also gets `version`."""
    return _environment().get_template(template).render(version=VERSION, **values)


def write_page(file: Path, template: str, **values: Any) -> None:
    """Render a template into a file, with a seal that later shows whether the user has edited it."""
    write_sealed(file, render(template, **values))


def escape_markdown(text: str) -> str:
    """Escape text so that Markdown shows it as it is."""
    return re.sub(r"([\\`*_\[\]<>|&#!])", r"\\\1", printable(text))


@cache
def _environment() -> Environment:
    """Return the Jinja environment, in which the templates of all packages share one namespace."""
    sightsmith_folder = Path(__file__).parents[1]
    environment = Environment(
        loader=FileSystemLoader(sorted(sightsmith_folder.glob("*/templates"))),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_escape_control_characters,
    )
    environment.filters["percent"] = "{:.1%}".format
    environment.filters["thousands"] = "{:,}".format
    environment.filters["abbreviate_count"] = abbreviate_count
    environment.filters["probability_text"] = probability_text
    return environment


def _escape_control_characters(value: Any) -> Any:
    """Make a value printable if it is plain text. Markup, such as a macro's output, keeps its line breaks."""
    is_plain_text = isinstance(value, str) and not isinstance(value, Markup)
    return printable(value) if is_plain_text else value
