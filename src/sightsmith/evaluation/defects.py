"""The report's section on where the defects are: those that slip through, and some that are caught."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from sightsmith.datasets.examples import Example, path_of
from sightsmith.evaluation.gallery import Case
from sightsmith.evaluation.report_pictures import HeatPicture, ReportPictures
from sightsmith.evaluation.review_figures import defects_outcome
from sightsmith.evaluation.trade_off import likeliest_first
from sightsmith.model.prediction_table import PredictionTable
from sightsmith.model.predictor import Predictor
from sightsmith.support.errors import UnreadablePicture
from sightsmith.support.sampling import evenly_spaced_indices
from sightsmith.tasks.line import Line
from sightsmith.tasks.parts.pools import Pool
from sightsmith.tasks.parts.scoring import ClassClaim
from sightsmith.tasks.parts.telling import ShownAnswer

SLIPPED_PICTURES = 12
SLIPPED_NAMES = 1000  # The defects that slip through beyond those pictures are listed by name.
CAUGHT_PICTURES = 6


class DefectsSection(NamedTuple):
    """The defects that the report shows."""

    line: Line
    slipped: list[HeatPicture]
    other_slipped: list[str]
    caught: list[HeatPicture]


def defects_section(
    model: Predictor, line: Line, table: PredictionTable, pictures: ReportPictures, cases: Iterable[Case] = ()
) -> DefectsSection:
    """Return the worst of the defects that slip through, and caught ones from the clearest to the narrowest.

    A table does not keep the content of pictures from shards, so those are taken from the gallery's `cases`.
    """
    pool = Pool(line.defect_names, tuple(map(model.classes.index, line.defect_classes)))
    is_marked = np.zeros(len(table), bool) if line.ignores_review else None
    outcome = defects_outcome(model, table, pool, is_marked)
    order = likeliest_first(table, pool)
    rows = _DefectRows(model, line, table, pictures, cases)

    worst_first = order[outcome.slips_through[order]][::-1].tolist()
    slipped = rows.draw([row for row in worst_first if rows.has_picture(row)][: pictures.affordable(SLIPPED_PICTURES)])
    others = [row for row in worst_first if row not in slipped][:SLIPPED_NAMES]

    clearest_first = [row for row in order[outcome.is_caught[order]].tolist() if rows.has_picture(row)]
    ranks = evenly_spaced_indices(len(clearest_first), pictures.affordable(CAUGHT_PICTURES))
    caught = rows.draw([clearest_first[rank] for rank in ranks], are_stopped=True)

    other_names = [pictures.name(rows.example(row)) for row in others]
    return DefectsSection(line, list(slipped.values()), other_names, list(caught.values()))


class _DefectRows:
    """Draws the defects in a table, each with the evidence for its own defect whatever the model has said."""

    def __init__(
        self, model: Predictor, line: Line, table: PredictionTable, pictures: ReportPictures, cases: Iterable[Case]
    ) -> None:
        self.model = model
        self.line = line
        self.table = table
        self.pictures = pictures
        self.kept = {path_of(case.example): case.example for case in cases}

    def example(self, row: int) -> Example:
        """Return a row's example. A table that was read from a file has only its path."""
        path = self.table.paths[row]
        if self.table.examples is None:
            return Example(path, "", path)
        return self.kept.get(path) or self.table.examples[row]

    def has_picture(self, row: int) -> bool:
        return self.example(row).source != b""

    def draw(self, rows: list[int], are_stopped: bool = False) -> dict[int, HeatPicture]:
        """Return the picture of each of these rows that can still be read."""
        drawn = {}
        for row in rows:
            try:
                drawn[row] = self._draw(row, are_stopped)
            except UnreadablePicture:
                continue
        return drawn

    def _draw(self, row: int, is_stopped: bool) -> HeatPicture:
        """Return one row's picture, with a caption that says what became of it."""
        table = self.table
        assert table.confidences is not None
        true = self._labels(table.true[row])
        defect = next(label for label in true if label in self.line.defect_classes)
        claim = ClassClaim(float(table.confidences[row]), self.model.classes.index(defect))
        novelty = None if table.novelties is None else float(table.novelties[row])
        answer = ShownAnswer(claim, true, table.predicted[row], novelty, self.model.calibration.novelty_limit)

        caption = self.model.task.telling.defect_caption(answer, defect)
        if is_stopped and set(self._labels(table.predicted[row])).isdisjoint(self.line.defect_classes):
            caption = caption._replace(end=f"{caption.end}; went to a person")
        head_weight = None if table.head_weights is None else table.head_weights[row]
        return self.pictures.with_heat(self.example(row), defect, caption, head_weight)

    def _labels(self, cell: str) -> list[str]:
        return [self.model.classes[number] for number in self.table.class_numbers(cell)]
