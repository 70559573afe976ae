"""An MkDocs hook. It makes the command reference from the help, and the API reference from the docstrings."""

import html
import inspect
import re
from pathlib import Path

import typer
from mkdocs.structure.files import File

import sightsmith
from sightsmith.cli.commands import application

ROOT = Path(__file__).parents[1]
METHODS = ("predict", "embed", "save", "attention_maps", "history", "held_out")


def on_files(files, config):
    pages = {"commands.md": commands(), "api.md": api()}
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
