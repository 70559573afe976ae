"""The commands and their flags."""

import json
import sys
from enum import StrEnum
from pathlib import Path
from time import monotonic
from typing import Annotated, Any

import typer

import sightsmith
from sightsmith.cli import printing
from sightsmith.console import say
from sightsmith.errors import require

app = typer.Typer(
    help="Turn a folder of labelled pictures into a classifier.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def option(text: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, show_default=False)


class Format(StrEnum):
    table = "table"
    csv = "csv"
    jsonl = "jsonl"


Data = Annotated[Path, typer.Argument(help="A folder of class folders, of train/, val/ and test/, or of shards.")]
Size = Annotated[str | None, option("The network's input: one side, or HEIGHTxWIDTH.", metavar="N|HxW")]
Device = Annotated[str | None, option("cpu, cuda or mps. Default: the best present.")]
Engine = Annotated[str | None, option("auto (default), eager, onnxruntime or openvino.")]
Precision = Annotated[str | None, option("auto (default), fp32, bf16 or fp16.")]
Workers = Annotated[int | None, option("Threads that decode pictures.")]
Strict = Annotated[bool, option("Stop at an unreadable file or unknown class.", "--strict")]
MaxPixels = Annotated[int | None, option("Refuse larger pictures. Default: 100,000,000.")]
Crops = Annotated[int, option("Views to average for each picture: 1 (default), 2, 12 or 144.")]
Json = Annotated[bool, option("Print JSON.", "--json")]
LocalWeights = Annotated[str | None, option("The checkpoint for a model given by name.", metavar="PATH|hf:REPO")]


def given(**values: Any) -> dict[str, Any]:
    """Flags that were left out take the Python defaults, which so stand in one place."""
    return {name: value for name, value in values.items() if value is not None}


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
def train(
    context: typer.Context,
    data: Data,
    out: Annotated[Path, option("The run's folder.", metavar="RUN")],
    val: Annotated[str | None, option("Validation pictures. Default: val/, or a split.", metavar="DATA")] = None,
    model: Annotated[str | None, option("auto (default), a name, timm:NAME or FILE.toml.")] = None,
    weights: Annotated[str | None, option("auto (default), none, a file, a run or hf:REPO.")] = None,
    recipe: Annotated[str | None, option("A recipe's name, or FILE.toml.")] = None,
    tune: Annotated[str | None, option("auto (default), head, or all to fine-tune everything.")] = None,
    size: Size = None,
    epochs: Annotated[int | None, option("Passes over the data.")] = None,
    time: Annotated[str | None, option("A budget that the schedule fits, such as 90s or 10m.")] = None,
    batch_size: Annotated[int | None, option("Pictures in one pass of one process.")] = None,
    total_batch: Annotated[int | None, option("Pictures in one step, by accumulating gradients.")] = None,
    lr: Annotated[float | None, option("The peak learning rate.")] = None,
    patience: Annotated[int | None, option("Stop after this many epochs without a better score.")] = None,
    flip: Annotated[bool | None, option("Mirror training pictures. Turn off for text.", "--flip/--no-flip")] = None,
    seed: Annotated[int | None, option("For the split, the weights and the order. Default: 0.")] = None,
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
) -> None:
    """Train a classifier."""
    started = monotonic()  # before torch loads: the user is waiting already
    try:
        switches_left_off = {name: None for name, value in context.params.items() if value is False and name != "flip"}
        sightsmith.train(**given(**context.params | switches_left_off), started=started)
    except KeyboardInterrupt as stop:
        usable = f"The best model so far is in {out}. " if (out / "model.json").exists() else ""
        say(f"Stopped. {usable}Add --resume to the same command to continue.")
        raise typer.Exit(getattr(stop, "exit_code", 130)) from None
    printing.training_result(out)


@app.command()
def evaluate(
    runs: Annotated[
        list[str], typer.Argument(help="A run or public model; several are an ensemble.", metavar="RUN...")
    ],
    data: Annotated[Path, option("Labelled pictures. Of splits, test/ is taken, or else val/.")],
    crops: Crops = 1,
    exclude: Annotated[Path | None, option("A file that lists pictures to leave out.", metavar="LIST")] = None,
    as_json: Json = False,
    weights: LocalWeights = None,
    strict: Strict = False,
    max_pixels: MaxPixels = None,
    workers: Workers = None,
    device: Device = None,
    engine: Engine = None,
    precision: Precision = None,
) -> None:
    """Score a model on labelled pictures."""
    model = sightsmith.load(runs, **given(weights=weights, device=device, engine=engine, precision=precision))
    reading = given(strict=strict, max_pixels=max_pixels, workers=workers)
    metrics = sightsmith.evaluate(model, data, crops=crops, exclude=exclude, **reading)
    if as_json:
        print(json.dumps(metrics))
    else:
        printing.metrics("Score", metrics)


@app.command()
def predict(
    words: Annotated[
        list[str],
        typer.Argument(help="Runs or public models, then files or folders.", metavar="RUN... INPUT..."),
    ],
    top: Annotated[int, option("Classes to list for each picture. Default: 5.")] = 5,
    output: Annotated[Format, option("Default: table.", "--format")] = Format.table,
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
    model = sightsmith.load(
        words[:first_input], **given(weights=weights, device=device, engine=engine, precision=precision)
    )
    reading = given(max_pixels=max_pixels, workers=workers)
    predictions = sightsmith.predict(model, words[first_input:], top=top, crops=crops, **reading)
    if failed := printing.predictions(predictions, output, min(top, len(model.classes))):
        sys.stdout.flush()
        say(f"{failed} of the inputs could not be read.")
        raise typer.Exit(1)


@app.command()
def export(
    run: Annotated[str, typer.Argument(help="A run or public model.", metavar="RUN")],
    out: Annotated[Path, option("The file to write.", metavar="FILE.onnx")],
    data: Annotated[Path | None, option("Labelled pictures to check it on. Default: the run's validation.")] = None,
    int8: Annotated[bool, option("Quantise, calibrating on --data.", "--int8")] = False,
    max_loss: Annotated[float | None, option("Points of accuracy that INT8 may cost. Default: 1.")] = None,
    overwrite: Annotated[bool, option("Replace the file.", "--overwrite")] = False,
    as_json: Json = False,
    weights: LocalWeights = None,
    max_pixels: MaxPixels = None,
) -> None:
    """Write one ONNX file that gives predict's answers."""
    model: Any = sightsmith.load(run, weights=weights, device="cpu", precision="fp32") if weights else run
    flags = given(data=data, max_loss=max_loss, max_pixels=max_pixels)
    result = sightsmith.export(model, out, int8=int8, overwrite=overwrite, **flags)
    if as_json:
        print(json.dumps(result))
    else:
        printing.exported(result)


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
def pack(
    data: Data,
    out: Annotated[Path | None, option("The shards' folder. Default: DATA-shards, beside DATA.")] = None,
    shard_mb: Annotated[float | None, option("The size of a shard. Default: 256.")] = None,
    strict: Strict = False,
    max_pixels: MaxPixels = None,
) -> None:
    """Write pictures as WebDataset tar shards, for data too large to list."""
    printing.packed(sightsmith.pack(data, out, **given(shard_mb=shard_mb, strict=strict, max_pixels=max_pixels)))
