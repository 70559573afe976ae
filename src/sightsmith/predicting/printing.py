"""Printing predictions as a table, as CSV or as JSON lines. The task says which columns there are."""

import csv
import json
import sys
from collections.abc import Iterable, Iterator

from sightsmith.model.prediction import Prediction
from sightsmith.support.console import print_table
from sightsmith.support.formatting import frame_name
from sightsmith.tasks.parts.telling import Telling, text_cell
from sightsmith.tasks.task import Task


def print_predictions(
    predictions: Iterable[Prediction],
    output_format: str,
    top: int,
    task: Task,
    has_videos: bool = False,
    novelty_limit: float | None = None,
) -> int:
    """Print predictions in the format "table", "csv" or "jsonl", and return the number of inputs that failed."""
    failures = 0

    def counted() -> Iterator[Prediction]:
        nonlocal failures
        for prediction in predictions:
            failures += prediction.error is not None
            yield prediction

    telling = task.telling
    if output_format == "jsonl":
        for prediction in counted():
            print(json.dumps(prediction.to_json()))
    elif output_format == "csv":
        _print_csv(counted(), telling, top, has_videos)
    else:
        rows = (_table_row(prediction, telling, novelty_limit) for prediction in counted())
        print_table(("path", *telling.table_header), rows, "<" + telling.table_alignment)
    return failures


def _table_row(prediction: Prediction, telling: Telling, novelty_limit: float | None) -> tuple[object, ...]:
    """Return a prediction's row in the table. An error stands in the last column."""
    if prediction.error is not None:
        dashes = ["-"] * (len(telling.table_header) - 1)
        return prediction.path, *dashes, f"error: {prediction.error}"
    return frame_name(prediction.path, prediction.time), *telling.table_cells(prediction.to_json(), novelty_limit)


def _print_csv(predictions: Iterable[Prediction], telling: Telling, top: int, has_videos: bool) -> None:
    """Print each row as soon as it is ready. With videos, a last column has the time of each frame."""
    columns = telling.csv_columns(top)
    if has_videos:
        columns.append("time")
    writer = csv.DictWriter(sys.stdout, columns, extrasaction="ignore", lineterminator="\n")
    writer.writeheader()
    for prediction in predictions:
        cells = {"path": text_cell(prediction.path), "error": text_cell(prediction.error), "time": prediction.time}
        if prediction.error is None:
            writer.writerow(cells | telling.csv_cells(prediction.to_json()))
        else:
            writer.writerow(cells)
