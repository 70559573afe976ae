"""Write the manual's reference pages from the source. `make reference` runs this, and a test sees that it has been run.

commands.md comes from the commands' options, python.md from the docstrings, and fields.md from the dataclasses that a
TOML file can set.
"""

import html
import inspect
import json
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import typer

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

FOLDER = Path(__file__).parents[1] / "docs" / "reference"
NOTICE = "<!-- `make reference` writes this page from the source. -->"
CLASSIFIER_MEMBERS = ("predict", "embed", "save", "attention_maps", "scores", "history", "held_out")

# The dataclasses whose fields a TOML file can set.
NETWORK_CLASSES = (InceptionSpec, CoAtNetSpec, MBConvStyle, AttentionStyle, MaxViTSpec)
RECIPE_CLASSES = (Recipe, Augmentation)
STUDY_CLASSES = (StudyFile, RowSettings, StudyRow, Claim)

# An entry under "Args:" or "Attributes:" in a docstring: "name: text", and any further lines that are indented more.
DOCSTRING_ENTRY = re.compile(r"^(?P<indent> *)(?P<name>\**\w+): (?P<text>.*(?:\n(?P=indent)    .*)*)", re.MULTILINE)


def reference_pages() -> dict[str, str]:
    """Return the text of each page, by its file's name."""
    pages = {"commands.md": commands_page(), "python.md": api_page(), "fields.md": fields_page()}
    return {name: f"{text}\n\n{NOTICE}\n" for name, text in pages.items()}


def commands_page() -> str:
    """Return the page that lists every command with its arguments and flags, as `--help` does."""
    group: Any = typer.main.get_command(application())
    links = ", ".join(f"[{name}](#{name})" for name in group.commands)
    paragraphs = [
        "# Commands",
        f"`sightsmith COMMAND --help` prints the same. The commands are {links}.",
        "Results go to standard output, and progress and warnings to standard error. The exit status is 2 for a "
        "mistake in the call or its input, and 1 where some inputs could not be read. A share is written as `0.05` or "
        "`5%`.",
    ]
    for name, command in group.commands.items():
        paragraphs += [f"## {name}", command.help]
        paragraphs += option_tables(command.params)
    return "\n\n".join(paragraphs)


def option_tables(parameters: Iterable[Any]) -> list[str]:
    """Return a table for each section of a command's help, with the arguments and the common flags first."""
    rows_by_section: dict[str, list[str]] = {"Arguments": [], "Common options": []}
    for parameter in parameters:
        if parameter.param_type_name == "argument":
            usage = parameter.name.upper()
        else:
            usage = " ".join([" / ".join([*parameter.opts, *parameter.secondary_opts]), value_name(parameter)])
        section = parameter.rich_help_panel or "Common options"
        rows_by_section.setdefault(section, []).append(table_row(f"`{usage.strip()}`", parameter.help))
    return ["\n".join([f"| {name} | |", "|---|---|", *rows]) for name, rows in rows_by_section.items() if rows]


def value_name(option: Any) -> str:
    """Return what stands for a flag's value, which is nothing for a switch."""
    if option.is_flag:
        return ""
    return (option.metavar or "VALUE").replace("|", "/")


def table_row(name: str, text: str) -> str:
    """Return a row of a table, whose text shows as it is outside backticks."""
    pieces = " ".join(text.split()).split("`")
    for index in range(0, len(pieces), 2):
        pieces[index] = html.escape(pieces[index], quote=False).replace("*", "&#42;").replace("|", "&#124;")
    return f"| {name} | {'`'.join(pieces)} |"


def api_page() -> str:
    """Return the page that describes the public functions, and then the public classes."""
    paragraphs = ["# Python API", "These are the public names of `sightsmith`. [Python](../python.md) has examples."]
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
    for paragraph in (inspect.getdoc(definition) or "").split("\n\n"):
        entries = list(DOCSTRING_ENTRY.finditer(paragraph))
        if not entries:
            paragraphs.append(paragraph)
        for entry in entries:
            table_rows.append(table_row(f"`{entry['name']}`", entry["text"]))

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
    text = html.escape(f"{name}{inspect.Signature(parameters)}", quote=False)
    text = text.replace("*", "&#42;")  # Markdown would take asterisks for emphasis
    return f"<code>{text}</code>"


def fields_page() -> str:
    """Return the page that lists the fields of networks, recipes and studies, and then the named recipes."""
    paragraphs = [
        "# Fields",
        "These are the fields that a TOML file can set for a [network](../networks.md), a [recipe](../recipes.md) or a "
        "[study](../studies.md). Each is shown as the source declares it, with its default.",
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


if __name__ == "__main__":
    for file_name, content in reference_pages().items():
        (FOLDER / file_name).write_text(content, "utf-8", newline="\n")
