"""Flags that several commands share."""

import inspect
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer


def option(text: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, show_default=False)


class Format(StrEnum):
    table = "table"
    csv = "csv"
    jsonl = "jsonl"


Data = Annotated[Path, typer.Argument(help="A folder of classes, of splits or of shards; or a table.")]
Size = Annotated[str | None, option("The network's input: one side, or HEIGHTxWIDTH.", metavar="N|HxW")]
Device = Annotated[str | None, option("cpu, cuda or mps. Default: the best present.")]
Engine = Annotated[str | None, option("auto (default), eager, onnxruntime or openvino.")]
Precision = Annotated[str | None, option("auto (default), fp32, bf16 or fp16.")]
Workers = Annotated[int | None, option("Threads that decode pictures.")]
Strict = Annotated[bool, option("Stop at an unreadable file or unknown class.", "--strict")]
MaxPixels = Annotated[int | None, option("Refuse larger pictures. Default: 100,000,000.")]
Crops = Annotated[int, option("Views to average for each picture: 1 (default), 2, 12 or 144.")]
Refuse = Annotated[float | None, option("The share of ordinary pictures to call unknown. Default: 0.05.")]
Report = Annotated[Path | None, option("Write a page as well.", metavar="FILE.html")]
Json = Annotated[bool, option("Print JSON.", "--json")]
LocalWeights = Annotated[str | None, option("The checkpoint for a model given by name.", metavar="PATH|hf:REPO")]


def given(**values: Any) -> dict[str, Any]:
    """Drop the flags that were left out, so that the Python defaults apply."""
    return {name: value for name, value in values.items() if value is not None}


_COLUMNS = {
    "path_column": Annotated[str | None, option("In a table: the column of paths.")],
    "label_column": Annotated[str | None, option("In a table: the column of labels.")],
    "split_column": Annotated[str | None, option("In a table: the column of train, val and test.")],
    "group_column": Annotated[str | None, option("In a table: the column of groups, which no split parts.")],
    "label_separator": Annotated[str | None, option("In a table: what divides several labels, or none.")],
    "multi_label": Annotated[bool | None, option("In a table: rows of one path add up.", "--multi-label")],
}


def with_columns(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the flags for reading a table, as its `**columns`."""
    signature = inspect.signature(command)
    *own, _ = signature.parameters.values()
    keyword = inspect.Parameter.KEYWORD_ONLY
    added = [inspect.Parameter(name, keyword, default=None, annotation=kind) for name, kind in _COLUMNS.items()]
    command.__signature__ = signature.replace(parameters=own + added)  # type: ignore[attr-defined]
    return command
