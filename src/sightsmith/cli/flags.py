"""Flags that several commands share."""

import inspect
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer


def option(text: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, show_default=False)


def share_option(text: str) -> Any:
    """A flag that takes 0.05 or 5%."""

    def parsed(flag: typer.CallbackParam, value: str | None) -> float | None:
        from sightsmith.schema import parse_share

        return None if value is None else parse_share(value, flag.opts[0])

    return typer.Option(help=text, metavar="SHARE", show_default=False, callback=parsed)


class Format(StrEnum):
    table = "table"
    csv = "csv"
    jsonl = "jsonl"


Data = Annotated[Path, typer.Argument(help="A folder, a table, a zip archive, shards or Parquet files.")]
Size = Annotated[str | None, option("The network's input: one side, or HEIGHTxWIDTH.", metavar="N|HxW")]
Device = Annotated[str | None, option("cpu, cuda or mps. Default: the best present.")]
Engine = Annotated[str | None, option("auto (default), eager, onnxruntime or openvino.")]
Precision = Annotated[str | None, option("auto (default), fp32, bf16 or fp16.")]
Workers = Annotated[int | None, option("Threads or processes that decode pictures.")]
Strict = Annotated[bool, option("Stop at an unreadable file or unknown class.", "--strict")]
MaxPixels = Annotated[int | None, option("Refuse larger pictures. Default: 100,000,000.")]
Crops = Annotated[int, option("Views to average for each picture: 1 (default), 2, 12 or 144.")]
Refuse = Annotated[str | None, share_option("The share of ordinary pictures to call unknown. Default: 5%.")]
MaxError = Annotated[
    str | None, option("Mark answers for review, so that the errors among the rest stay under this.", metavar="SHARE")
]
Report = Annotated[Path | None, option("Write a page as well.", metavar="FILE.html")]
Json = Annotated[bool, option("Print JSON.", "--json")]
LocalWeights = Annotated[str | None, option("The checkpoint for a model given by name.", metavar="PATH|hf:REPO")]


def given(**values: Any) -> dict[str, Any]:
    """Drop the flags that were left out, so that the Python defaults apply."""
    return {name: value for name, value in values.items() if value is not None}


DATA_FLAGS = {
    "label_from": Annotated[str | None, option("Take the label from a path: the first group.", metavar="REGEX")],
    "group_from": Annotated[str | None, option("The same for the group, which no split parts.", metavar="REGEX")],
    "ignore": Annotated[list[str] | None, option("Leave out these files or folders. Repeatable.", metavar="GLOB")],
    "pictures": Annotated[str | None, option("The folder that holds a table's pictures.", metavar="DIR")],
    "path_column": Annotated[str | None, option("In a table: the column of paths, by header or number.")],
    "label_column": Annotated[str | None, option("In a table: the column of labels.")],
    "split_column": Annotated[str | None, option("In a table: the column of train, val and test, or none.")],
    "group_column": Annotated[str | None, option("In a table: the column of groups, which no split parts.")],
    "label_separator": Annotated[str | None, option("In a table: what divides several labels, or none.")],
    "multi_label": Annotated[bool | None, option("In a table: rows of one path add up.", "--multi-label")],
}


def with_data_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command the flags for reading DATA, as its `**reading`."""
    signature = inspect.signature(command)
    *own, _ = signature.parameters.values()
    keyword = inspect.Parameter.KEYWORD_ONLY
    added = [inspect.Parameter(name, keyword, default=None, annotation=kind) for name, kind in DATA_FLAGS.items()]
    command.__signature__ = signature.replace(parameters=own + added)  # type: ignore[attr-defined]
    return command
