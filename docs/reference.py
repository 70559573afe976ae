"""An MkDocs hook. It makes the references from the help, the docstrings and the descriptions' fields."""

import html
import inspect
import json
import re
from pathlib import Path

import typer
from mkdocs.structure.files import File

import sightsmith
from sightsmith.cli.commands import application
from sightsmith.images.augmentation import Augmentation
from sightsmith.networks.attention import AttentionStyle
from sightsmith.networks.coatnet import CoAtNetSpec
from sightsmith.networks.inception import InceptionSpec
from sightsmith.networks.maxvit import MaxViTSpec
from sightsmith.networks.mbconv import MBConvStyle
from sightsmith.studies.definition import Claim, Heading, Row, Setting
from sightsmith.support import schema
from sightsmith.training.loop.recipes import BY_MODEL, RECIPES, Recipe

ROOT = Path(__file__).parents[1]
METHODS = ("predict", "embed", "save", "attention_maps", "scores", "history", "held_out")
NETWORKS = InceptionSpec, CoAtNetSpec, MBConvStyle, AttentionStyle, MaxViTSpec
DESCRIPTIONS = *NETWORKS, Recipe, Augmentation, Heading, Setting, Row, Claim


def on_files(files, config):
    pages = {"commands.md": commands(), "api.md": api(), "fields.md": fields()}
    for page, source in {"index.md": "README.md", "changelog.md": "CHANGELOG.md"}.items():
        pages[page] = (
            (ROOT / source).read_text("utf-8").replace("](docs/", "](").replace("CHANGELOG.md", "changelog.md")
        )
    for name, content in pages.items():
        files.append(File.generated(config, name, content=content))
    return files


def commands():
    parts = ["# Commands", "This page is made from `sightsmith COMMAND --help`."]
    for name, command in typer.main.get_command(application()).commands.items():
        context = typer.Context(command, info_name=f"sightsmith {name}", terminal_width=100)
        parts += [f"## {name}", f"```text\n{command.get_help(context)}\n```"]
    return "\n\n".join(parts)


def api():
    parts = ["# Python API", "This page is made from the docstrings. [Python](python.md) has examples."]
    for name in sorted(sightsmith.__all__, key=lambda name: (name[0].isupper(), name)):
        found = getattr(sightsmith, name)
        parts += entry(f"## {name}", name, found)
        for method in METHODS if name == "Classifier" else ():
            parts += entry(f"### Classifier.{method}", f"classifier.{method}", getattr(found, method))
    return "\n\n".join(parts)


def fields():
    parts = ["# Fields", "This page is made from the source. A TOML file can set each field, whose default is shown."]
    for kind in DESCRIPTIONS:
        source = inspect.getsource(kind).partition("\n\n    def ")[0].partition("\n\n    @")[0].partition("\n")[2]
        parts += [f"## {kind.__name__}", f"```python\n{source.rstrip()}\n```"]
    usual, rows = schema.plain(Recipe()), ["| Recipe | Fields that differ from the defaults |", "|---|---|"]
    for name, recipe in RECIPES.items():
        own = schema.plain(recipe)
        changed = {f"augmentation.{k}": v for k, v in own.pop("augmentation").items() if v != usual["augmentation"][k]}
        changed = {key: value for key, value in own.items() if value != usual[key]} | changed
        rows.append(f"| `{name}` | {', '.join(f'`{key} = {json.dumps(value)}`' for key, value in changed.items())} |")
    by_model = [
        f"- `{name}`: " + "; ".join(f"{model} `{json.dumps(changes)}`" for model, changes in models.items())
        for name, models in BY_MODEL.items()
    ]
    note = "These values go by the model. Any other network takes those of the first."
    return "\n\n".join([*parts, "## Named recipes", "\n".join(rows), note, "\n".join(by_model)])


def entry(title, name, found):
    parts, rows = [title], []
    if inspect.isfunction(found):
        given = [
            p.replace(annotation=p.empty) for p in inspect.signature(found).parameters.values() if p.name != "self"
        ]
        parts.append(f"<code>{html.escape(name + str(inspect.Signature(given))).replace('*', '&#42;')}</code>")
    for paragraph in inspect.getdoc(found).split("\n\n"):
        described = re.findall(r"^( *)(\**\w+): (.*(?:\n\1    .*)*)", paragraph, re.MULTILINE)
        rows += [f"| `{key}` | {' '.join(text.split())} |" for _, key, text in described]
        parts += [] if described else [paragraph]
    if inspect.isclass(found) and hasattr(found, "__dataclass_fields__"):
        parts.append("Its fields are " + ", ".join(f"`{field}`" for field in found.__dataclass_fields__) + ".")
    return parts + ["\n".join(["| Name | Meaning |", "|---|---|", *rows])] * bool(rows)
