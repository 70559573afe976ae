"""A model's answers on labelled pictures, as rows and as a CSV file."""

import csv
import io
from collections.abc import Iterable
from pathlib import Path
from typing import TypedDict

from sightsmith.errors import SightsmithError
from sightsmith.files import as_text, from_text, replacing

HELD_OUT_FILE = "held_out.csv"


class Row(TypedDict):
    path: str
    label: str  # several are sorted, and joined by semicolons
    predicted: str
    probability: float  # of the answer; of several labels, that of the least sure yes or no
    novelty: float | None
    group: str  # shared by pictures that are not independent


def rows_as_csv(rows: Iterable[Row]) -> bytes:
    writer = csv.DictWriter(text := io.StringIO(), list(Row.__annotations__))
    writer.writeheader()
    writer.writerows({key: as_text(v) if isinstance(v, str) else v for key, v in row.items()} for row in rows)
    return text.getvalue().encode(errors="backslashreplace")


def write_rows(file: Path, rows: Iterable[Row]) -> None:
    with replacing(file) as stream:
        stream.write(rows_as_csv(rows))


def parse_rows(content: bytes, source: object) -> list[Row]:
    try:
        return [
            Row(
                path=from_text(row["path"]),
                label=from_text(row["label"]),
                predicted=from_text(row["predicted"]),
                probability=float(row["probability"]),
                novelty=float(row["novelty"]) if row["novelty"] else None,
                group=from_text(row["group"]),
            )
            for row in csv.DictReader(io.StringIO(content.decode("utf-8-sig"), newline=""))
        ]
    except (KeyError, TypeError, ValueError, AttributeError, csv.Error):
        raise SightsmithError(
            f"{source} has been changed or damaged; restore it, or make it anew with `sightsmith calibrate --data`."
        ) from None
