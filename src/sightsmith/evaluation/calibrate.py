"""`sightsmith calibrate`: set a run's error target, or calibrate it on other pictures. Its weights stay as they are."""

from typing import Annotated, Any

from sightsmith.datasets.finding import Data, find_splits, open_data
from sightsmith.datasets.groups import FindGroups
from sightsmith.datasets.options import DataOptions
from sightsmith.datasets.reader import Decoding
from sightsmith.evaluation.error_target import promise
from sightsmith.model.options import MAX_ERROR, REACHABLE, Hardware, Refuse
from sightsmith.model.predictor import Model
from sightsmith.runs.folder import RunDir, run_folder
from sightsmith.support.errors import SightsmithError
from sightsmith.support.files import PathLike
from sightsmith.support.options import ARGUMENT, Check, Option, public
from sightsmith.support.schema import parse_share

_TARGET = Check(lambda target: target == "none" or REACHABLE.holds(target), REACHABLE.words)


def _target(target: float | str) -> float | str:
    return target if target == "none" else parse_share(target)


@public
def calibrate(
    run: Annotated[Model | PathLike, Option("The run to change.", "RUN"), ARGUMENT],
    *,
    max_error: Annotated[
        float | str | None, Option(f"{MAX_ERROR} none removes it. Default: the run's own.", "SHARE", _TARGET, _target)
    ] = None,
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
    from sightsmith.runs.storage import read_classifier

    folder = run.folder if isinstance(run, Model) else run_folder(run)
    if folder is None:
        raise SightsmithError("Only a run can be calibrated; give a folder made by `sightsmith train`, then export it.")
    opened, files = None if data is None else open_data(data), RunDir(folder)
    with files.claimed():
        model = read_classifier(folder, hardware.compute())
        own, splits = model.card.calibration, None if opened is None else find_splits(opened, reading, model.labels)
        target = own.max_error if max_error is None else None if isinstance(max_error, str) else max_error
        figures = recalibrate(
            files, model, splits, decoding, find_groups, target, own.refuse if refuse is None else refuse
        )
    if isinstance(run, Model):
        run.adopt(model.card)
    unset, now = (
        {"threshold": None, "coverage": 1 - (figures["refused"] or 0), "max_error": None},
        model.card.calibration,
    )
    return (
        unset
        | (figures["review"] or {})
        | {
            "count": figures["count"],
            "refuse": now.refuse,
            "refuse_shown": not now.refusal_note,
            "temperature": now.temperature,
        }
    )


def show(result: dict[str, Any]) -> None:
    unknown = f", and {result['refuse']:.1%} of ordinary pictures are called unknown" * result["refuse_shown"]
    print(f"From {result['count']:,} held-out pictures: the temperature is {result['temperature']:.2f}{unknown}.")
    print(promise(result) if result["max_error"] else "No error target is set; --max-error 5% sets one.")
