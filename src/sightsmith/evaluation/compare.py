"""`sightsmith compare`: runs side by side, on pictures that none of them had learnt."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from sightsmith.datasets.examples import Example
from sightsmith.datasets.finding import find_held_out
from sightsmith.datasets.grouping.groups import FindGroups
from sightsmith.datasets.labels import unknown_classes
from sightsmith.datasets.opening import Data, OpenedData, open_data
from sightsmith.datasets.options import DataOptions
from sightsmith.datasets.reader import DecodeOptions, LenientDecodeOptions
from sightsmith.datasets.sources.names import nfc
from sightsmith.evaluation.comparison import compare_tables
from sightsmith.evaluation.exposure import find_exposure
from sightsmith.evaluation.scorer import score_pictures, with_groups
from sightsmith.model.options import Hardware, LoadOptions
from sightsmith.model.prediction_table import PredictionTable
from sightsmith.model.predictor import Model
from sightsmith.runs.folder import RunDir
from sightsmith.runs.loading import ensure_single_model
from sightsmith.runs.seen import VALIDATED_MODEL
from sightsmith.support.console import print_table, printable, say, warn
from sightsmith.support.errors import SightsmithError, require, short_list
from sightsmith.support.files import PathLike
from sightsmith.support.formatting import abbreviate_count
from sightsmith.support.options import POSITIONAL, Option, public_function
from sightsmith.tasks import task_of_result
from sightsmith.tasks.parts.scoring import ComparedMetric

# These options do not change the model, or else what they led to is listed in their place.
_UNLISTED_OPTIONS = {"overwrite", "resume", "workers", "cache_mb", "model", "weights", "size", "fit", "recipe", "tune"}
_TIMING_ROUNDS = 2


@public_function
def compare(
    runs: Annotated[Sequence[Model | PathLike], Option("Runs or exported files.", "RUN RUN..."), POSITIONAL],
    data: Annotated[Data | None, Option("Labelled pictures. Default: those held out from every run.", "DATA")] = None,
    *,
    find_groups: FindGroups = True,
    reading: DataOptions,
    decoding: LenientDecodeOptions,
    hardware: Hardware,
) -> dict[str, Any]:
    """Score runs side by side, on pictures that trained none of them.

    Each run, which may be a loaded model, is set against those before it. It returns what `--json` prints.
    """
    runs = [] if isinstance(runs, str) else list(runs)
    require(len(runs) >= 2, "Give two or more runs to compare; `sightsmith evaluate` scores one.")
    opened = None if data is None else open_data(data)
    loading = LoadOptions(**hardware.non_default_values())
    models = [run if isinstance(run, Model) else ensure_single_model(run, loading) for run in runs]
    names = [str(run.folder or run.config.name) if isinstance(run, Model) else str(run) for run in runs]
    task = models[0].task
    for model in models[1:]:
        task.check_comparable(model.task)

    if opened is None:
        tables = _shared_held_out_tables(names, models)
    else:
        tables = _predict_new_pictures(names, models, opened, reading, decoding, find_groups)
    result = compare_tables(names, tables)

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
    for difference in result["differences"]:
        _show_difference(difference, metric)

    if result["settings"]:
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
    """Print how one run differs from an earlier one, and in which classes."""
    difference = metric.format_difference(pair["difference"])
    low, high = map(metric.format_difference, pair["interval"])
    if not pair["resolved"]:
        verdict = "not resolved"
    elif (pair["difference"] > 0) == metric.higher_is_better:
        verdict = "better"
    else:
        verdict = "worse"
    summary = f"{difference}{metric.difference_unit} ({low} to {high}), {verdict}"
    print("\n" + printable(f"{pair['run']} against {pair['than']}: {summary}."))

    for kind in ("gained", "lost"):
        changes = [f"{entry['class']} {entry['change']:+} of {entry['count']:,}" for entry in pair[kind]]
        if changes:
            print(printable(f"  {kind.capitalize()}: {short_list(changes)}"))


def _shared_held_out_tables(names: list[str], models: list[Model]) -> list[PredictionTable]:
    """Return each run's stored predictions for the pictures that all the runs have held out with the same label."""
    tables = []
    indices = []
    for name, model in zip(names, models, strict=True):
        held_out = model.held_out_table()
        if not (held_out and model.folder):
            raise SightsmithError(f"{name} has no held-out predictions in a run; give pictures with --data.")
        run = RunDir(model.folder)
        if run.read_metrics().get("leaks", {}).get("val"):
            warn(f"Some held-out pictures of {name}, or copies of them, have trained it, which flatters it.")
        tables.append(held_out)
        indices.append(_rows_by_picture(held_out, run))

    shared = [picture for picture in indices[0] if all(picture in index for index in indices)]
    require(shared, "No picture was held out from all of these runs; give new pictures with --data.")
    return [held_out[[index[picture] for picture in shared]] for held_out, index in zip(tables, indices, strict=True)]


