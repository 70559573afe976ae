"""An MkDocs hook that generates the manual's reference pages from the source, so that they cannot fall out of date.

commands.md comes from `--help`, api.md from the docstrings, and fields.md from the dataclasses that a TOML file can
set. The README and the changelog are added as pages too.
"""

import html
import inspect
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import typer
from mkdocs.structure.files import File, Files

import sightsmith
from sightsmith.cli.commands import application
from sightsmith.images.augmentation import Augmentation
from sightsmith.networks.attention import AttentionStyle
from sightsmith.networks.coatnet import CoAtNetSpec
from sightsmith.networks.inception.spec import InceptionSpec
from sightsmith.networks.maxvit import MaxViTSpec
from sightsmith.networks.mbconv import MBConvStyle
from sightsmith.studies.definition import Claim, RowSettings, StudyFile, StudyRow
from sightsmith.support import schema
from sightsmith.training.loop.recipes import CHANGES_BY_MODEL, RECIPES, Recipe

ROOT = Path(__file__).parents[1]
CLASSIFIER_MEMBERS = ("predict", "embed", "save", "attention_maps", "scores", "history", "held_out")

# The dataclasses whose fields a TOML file can set.
NETWORK_CLASSES = (InceptionSpec, CoAtNetSpec, MBConvStyle, AttentionStyle, MaxViTSpec)
RECIPE_CLASSES = (Recipe, Augmentation)
STUDY_CLASSES = (StudyFile, RowSettings, StudyRow, Claim)

# An entry under "Args:" or "Attributes:" in a docstring: "name: text", and any further lines that are indented more.
DOCSTRING_ENTRY = re.compile(r"^(?P<indent> *)(?P<name>\**\w+): (?P<text>.*(?:\n(?P=indent)    .*)*)", re.MULTILINE)


def on_files(files: Files, config: Any) -> Files:
    """Add the generated pages to the site. MkDocs calls this by its name."""
    pages = {
        "commands.md": commands_page(),
        "api.md": api_page(),
        "fields.md": fields_page(),
        "index.md": page_from_root("README.md"),
        "changelog.md": page_from_root("CHANGELOG.md"),
    }
    for name, content in pages.items():
        files.append(File.generated(config, name, content=content))
    return files


def page_from_root(name: str) -> str:
    """Return a file from the repository's root, with its links changed to work from within the manual."""
    text = (ROOT / name).read_text("utf-8")
    return text.replace("](docs/", "](").replace("CHANGELOG.md", "changelog.md")


def commands_page() -> str:
    """Return the page that holds the `--help` of every command."""
    paragraphs = ["# Commands", "This page is made from `sightsmith COMMAND --help`."]
    for name, command in typer.main.get_command(application()).commands.items():
        context = typer.Context(command, info_name=f"sightsmith {name}", terminal_width=100)
        paragraphs += [f"## {name}", f"```text\n{command.get_help(context)}\n```"]
    return "\n\n".join(paragraphs)


def api_page() -> str:
    """Return the page that describes the public functions, and then the public classes."""
    paragraphs = ["# Python API", "This page is made from the docstrings. [Python](python.md) has examples."]
    for name in sorted(sightsmith.__all__, key=lambda name: (name[0].isupper(), name)):
        paragraphs.append(f"## {name}")
        paragraphs += describe(name, getattr(sightsmith, name))
        if name == "Classifier":
            for member in CLASSIFIER_MEMBERS:
                paragraphs.append(f"### Classifier.{member}")
                paragraphs += describe(f"classifier.{member}", getattr(sightsmith.Classifier, member))
    return "\n\n".join(paragraphs)


def describe(name: str, definition: Any) -> list[str]:
    """Return the paragraphs for a function, class or property: its signature, its docstring and a table of entries."""
    paragraphs = []
    if inspect.isfunction(definition):
        paragraphs.append(signature_html(name, definition))

    table_rows = []
    for paragraph in inspect.getdoc(definition).split("\n\n"):
        entries = list(DOCSTRING_ENTRY.finditer(paragraph))
        if not entries:
            paragraphs.append(paragraph)
        for entry in entries:
            text_on_one_line = " ".join(entry["text"].split())
            table_rows.append(f"| `{entry['name']}` | {text_on_one_line} |")

    if inspect.isclass(definition) and hasattr(definition, "__dataclass_fields__"):
        field_names = ", ".join(f"`{field}`" for field in definition.__dataclass_fields__)
        paragraphs.append(f"Its fields are {field_names}.")
    if table_rows:
        paragraphs.append("\n".join(["| Name | Meaning |", "|---|---|", *table_rows]))
    return paragraphs


def signature_html(name: str, function: Callable[..., Any]) -> str:
    """Return a function's signature as HTML, without its annotations or `self`."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    text = html.escape(f"{name}{inspect.Signature(parameters)}")
    text = text.replace("*", "&#42;")  # Markdown would take asterisks for emphasis
    return f"<code>{text}</code>"


def fields_page() -> str:
    """Return the page that lists the fields of networks, recipes and studies, and then the named recipes."""
    paragraphs = [
        "# Fields",
        "This page is made from the source. A TOML file can set each field, whose default is shown.",
    ]
    for dataclass in NETWORK_CLASSES + RECIPE_CLASSES + STUDY_CLASSES:
        paragraphs += [f"## {dataclass.__name__}", f"```python\n{fields_source(dataclass)}\n```"]
    paragraphs += [
        "## Named recipes",
        recipes_table(),
        "These values go by the model. Any other network takes those of the first.",
        values_by_model(),
    ]
    return "\n\n".join(paragraphs)


def fields_source(dataclass: type) -> str:
    """Return the source of a dataclass, from below its decorator to above its first method."""
    _, _, source = inspect.getsource(dataclass).partition("\n")
    for start_of_method in ("\n\n    def ", "\n\n    @"):
        source, _, _ = source.partition(start_of_method)
    return source.rstrip()


def recipes_table() -> str:
    """Return a table of the named recipes, with the fields in which each differs from the default recipe."""
    defaults = recipe_values(Recipe())
    rows = ["| Recipe | Fields that differ from the defaults |", "|---|---|"]
    for name, recipe in RECIPES.items():
        differences = [
            f"`{key} = {json.dumps(value)}`" for key, value in recipe_values(recipe).items() if value != defaults[key]
        ]
        rows.append(f"| `{name}` | {', '.join(differences)} |")
    return "\n".join(rows)


def recipe_values(recipe: Recipe) -> dict[str, Any]:
    """Return a recipe's values by field, with those of its augmentation last, under keys like "augmentation.flip"."""
    values = schema.to_plain_values(recipe)
    for key, value in values.pop("augmentation").items():
        values[f"augmentation.{key}"] = value
    return values


def values_by_model() -> str:
    """Return a list of the recipes whose values depend on the model, with the values for each model."""
    items = []
    for name, models in CHANGES_BY_MODEL.items():
        values = "; ".join(f"{model} `{json.dumps(changes)}`" for model, changes in models.items())
        items.append(f"- `{name}`: {values}")
    return "\n".join(items)
