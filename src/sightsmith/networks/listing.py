"""The command `sightsmith models`, which prints the catalogue or one network as a table."""

from typing import Annotated, Any

import sightsmith
from sightsmith.networks.options import InputSize
from sightsmith.support.console import print_json, print_table, printable
from sightsmith.support.formatting import abbreviate_count, size_text
from sightsmith.support.options import POSITIONAL, Json, Option


def command_line(
    name: Annotated[str | None, Option("A name, timm:NAME or FILE.toml."), POSITIONAL] = None,
    size: InputSize = None,
    json: Json = False,
) -> None:
    """List the networks, or show one stage by stage."""
    # The package imports these two functions, and so torch, only on first use. That keeps `--help` quick.
    description: Any = sightsmith.describe_model(name, size) if name else sightsmith.list_models(size)
    if json:
        print_json(description)
    elif name:
        _show_model(description)
    else:
        _show_catalogue(description)


def _show_catalogue(models: list[dict[str, Any]]) -> None:
    """Print one row for each network."""
    rows = [
        (
            model["name"],
            abbreviate_count(model["parameters"]),
            abbreviate_count(model["multiply_adds"]),
            size_text(model["size"]),
            "yes" if model["public_weights"] else "no",
            _paper_accuracy(model),
        )
        for model in models
    ]
    print_table(
        ("model", "parameters", "multiply-adds", "input", "public weights", "the paper's top-1"),
        rows,
        "<>>><<",
    )
    print("\nCounted with 1,000 classes and no auxiliary head. Accuracies are the papers' own, on ImageNet.")


def _show_model(model: dict[str, Any]) -> None:
    """Print one network's totals, a row for each of its stages, and any notes on its design."""
    cost = (
        f"{abbreviate_count(model['parameters'])} parameters, {abbreviate_count(model['multiply_adds'])} multiply-adds"
    )
    print(f"{printable(model['name'])}: {cost} at {size_text(model['size'])}")
    print(f"The paper's top-1: {_paper_accuracy(model)}. Public weights: {model['public_weights'] or 'none'}.\n")
    rows = [
        (
            stage["name"],
            size_text(stage["grid"]),
            stage["width"],
            abbreviate_count(stage["parameters"]),
            "-" if stage["share"] is None else f"{stage['share']:.1%}",
        )
        for stage in model["stages"]
    ]
    print_table(("stage", "grid", "width", "parameters", "share of cost"), rows, "<>>>>")
    for note in model["notes"]:
        print(f"\nNote: {note}")


def _paper_accuracy(model: dict[str, Any]) -> str:
    """Return the paper's top-1 accuracy with its note, or a dash if there is none."""
    if not model["paper_top1"]:
        return "-"
    note = f" ({model['paper_note']})" if model["paper_note"] else ""
    return f"{model['paper_top1']}%{note}"
