"""Writing a study's results for people to read: as an HTML page, as Markdown, and as a plot in a file of its own.

Everything here is made from the content of results.json, in which "reach" is the half-width of a 95% interval.
"""

import base64
import textwrap
from collections.abc import Sequence
from pathlib import Path
from statistics import mean
from typing import Any, NamedTuple

from rich.cells import cell_len

from sightsmith.studies.definition import MAX_SEEDS
from sightsmith.studies.verdicts import UNRESOLVED
from sightsmith.studies.wording import SEEDS_ADVICE, describe_changed_seeds, difference_text, top1_text
from sightsmith.support.charts import Axis, Chart
from sightsmith.support.formatting import abbreviate_count
from sightsmith.support.ownership import write_sealed
from sightsmith.support.pages import escape_markdown, render, write_page

PAGE_FILE = "report.html"
MARKDOWN_FILE = "results.md"
PLOT_FILE = "top1.svg"

_LABEL_WIDTH = 28  # the number of ordinary letters that fit in one line of a row's label in the plot
_MIN_LABEL_CHARACTERS = 8
_ROW_HEADERS = (
    "row",
    "parameters",
    "multiply-adds",
    "top-1 here",
    "training top-1",
    "training loss",
    "gap",
    "latency",
    "the paper's top-1",
)
_CLAIM_HEADERS = ("the claim", "difference here", "in the paper", "verdict")


class _ClaimCells(NamedTuple):
    """The texts in one claim's line of the table of claims."""

    text: str
    difference: str
    paper_difference: str
    verdict: str


def write_study_report(folder: Path, results: dict[str, Any]) -> None:
    """Write report.html, results.md and top1.svg into a study's folder."""
    rows = results["rows"]
    row_cells = [_row_cells(row) for row in rows]
    claim_cells = [_claim_cells(claim) for claim in results["claims"]]
    plot = _top1_plot(rows, narrow=False)
    narrow_plot = _top1_plot(rows, narrow=True)

    write_sealed(folder / PLOT_FILE, plot)
    write_sealed(folder / MARKDOWN_FILE, _markdown(results, row_cells, claim_cells))
    write_page(
        folder / PAGE_FILE,
        "study.html",
        results=results,
        method=_describe_method(results),
        row_headers=_ROW_HEADERS,
        row_cells=row_cells,
        claims=claim_cells,
        seeds_advice=SEEDS_ADVICE,
        plot_base64=base64.b64encode(plot.encode()).decode(),
        narrow_plot_base64=base64.b64encode(narrow_plot.encode()).decode(),
        learning_curves=_learning_curves(rows),
        cost_charts=_cost_charts(rows),
    )


def _describe_method(results: dict[str, Any]) -> str:
    """Return a paragraph on the pictures, the length of the runs and the hardware, which names any unsettled row."""
    length = f"{results['steps']:,} steps ({results['epochs']:.1f} epochs)"
    if pretraining := results["pretraining"]:
        length += f" of pretraining on {pretraining['pictures']:,} pictures"
        length += f", then {pretraining['tuning_steps']:,} of fine-tuning"

    sentences = [
        f"{results['data']}: {_describe_pictures(results['pictures'])}.",
        f"Scale {results['scale']}; {length}; seeds: {results['seeds']}.",
        f"{results['hardware']}.",
    ]
    rows = results["rows"]
    for row in rows:
        if row["length_factor"] > 1:
            sentences.append(f"{row['name']} trained {row['length_factor']} times as long.")
    for key, loss in (("pretraining_still_falling", "pretraining loss"), ("still_falling", "training loss")):
        if unsettled_names := [row["name"] for row in rows if row[key]]:
            sentences.append(f"The {loss} was still falling fast in: {'; '.join(unsettled_names)}.")
    if leak_count := results["leaks"].get("test" if results["pictures"]["test"] else "val"):
        sentences.append(f"Of the scored pictures, {leak_count:,} had copies or other shots in another split.")
    if results["seeds_seen_before"]:
        sentences.append(describe_changed_seeds(results["seeds_seen_before"], results["seeds"]))
    return " ".join(sentences)


def _describe_pictures(counts: dict[str, int]) -> str:
    """Return how many pictures were used for what."""
    training = f"{counts['train']:,} pictures to train on"
    if counts["test"]:
        return f"{training}, {counts['val']:,} to choose the epoch and {counts['test']:,} test pictures to score it"
    return f"{training} and {counts['val']:,} to validate"


def _row_cells(row: dict[str, Any]) -> list[str]:
    """Return the texts in a row's line of the table, in the order of `_ROW_HEADERS`."""
    return [
        row["name"],
        abbreviate_count(row["parameters"]),
        abbreviate_count(row["multiply_adds"]),
        top1_text(row),
        f"{mean(row['train_top1']):.1%}",
        f"{mean(row['train_loss']):.3f}",
        f"{100 * mean(row['gap']):z.1f}",
        f"{1000 * row['latency']:.2f} ms",
        "–" if row["paper_top1"] is None else f"{row['paper_top1']}%",
    ]


