"""Predictions as a table, CSV or JSON lines."""

import csv
import json
import sys
from collections.abc import Iterable, Iterator

from sightsmith.model.prediction import Prediction
from sightsmith.support.console import frame_name, interval_texts, table
from sightsmith.support.files import as_text
from sightsmith.tasks.task import Task


def print_predictions(results: Iterable[Prediction], output: str, top: int, task: Task, timed: bool = False) -> int:
    """Returns how many inputs failed. With `timed`, a CSV file has a last column for the times of frames."""
    failed = 0

    def counted() -> Iterator[Prediction]:
        nonlocal failed
        for result in results:
            failed += result.error is not None
            yield result

    if output == "jsonl":
        for result in counted():
            print(json.dumps(result.to_json()))
    elif task.numbers:
        _values(counted(), output, timed)
    elif output == "csv":
        _csv(counted(), top, task.several, timed)
    else:
        table(("path", "label", "probability", "others"), map(_table_row, counted()), "<<><")
    return failed


def _values(results: Iterable[Prediction], output: str, timed: bool) -> None:
    if output == "csv":
        writer = csv.writer(sys.stdout, lineterminator="\n")
        writer.writerow(["path", "value", "low", "high", "unknown", "novelty", "error", *["time"] * timed])
        for r in results:
            writer.writerow(
                [
                    _inert(r.path),
                    r.value,
                    *(r.interval or ("", "")),
                    _word(r.unknown),
                    r.novelty,
                    _inert(r.error),
                    *[r.time] * timed,
                ]
            )
        return
    table(("path", "value", "90% interval"), map(_value_row, results), "<><")


def _value_row(result: Prediction) -> tuple[object, ...]:
    if result.value is None or result.interval is None:
        return result.path, "-", f"error: {result.error}"
    value, interval = interval_texts(result.value, result.interval)
    return _place(result), value, f"{interval} (unknown)" if result.unknown else interval


def _place(result: Prediction) -> str:
    return frame_name(result.path, result.time)


def _word(mark: bool | None) -> str:
    return "" if mark is None else str(mark).lower()


def _table_row(result: Prediction) -> tuple[object, ...]:
    if result.error is not None:
        return result.path, "-", "-", f"error: {result.error}"
    others = ", ".join(f"{guess.label} {guess.probability:.1%}" for guess in result.top[1:])
    label = str(result.label) if result.labels is None else "; ".join(result.labels) or "(none)"
    return (
        _place(result),
        label + (" (unknown)" if result.unknown else " (review)" if result.needs_review else ""),
        f"{result.probability:.1%}",
        others,
    )


def _csv(results: Iterable[Prediction], top: int, several: bool, timed: bool) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    ranks = [f"{key}_{rank}" for rank in range(2, top + 1) for key in ("label", "probability")]
    writer.writerow(
        [
            "path",
            "label",
            "probability",
            *ranks,
            *["labels"] * several,
            "unknown",
            "novelty",
            "error",
            "needs_review",
            *["time"] * timed,
        ]
    )
    for result in results:
        guesses = [cell for guess in result.top for cell in (_inert(guess.label), f"{guess.probability:.6f}")]
        labels = [";".join(map(_inert, result.labels or []))] * several
        strange = ("", "") if result.novelty is None else (_word(result.unknown), f"{result.novelty:.4f}")
        review = _word(result.needs_review)
        writer.writerow(
            [
                _inert(result.path),
                *(guesses or [""] * 2 * top),
                *labels,
                *strange,
                _inert(result.error),
                review,
                *[result.time] * timed,
            ]
        )


def _inert(text: str | None) -> str:
    return as_text((text or "").replace("\r", "\\r"))