def _rows_by_picture(held_out: PredictionTable, run: RunDir) -> dict[tuple[str, int, str], int]:
    """Return each row's number by a key that is the same in another run: its content, which copy it is, and its label.

    The content is the picture's digest if the run has recorded that, since the data may have moved between runs.
    """
    split = run.read_split()
    digests = {}
    for side, side_digests in (split.get("digests") or {}).items():
        folder = split["folders"][side]
        for name, digest in zip(split[side], side_digests, strict=True):
            path = name if folder is None else nfc(str(Path(folder, name)))
            digests[path] = digest

    rows = {}
    copies = Counter[str]()
    for row in np.argsort(held_out.paths, kind="stable").tolist():
        path = held_out.paths[row]
        content = digests.get(nfc(path)) or digests.get(nfc(str(Path(path).resolve()))) or path
        rows[content, copies[content], held_out.true[row]] = row
        copies[content] += 1
    return rows


def _predict_new_pictures(
    names: list[str],
    models: list[Model],
    data: OpenedData,
    reading: DataOptions,
    decoding: DecodeOptions,
    find_groups: bool,
) -> list[PredictionTable]:
    """Return each model's predictions for the pictures that have trained none, in the classes that all of them know."""
    held_out = find_held_out(data, replace(reading, max_pixels=decoding.max_pixels), models[0].encoder).as_listed()
    pictures = with_groups(held_out, decoding, find_groups).as_listed()
    shared_classes = set.intersection(*(set(model.encoder.class_numbers) for model in models))
    unknown_classes(pictures, shared_classes, strict=False)

    unlearnt = _unlearnt_examples(
        names, models, pictures.select_classes(shared_classes).examples, decoding, pictures.root
    )
    tables = []
    for model in models:
        _, scorer = score_pictures(model, replace(pictures, examples=unlearnt), decoding)
        tables.append(scorer.table)
    require(len({*map(len, tables)}) == 1, "Some pictures could be read for one run only; mend or remove those named.")
    return tables


def _unlearnt_examples(
    names: list[str], models: list[Model], examples: list[Example], decoding: DecodeOptions, source: object
) -> list[Example]:
    """Return the examples that have trained none of the models, and warn of those that flatter one all the same."""
    is_learnt = np.zeros(len(examples), bool)
    has_chosen = np.zeros(len(examples), bool)
    for name, model in zip(names, models, strict=True):
        exposure = find_exposure(model, examples, decoding)
        if exposure is None:
            warn(f"There is no record of which pictures made {name}. If these did, its score is optimistic.")
            continue
        for caveat in exposure.caveats:
            warn(f"{name}: {caveat}")
        is_learnt |= exposure.training.is_learnt
        has_chosen |= (exposure.training.roles == VALIDATED_MODEL) | exposure.set_limits

    require(
        not is_learnt.all(),
        f"Every picture in {source}, or a copy or another shot of it, has trained one of these runs; "
        "give new ones, or leave --data out.",
    )
    if is_learnt.any():
        say(f"Leaving out {is_learnt.sum():,} pictures that have trained one of the runs, or show the same.")
    if flattering := int((has_chosen & ~is_learnt).sum()):
        warn(f"{flattering:,} of these pictures chose or calibrated one of the runs, which flatters it a little.")
    return list(compress(examples, ~is_learnt))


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
