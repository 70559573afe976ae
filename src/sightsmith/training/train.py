"""`sightsmith train`: what is asked, and what is shown. `steps` does the work."""

import os
from collections.abc import Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic
from typing import TYPE_CHECKING, Annotated, Any, cast

import sightsmith
from sightsmith.datasets.finding import DataArgument, open_data
from sightsmith.datasets.training_data import Val
from sightsmith.evaluation.promises import promise_text
from sightsmith.evaluation.score import scores_of
from sightsmith.model.options import target_words
from sightsmith.runs.folder import RunDir
from sightsmith.runs.loading import load
from sightsmith.support.console import is_main_process, print_table, printable
from sightsmith.support.errors import WriteFailure, require, require_extra
from sightsmith.support.files import PathLike
from sightsmith.support.formatting import abbreviate_count, command_text, cost_text, size_text
from sightsmith.support.options import PYTHON_ONLY, DryRun, Option, public_function
from sightsmith.support.outputs import is_within, output_path
from sightsmith.training.config import CalibrationOptions, Callback, Inputs, Loss, TrainConfig, flag

if TYPE_CHECKING:
    from sightsmith.model.torch_model import Classifier

_LOSS = (
    "`loss(logits, targets)`, giving a scalar, in place of the recipe's loss. Targets are positions in the sorted "
    "class names, or N×K shares with mixup or several labels. They are not smoothed."
)
_CALLBACKS = "Called with each epoch's row, or once if only a head is fitted. One that returns True stops the run."


@public_function
def train(
    data: DataArgument,
    out: Annotated[PathLike | None, Option("The run's folder. Without one, the model lasts until it is saved.")] = None,
    *,
    val: Val = None,
    config: TrainConfig,
    dry_run: DryRun = False,
    loss: Annotated[Loss | None, Option(_LOSS), PYTHON_ONLY] = None,
    callbacks: Annotated[Sequence[Callback], Option(_CALLBACKS), PYTHON_ONLY] = (),
    started: Annotated[
        float | None, Option("When `time` began to count, by `time.monotonic()`. Default: now."), PYTHON_ONLY
    ] = None,
) -> "Classifier | Any":
    """Train a classifier.

    It is saved as a run, and returned. `model` and `recipe` also take what a TOML file would hold. An argument that is
    left out takes its default, or with `resume` the value that the run began with. `dry_run` returns the plan.
    """
    started = monotonic() if started is None else started
    require(out is not None or not config.resume, "`resume` continues the run in `out`; give that folder.")
    temporary = None if out is not None else TemporaryDirectory(prefix="sightsmith-")
    run = RunDir(Path(temporary.name, "model") if temporary else output_path(cast(PathLike, out), "--out"))
    path = os.fspath(val) if isinstance(val, str | os.PathLike) else None
    named = (*config.explicit_names, *["val"] * bool(path), *["custom_loss"] * bool(loss))
    config = _resumed(replace(config, val=path, custom_loss=bool(loss), explicit_names=named), run)
    val = config.val if val is None else val
    inputs = Inputs(open_data(data), None if val is None else open_data(val), loss, list(callbacks))
    _check(inputs, config, run)
    if dry_run:
        return import_module("sightsmith.training.dry_run").dry_run(inputs, config, run, started)
    try:
        from sightsmith.training.pipeline import start_processes

        start_processes(inputs, config, run, started)
    except WriteFailure as error:
        raise WriteFailure(f"{error} {_how_to_continue(run, config, out)}") from error
    except KeyboardInterrupt as stop:
        stop.add_note(_how_to_continue(run, config, out))
        raise
    classifier = cast("Classifier", load(run.folder, device=config.device, engine=config.engine))
    classifier.temporary = temporary
    return classifier


def command_line(
    data: DataArgument, out: Annotated[str | None, Option("The run's folder.", "RUN")] = None, **flags: Any
) -> None:
    require(out or flags.get("dry_run"), "train needs a folder for the run; add --out RUN.")
    result = sightsmith.train(data, out, **flags)
    return _show_plan(result) if isinstance(result, dict) else show(result)