def _claim_cells(claim: dict[str, Any]) -> _ClaimCells:
    """Return the texts in a claim's line of the table."""
    difference = difference_text(claim)
    if remedy := _what_would_resolve(claim):
        difference += f"; a new study would need {remedy}"

    paper_difference = "–" if claim["paper_points"] is None else f"{claim['paper_points']:+g}"
    return _ClaimCells(claim["text"], difference, paper_difference, claim["verdict"])


def _what_would_resolve(claim: dict[str, Any]) -> str | None:
    """Return what an unresolved claim needs, such as "about 6 seeds". Return None if it needs nothing that is known."""
    if claim["needs_pictures"]:
        return "more pictures than the rows can learn by heart"
    if claim["verdict"] != UNRESOLVED or claim["reach"] is None:
        return None
    return f"about {claim['seeds_needed']} seeds" if claim["seeds_needed"] else f"over {MAX_SEEDS} seeds"


def _markdown(results: dict[str, Any], row_cells: list[list[str]], claim_cells: list[_ClaimCells]) -> str:
    """Return the text of results.md."""
    blocks = [f"# {escape_markdown(results['title'])}", escape_markdown(_describe_method(results))]
    blocks.append(_markdown_table(_ROW_HEADERS, row_cells))
    if claim_cells:
        blocks.append(_markdown_table(_CLAIM_HEADERS, claim_cells))
    if any(claim.verdict == UNRESOLVED for claim in claim_cells):
        blocks.append(SEEDS_ADVICE)
    seed_cells = [[row["name"], ", ".join(f"{100 * top1:.1f}" for top1 in row["top1"])] for row in results["rows"]]
    blocks.append(_markdown_table(("row", "top-1 under each seed, in percent"), seed_cells))
    if results["source"]:
        blocks.append(f"The paper's figures: {escape_markdown(results['source'])}")
    blocks.append(f"![Top-1 by row]({PLOT_FILE})")
    return "\n\n".join(blocks) + "\n"


def _markdown_table(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Return a table in Markdown, with every cell escaped."""
    rule = ["---"] * len(headers)
    lines = [f"| {' | '.join(map(escape_markdown, cells))} |" for cells in (headers, rule, *rows)]
    return "\n".join(lines)


def _top1_plot(rows: list[dict[str, Any]], narrow: bool) -> str:
    """Return an SVG plot of each row's top-1: every seed, the mean and its interval. `narrow` is for a phone."""
    plotted_values = []
    for row in rows:
        half_width = row["reach"] or 0
        plotted_values += [row["mean"] - half_width, row["mean"] + half_width, *row["top1"]]
    axis = Axis.percentages("top-1", [min(1, max(0, value)) for value in plotted_values])
    labels = [_wrap_label(row["name"]) for row in rows]
    return render("intervals.svg", rows=rows, labels=labels, axis=axis, narrow=narrow)


def _wrap_label(name: str) -> list[str]:
    """Return a row's name in one or two lines. A longer name loses its middle, as rows often differ only at the end."""
    # The width is counted in ordinary letters. A capital takes one and a half, and an East Asian character two.
    capital_count = sum(character.isupper() for character in name)
    name_width = max(1, cell_len(name), len(name) + capital_count // 2)
    characters_per_line = _LABEL_WIDTH * len(name) // name_width

    lines = textwrap.wrap(name, max(_MIN_LABEL_CHARACTERS, characters_per_line)) or [""]
    if len(lines) <= 2:
        return lines
    return [lines[0], "…" + name[-(characters_per_line - 1) :]]


def _learning_curves(rows: list[dict[str, Any]]) -> list[Chart]:
    """Return charts of the validation top-1 and of the training loss against the step, with a line for each row."""
    top1_lines = {}
    loss_lines = {}
    for row in rows:
        top1_lines[row["name"]] = [(step, top1) for step, top1, _ in row["curve"]]
        loss_lines[row["name"]] = [(step, loss) for step, _, loss in row["curve"]]

    points = [point for row in rows for point in row["curve"]]
    steps, top1_values, losses = zip(*points, strict=True)
    step_axis = Axis.covering("step", [0, *steps], "{:,.0f}", 1)
    return [
        Chart("Validation", "", step_axis, Axis.percentages("top-1", top1_values), top1_lines),
        Chart("Training loss", "", step_axis, Axis.covering("loss", losses), loss_lines),
    ]


def _cost_charts(rows: list[dict[str, Any]]) -> list[Chart]:
    """Return charts of the rows' top-1 against their parameters, their multiply-adds and their latency."""
    top1_axis = Axis.percentages("top-1", [row["mean"] for row in rows])

    def cost_chart(title: str, key: str, unit: str, factor: float) -> Chart:
        costs = [factor * row[key] for row in rows]
        points = {row["name"]: [(cost, row["mean"])] for row, cost in zip(rows, costs, strict=True)}
        return Chart(title, "", Axis.covering(unit, [0, *costs]), top1_axis, points, dots=True)

    return [
        cost_chart("Against parameters", "parameters", "millions", 1e-6),
        cost_chart("Against multiply-adds", "multiply_adds", "millions", 1e-6),
        cost_chart("Against latency", "latency", "ms a picture", 1e3),
    ]
