"""`sightsmith.train` and the `train` command. They check the arguments, and `pipeline.py` then does the work.

The modules that import torch are imported late here, so that `--help` need not wait for it.
"""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from time import monotonic
from typing import TYPE_CHECKING, Annotated, Any, cast

from sightsmith.datasets.opening import SourcesArgument, each_source, open_data, open_sources
from sightsmith.datasets.training_layout import ValArgument
from sightsmith.runs.folder import RunDir, find_run_folder
from sightsmith.runs.loading import load
from sightsmith.support.console import is_main_process
from sightsmith.support.errors import WriteFailure, require, require_extra, require_full_package
from sightsmith.support.files import PathLike
from sightsmith.support.options import PYTHON_ONLY, DryRun, Option, public_function
from sightsmith.support.outputs import is_within, output_path
from sightsmith.training.config import Callback, Loss, TrainConfig, TrainInputs
from sightsmith.training.printing import print_plan, print_results

if TYPE_CHECKING:
    from sightsmith.model.torch_model import Classifier

_OUT_HELP = "Save the run in this folder. Without one, the run is temporary until you save the classifier."
_LOSS_HELP = (
    "Minimise this function in place of the recipe's loss. `loss(logits, targets)` must return a scalar. The targets "
    "are positions in the sorted class names, or N×K shares with mixup or several labels. They are not smoothed."
)
_CALLBACKS_HELP = (
    "Call these with each epoch's row of the history, or once if only a head is fitted. "
    "One that returns True stops the run."
)
_STARTED_HELP = "Count `time` from this reading of `time.monotonic()`. Default: now."


@public_function
def train(
    data: SourcesArgument,
    out: Annotated[PathLike | None, Option(_OUT_HELP)] = None,
    *,
    val: ValArgument = None,
    config: TrainConfig,
    dry_run: DryRun = False,
    loss: Annotated[Loss | None, Option(_LOSS_HELP), PYTHON_ONLY] = None,
    callbacks: Annotated[Sequence[Callback], Option(_CALLBACKS_HELP), PYTHON_ONLY] = (),
    started: Annotated[float | None, Option(_STARTED_HELP), PYTHON_ONLY] = None,
) -> "Classifier | Any":
    """Train a classifier.

    It is saved as a run, and returned. `model` and `recipe` also take what a TOML file would hold. An argument that is
    left out takes its default, or with `resume` the value that the run began with. `dry_run` returns the plan.
    """
    if started is None:
        started = monotonic()
    temporary_folder = None
    if out is None:
        require(not config.resume, "`resume` continues the run in `out`; give that folder.")
        temporary_folder = TemporaryDirectory(prefix="sightsmith-")
        run = RunDir(Path(temporary_folder.name, "model"))
    else:
        run = RunDir(output_path(out, "--out"))

    config = _complete_config(config, val, loss, run)
    if val is None:
        val = config.val  # A resumed run has stored the path.
    inputs = TrainInputs(open_sources(data), None if val is None else open_data(val), loss, list(callbacks))
    _check_arguments(inputs, config, run)

    if dry_run:
        from sightsmith.training.dry_run import dry_run as estimate_run  # This imports torch.

        return estimate_run(inputs, config, run, started)

    _run_pipeline(inputs, config, run, started, is_temporary=out is None)
    classifier = cast("Classifier", load(run.folder, device=config.device, engine=config.engine))
    classifier.temporary_folder = temporary_folder  # A temporary folder is deleted once nothing refers to it.
    return classifier


def command_line(
    data: SourcesArgument,
    out: Annotated[str | None, Option("Save the run in this folder.", "RUN")] = None,
    **flags: Any,
) -> None:
    """Run `sightsmith train`, which unlike the function needs a folder for the run, and print the result."""
    _check_later_words(cast("list[str]", data)[1:], has_out=bool(out))
    require(out or flags.get("dry_run"), "train needs a folder for the run; add --out RUN.")
    require_full_package("`train`")
    result = train(data, out, **flags)
    if isinstance(result, dict):
        print_plan(result)
    elif is_main_process() and result.folder:
        print_results(RunDir(result.folder), result.task)


def _check_later_words(words: list[str], has_out: bool) -> None:
    """Refuse a word after the first DATA that is no source, but was probably meant for --out or for --weights."""
    for word in words:
        path = Path(word).expanduser()
        if not has_out:
            may_be_new_run = not os.path.exists(path) and not path.suffix and "{" not in word  # noqa: PTH110
            require(
                not may_be_new_run, f"There is no folder or table {word}; if it is for the run, put --out before it."
            )
        require(
            not find_run_folder(path),
            f"{word} is a run, not data; put --weights before it to start from it, or --out to train into it.",
        )


def _complete_config(config: TrainConfig, val: object, loss: Loss | None, run: RunDir) -> TrainConfig:
    """Add to the options what can be stored of `val` and `loss` and, on resuming, the run's original options."""
    val_path = os.fspath(val) if isinstance(val, str | os.PathLike) else None
    explicit_names = list(config.explicit_names)
    if val_path:
        explicit_names.append("val")
    if loss:
        explicit_names.append("custom_loss")
    config = replace(config, val=val_path, custom_loss=bool(loss), explicit_names=tuple(explicit_names))
    if not config.resume:
        return config

    from sightsmith.training.resumed_config import config_for_resuming  # This imports torch.

    return config_for_resuming(config, run)


def _check_arguments(inputs: TrainInputs, config: TrainConfig, run: RunDir) -> None:
    """Refuse a run that would write among its own inputs, or that would fail only after its first epoch."""
    sources = each_source(inputs.data)
    output_path(run.folder, "--out", *sources, inputs.val, config.unlabelled, config.pictures)
    data_arguments = [("DATA", source) for source in sources]
    _check_inputs_survive(run, [("--weights", config.weights), ("--teacher", config.teacher), *data_arguments])
    require(all(map(callable, inputs.callbacks)), "Each of `callbacks` must be a function that takes an epoch's row.")
    if config.tensorboard:
        require_extra("tensorboard", "--tensorboard", "tensorboard")


def _check_inputs_survive(run: RunDir, arguments: Sequence[tuple[str, object]]) -> None:
    """Refuse an input that is, or holds, one of the files which the new run would replace."""
    replaced_files = [*run.our_files(), *run.replacement.our_files()]
    for argument, source in arguments:
        if isinstance(source, str | Path) and source not in ("auto", "none"):
            path = Path(source).expanduser()
            is_replaced = is_within(path, run.folder) and any(is_within(file, path) for file in replaced_files)
            require(not is_replaced, f"{source} cannot be both {argument} and part of --out; give another --out.")


def _run_pipeline(inputs: TrainInputs, config: TrainConfig, run: RunDir, started: float, is_temporary: bool) -> None:
    """Train the run. If a failed write or a signal stops it, tell the user how to continue."""

    def how_to_continue() -> str:
        if is_temporary:
            return "A run can be continued only if it has an `out`."
        return run.how_to_continue(config.overwrite)

    try:
        from sightsmith.training.pipeline import start_processes  # This imports torch.

        start_processes(inputs, config, run, started)
    except WriteFailure as error:
        raise WriteFailure(f"{error} {how_to_continue()}") from error
    except KeyboardInterrupt as interrupt:
        interrupt.add_note(how_to_continue())
        raise
