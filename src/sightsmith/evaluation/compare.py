"""`sightsmith compare`: runs side by side, on pictures that none of them had learnt."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from sightsmith.datasets.finding import Data, Opened, find_held_out, open_data
from sightsmith.datasets.grouping.groups import FindGroups
from sightsmith.datasets.labels import unknown_classes
from sightsmith.datasets.options import DataOptions
from sightsmith.datasets.reader import DecodeOptions, Decoding
from sightsmith.datasets.sources.names import nfc
from sightsmith.evaluation.comparison import compare_rows
from sightsmith.evaluation.findings import identified, score_pictures
from sightsmith.evaluation.independence import overlap_with
from sightsmith.model.options import Hardware, LoadOptions
from sightsmith.model.prediction import Row
from sightsmith.model.predictor import Model
from sightsmith.runs.folder import RunDir
from sightsmith.runs.loading import load_single
from sightsmith.runs.seen import CHOSE
from sightsmith.support.console import amount, printable, say, table, warn
from sightsmith.support.errors import SightsmithError, require, some
from sightsmith.support.files import PathLike
from sightsmith.support.options import ARGUMENT, Option, public
from sightsmith.tasks import task_named

_NOT_SETTINGS = {"overwrite", "resume", "workers", "cache_mb", "model", "weights", "size", "fit", "recipe", "tune"}


@public
def compare(
    runs: Annotated[Sequence[Model | PathLike], Option("Runs or exported files.", "RUN RUN..."), ARGUMENT],
    data: Annotated[Data | None, Option("Labelled pictures. Default: those held out from every run.", "DATA")] = None,
    *,
    find_groups: FindGroups = True,
    reading: DataOptions,
    decoding: Decoding,
    hardware: Hardware,
) -> dict[str, Any]:
    """Score runs side by side, on pictures that trained none of them.

    Each run, which may be a loaded model, is set against those before it. It returns what `--json` prints.
    """
    runs = [] if isinstance(runs, str) else list(runs)
    require(len(runs) >= 2, "Give two or more runs to compare; `sightsmith evaluate` scores one.")
    opened = None if data is None else open_data(data)
    loading = LoadOptions(**hardware.stored())
    models = [run if isinstance(run, Model) else load_single(run, loading) for run in runs]
    names = [str(run.folder or run.config.name) if isinstance(run, Model) else str(run) for run in runs]
    require(
        len({model.task for model in models}) == 1,
        f"These runs give {' or '.join(sorted({m.task.gives for m in models}))}; give runs of one kind.",
    )
    normal = sorted({model.task.normal for model in models})
    require(len(normal) == 1, f"These runs take different classes for normal ({some(normal)}); give runs that agree.")
    tables = (
        _held_out_tables(names, models)
        if opened is None
        else _scored_tables(names, models, opened, reading, decoding, find_groups)
    )
    result = compare_rows(names, tables, models[0].task)
    seconds = np.min([[model.seconds() for model in models] for _ in range(2)], 0)  # in turn
    for entry, model, each in zip(result["runs"], models, seconds.tolist(), strict=True):
        entry |= {**model.size(), "seconds": each}
    settings = list(map(_settings, models))
    # The details of a recipe or a network are set side by side only where every run has them.
    keys = [key for own in settings for key in own if "." not in key or all(key in other for other in settings)]
    values = {key: [own.get(key) for own in settings] for key in keys}
    differing = {key: each for key, each in values.items() if any(value != each[0] for value in each)}
    kinds = {"pictures": "held out" if opened is None else "given", **models[0].task.to_json()}
    return result | kinds | {"settings": differing}


def show(result: dict[str, Any]) -> None:
    runs, groups = result["runs"], f" in {result['groups']:,} groups" * (result["groups"] < result["count"])
    source = (
        "each answered by a model that had not seen it" if result["pictures"] == "held out" else "that trained no run"
    )
    print(f"On {result['count']:,} pictures{groups}, {source}:\n".replace(", that", " that"))
    shown = task_named(result["task"]).compared
    rows = [
        (
            run["run"],
            shown.pattern.format(run[shown.key]),
            " to ".join(map(shown.pattern.format, run[f"{shown.key}_interval"])),
            amount(run["parameters"]),
            f"{run['bytes'] / 1e6:.1f} MB" if run["bytes"] else "-",
            f"{1000 * run['seconds']:.1f} ms",
        )
        for run in runs
    ]
    score = task_named(result["task"]).right
    table(("run", score, "95% interval", "parameters", "size", "a picture"), rows, "<>>>>>")
    for pair in result["differences"]:
        points, low, high = (shown.change.format(shown.factor * v) for v in (pair["difference"], *pair["interval"]))
        low, high = low.split()[0], high.split()[0]
        verdict = (
            ("better" if (pair["difference"] > 0) == shown.higher_is_better else "worse")
            if pair["resolved"]
            else "not resolved"
        )
        print("\n" + printable(f"{pair['run']} against {pair['than']}: {points} ({low} to {high}), {verdict}."))
        for kind in ("gained", "lost"):
            if changes := [f"{c['class']} {c['change']:+} of {c['count']:,}" for c in pair[kind]]:
                print(printable(f"  {kind.capitalize()}: {some(changes)}"))
    if result["settings"]:
        print()
        settings = [(key, *("-" if v is None else v for v in values)) for key, values in result["settings"].items()]
        table(("setting", *(run["run"] for run in runs)), settings, "<" * (len(runs) + 1))


def _held_out_tables(names: list[str], models: list[Model]) -> list[list[Row]]:
    tables = []
    for name, model in zip(names, models, strict=True):
        rows = model.held_out
        if not (rows and model.folder):
            raise SightsmithError(f"{name} has no held-out predictions in a run; give pictures with --data.")
        run = RunDir(model.folder)
        if run.read_metrics().get("leaks", {}).get("val"):
            warn(f"Some held-out pictures of {name}, or copies of them, have trained it, which flatters it.")
        tables.append(_by_content(rows, run))
    common = [
        key for key, row in tables[0].items() if all(key in t and t[key]["label"] == row["label"] for t in tables)
    ]
    require(common, "No picture was held out from all of these runs; give new pictures with --data.")
    return [[table[key] for key in common] for table in tables]


def _by_content(rows: list[Row], run: RunDir) -> dict[tuple[str, int], Row]:
    """Rows by their picture's digest where the run has recorded it, since the data may have moved between runs."""
    split, digests = run.read_split(), {}
    for side, own in (split.get("digests") or {}).items():
        for name, digest in zip(split[side], own, strict=True):
            digests[name if split["folders"][side] is None else nfc(str(Path(split["folders"][side], name)))] = digest
    keyed, repeats = {}, Counter[str]()
    for row in sorted(rows, key=lambda row: row["path"]):
        key = digests.get(nfc(row["path"])) or digests.get(nfc(str(Path(row["path"]).resolve()))) or row["path"]
        keyed[key, repeats[key]] = row
        repeats[key] += 1
    return keyed


