"""Predictions as a table, CSV or JSON lines."""

import csv
import json
import sys
from collections.abc import Iterable, Iterator

from sightsmith.model.prediction import Prediction
from sightsmith.support.console import table
from sightsmith.support.files import as_text


def print_predictions(results: Iterable[Prediction], output: str, top: int, several: bool = False) -> int:
    """Returns how many inputs failed."""
    failed = 0

    def counted() -> Iterator[Prediction]:
        nonlocal failed
        for result in results:
            failed += result.error is not None
            yield result

    if output == "jsonl":
        for result in counted():
            print(json.dumps(result.to_json()))
    elif output == "csv":
        _csv(counted(), top, several)
    else:
        table(("path", "label", "probability", "others"), map(_table_row, counted()), "<<><")
    return failed


def _table_row(result: Prediction) -> tuple[object, ...]:
    if result.error is not None:
        return result.path, "-", "-", f"error: {result.error}"
    others = ", ".join(f"{guess.label} {guess.probability:.1%}" for guess in result.top[1:])
    label = str(result.label) if result.labels is None else "; ".join(result.labels) or "(none)"
    return (
        result.path,
        label + (" (unknown)" if result.unknown else " (review)" if result.needs_review else ""),
        f"{result.probability:.1%}",
        others,
    )


def _csv(results: Iterable[Prediction], top: int, several: bool) -> None:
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
        ]
    )
    for result in results:
        guesses = [cell for guess in result.top for cell in (_inert(guess.label), f"{guess.probability:.6f}")]
        labels = [";".join(map(_inert, result.labels or []))] * several
        strange = ("", "") if result.novelty is None else (str(result.unknown).lower(), f"{result.novelty:.4f}")
        review = "" if result.needs_review is None else str(result.needs_review).lower()
        writer.writerow(
            [_inert(result.path), *(guesses or [""] * 2 * top), *labels, *strange, _inert(result.error), review]
        )


def _inert(text: str | None) -> str:
    return as_text((text or "").replace("\r", "\\r"))
