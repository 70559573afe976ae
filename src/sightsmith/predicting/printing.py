"""Printing predictions as a table, as CSV or as JSON lines. The task says which columns there are."""

import csv
import json
import sys
from collections.abc import Iterable, Iterator

from sightsmith.model.calibration import Calibration
from sightsmith.model.prediction import Prediction
from sightsmith.support.console import print_table
from sightsmith.support.formatting import frame_name
from sightsmith.tasks.parts.telling import Telling, text_cell
from sightsmith.tasks.task import Task

_UNCALIBRATED = Calibration()


def print_predictions(
    predictions: Iterable[Prediction],
    output_format: str,
    top: int,
    task: Task,
    has_videos: bool = False,
    calibration: Calibration = _UNCALIBRATED,
) -> int:
    """Print predictions in the format "table", "csv" or "jsonl", and return the number of inputs that failed.

    If the model's calibration has a target, a last column has the reason why an answer needs review.
    """
    failures = 0

    def counted() -> Iterator[Prediction]:
        nonlocal failures
        for prediction in predictions:
            failures += prediction.error is not None
            yield prediction

    telling = task.telling
    reason_column = [] if calibration.review_limit is None else ["reason"]
    if output_format == "jsonl":
        for prediction in counted():
            print(json.dumps(prediction.to_json()))
    elif output_format == "csv":
        time_column = ["time"] if has_videos else []
        _print_csv(counted(), telling, [*telling.csv_columns(top), *time_column, *reason_column])
    else:
        header = ("path", *telling.table_header, *reason_column)
        rows = (_table_row(prediction, telling, calibration.novelty_limit)[: len(header)] for prediction in counted())
        print_table(header, rows, "<" + telling.table_alignment + "<" * len(reason_column))
    return failures


def _table_row(prediction: Prediction, telling: Telling, novelty_limit: float | None) -> tuple[object, ...]:
    """Return a prediction's row in the table, ending in its reason. An error stands in the task's last column."""
    if prediction.error is not None:
        dashes = ["-"] * (len(telling.table_header) - 1)
        return prediction.path, *dashes, f"error: {prediction.error}", ""
    cells = telling.table_cells(prediction.to_json(), novelty_limit)
    return frame_name(prediction.path, prediction.time), *cells, prediction.reason or ""


def _print_csv(predictions: Iterable[Prediction], telling: Telling, columns: list[str]) -> None:
    """Print each row as soon as it is ready."""
    writer = csv.DictWriter(sys.stdout, columns, extrasaction="ignore", lineterminator="\n")
    writer.writeheader()
    for prediction in predictions:
        cells = {"path": text_cell(prediction.path), "error": text_cell(prediction.error), "time": prediction.time}
        cells["reason"] = text_cell(prediction.reason)
        if prediction.error is None:
            writer.writerow(cells | telling.csv_cells(prediction.to_json()))
        else:
            writer.writerow(cells)