def _scored_tables(
    names: list[str], models: list[Model], data: Opened, reading: DataOptions, decoding: DecodeOptions, search: bool
) -> list[list[Row]]:
    pictures = identified(find_held_out(data, reading, models[0].labels).listed(), decoding, search).listed()
    shared = set.intersection(*(set(model.labels.numbers) for model in models))
    unknown_classes(pictures, shared, strict=False)
    examples = pictures.only(shared).examples
    learnt, chose = np.zeros(len(examples), bool), np.zeros(len(examples), bool)
    for name, model in zip(names, models, strict=True):
        overlap = overlap_with(model, examples, decoding)
        if overlap is None:
            warn(f"There is no record of which pictures made {name}. If these did, its score is optimistic.")
            continue
        for doubt in overlap.doubts:
            warn(f"{name}: {doubt}")
        learnt |= overlap.learnt
        chose |= (overlap.roles == CHOSE) | overlap.calibrated
    kept = list(compress(examples, ~learnt))
    require(
        kept,
        f"Every picture in {pictures.root}, or a copy or another shot of it, has trained one of these runs; "
        "give new ones, or leave --data out.",
    )
    if len(kept) < len(examples):
        say(f"Leaving out {len(examples) - len(kept):,} pictures that have trained one of the runs, or show the same.")
    if flattering := int((chose & ~learnt).sum()):
        warn(f"{flattering:,} of these pictures chose or calibrated one of the runs, which flatters it a little.")
    tables = [score_pictures(model, replace(pictures, examples=kept), decoding)[1].rows for model in models]
    require(len({*map(len, tables)}) == 1, "Some pictures could be read for one run only; mend or remove those named.")
    return tables


def _settings(model: Model) -> dict[str, Any]:
    config, plan = model.config, RunDir(model.folder).read_plan() if model.folder else {}
    settings = {"model": config.name, "size": list(config.preprocessing.size), "fit": config.preprocessing.fit}
    settings |= {"classes": len(config.classes), "weights": plan.get("weights"), "tune": plan.get("tune")}  # type: ignore[dict-item]
    options = {key: value for key, value in plan.get("options", {}).items() if key not in _NOT_SETTINGS}
    data = {"data": plan["data"]["train"][:8]} if plan else {}
    return (
        settings
        | data
        | options
        | _flat(plan.get("recipe") or {}, "recipe.")
        | _flat(plan.get("model", {}).get("network", {}), "network.")
    )


def _flat(values: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in values.items():
        flat |= _flat(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat
