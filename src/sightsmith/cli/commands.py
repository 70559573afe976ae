"""The commands and their flags."""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from time import monotonic
from typing import Annotated, Any

import typer

import sightsmith
from sightsmith.cli import formats, printing
from sightsmith.cli.flags import (
    Crops,
    Data,
    Device,
    Engine,
    Format,
    Json,
    LocalWeights,
    MaxError,
    MaxPixels,
    Precision,
    Refuse,
    Report,
    Size,
    Strict,
    Workers,
    given,
    option,
    share_option,
    with_data_flags,
)
from sightsmith.cli.grouping import TrainCommand
from sightsmith.console import say
from sightsmith.errors import require

app = typer.Typer(
    help="Turn a folder of labelled pictures into a classifier.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _version(asked: bool) -> None:
    if asked:
        print(f"sightsmith {sightsmith.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", help="Print the version.", callback=_version)] = False,
) -> None: ...


@app.command()
def demo(out: Annotated[Path | None, option("The run's folder. Default: runs/demo.")] = None) -> None:
    """Train, evaluate and predict on handwritten digits, offline."""
    printing.demo(sightsmith.demo(out))


@app.command()
@with_data_flags
def data(
    context: typer.Context,
    data: Data,
    val: Annotated[str | None, option("Validation pictures. Default: val/, or a split.", metavar="DATA")] = None,
    seed: Annotated[int | None, option("For the split. Default: 0.")] = None,
    split_seed: Annotated[int | None, option("The same; it goes before --seed, as in train.")] = None,
    share: Annotated[str | None, share_option("Keep this share of the training pictures. Default: 1.")] = None,
    test: Annotated[bool | None, option("Count test/ (default).", "--test/--no-test")] = None,
    as_json: Json = False,
    strict: Strict = False,
    max_pixels: MaxPixels = None,
    workers: Workers = None,
    **reading: Any,
) -> None:
    """Show what train would use: the layout, the classes, the splits and what is left out."""
    from sightsmith.data.summary import summarise

    _show(summarise(**_flags(context)), as_json, printing.data)


@app.command(cls=TrainCommand)
@with_data_flags
def train(
    context: typer.Context,
    data: Data,
    out: Annotated[Path, option("The run's folder.", metavar="RUN")],
    val: Annotated[str | None, option("Validation pictures. Default: val/, or a split.", metavar="DATA")] = None,
    model: Annotated[str | None, option("auto (default), a name, timm:NAME or FILE.toml.")] = None,
    weights: Annotated[str | None, option("auto (default), none, a file, a run or hf:REPO.")] = None,
    recipe: Annotated[str | None, option("A recipe's name, or FILE.toml.")] = None,
    tune: Annotated[str | None, option("auto (default), head, or all to fine-tune everything.")] = None,
    teacher: Annotated[str | None, option("A run, or auto, for --model to learn from.", metavar="RUN|auto")] = None,
    unlabelled: Annotated[str | None, option("More pictures, for the teacher to label.", metavar="DIR")] = None,
    size: Size = None,
    epochs: Annotated[int | None, option("Passes over the data.")] = None,
    time: Annotated[str | None, option("A budget that the schedule fits, such as 90s or 10m.")] = None,
    batch_size: Annotated[int | None, option("Pictures in one pass of one process.")] = None,
    total_batch: Annotated[int | None, option("Pictures in one step, by accumulating gradients.")] = None,
    lr: Annotated[float | None, option("The peak learning rate.")] = None,
    patience: Annotated[int | None, option("Stop after this many epochs without a better score.")] = None,
    flip: Annotated[bool | None, option("Mirror training pictures. Turn off for text.", "--flip/--no-flip")] = None,
    fit: Annotated[str | None, option("crop, squash or pad, to reach the input's proportions.")] = None,
    balance: Annotated[bool, option("Weigh every class alike, however few its pictures.", "--balance")] = False,
    folds: Annotated[int | None, option("Cross-validate over this many folds as well.")] = None,
    refuse: Refuse = None,
    max_error: MaxError = None,
    seed: Annotated[int | None, option("For the split, the weights and the order. Default: 0.")] = None,
    split_seed: Annotated[int | None, option("Another seed for the split alone.")] = None,
    share: Annotated[str | None, share_option("Train on this share of the training pictures. Default: 1.")] = None,
    test: Annotated[bool | None, option("Score test/ at the end (default).", "--test/--no-test")] = None,
    resume: Annotated[bool, option("Continue the run in --out.", "--resume")] = False,
    overwrite: Annotated[bool, option("Replace the run in --out.", "--overwrite")] = False,
    checkpoint_every: Annotated[str | None, option("Time between checkpoints in an epoch. Default: 5m.")] = None,
    strict: Strict = False,
    max_pixels: MaxPixels = None,
    cache_mb: Annotated[int | None, option("Memory for decoded pictures. Default: 2048.")] = None,
    workers: Workers = None,
    device: Device = None,
    devices: Annotated[int | None, option("Processes to launch, one for each GPU.")] = None,
    shard: Annotated[bool, option("Divide the weights among the processes (FSDP2).", "--shard")] = False,
    precision: Precision = None,
    engine: Engine = None,
    compile: Annotated[bool, option("Use torch.compile.", "--compile")] = False,
    checkpoint_activations: Annotated[
        bool, option("Recompute activations to save memory.", "--checkpoint-activations")
    ] = False,
    tensorboard: Annotated[bool, option("Log to RUN/tensorboard.", "--tensorboard")] = False,
    **reading: Any,
) -> None:
    """Train a classifier."""
    started = monotonic()  # before torch loads: the user is waiting already
    try:
        # A switch that was left off is not named, so that --resume keeps the run's own value.
        named = {name: v for name, v in context.params.items() if v is not False or name in ("flip", "test")}
        sightsmith.train(**given(**named), started=started)
    except KeyboardInterrupt as stop:
        from sightsmith.training.run_dir import RunDir

        say(f"Stopped. {RunDir(out.expanduser()).how_to_continue(overwrite)}")
        raise typer.Exit(getattr(stop, "exit_code", 130)) from None
    printing.training_result(out.expanduser())


