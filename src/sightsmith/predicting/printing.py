"""Printing predictions as a table, as CSV or as JSON lines. The task says which columns there are."""

import csv
import json
import sys
from collections.abc import Iterable, Iterator, Sequence

from sightsmith.model.calibration import Calibration
from sightsmith.model.prediction import Prediction
from sightsmith.model.prediction_columns import BOX_COLUMNS
from sightsmith.support.console import print_table
from sightsmith.support.formatting import frame_name
from sightsmith.tasks.parts.telling import Telling, text_cell
from sightsmith.tasks.task import Task

_UNCALIBRATED = Calibration()
_GROUP_COLUMNS = ("group", "count")


def print_predictions(
    predictions: Iterable[Prediction],
    output_format: str,
    top: int,
    task: Task,
    has_videos: bool = False,
    calibration: Calibration = _UNCALIBRATED,
    has_boxes: bool = False,
    has_groups: bool = False,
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
    group_columns = _GROUP_COLUMNS if has_groups else ()
    if output_format == "jsonl":
        for prediction in counted():
            print(json.dumps(prediction.to_json()), flush=True)
    elif output_format == "csv":
        time_column = ["time"] if has_videos else []
        box_columns = BOX_COLUMNS if has_boxes else ()
        columns = [*group_columns, *telling.csv_columns(top), *time_column, *box_columns, *reason_column]
        _print_csv(counted(), telling, columns)
    else:
        last_columns = ["box", *reason_column] if has_boxes else reason_column
        rows = (
            (*_group_cells(prediction), *_table_row(prediction, telling, calibration.novelty_limit, last_columns))
            for prediction in counted()
        )
        alignment = "<>" * has_groups + "<" + telling.table_alignment + "<" * len(last_columns)
        print_table((*group_columns, "path", *telling.table_header, *last_columns), rows, alignment)
    return failures


def box_text(box: Sequence[int] | None) -> str:
    """Return a box for a table, in the form that `--region` takes."""
    return "-" if box is None else ",".join(map(str, box))


def _group_cells(prediction: Prediction) -> tuple[object, ...]:
    """Return the cells that begin a row of the table, which are none unless the prediction is of a group."""
    return () if prediction.group is None else (prediction.group, prediction.count or "-")


def _table_row(
    prediction: Prediction, telling: Telling, novelty_limit: float | None, last_columns: Sequence[str]
) -> tuple[object, ...]:
    """Return a prediction's row in the table, where `last_columns` follow the task's.

    An error stands in the column of the box, or else in the task's last.
    """
    if prediction.error is not None:
        dashes = ["-"] * (len(telling.table_header) - ("box" not in last_columns))
        no_reason = [""] if "reason" in last_columns else []
        return prediction.path or "-", *dashes, f"error: {prediction.error}", *no_reason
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
        cells |= {"group": text_cell(prediction.group), "count": prediction.count}
        cells |= zip(BOX_COLUMNS, prediction.box or (), strict=False)
        if prediction.error is None:
            writer.writerow(cells | telling.csv_cells(prediction.to_json()))
        else:
            writer.writerow(cells)
        sys.stdout.flush()
