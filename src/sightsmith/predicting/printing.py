"""Printing predictions as a table, as CSV or as JSON lines. The task says which columns there are."""

import csv
import json
import sys
from collections.abc import Iterable, Iterator, Sequence

from sightsmith.model.calibration import Calibration
from sightsmith.model.prediction import Prediction
from sightsmith.support.console import print_table
from sightsmith.support.formatting import frame_name
from sightsmith.tasks.parts.telling import Telling, text_cell
from sightsmith.tasks.task import Task

_UNCALIBRATED = Calibration()
_BOX_COLUMNS = ("box_left", "box_top", "box_right", "box_bottom")


def print_predictions(
    predictions: Iterable[Prediction],
    output_format: str,
    top: int,
    task: Task,
    has_videos: bool = False,
    calibration: Calibration = _UNCALIBRATED,
    has_boxes: bool = False,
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
        box_columns = _BOX_COLUMNS if has_boxes else ()
        _print_csv(counted(), telling, [*telling.csv_columns(top), *time_column, *box_columns, *reason_column])
    else:
        last_columns = ["box", *reason_column] if has_boxes else reason_column
        rows = (_table_row(prediction, telling, calibration.novelty_limit, last_columns) for prediction in counted())
        alignment = "<" + telling.table_alignment + "<" * len(last_columns)
        print_table(("path", *telling.table_header, *last_columns), rows, alignment)
    return failures


def box_text(box: Sequence[int] | None) -> str:
    """Return a box for a table, in the form that `--region` takes."""
    return "-" if box is None else ",".join(map(str, box))


def _table_row(
    prediction: Prediction, telling: Telling, novelty_limit: float | None, last_columns: Sequence[str]
) -> tuple[object, ...]:
    """Return a prediction's row in the table, where `last_columns` follow the task's.

    An error stands in the column of the box, or else in the task's last.
    """
    if prediction.error is not None:
        dashes = ["-"] * (len(telling.table_header) - ("box" not in last_columns))
        no_reason = [""] if "reason" in last_columns else []
        return prediction.path, *dashes, f"error: {prediction.error}", *no_reason
    cells = telling.table_cells(prediction.to_json(), novelty_limit)
    last_cells = {"box": box_text(prediction.box), "reason": prediction.reason or ""}
    return frame_name(prediction.path, prediction.time), *cells, *(last_cells[column] for column in last_columns)


def _print_csv(predictions: Iterable[Prediction], telling: Telling, columns: list[str]) -> None:
    """Print each row as soon as it is ready."""
    writer = csv.DictWriter(sys.stdout, columns, extrasaction="ignore", lineterminator="\n")
    writer.writeheader()
    for prediction in predictions:
        cells = {"path": text_cell(prediction.path), "error": text_cell(prediction.error), "time": prediction.time}
        cells["reason"] = text_cell(prediction.reason)
        cells |= zip(_BOX_COLUMNS, prediction.box or (), strict=False)
        if prediction.error is None:
            writer.writerow(cells | telling.csv_cells(prediction.to_json()))
        else:
            writer.writerow(cells)