@app.command()
@with_data_flags
def evaluate(
    context: typer.Context,
    runs: Annotated[
        list[str], typer.Argument(help="A run or public model; several are an ensemble.", metavar="RUN...")
    ],
    data: Annotated[Path, option("Labelled pictures. Of splits, test/ is taken, or else val/.")],
    crops: Crops = 1,
    exclude: Annotated[Path | None, option("A file that lists pictures to leave out.", metavar="LIST")] = None,
    report: Report = None,
    predictions: Annotated[Path | None, option("Write each picture's answer.", metavar="FILE.csv")] = None,
    refuse: Refuse = None,
    as_json: Json = False,
    weights: LocalWeights = None,
    strict: Strict = False,
    max_pixels: MaxPixels = None,
    workers: Workers = None,
    device: Device = None,
    engine: Engine = None,
    precision: Precision = None,
    **reading: Any,
) -> None:
    """Score a model on labelled pictures."""
    model = _load(runs, context)
    decoding = given(strict=strict, max_pixels=max_pixels, workers=workers, **reading)
    metrics = sightsmith.evaluate(
        model, data, crops=crops, exclude=exclude, report=report, predictions=predictions, **decoding
    )
    if as_json:
        print(json.dumps(metrics))
    else:
        printing.metrics("Score" if len(runs) == 1 else f"Score of the ensemble of {len(runs)}", metrics)


@app.command()
@with_data_flags
def compare(
    context: typer.Context,
    runs: Annotated[list[str], typer.Argument(help="Runs or exported files.", metavar="RUN RUN...")],
    data: Annotated[Path | None, option("Labelled pictures. Default: those held out from every run.")] = None,
    as_json: Json = False,
    max_pixels: MaxPixels = None,
    workers: Workers = None,
    device: Device = None,
    engine: Engine = None,
    **reading: Any,
) -> None:
    """Score runs side by side, on pictures that trained none of them."""
    _show(sightsmith.compare(**_flags(context)), as_json, printing.comparison)


@app.command()
@with_data_flags
def calibrate(
    context: typer.Context,
    run: Annotated[str, typer.Argument(help="The run to change.", metavar="RUN")],
    max_error: MaxError = None,
    refuse: Refuse = None,
    data: Annotated[Path | None, option("New labelled pictures. Default: the run's held-out predictions.")] = None,
    as_json: Json = False,
    max_pixels: MaxPixels = None,
    workers: Workers = None,
    device: Device = None,
    engine: Engine = None,
    **reading: Any,
) -> None:
    """Set a run's error target, or calibrate it on other pictures."""
    _show(sightsmith.calibrate(**_flags(context)), as_json, printing.calibration)


