"""`sightsmith calibrate`: set a run's error target, or calibrate it on other pictures. Its weights stay as they are."""

from dataclasses import replace
from typing import Annotated, Any

from sightsmith.datasets.finding import Data, find_splits, open_data
from sightsmith.datasets.grouping.groups import FindGroups
from sightsmith.datasets.options import DataOptions
from sightsmith.datasets.reader import Decoding
from sightsmith.evaluation.promises import promise
from sightsmith.evaluation.targets import check_targets
from sightsmith.model.options import CATCH, EXPECT, MAX_ERROR, Hardware, Refuse, Shares, parse_max_error, parse_shares
from sightsmith.model.predictor import Model
from sightsmith.runs.folder import RunDir, run_folder
from sightsmith.support.console import printable
from sightsmith.support.errors import SightsmithError, require
from sightsmith.support.files import PathLike
from sightsmith.support.options import ARGUMENT, Option, public
from sightsmith.tasks import task_for, task_named


@public
def calibrate(
    run: Annotated[Model | PathLike, Option("The run to change.", "RUN"), ARGUMENT],
    *,
    max_error: Annotated[
        float | None, Option(f"{MAX_ERROR} none removes it. Default: the run's own.", "SHARE", parse=parse_max_error)
    ] = None,
    catch: Annotated[Shares | None, Option(f"{CATCH} none removes it.", "[CLASS=]SHARE", parse=parse_shares)] = None,
    expect: Annotated[Shares | None, Option(f"{EXPECT} none removes it.", "CLASS=SHARE", parse=parse_shares)] = None,
    refuse: Refuse = None,
    data: Annotated[Data | None, Option("New labelled pictures. Default: the held-out predictions.", "DATA")] = None,
    find_groups: FindGroups = True,
    reading: DataOptions,
    decoding: Decoding,
    hardware: Hardware,
) -> dict[str, Any]:
    """Set a run's error target, or calibrate it on other pictures.

    Pictures that trained the model are left out. The run may be given as the classifier that was loaded from it.
    It returns what `sightsmith calibrate --json` prints.
    """
    from sightsmith.evaluation.recalibration import recalibrate
    from sightsmith.model.torch_model import Classifier
    from sightsmith.runs.storage import attach_run, read_classifier

    if isinstance(run, Classifier):
        run.check_as_stored()
    folder = run.folder if isinstance(run, Model) else run_folder(run)
    if folder is None:
        raise SightsmithError("Only a run can be calibrated; give a folder made by `sightsmith train`, then export it.")
    opened, files = None if data is None else open_data(data), RunDir(folder)
    with files.claimed():
        model = read_classifier(folder, hardware.compute())
        own, given = model.config.calibration, dict[str, Any](catch=catch, expect=expect, refuse=refuse)
        target = own.max_error if max_error is None else max_error or None
        asked = replace(own, max_error=target, **{name: value for name, value in given.items() if value is not None})
        if model.task.normal and refuse is not None:  # the two set the same limit
            require(not catch, "--catch and --refuse both set this model's limit; give one.")
            asked = replace(asked, catch=())
        check_targets(model.config, asked)
        splits = None if opened is None else find_splits(opened, reading, model.labels)
        figures = recalibrate(files, model, splits, decoding, find_groups, asked)
        if isinstance(run, Classifier):
            run.adopt(model.config)
            attach_run(run, folder)
    now = model.config.calibration
    unset: dict[str, Any] = {
        "threshold": None,
        "coverage": 1 - (figures["refused"] or 0),
        "max_error": None,
    }
    return (
        unset
        | (figures["review"] or {})
        | {
            "count": figures["count"],
            "refuse": now.refuse,
            "refuse_shown": not now.refusal_note and now.score_limit is None,
            "temperature": now.temperature,
        }
        | ({"expect": dict(now.expect)} if now.expect else {})
        | ({} if model.task.calibrated else {"task": model.task.name, "novelty_limit": now.novelty_limit})
    )


def show(result: dict[str, Any]) -> None:
    task = task_named(result["task"]) if "task" in result else task_for(several=False)
    found = [f"the temperature is {result['temperature']:.2f}"] * task.calibrated
    found = found or [f"the limit for novelty is {result['novelty_limit']:.3f}"]
    called = "unknown" if task.calibrated or task.numbers else "anomalous"
    found += [f"{result['refuse']:.1%} of ordinary pictures are called {called}"] * result["refuse_shown"]
    print(printable(f"From {result['count']:,} held-out pictures: {', and '.join(found)}."))
    for name, share in result.get("expect", {}).items():
        print(printable(f"{name} is expected in {100 * share:g}% of the pictures."))
    if result["max_error"] or "catch" in result:
        print(printable(promise(result)))
    elif "max_error" not in task.lacks:
        print("No error target is set; --max-error 5% sets one.")
