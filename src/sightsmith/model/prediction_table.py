"""The table of a model's predictions for labelled pictures.

Calibration, every score, the limits for review, comparisons and the report are all computed from such a table. A run
keeps two of them, as held_out.csv and test_predictions.csv.
"""

import csv
import io
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from sightsmith.datasets.examples import Example, group_of, path_of
from sightsmith.datasets.labels import LabelEncoder
from sightsmith.model.decision import mark_answers
from sightsmith.support.errors import SightsmithError
from sightsmith.support.files import escape_formula, unescape_formula
from sightsmith.tasks.operators import in_numpy

HELD_OUT_FILE = "held_out.csv"
_CSV_COLUMNS = ("path", "label", "predicted", "probability", "novelty", "group")


@dataclass(frozen=True, eq=False)
class PredictionTable:
    """A row for each picture. Every field but the encoder is a column, which is an array, or None if it is absent.

    It is indexed like an array: `table[:100]` and `table[mask]` are tables of those rows.
    """

    encoder: LabelEncoder

    # These are the columns of the CSV file. Several labels in one cell are sorted, and joined by semicolons.
    paths: np.ndarray
    true: np.ndarray
    predicted: np.ndarray
    confidences: np.ndarray | None  # Of several labels, the confidence is that of the least sure yes or no.
    novelties: np.ndarray | None
    groups: np.ndarray  # Pictures that are not independent share a group.

    # A run stores the outputs, such as each class's probability, beside the CSV file, unless they are too many.
    outputs: np.ndarray | None = None

    # Only a table that has just been predicted has these.
    examples: np.ndarray | None = None
    logits: np.ndarray | None = None  # A table that is still to be calibrated has these in place of the outputs.
    head_weights: np.ndarray | None = None  # The weight of the last layer that gave each row, for its heat map.

    @classmethod
    def from_outputs(
        cls,
        encoder: LabelEncoder,
        examples: Iterable[Example],
        outputs: np.ndarray,
        novelties: np.ndarray | None,
        thresholds: np.ndarray | None,
    ) -> "PredictionTable":
        """Return the table of the answers that a model with these outputs and thresholds gives."""
        examples = list(examples)
        task = encoder.task
        confidences = task.deciding.decide(in_numpy, outputs, thresholds)["confidence"]
        return cls(
            encoder,
            paths=_object_column(map(path_of, examples)),
            true=_object_column(task.scoring.label_cells(encoder.encode(examples), encoder.classes)),
            predicted=_object_column(task.scoring.answer_cells(outputs, thresholds, encoder.classes)),
            confidences=None if confidences is None else confidences.astype(float),
            novelties=None if novelties is None else novelties.astype(float),
            groups=_object_column(map(group_of, examples)),
            outputs=outputs,
            examples=_object_column(examples),
        )

    @classmethod
    def from_logits(
        cls,
        encoder: LabelEncoder,
        examples: Iterable[Example],
        logits: np.ndarray,
        distances: np.ndarray,
        head_weight: np.ndarray | None = None,
    ) -> "PredictionTable":
        """Return the table of a model that is not calibrated yet, whose novelty is its plain distance."""
        deciding = encoder.task.deciding
        thresholds = deciding.thresholds(None, len(encoder.classes))
        table = cls.from_outputs(encoder, examples, deciding.outputs(logits), distances, thresholds)
        return replace(table, outputs=None, logits=logits, head_weights=_object_column([head_weight] * len(table)))

    @classmethod
    def from_rows(cls, encoder: LabelEncoder, rows: Sequence[dict[str, Any]]) -> "PredictionTable":
        """Return the table with these rows, which are in the form that `rows` gives."""
        return cls(
            encoder,
            paths=_object_column(row["path"] for row in rows),
            true=_object_column(row["label"] for row in rows),
            predicted=_object_column(row["predicted"] for row in rows),
            confidences=_number_column([row["probability"] for row in rows]),
            novelties=_number_column([row["novelty"] for row in rows]),
            groups=_object_column(row["group"] for row in rows),
        )

    @classmethod
    def from_csv(cls, encoder: LabelEncoder, content: bytes, source: object) -> "PredictionTable":
        """Parse a table that `to_csv` wrote. `source` names the file in an error message."""
        try:
            text = io.StringIO(content.decode("utf-8-sig"), newline="")
            rows = [_parse_row(row) for row in csv.DictReader(text)]
        except (KeyError, TypeError, ValueError, AttributeError, csv.Error):
            raise SightsmithError(
                f"{source} has been changed or damaged; restore it, or make it anew with `sightsmith calibrate --data`."
            ) from None
        return cls.from_rows(encoder, rows)

    @classmethod
    def empty(cls, encoder: LabelEncoder) -> "PredictionTable":
        return cls.from_rows(encoder, [])

    @classmethod
    def concatenate(cls, tables: Sequence["PredictionTable"]) -> "PredictionTable":
        """Return the rows of several tables as one. A column is kept only if every table has it."""
        columns: dict[str, Any] = {}
        for name in _COLUMN_NAMES:
            parts = [getattr(table, name) for table in tables]
            is_complete = all(part is not None for part in parts)
            columns[name] = np.concatenate(parts) if is_complete else None
        return cls(tables[0].encoder, **columns)

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, rows: slice | np.ndarray | list[int]) -> "PredictionTable":
        columns = {name: getattr(self, name) for name in _COLUMN_NAMES}
        return replace(self, **{name: column[rows] for name, column in columns.items() if column is not None})

    def rows(self) -> list[dict[str, Any]]:
        """Return the rows of the CSV file, each as a dictionary by the file's header."""
        columns = self.paths, self.true, self.predicted, self.confidences, self.novelties, self.groups
        cells = [[None] * len(self) if column is None else column.tolist() for column in columns]
        return [dict(zip(_CSV_COLUMNS, row, strict=True)) for row in zip(*cells, strict=True)]

    def to_csv(self) -> bytes:
        """Return the content of the CSV file, in which no text can be taken for a spreadsheet's formula."""
        text = io.StringIO()
        writer = csv.writer(text)
        writer.writerow(_CSV_COLUMNS)
        for row in self.rows():
            writer.writerow(escape_formula(cell) if isinstance(cell, str) else cell for cell in row.values())
        return text.getvalue().encode(errors="backslashreplace")

    @property
    def is_wrong(self) -> np.ndarray:
        """Whether each answer differs from its label."""
        return self.true != self.predicted

    @property
    def picture_scores(self) -> np.ndarray:
        """The number for each picture whose mean is the task's compared metric, such as whether it is right."""
        return self.encoder.task.scoring.picture_scores(self.true, self.predicted)

    @cached_property
    def labels(self) -> np.ndarray:
        """The right answers, encoded. A table that was read from a file gives them only if they are classes."""
        if self.examples is not None:
            return self.encoder.encode(list(self.examples))
        class_numbers = [self.class_numbers(cell) for cell in self.true]
        return self.encoder.task.reading.encode(class_numbers, len(self.encoder.classes))

    @cached_property
    def group_numbers(self) -> np.ndarray:
        """A number for each picture's group."""
        numbers: dict[str, int] = {}
        return np.array([numbers.setdefault(group, len(numbers)) for group in self.groups], int)

    @cached_property
    def is_of_new_class(self) -> np.ndarray:
        """Whether each picture is labelled, but with no class that the model has."""
        new_labels = {cell for cell in set(self.true) if cell and not self.class_numbers(cell)}
        return np.array([cell in new_labels for cell in self.true], bool)

    def is_unknown(self, novelty_limit: float | None) -> np.ndarray:
        """Tell for each picture whether its novelty is above the limit."""
        marks = mark_answers(in_numpy, None, self.novelties, novelty_limit, review_limit=None)
        return marks.get("unknown", np.zeros(len(self), bool))

    def unknown_share(self, novelty_limit: float | None) -> float | None:
        """Return the share of the pictures that are unknown, or None for a model that calls none unknown."""
        return None if novelty_limit is None else float(self.is_unknown(novelty_limit).mean())

    def class_numbers(self, cell: str) -> list[int]:
        """Return the numbers of the classes that a cell of `true` or `predicted` names."""
        numbers = self.encoder.class_numbers
        if cell in numbers:  # A class's own name may hold a semicolon.
            return [numbers[cell]]
        return [numbers[name] for name in cell.split(";") if name in numbers]

    def rows_of_class(self, class_number: int) -> np.ndarray:
        """Return the row numbers of the pictures that are labelled with a class."""
        return np.array(self._rows_by_true_class[class_number], int)

    def is_predicted_as(self, class_number: int) -> np.ndarray:
        """Tell for each picture whether the model gave it a class."""
        mask = np.zeros(len(self), bool)
        mask[self._rows_by_predicted_class[class_number]] = True
        return mask

    @cached_property
    def _rows_by_true_class(self) -> dict[int, list[int]]:
        return self._rows_by_class(self.true)

    @cached_property
    def _rows_by_predicted_class(self) -> dict[int, list[int]]:
        return self._rows_by_class(self.predicted)

    def _rows_by_class(self, cells: np.ndarray) -> dict[int, list[int]]:
        """Return for each class the rows whose cell names it."""
        rows = defaultdict(list)
        for row, cell in enumerate(cells):
            for class_number in self.class_numbers(cell):
                rows[class_number].append(row)
        return rows


_COLUMN_NAMES = [field.name for field in fields(PredictionTable) if field.name != "encoder"]


def _object_column(values: Iterable[object]) -> np.ndarray:
    return np.fromiter(values, object)


def _number_column(values: Sequence[float | None]) -> np.ndarray | None:
    """Return the values as an array, or None if there is no value at all."""
    if all(value is None for value in values):
        return None
    return np.array(values, float)


def _parse_row(cells: dict[str, str]) -> dict[str, Any]:
    """Return the values in one row of the CSV file."""
    row: dict[str, Any] = {name: unescape_formula(cells[name]) for name in ("path", "label", "predicted", "group")}
    for name in ("probability", "novelty"):
        row[name] = float(cells[name]) if cells[name] else None
    return row