@app.command()
def predict(
    context: typer.Context,
    words: Annotated[
        list[str],
        typer.Argument(help="Runs or public models, then files or folders.", metavar="RUN... INPUT..."),
    ],
    top: Annotated[int, option("Classes to list for each picture. Default: 5.")] = 5,
    output: Annotated[Format, option("Default: table.", "--format")] = Format.table,
    sort_into: Annotated[Path | None, option("Copy the pictures into a folder for each label.", metavar="DIR")] = None,
    refuse: Refuse = None,
    crops: Crops = 1,
    weights: LocalWeights = None,
    max_pixels: MaxPixels = None,
    workers: Workers = None,
    device: Device = None,
    engine: Engine = None,
    precision: Precision = None,
) -> None:
    """Label pictures."""
    from sightsmith.classifier.loading import names_model

    first_input = next((index for index in range(1, len(words)) if not names_model(words[index])), None)
    require(first_input, "Give the pictures after the run: sightsmith predict RUN photo.jpg")
    model = _load(words[:first_input], context)
    decoding = given(sort_into=sort_into, max_pixels=max_pixels, workers=workers)
    predictions = sightsmith.predict(model, words[first_input:], top=top, crops=crops, **decoding)
    _end_with(formats.predictions(predictions, output, min(top, len(model.classes)), model.thresholds is not None))


@app.command()
def explain(
    context: typer.Context,
    run: Annotated[str, typer.Argument(help="A run, exported file or public model.", metavar="RUN")],
    images: Annotated[list[Path], typer.Argument(help="Files or folders.", metavar="IMAGE...")],
    out: Annotated[Path, option("The folder to draw into. Default: heat-maps.", metavar="DIR")] = Path("heat-maps"),
    label: Annotated[str | None, option("The class to explain. Default: the likeliest.")] = None,
    weights: LocalWeights = None,
    max_pixels: MaxPixels = None,
    device: Device = None,
) -> None:
    """Draw where in each picture the evidence lies."""
    model = _load(run, context)
    _end_with(
        printing.explanations(sightsmith.explain(model, images, out, **given(label=label, max_pixels=max_pixels)))
    )


@app.command()
@with_data_flags
def audit(
    data: Data,
    model: Annotated[str | None, option("The network whose features judge the labels. Default: auto.")] = None,
    weights: Annotated[str | None, option("auto (default), a file, a run or hf:REPO; none skips labels.")] = None,
    size: Size = None,
    report: Report = None,
    write: Annotated[Path | None, option("Write a cleaned table for train.", metavar="FILE.csv")] = None,
    as_json: Json = False,
    max_pixels: MaxPixels = None,
    workers: Workers = None,
    device: Device = None,
    engine: Engine = None,
    **reading: Any,
) -> None:
    """Find unreadable files, copies, doubtful labels and oddities. Changes no picture."""
    judge = given(model=model, weights=weights, size=size, device=device, engine=engine)
    result = sightsmith.audit(
        data, **judge, **given(report=report, write=write, max_pixels=max_pixels, workers=workers, **reading)
    )
    _show(result, as_json, printing.audit)


@app.command()
@with_data_flags
def review(
    context: typer.Context,
    data: Annotated[Path, typer.Argument(help="Pictures with labels, without, or both.")],
    out: Annotated[Path, option("The table of labels. Give it again to continue.", metavar="FILE.csv")],
    unlabelled: Annotated[Path | None, option("More pictures to label.", metavar="DIR")] = None,
    model: Annotated[str | None, option("The network whose features make the suggestions. Default: auto.")] = None,
    weights: Annotated[str | None, option("auto (default), a file, a run or hf:REPO.")] = None,
    size: Size = None,
    port: Annotated[int | None, option("Default: 8001; 0 takes any that is free.")] = None,
    count: Annotated[int | None, option("Print the next N pictures to label, and stop.", "--list", metavar="N")] = None,
    max_pixels: MaxPixels = None,
    workers: Workers = None,
    device: Device = None,
    engine: Engine = None,
    **reading: Any,
) -> None:
    """Label pictures and check labels, on a local page."""
    for path in sightsmith.review(**given(**context.params | {"count": None}, list=count)) or ():
        print(path)


@app.command()
@with_data_flags
def export(
    run: Annotated[str, typer.Argument(help="A run or public model.", metavar="RUN")],
    out: Annotated[Path, option("The file to write.", metavar="FILE.onnx")],
    data: Annotated[Path | None, option("Labelled pictures to check it on. Default: the run's validation.")] = None,
    int8: Annotated[bool, option("Quantise, calibrating on --data.", "--int8")] = False,
    fixed_size: Annotated[bool, option("Leave resizing out, so that any engine runs it.", "--fixed-size")] = False,
    max_loss: Annotated[float | None, option("Points of accuracy that INT8 may cost. Default: 1.")] = None,
    refuse: Refuse = None,
    overwrite: Annotated[bool, option("Replace the file.", "--overwrite")] = False,
    as_json: Json = False,
    weights: LocalWeights = None,
    max_pixels: MaxPixels = None,
    **reading: Any,
) -> None:
    """Write one ONNX file that gives predict's answers."""
    model: Any = sightsmith.load(run, weights=weights, device="cpu", precision="fp32") if weights else run
    flags = given(data=data, max_loss=max_loss, refuse=refuse, max_pixels=max_pixels, **reading)
    result = sightsmith.export(model, out, int8=int8, fixed_size=fixed_size, overwrite=overwrite, **flags)
    _show(result, as_json, printing.exported)