def _show_plan(plan: dict[str, Any]) -> None:
    recipe, pictures = plan["recipe"], plan["pictures"]
    trained = {"head": "a head on the frozen network", "all": "the whole network"}
    rows = {
        "network": f"{plan['model']} at {size_text(plan['size'])}, from {plan['weights'] or 'scratch'}",
        "pictures": ", ".join(f"{count:,} {name}" for name, count in pictures.items() if count),
        "trained": trained.get(plan["tune"], "a head, and then the whole network if the time allows"),
        "recipe": recipe and f"{recipe['optimizer']} at {recipe['lr']:g}, {recipe['schedule']} schedule",
        "length": recipe and (f"{plan['steps']:,} steps" if plan["steps"] else "as long as the time allows"),
        "device": f"{plan['device']}, in {plan['precision']}",
        "estimate": cost_text(plan["seconds"], plan["bytes"]),
        "on each GPU": plan["device_bytes"] and f"about {plan['device_bytes'] / 1e9:.1f} GB",
    }
    print_table(("the plan", ""), [row for row in rows.items() if row[1]], "<<")


def _how_to_continue(run: RunDir, config: TrainConfig, out: PathLike | None) -> str:
    return "A run can be continued only if it has an `out`." if out is None else run.how_to_continue(config.overwrite)


def show(classifier: "Classifier") -> None:
    if not (is_main_process() and classifier.folder):
        return
    run = RunDir(classifier.folder)
    scores = scores_of(metrics := run.read_metrics())
    for number, (title, last) in enumerate(scores.items(), 1):
        last.show(title, details=number == len(scores))
    if metrics.get("review"):
        print("\n" + printable(promise_text(metrics["review"])))
    if teacher := metrics.get("teacher"):
        rows = [
            (name, f"{of['score']:.1%}", abbreviate_count(of["parameters"]), f"{1000 * of['seconds']:.1f} ms")
            for name, of in ((f"teacher ({teacher['name']})", teacher), ("student", teacher["student"]))
        ]
        print()
        print_table(("model", "validation", "parameters", "a picture"), rows, "<>>>")
    if folds := metrics.get("folds"):
        words = last.task.telling.words
        summary = folds[last.task.scoring.summary_metrics[0]]
        mean = words.main_metric_pattern.format(summary["mean"])
        deviation = words.main_metric_pattern.format(summary["deviation"])
        print(f"\n{len(summary['each'])} folds: {words.main_metric_name} {mean}, standard deviation {deviation}")
    print(
        f"\nThe report is {printable(run.report)}" if scores else "The model has no score, as no picture was held out."
    )
    print(f"Next: {printable(command_text('predict', run.folder, 'PHOTO_OR_FOLDER'))}")


def _resumed(config: TrainConfig, run: RunDir) -> TrainConfig:
    earlier = run.in_progress
    if not (config.resume and {earlier.plan, *filter(Path.exists, earlier.model)} <= set(earlier.contents())):
        return config
    from sightsmith.runs.storage import read_config
    from sightsmith.training.run_record import RunRecord

    record, named = (
        RunRecord.read(earlier),
        set(config.explicit_names) - ({"weights"} if config.weights == "auto" else set()),
    )
    if record.finished:
        calibration = read_config(earlier.folder).calibration
        for name in named & CalibrationOptions.declarations().keys():
            asked = getattr(config.asked, name)
            words = target_words(flag(name), asked)
            require(
                asked == getattr(calibration, name),
                f"{run.folder} is finished, so --resume cannot give it {' '.join(words)}; "
                f"set that with: {command_text('calibrate', run.folder, *words)}",
            )
        named -= CalibrationOptions.declarations().keys()
    return config.resuming(record.config, named)


def _check(inputs: Inputs, config: TrainConfig, run: RunDir) -> None:
    output_path(run.folder, "--out", inputs.data, inputs.val, config.unlabelled, config.pictures)
    replaced = [*run.contents(), *run.replacement.contents()]
    for name, source in {"--weights": config.weights, "--teacher": config.teacher, "DATA": inputs.data}.items():
        if isinstance(source, str | Path) and source not in ("auto", "none"):
            path = Path(source).expanduser()
            inside = is_within(path, run.folder) and any(is_within(file, path) for file in replaced)
            require(not inside, f"{source} cannot be both {name} and part of --out; give another --out.")
    require(all(map(callable, inputs.callbacks)), "Each of `callbacks` must be a function that takes an epoch's row.")
    if config.tensorboard:
        require_extra("tensorboard", "--tensorboard", "tensorboard")
