"""`sightsmith calibrate`: set a run's targets, or calibrate it on other pictures. Its weights stay as they are."""

from dataclasses import replace
from typing import Annotated, Any

from sightsmith.datasets.finding import find_scored_splits
from sightsmith.datasets.grouping.groups import FindGroups
from sightsmith.datasets.opening import Data, open_data
from sightsmith.datasets.options import DataOptions
from sightsmith.datasets.reader import LenientDecodeOptions
from sightsmith.evaluation.limiting_defects import borrowing_caveat
from sightsmith.evaluation.promises import promise_text
from sightsmith.evaluation.score import Score
from sightsmith.evaluation.targets import check_targets
from sightsmith.evaluation.verdict import names_advice
from sightsmith.model.calibration import Calibration
from sightsmith.model.options import (
    CATCH_HELP,
    EXPECT_HELP,
    MAX_ERROR_HELP,
    ClassShares,
    EngineOptions,
    Refuse,
    parse_max_error,
    parse_shares,
)
from sightsmith.model.single_model import Model
from sightsmith.model.zero_shot import ZERO_SHOT_KEY
from sightsmith.runs.folder import RunDir, find_run_folder
from sightsmith.support.console import printable, say, warn
from sightsmith.support.errors import SightsmithError, require, short_list
from sightsmith.support.files import PathLike
from sightsmith.support.options import POSITIONAL, Option, public_function
from sightsmith.tasks import DEFAULT_TASK, task_named


@public_function
def calibrate(
    run: Annotated[Model | PathLike, Option("The run to change.", "RUN"), POSITIONAL],
    *,
    max_error: Annotated[
        float | None,
        Option(f"{MAX_ERROR_HELP} none removes it. Default: the run's own.", "SHARE", parse=parse_max_error),
    ] = None,
    catch: Annotated[
        ClassShares | None, Option(f"{CATCH_HELP} none removes it.", "[CLASS=]SHARE", parse=parse_shares)
    ] = None,
    expect: Annotated[
        ClassShares | None, Option(f"{EXPECT_HELP} none removes it.", "CLASS=SHARE", parse=parse_shares)
    ] = None,
    refuse: Refuse = None,
    data: Annotated[Data | None, Option("New labelled pictures. Default: the held-out predictions.", "DATA")] = None,
    find_groups: FindGroups = True,
    reading: DataOptions,
    decoding: LenientDecodeOptions,
    hardware: EngineOptions,
) -> dict[str, Any]:
    """Set a run's error target, or calibrate it on other pictures.

    Pictures that trained the model are left out. The run may be given as the classifier that was loaded from it.
    It returns what `sightsmith calibrate --json` prints.
    """
    # These import torch, which `--help` must not wait for.
    from sightsmith.evaluation.recalibration import calibrate_on_pictures, retarget
    from sightsmith.model.torch_model import Classifier
    from sightsmith.runs.stored_model import attach_run, read_classifier

    if isinstance(run, Classifier):
        run.check_matches_run()
    folder = run.folder if isinstance(run, Model) else find_run_folder(run)
    if folder is None:
        raise SightsmithError("Only a run can be calibrated; give a folder made by `sightsmith train`, then export it.")
    opened = None if data is None else open_data(data)

    run_dir = RunDir(folder)
    with run_dir.lock():
        model = read_classifier(folder, hardware.compute())
        targets = _changed_targets(model, max_error=max_error, catch=catch, expect=expect, refuse=refuse)
        check_targets(model.config, targets)
        if opened is None:
            score = retarget(run_dir, model, targets, decoding.max_pixels)
        else:
            splits = find_scored_splits(opened, replace(reading, max_pixels=decoding.max_pixels), model.encoder)
            score = calibrate_on_pictures(run_dir, model, targets, splits, decoding, find_groups)
        metrics = run_dir.read_metrics() or score  # A stopped run stores no metrics.
        if isinstance(run, Classifier):
            run.set_config(model.config)
            attach_run(run, folder)
    _warn_of_unshown_targets(score["review"] or {})
    if advice := names_advice(metrics, Score(score)):
        say(advice)
    return _result(model, score) | _verdict_keys(model, metrics)


def show(result: dict[str, Any]) -> None:
    """Print what `calibrate` has returned."""
    task = task_named(result["task"]) if "task" in result else DEFAULT_TASK
    if result["verdict"]:
        print(printable(result["verdict"]))
    for caveat in result["doubts"]:
        print(printable(f"  {caveat}"))
    phrases = ", and ".join(task.telling.calibration_phrases(result))
    print(printable(f"From {result['count']:,} held-out pictures: {phrases}."))
    for name, share in result.get("expect", {}).items():
        print(printable(f"“{name}” is expected in {100 * share:g}% of the pictures."))
    if result["max_error"] or "catch" in result:
        print(printable(promise_text(result)))
    elif task.supports("max_error"):
        print("No error target is set; --max-error 5% sets one.")


def _warn_of_unshown_targets(review: dict[str, Any]) -> None:
    """Warn if a class of `--catch` has so few pictures that the model now automates next to nothing."""
    names = [entry["class"] for entry in review.get("catch", ()) if entry["target"] and entry["more_pictures"]]
    if names:
        warn(
            f"The pictures of {short_list(names)} are too few for --catch, so every answer with another label now "
            "needs review; give more with --data, a lower share, or --catch none."
        )


def _changed_targets(model: Model, **arguments: Any) -> Calibration:
    """Return the model's calibration with the targets that the user has given. One that is None stays as it is."""
    changes = {name: value for name, value in arguments.items() if value is not None}
    if "max_error" in changes:
        changes["max_error"] = changes["max_error"] or None  # `--max-error none` is parsed as 0.
    if "refuse" in changes and "refuse" in model.task.calibrating.exclusive_targets:
        require(not changes.get("catch"), "--catch and --refuse both set this model's limit; give one.")
        changes["catch"] = ()
    return replace(model.calibration, **changes)


def _verdict_keys(model: Model, metrics: dict[str, Any]) -> dict[str, Any]:
    """Return the words with which the run's report begins now, and the caveats that go with them."""
    verdict = model.task.telling.run_verdict(metrics)
    # A run from names has had no score until now, so its figures are given even where they have no words.
    if not (verdict and (verdict.text or ZERO_SHOT_KEY in metrics)):
        return {"verdict": None, "doubts": []}
    text = verdict.text or ", ".join(map(str, verdict.figures))
    caveats = list(verdict.caveats)
    if borrowed_count := metrics.get("test", {}).get("set_limit"):
        caveats.append(borrowing_caveat(borrowed_count))
    return {"verdict": f"On {verdict.pictures}: {text}", "doubts": list(dict.fromkeys(caveats))}


def _result(model: Model, score: dict[str, Any]) -> dict[str, Any]:
    """Return what `calibrate --json` prints, from the calibrated model and its held-out score."""
    calibration = model.calibration
    result: dict[str, Any] = {"threshold": None, "coverage": 1 - (score["refused"] or 0), "max_error": None}
    result |= score["review"] or {}
    result |= {
        "count": score["count"],
        "line": score["line"],
        "refuse": calibration.refuse,
        "refuse_shown": not calibration.refusal_caveat and calibration.score_limit is None,
        "temperature": calibration.temperature,
    }
    if calibration.expect:
        result["expect"] = dict(calibration.expect)
    return result | model.task.telling.calibration_keys(model.task.name, calibration.novelty_limit)