@app.command()
def serve(
    context: typer.Context,
    run: Annotated[str, typer.Argument(help="A run, exported file or public model.", metavar="RUN")],
    host: Annotated[str | None, option("The address to listen on. Default: 127.0.0.1.")] = None,
    port: Annotated[int | None, option("Default: 8000; 0 takes any that is free.")] = None,
    max_mb: Annotated[float | None, option("Refuse larger uploads. Default: 25.")] = None,
    max_pixels: MaxPixels = None,
    queue: Annotated[int | None, option("Requests taken at one time. Default: 64.")] = None,
    log: Annotated[Path | None, option("Add a line for each prediction.", metavar="FILE.jsonl")] = None,
    refuse: Refuse = None,
    weights: LocalWeights = None,
    device: Device = None,
    engine: Engine = None,
    precision: Precision = None,
) -> None:
    """Answer POST /predict, with a page to try it on. Set SIGHTSMITH_TOKEN to ask for a bearer token."""
    model = _load(run, context)
    sightsmith.serve(model, **given(host=host, port=port, max_mb=max_mb, max_pixels=max_pixels, queue=queue, log=log))


@app.command()
@with_data_flags
def study(
    context: typer.Context,
    name: Annotated[str | None, typer.Argument(help="A study, or FILE.toml. Without one, they are listed.")] = None,
    data: Annotated[Path | None, option("Labelled pictures, in any form that train takes.")] = None,
    out: Annotated[Path | None, option("The study's folder. Give it again to continue.", metavar="DIR")] = None,
    seeds: Annotated[int | None, option("Runs of each row. Default: 3.")] = None,
    time: Annotated[str | None, option("The budget, which fixes the steps for all rows. Default: 1h.")] = None,
    epochs: Annotated[float | None, option("The length of a run, in place of --time.")] = None,
    scale: Annotated[str | None, option("small (default), or paper for the full-size networks.")] = None,
    size: Size = None,
    pretrain_data: Annotated[Path | None, option("The pictures to pretrain on, for rows that do.")] = None,
    jobs: Annotated[int | None, option("Runs at a time. Default: one for each GPU, or else one.")] = None,
    device: Device = None,
    precision: Precision = None,
    max_pixels: MaxPixels = None,
    **reading: Any,
) -> None:
    """Repeat one of the papers' experiments on your pictures."""
    if name is None:
        printing.studies(sightsmith.list_studies())
        return
    require(data and out, "A study needs pictures and a folder: sightsmith study NAME --data DATA --out DIR")
    try:
        printing.study(sightsmith.study(**given(**context.params)), Path(str(out)))
    except KeyboardInterrupt as stop:
        say("Stopped. The same command continues the study.")
        raise typer.Exit(getattr(stop, "exit_code", 130)) from None


@app.command()
def models(
    name: Annotated[str | None, typer.Argument(help="A name, timm:NAME or FILE.toml.")] = None,
    size: Size = None,
    as_json: Json = False,
) -> None:
    """List the networks, or show one stage by stage."""
    if as_json:
        print(json.dumps(sightsmith.describe_model(name, size) if name else sightsmith.list_models(size)))
    elif name:
        printing.model(sightsmith.describe_model(name, size))
    else:
        printing.catalogue(sightsmith.list_models(size))


@app.command()
@with_data_flags
def pack(
    data: Data,
    out: Annotated[Path | None, option("The shards' folder. Default: DATA-shards, beside DATA.")] = None,
    shard_mb: Annotated[float | None, option("The size of a shard. Default: 256.")] = None,
    strict: Strict = False,
    max_pixels: MaxPixels = None,
    **reading: Any,
) -> None:
    """Write pictures as WebDataset tar shards, for data too large to list."""
    printing.packed(
        sightsmith.pack(data, out, **given(shard_mb=shard_mb, strict=strict, max_pixels=max_pixels, **reading))
    )


def _flags(context: typer.Context) -> dict[str, Any]:
    return given(**context.params | {"as_json": None})


def _show(result: dict[str, Any], as_json: bool, printer: Callable[[dict[str, Any]], None]) -> None:
    if as_json:
        print(json.dumps(result))
    else:
        printer(result)


def _load(runs: str | list[str], context: typer.Context) -> Any:
    flags = {name: context.params.get(name) for name in ("weights", "refuse", "device", "engine", "precision")}
    return sightsmith.load(runs, **given(**flags))


def _end_with(failed: int) -> None:
    if failed:
        sys.stdout.flush()
        say(f"{failed} of the inputs could not be read.")
        raise typer.Exit(1)
