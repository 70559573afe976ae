"""`sightsmith compare`: runs side by side, on pictures that none of them had learnt."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import torch

from sightsmith.arguments import public
from sightsmith.classifier.classifier import Classifier
from sightsmith.classifier.loading import load, load_single
from sightsmith.classifier.model import Model
from sightsmith.classifier.prediction_table import Row
from sightsmith.console import say, warn
from sightsmith.data.decoding import MAX_PIXELS
from sightsmith.data.finding import Data, Opened, find_held_out, open_data
from sightsmith.data.labels import unknown_classes
from sightsmith.data.options import DataKeywords, DataOptions
from sightsmith.data.reader import DecodeOptions
from sightsmith.data.sources.names import nfc
from sightsmith.errors import require
from sightsmith.evaluation.comparison import compare_rows
from sightsmith.evaluation.scoring import identified, score
from sightsmith.files import PathLike, read_json
from sightsmith.training.budget import prediction_seconds
from sightsmith.training.run_dir import RunDir
from sightsmith.training.seen import CHOSE, NEW, Seen

_NOT_SETTINGS = {"overwrite", "resume", "workers", "cache_mb", "model", "weights", "size", "fit", "recipe", "tune"}


@public
def compare(
    runs: Sequence[Model | PathLike],
    data: Data | None = None,
    *,
    device: str | torch.device | None = None,
    engine: str = "auto",
    max_pixels: int = MAX_PIXELS,
    workers: int | None = None,
    **reading: Unpack[DataKeywords],
) -> dict[str, Any]:
    """Score runs on the same pictures, and return what `sightsmith compare --json` prints.

    Args:
        runs: Two or more runs, exported files or loaded models. Each is set against those before it.
        data: Labelled pictures, of which any that trained one of the runs are left out. Default: the pictures for
            which every run has a held-out prediction.
        device: "cpu", "cuda" or "mps". Default: the best present.
        engine: "auto", "eager", "onnxruntime" or "openvino".
        max_pixels: Refuse pictures with more pixels than this.
        workers: The number of threads that decode pictures.
    """
    runs = [] if isinstance(runs, str) else list(runs)
    require(len(runs) >= 2, "Give two or more runs to compare; `sightsmith evaluate` scores one.")
    opened = None if data is None else open_data(data)
    models = [run if isinstance(run, Model) else load_single(load(run, device=device, engine=engine)) for run in runs]  # type: ignore[arg-type]
    names = [str(run.folder or run.card.name) if isinstance(run, Model) else str(run) for run in runs]
    require(
        len({model.task for model in models}) == 1, "Some of these runs give one label and some several; give one kind."
    )
    if opened is None:
        tables = _held_out_tables(names, models)
    else:
        decoding = DecodeOptions(max_pixels=max_pixels, workers=workers)
        tables = _scored_tables(names, models, opened, DataOptions.from_keywords(reading), decoding)
    result = compare_rows(names, tables)
    seconds = np.min([[prediction_seconds(model) for model in models] for _ in range(2)], 0)  # in turn
    for entry, model, each in zip(result["runs"], models, seconds.tolist(), strict=True):
        entry |= {**_size(model, entry["run"]), "seconds": each}
    settings = list(map(_settings, models))
    # The details of a recipe or a network are set side by side only where every run has them.
    keys = [key for own in settings for key in own if "." not in key or all(key in other for other in settings)]
    values = {key: [own.get(key) for own in settings] for key in keys}
    differing = {key: each for key, each in values.items() if any(value != each[0] for value in each)}
    kinds = {"pictures": "held out" if opened is None else "given", "multi_label": models[0].task.multi_label}
    return result | kinds | {"settings": differing}


def _held_out_tables(names: list[str], models: list[Model]) -> list[list[Row]]:
    tables = []
    for name, model in zip(names, models, strict=True):
        rows = model.held_out
        require(rows, f"{name} has no held-out predictions; give pictures with --data.")
        assert model.folder
        run = RunDir(model.folder)
        if run.metrics.exists() and read_json(run.metrics).get("leaks", {}).get("val"):
            warn(f"Some held-out pictures of {name}, or copies of them, have trained it, which flatters it.")
        tables.append(_by_content(rows, run))
    common = [
        key for key, row in tables[0].items() if all(key in t and t[key]["label"] == row["label"] for t in tables)
    ]
    require(common, "No picture was held out from all of these runs; give new pictures with --data.")
    return [[table[key] for key in common] for table in tables]


def _by_content(rows: list[Row], run: RunDir) -> dict[tuple[str, int], Row]:
    """Rows by their picture's digest where the run has recorded it, since the data may have moved between runs."""
    split, digests = read_json(run.split) if run.split.exists() else {}, {}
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
    names: list[str], models: list[Model], data: Opened, reading: DataOptions, decoding: DecodeOptions
) -> list[list[Row]]:
    pictures = identified(find_held_out(data, reading, models[0].labels).listed(), decoding).listed()
    shared = set.intersection(*(set(model.labels.numbers) for model in models))
    unknown_classes(pictures, shared, strict=False)
    examples = pictures.only(shared).examples
    roles = np.full(len(examples), NEW)
    for name, model in zip(names, models, strict=True):
        if seen := model.folder and Seen.read(model.folder):
            roles = np.maximum(roles, seen.meetings(examples).roles)
        else:
            warn(f"There is no record of which pictures made {name}. If these did, its score is optimistic.")
    kept = [example for example, role in zip(examples, roles, strict=True) if role <= CHOSE]
    require(
        kept, f"Every picture in {pictures.root} has trained one of these runs; give new ones, or leave --data out."
    )
    if len(kept) < len(examples):
        say(f"Leaving out {len(examples) - len(kept):,} pictures that have trained one of the runs.")
    if chose := int((roles == CHOSE).sum()):
        warn(f"{chose:,} of these pictures chose or calibrated one of the runs, which flatters it a little.")
    tables = [score(model, replace(pictures, examples=kept), decoding)[1].rows for model in models]
    require(len({*map(len, tables)}) == 1, "Some pictures could be read for one run only; mend or remove those named.")
    return tables


def _size(model: Model, name: str) -> dict[str, int | None]:
    if not isinstance(model, Classifier):
        return {"parameters": None, "bytes": Path(name).stat().st_size if Path(name).is_file() else None}
    tensors = model.network.state_dict().values()
    return {"parameters": sum(map(torch.numel, model.network.parameters())), "bytes": sum(t.nbytes for t in tensors)}


def _settings(model: Model) -> dict[str, Any]:
    card, run = model.card, model.folder and RunDir(model.folder)
    plan = read_json(run.plan) if run and run.plan.exists() else {}
    settings = {"model": card.name, "size": list(card.preprocessing.size), "fit": card.preprocessing.fit}
    settings |= {"classes": len(card.classes), "weights": plan.get("weights"), "tune": plan.get("tune")}  # type: ignore[dict-item]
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
