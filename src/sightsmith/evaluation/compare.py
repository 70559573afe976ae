"""`sightsmith compare`: runs side by side, on pictures that none of them had learnt."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import numpy as np

from sightsmith.datasets.grouping.groups import FindGroups
from sightsmith.datasets.opening import Data, open_data
from sightsmith.datasets.options import DataOptions
from sightsmith.datasets.reader import LenientDecodeOptions
from sightsmith.evaluation.common_classes import CommonClasses
from sightsmith.evaluation.compared_answers import Rivals, answers_to_data, held_out_answers
from sightsmith.evaluation.comparison import compare_tables
from sightsmith.evaluation.replacement import RATE_WORDS, find_line_classes, find_rates, judge
from sightsmith.model.options import EngineOptions, LoadOptions
from sightsmith.model.prediction_table import PredictionTable
from sightsmith.model.single_model import Model
from sightsmith.runs.folder import RunDir
from sightsmith.runs.loading import ensure_single_model
from sightsmith.support.console import print_table, printable
from sightsmith.support.errors import require, short_list
from sightsmith.support.files import PathLike
from sightsmith.support.formatting import abbreviate_count
from sightsmith.support.options import POSITIONAL, Option, public_function
from sightsmith.tasks import task_of_result
from sightsmith.tasks.parts.scoring import ComparedMetric

# These options do not change the model, or else what they led to is listed in their place.
_UNLISTED_OPTIONS = {"overwrite", "resume", "workers", "cache_mb", "model", "weights", "size", "fit", "recipe", "tune"}
_TIMING_ROUNDS = 2
_RATE_METRIC = ComparedMetric("share", "{:.1%}", "{:+.1f}", 100, " points", higher_is_better=False)


@public_function
def compare(
    runs: Annotated[
        Sequence[Model | PathLike], Option("Runs or exported files, the present one first.", "RUN RUN..."), POSITIONAL
    ],
    data: Annotated[Data | None, Option("Labelled pictures. Default: those held out from every run.", "DATA")] = None,
    *,
    find_groups: FindGroups = True,
    reading: DataOptions,
    decoding: LenientDecodeOptions,
    hardware: EngineOptions,
) -> dict[str, Any]:
    """Score runs side by side on pictures that trained none, and say whether to replace the first.

    Each run, which may be a loaded model, is set against those before it. It returns what `--json` prints.
    """
    runs = [] if isinstance(runs, str) else list(runs)
    require(len(runs) >= 2, "Give two or more runs to compare; `sightsmith evaluate` scores one.")
    opened = None if data is None else open_data(data)
    loading = LoadOptions(**hardware.non_default_values())
    models = [run if isinstance(run, Model) else ensure_single_model(run, loading) for run in runs]
    names = [str(run.folder or run.config.name) if isinstance(run, Model) else str(run) for run in runs]
    rivals = Rivals(names, models, CommonClasses.of(names, models), decoding, find_groups)
    answers = held_out_answers(rivals) if opened is None else answers_to_data(rivals, opened, reading)

    task = rivals.common.task
    line = find_line_classes(rivals)
    result = compare_tables(names, [own.table for own in answers], find_rates(rivals, answers, line))
    result |= {"defect_classes": line.defects, "good_classes": line.good}
    for pair in result["differences"]:
        pair |= judge(pair, task)
    for number, entry in enumerate(result["runs"]):
        entry["lacks"] = _count_pictures(answers[number].table, rivals.common.lacked_by(number))

    # The models are timed in turn, so that a busy moment does not fall on one of them alone.
    timings = [[model.seconds() for model in models] for _ in range(_TIMING_ROUNDS)]
    for entry, model, seconds in zip(result["runs"], models, np.min(timings, 0).tolist(), strict=True):
        entry |= {**model.size(), "seconds": seconds}
    pictures = "held out" if opened is None else "given"
    return {**result, "pictures": pictures, **task.to_json(), "settings": _differing_settings(models)}


def show(result: dict[str, Any]) -> None:
    """Print what `compare` has returned."""
    task = task_of_result(result)
    metric = task.scoring.compared
    pictures = f"{result['count']:,} pictures"
    if result["groups"] < result["count"]:
        pictures += f" in {result['groups']:,} groups"
    if result["pictures"] == "held out":
        print(f"On {pictures}, each answered by a model that had not seen it:\n")
    else:
        print(f"On {pictures} that trained no run:\n")

    header = "run", task.telling.words.compared_name, "95% interval", "parameters", "size", "a picture"
    print_table(header, [_run_cells(run, metric) for run in result["runs"]], "<>>>>>")
    for run in result["runs"]:
        _show_lacked_classes(run)
    _show_rates(result)
    for difference in result["differences"]:
        _show_difference(difference, metric)
    _show_settings(result)

    print()
    for pair in result["differences"][: len(result["runs"]) - 1]:  # These set each run against the first.
        print(printable(pair["advice"]))


def _count_pictures(table: PredictionTable, classes: list[str]) -> dict[str, int]:
    """Return how many of a table's pictures are of each of these classes."""
    return {name: len(table.rows_of_class(table.encoder.class_numbers[name])) for name in classes}


def _show_lacked_classes(run: dict[str, Any]) -> None:
    """Print which classes of the other runs a run lacks, and whether that has counted against it."""
    if counted := [f"{name} ({count:,})" for name, count in run["lacks"].items() if count]:
        print(printable(f"{run['run']} does not know {short_list(counted)}, so those pictures count against it."))
    if absent := [name for name, count in run["lacks"].items() if not count]:
        print(printable(f"{run['run']} does not know {short_list(absent)}, but no such picture is among these."))


def _show_rates(result: dict[str, Any]) -> None:
    """Print what each run does under its own targets, if any has some."""
    keys = list(result["runs"][0]["rates"])
    if not keys:
        return
    rows = [[run["run"], *map(_rate_cell, run["rates"].values())] for run in result["runs"]]
    print("\nUnder each run's own targets:\n")
    print_table(["run", *(RATE_WORDS[key].heading for key in keys)], rows, "<" + ">" * len(keys))
    if defects := short_list(result["defect_classes"]):
        good = short_list(result["good_classes"])
        good = f" Good parts: {good}." if good else ""
        print(printable(f"Defects: {defects}.{good} A picture is stopped by a defect's label, or for review."))
        lacked = {name for run in result["runs"] for name in run["lacks"]}
        if neither := sorted(lacked.difference(result["defect_classes"], result["good_classes"])):
            print(printable(f"No run's --catch covers {short_list(neither)}, so those are neither defects nor good."))
    if result["pictures"] == "held out":
        print("Held-out pictures have set the runs' limits, so new ones, with --data, test those better.")


def _rate_cell(rate: dict[str, Any] | None) -> str:
    return f"{rate['count']:,} of {rate['of']:,} ({rate['share']:.1%})" if rate else "no such picture"


def _show_settings(result: dict[str, Any]) -> None:
    """Print the settings in which the runs differ, if there are any."""
    if not result["settings"]:
        return
    names = [run["run"] for run in result["runs"]]
    rows = []
    for key, values in result["settings"].items():
        rows.append([key, *("-" if value is None else value for value in values)])
    print()
    print_table(["setting", *names], rows, "<" * (len(names) + 1))


def _run_cells(run: dict[str, Any], metric: ComparedMetric) -> tuple[str, ...]:
    """Return one run's row in the printed table."""
    return (
        run["run"],
        metric.pattern.format(run[metric.key]),
        " to ".join(map(metric.pattern.format, run[f"{metric.key}_interval"])),
        abbreviate_count(run["parameters"]),
        f"{run['bytes'] / 1e6:.1f} MB" if run["bytes"] else "-",
        f"{1000 * run['seconds']:.1f} ms",
    )


def _show_difference(pair: dict[str, Any], metric: ComparedMetric) -> None:
    """Print how one run differs from an earlier one, in which classes, and in its rates."""
    print("\n" + printable(f"{pair['run']} against {pair['than']}: {_difference_text(pair, metric)}."))
    for kind in ("gained", "lost"):
        changes = [f"{entry['class']} {entry['change']:+} of {entry['count']:,}" for entry in pair[kind]]
        if changes:
            print(printable(f"  {kind.capitalize()}: {short_list(changes)}"))
    for key, rate in pair["rates"].items():
        if rate:
            print(f"  {RATE_WORDS[key].heading.capitalize()}: {_difference_text(rate, _RATE_METRIC)}.")


def _difference_text(entry: dict[str, Any], metric: ComparedMetric) -> str:
    """Return a difference with its interval and what it shows, as in "+4.0 points (+1.2 to +6.8), better"."""
    difference = metric.format_difference(entry["difference"])
    low, high = map(metric.format_difference, entry["interval"])
    if not entry["resolved"]:
        verdict = "not resolved"
    elif (entry["difference"] > 0) == metric.higher_is_better:
        verdict = "better"
    else:
        verdict = "worse"
    return f"{difference}{metric.difference_unit} ({low} to {high}), {verdict}"


def _differing_settings(models: list[Model]) -> dict[str, list[Any]]:
    """Return each model's value for every setting in which the models differ."""
    all_settings = list(map(_settings, models))
    differing = {}
    for key in dict.fromkeys(key for settings in all_settings for key in settings):
        # The details of a recipe or a network are set side by side only if every run has them.
        is_detail = "." in key
        if is_detail and not all(key in settings for settings in all_settings):
            continue
        values = [settings.get(key) for settings in all_settings]
        if any(value != values[0] for value in values):
            differing[key] = values
    return differing


def _settings(model: Model) -> dict[str, Any]:
    """Return what a model was trained with, as one flat dictionary."""
    config = model.config
    plan = RunDir(model.folder).read_plan() if model.folder else {}
    settings = {
        "model": config.name,
        "size": list(config.preprocessing.size),
        "fit": config.preprocessing.fit,
        "classes": len(config.classes),
        "weights": plan.get("weights"),
        "tune": plan.get("tune"),
    }
    if plan:
        settings["data"] = plan["data"]["train"][:8]
        settings |= {key: value for key, value in plan["options"].items() if key not in _UNLISTED_OPTIONS}
        settings |= _flatten(plan["recipe"] or {}, "recipe.")
        settings |= _flatten(plan["model"]["network"], "network.")
    return settings


def _flatten(values: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    """Return nested dictionaries as one, with dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, dict):
            flat |= _flatten(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat
