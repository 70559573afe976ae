"""A study's results as a page, a Markdown table and a plot that stands alone."""

import base64
import textwrap
from pathlib import Path
from statistics import mean
from typing import Any

from rich.cells import cell_len

from sightsmith.studies.definition import MOST_SEEDS
from sightsmith.studies.verdicts import UNRESOLVED
from sightsmith.support.charts import Axis, Chart
from sightsmith.support.console import amount
from sightsmith.support.ownership import write_sealed
from sightsmith.support.pages import markdown_text, render, write_page

PAGE, TABLE, PLOT = "report.html", "results.md", "top1.svg"

_NAME_CELLS = 28  # of ordinary letters in a line of the plot
_SCORE_COLUMNS = ("top-1 here", "training top-1", "training loss", "gap")
_COLUMNS = ("row", "parameters", "multiply-adds", *_SCORE_COLUMNS, "latency", "the paper's top-1")
_CLAIM_COLUMNS = ("the claim", "difference here", "in the paper", "verdict")
_MEASURES = {"top1": "points", "early_top1": "points early on", "gap": "points of gap", "train_loss": "in loss"}


def write_study(folder: Path, results: dict[str, Any]) -> None:
    rows = results["rows"]
    ends = [row["mean"] + side * (row["reach"] or 0) for row in rows for side in (-1, 1)]
    axis = Axis.shares("top-1", [min(1, max(0, x)) for x in ends + [x for row in rows for x in row["top1"]]])
    names = [_wrapped(row["name"]) for row in rows]
    plot, narrow = (
        render("intervals.svg", rows=rows, names=names, axis=axis, narrow=narrow) for narrow in (False, True)
    )
    tables = {_COLUMNS: list(map(_row_cells, rows)), _CLAIM_COLUMNS: list(map(_claim_cells, results["claims"]))}
    for name, text in {PLOT: plot, TABLE: _markdown(results, tables)}.items():
        write_sealed(folder / name, text)
    write_page(
        folder / PAGE,
        "study.html",
        results=results,
        method=_method(results),
        tables=list(tables.items()),
        plot=base64.b64encode(plot.encode()).decode(),
        narrow_plot=base64.b64encode(narrow.encode()).decode(),
        curves=_curves(rows),
        costs=_costs(rows),
    )


def _wrapped(name: str) -> list[str]:
    """In one or two lines. A longer one loses its middle, since rows often differ only at the end."""
    width = _NAME_CELLS * len(name) // max(1, cell_len(name), len(name) + sum(map(str.isupper, name)) // 2)
    lines = textwrap.wrap(name, max(8, width)) or [""]
    return lines if len(lines) <= 2 else [lines[0], f"…{name[1 - width :]}"]


def _method(results: dict[str, Any]) -> str:
    pictures, falling = results["pictures"], [row["name"] for row in results["rows"] if row["still_falling"]]
    length = f"{results['steps']:,} steps ({results['epochs']:.1f} epochs)"
    if first := results["pretraining"]:
        length += f" of pretraining on {first['pictures']:,} pictures, then {first['tuning_steps']:,} of fine-tuning"
    return (
        f"{results['data']}: {pictures['train']:,} pictures to train on and {pictures['val']:,} to validate. "
        f"Scale {results['scale']}; {length}; seeds: {results['seeds']}. {results['hardware']}."
    ) + f" The training loss was still falling fast in: {'; '.join(falling)}." * bool(falling)


def _with_reach(text: str, reach: float | None, pattern: str, factor: float) -> str:
    return text if reach is None else f"{text} ± {factor * reach:{pattern}}"


def _row_cells(row: dict[str, Any]) -> list[str]:
    return [
        row["name"],
        amount(row["parameters"]),
        amount(row["multiply_adds"]),
        _with_reach(f"{row['mean']:.1%}", row["reach"], ".1f", 100),
        f"{mean(row['train_top1']):.1%}",
        f"{mean(row['train_loss']):.3f}",
        f"{100 * mean(row['gap']):.1f}",
        f"{1000 * row['latency']:.2f} ms",
        "–" if row["paper_top1"] is None else f"{row['paper_top1']}%",
    ]


def _claim_cells(claim: dict[str, Any]) -> list[str]:
    pattern, factor = (".3f", 1) if claim["measure"] == "train_loss" else (".1f", 100)
    here = _with_reach(f"{factor * claim['difference']:+{pattern}}", claim["reach"], pattern, factor)
    papers = "–" if claim["paper_points"] is None else f"{claim['paper_points']:+g}"
    needed = f"; {budget} would resolve it" if (budget := _budget_needed(claim)) else ""
    return [claim["text"], f"{here} {_MEASURES[claim['measure']]}{needed}", papers, claim["verdict"]]


def _budget_needed(claim: dict[str, Any]) -> str | None:
    """What would give the claim a verdict, if it has none and that is known."""
    if claim["needs_pictures"]:
        return "more pictures than the rows can learn by heart"
    if claim["verdict"] != UNRESOLVED or claim["reach"] is None:
        return None
    return f"about {claim['seeds_needed']} seeds" if claim["seeds_needed"] else f"over {MOST_SEEDS} seeds"


def _markdown(results: dict[str, Any], tables: dict[Any, list[list[str]]]) -> str:
    text = markdown_text
    parts = [f"# {text(results['title'])}", text(_method(results))]
    for header, rows in tables.items():
        lines = [" | ".join(["", *map(text, cells), ""]).strip() for cells in (header, ["---"] * len(header), *rows)]
        parts += ["\n".join(lines)] if rows else []
    parts += [f"The paper's figures: {text(results['source'])}"] if results["source"] else []
    return "\n\n".join([*parts, f"![Top-1 by row]({PLOT})"]) + "\n"


def _curves(rows: list[dict[str, Any]]) -> list[Chart]:
    scores, losses = ({row["name"]: [(p[0], p[index]) for p in row["curve"]] for row in rows} for index in (1, 2))
    steps = Axis.over("step", [0, *(x for line in scores.values() for x, _ in line)], "{:,.0f}", 1)
    score_axis = Axis.shares("top-1", [y for line in scores.values() for _, y in line])
    loss_axis = Axis.over("loss", [y for line in losses.values() for _, y in line])
    return [Chart("Validation", "", steps, score_axis, scores), Chart("Training loss", "", steps, loss_axis, losses)]


def _costs(rows: list[dict[str, Any]]) -> list[Chart]:
    kinds = {"parameters": ("millions", 1e-6), "multiply_adds": ("millions", 1e-6), "latency": ("ms a picture", 1e3)}
    score_axis, charts = Axis.shares("top-1", [row["mean"] for row in rows]), []
    for key, (unit, factor) in kinds.items():
        points = {row["name"]: [(factor * row[key], row["mean"])] for row in rows}
        axis = Axis.over(unit, [0, *(factor * row[key] for row in rows)])
        charts.append(Chart(f"Against {key.replace('_', '-')}", "", axis, score_axis, points, dots=True))
    return charts
