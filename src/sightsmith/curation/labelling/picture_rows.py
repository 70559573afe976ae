"""The review table arranged by picture: the decision that each picture's rows record, and how a new one is written.

A picture is known here by its canonical path, which is the path that review itself would write in the table. The
user's rows may spell that path in another way, and one picture may have several rows.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, cast

from sightsmith.curation.labelling.editable_table import EditableTable, not_a_label_table
from sightsmith.curation.labelling.journal import DecisionCells
from sightsmith.curation.labelling.listing import Listing, ReviewItem, id_of
from sightsmith.datasets.examples import Example
from sightsmith.datasets.sources.folders.tree import Tree
from sightsmith.datasets.sources.names import PICTURE_EXTENSIONS, extension, may_be_picture, nfc
from sightsmith.datasets.sources.tables.cells import SPREADSHEET_ERRORS, LabelCodec
from sightsmith.datasets.sources.tables.folder_columns import join_folder_columns
from sightsmith.datasets.sources.tables.locating import BaseFolder, NearbyPictures, PictureLocator
from sightsmith.datasets.sources.tables.reading import find_absent_labels
from sightsmith.datasets.sources.tables.source_column import REVIEW_SOURCES
from sightsmith.datasets.sources.tables.table import LEFT_OUT, LabelSource
from sightsmith.images.video import is_video
from sightsmith.support.errors import SightsmithError, require, short_list
from sightsmith.support.files import escape_formula

# The sources that a decision can have without a label. Where no row can hold one, the file of notes does.
SOURCES_WITHOUT_LABEL = ("checked", LEFT_OUT)
_SOURCES_WITH_LABEL = ("data", "person", "confirmed", "checked")

_MAX_LABEL_LENGTH = 200
_CONTROL_OR_SURROGATE = re.compile(r"[\x00-\x1f\x7f\ud800-\udfff]")
_TOLERATED_MULTI_LABEL_ROWS = 3  # or a tenth of the rows, if that is more; these are taken for slips of the hand


class LabelDecision(NamedTuple):
    """A picture's label and where that is from. Both are empty for a picture that is still undecided."""

    label: str = ""
    source: LabelSource = ""

    def check(self) -> None:
        """Refuse a label that a table could not give back, and a source that does not go with the label."""
        is_tidy = self.label == nfc(self.label).strip() and not _CONTROL_OR_SURROGATE.search(self.label)
        require(
            is_tidy and len(self.label) <= _MAX_LABEL_LENGTH,
            f"A class's name is one line of up to {_MAX_LABEL_LENGTH} characters, without spaces at its ends.",
        )
        allowed_sources = _SOURCES_WITH_LABEL if self.label else ("", *SOURCES_WITHOUT_LABEL)
        require(self.source in allowed_sources, "That label does not go with that source; reload the page.")


# A change of a picture's decision: the one before, and the one after.
DecisionPair = tuple[LabelDecision, LabelDecision]


class PictureRows:
    """One reading of the review table, with its rows grouped by picture. Every `path` argument is a canonical path."""

    def __init__(
        self, table: EditableTable, listing: Listing, located: dict[str, tuple[str, ReviewItem | None]]
    ) -> None:
        """`located` caches the canonical path and the picture of each path cell, from one reading to the next."""
        self.table = table
        self.items = {item.path: item for item in listing.items.values()}  # the pictures whose files exist, by path
        self.row_numbers: dict[str, list[int]] = {}  # the numbers of each path's rows, even if its file is missing
        self._problem_by_row: dict[int, str] = {}
        label_cells = (table.cell(number, "label") for number in table.rows)
        self._codec = LabelCodec(label_cells, listing.table_options.label_separator)

        self._locator = PictureLocator(BaseFolder(NearbyPictures(lambda: Tree(listing.base)), listing.base))
        for number in table.rows:
            path = table.raw_cell(number, "path")
            if not path:
                continue
            if path not in self.items:
                if path not in located:
                    located[path] = _locate_picture(path, self._locator, listing)
                path, item = located[path]
                if item:
                    self.items.setdefault(path, item)
            self.row_numbers.setdefault(path, []).append(number)

    def check(self) -> None:
        """Refuse a table that is about something other than pictures, or that gives them several labels each."""
        table = self.table
        names_a_picture = any(
            path in self.items or extension(path) in PICTURE_EXTENSIONS or is_video(path) for path in self.row_numbers
        )
        if table.rows and not names_a_picture:
            raise not_a_label_table(table.file, "names no picture")
        self._refuse_other_deciding_columns()

        multi_label_rows = sum(len(self._row_labels(number)) > 1 for number in table.rows)
        require(
            multi_label_rows <= max(_TOLERATED_MULTI_LABEL_ROWS, len(table.rows) // 10),
            f"{table.file} has several labels to a picture; review takes only one, so use `sightsmith audit`.",
        )

    def _refuse_other_deciding_columns(self) -> None:
        """Refuse a table in which a picture or its label depends on a further column, which review would not edit."""
        table = self.table
        if table.width <= len(table.columns):
            return
        headers = [table.column_name(index) for index in join_folder_columns(table, self._locator).folder_columns]
        headers += find_absent_labels(table).values()
        if headers:
            raise SightsmithError(
                f"The rows of {table.file} depend on its column '{headers[0]}', so review cannot edit it in place; "
                "give it as DATA, and name a new table with --out."
            )

    def decision_cells(self, path: str) -> DecisionCells:
        """Return the label cell and the source cell of each of a picture's rows, as they are written."""
        raw_cell = self.table.raw_cell
        return tuple(
            (raw_cell(number, "label"), raw_cell(number, "source")) for number in self.row_numbers.get(path, ())
        )

    def decision(self, path: str, note: str = "") -> LabelDecision:
        """Return the label and the source in a picture's rows. Rows that give different labels give none.

        `note` is the source that was saved in the file of notes. It is used if the picture has no row, or if the user
        has typed something else into each of its source cells.
        """
        cells = self.decision_cells(path)
        labels = {label for label_cell, _ in cells for label in self._codec.read(label_cell)}
        source = cast(LabelSource, next((source for _, source in cells if source in REVIEW_SOURCES), note))
        if len(labels) == 1:
            return LabelDecision(labels.pop(), source if source in _SOURCES_WITH_LABEL else "data")
        if not labels and source in SOURCES_WITHOUT_LABEL:
            return LabelDecision("", source)
        return LabelDecision()

    def item(self, path: str) -> ReviewItem:
        """Return a picture with the split and the group that its first row gives it, where that row has them."""
        item = self.items[path]
        if path not in self.row_numbers or not ("split" in self.table.columns or "group" in self.table.columns):
            return item
        number = self.row_numbers[path][0]
        split = self.table.split(number) or item.split
        group = self.table.group(number) or item.example.group
        if split == item.split and group == item.example.group:
            return item
        return ReviewItem(item.id, path, replace(item.example, group=group), split)

    def write_decision(self, path: str, decision: LabelDecision, spelling: DecisionCells = ()) -> None:
        """Write a decision into a picture's rows, or into a new row if it has none and the decision has a label.

        `spelling` has the cells with which these rows once recorded the same decision, so that Undo can restore them
        as they were typed.
        """
        if path not in self.row_numbers:
            if decision.label:
                self._append_row(path, decision)
            return

        numbers = self.row_numbers[path]
        new_cells = spelling if len(spelling) == len(numbers) else self._cells_for(path, decision)
        for number, (label_cell, source_cell) in zip(numbers, new_cells, strict=True):
            self.table.set_cell(number, "label", label_cell)
            # Anything else in that cell was typed by the user, and is never overwritten.
            if self.table.raw_cell(number, "source") in REVIEW_SOURCES:
                self.table.set_cell(number, "source", source_cell)

    def other_cells(self, path: str) -> list[str]:
        """Return the filled cells of a picture's rows, other than its path, its label and review's own source."""
        table = self.table
        texts = []
        for number in self.row_numbers[path]:
            roles = ["path", "label"]
            if table.raw_cell(number, "source") in REVIEW_SOURCES:
                roles.append("source")
            skipped_indices = {table.columns.get(role) for role in roles}
            texts += [text for index, text in enumerate(table.rows[number]) if text and index not in skipped_indices]
        return texts

    def remove(self, path: str) -> None:
        """Remove all of a picture's rows."""
        for number in self.row_numbers.pop(path):
            self.table.remove_row(number)

    def move(self, moves: dict[str, str]) -> None:
        """Write the new paths into the rows of pictures that have moved. `moves` maps old paths to new ones."""
        # All the old paths are taken out first, because two pictures may have swapped their names.
        numbers_by_new_path = {new: self.row_numbers.pop(old) for old, new in moves.items() if old in self.row_numbers}
        for path, numbers in numbers_by_new_path.items():
            for number in numbers:
                self.table.set_cell(number, "path", path)
        self.row_numbers |= numbers_by_new_path

    def add_columns(self, items: list[ReviewItem]) -> None:
        """Add a split column and a group column, if these pictures need them. The existing rows get their splits."""
        table = self.table
        if "split" not in table.columns and any(item.split != "train" for item in items):
            table.ensure_column("split")
            for path, numbers in self.row_numbers.items():
                split = self.items[path].split if path in self.items else "train"
                for number in numbers:
                    table.set_cell(number, "split", split)
        if any(item.example.group for item in items):
            table.ensure_column("group")

    def problems(self, changed: Iterable[str] | None = None) -> list[str]:
        """Return a sentence for each kind of row that cannot be used. Such rows stay in the table as they were typed.

        If `changed` lists the pictures that have changed since the last call, only their rows are checked again.
        """
        if changed is None:
            self._problem_by_row = {
                number: "the label has no path; fill it in, or delete the row"
                for number in self.table.rows
                if self.table.raw_cell(number, "label") and not self.table.raw_cell(number, "path")
            }
            changed = self.row_numbers
        for path in changed:
            for number in self.row_numbers.get(path, ()):
                self._problem_by_row.pop(number, None)
                if problem := self._find_problem(path, number):
                    self._problem_by_row[number] = problem

        numbers_by_problem = defaultdict(list)
        for number, problem in sorted(self._problem_by_row.items()):
            if number in self.table.rows:
                numbers_by_problem[problem].append(self.table.number_in_file(number))
        sentences = []
        for problem, numbers in numbers_by_problem.items():
            noun = "rows" if len(numbers) > 1 else "row"
            sentences.append(f"{self.table.file.name}, {noun} {short_list(numbers)}: {problem}.")
        return sentences

    def _find_problem(self, path: str, number: int) -> str | None:
        """Return why one of a picture's rows cannot be used, or None if it can."""
        table = self.table
        if path not in self.items:
            # The user may well delete a picture after leaving it out.
            return None if table.is_left_out(number) else "no picture is at that path, so the row does not count"

        label_cell = table.raw_cell(number, "label")
        if label_cell in SPREADSHEET_ERRORS:
            return f"{label_cell} is a spreadsheet's error, and counts as no label"
        if len(self._codec.read(label_cell)) > 1:
            return "the cell holds several labels, and review takes one"
        if self._rows_disagree(path):
            return "one picture has two labels; keep one, or label it on the page"
        if label_cell and "split" in table.columns and not table.split(number):
            return "the split must be train, val or test"
        if table.has_cells_beyond_header(number):
            return "a cell has no header above it; give its column one"
        return None

    def _rows_disagree(self, path: str) -> bool:
        """Return whether two of a picture's rows give it different labels. A row without a label does not count."""
        numbers = self.row_numbers[path]
        return len(numbers) > 1 and len({self._row_labels(number) for number in numbers} - {()}) > 1

    def _row_labels(self, number: int) -> tuple[str, ...]:
        return self._codec.read(self.table.raw_cell(number, "label"))

    def _append_row(self, path: str, decision: LabelDecision) -> None:
        """Add a picture's first row, with its split and its group if the table has columns for them."""
        item = self.items[path]
        cell_by_role = {"path": path, "label": self._codec.write(decision.label), "source": decision.source}
        if "split" in self.table.columns:
            cell_by_role["split"] = self.table.split_cell(item.split)
        if "group" in self.table.columns:
            cell_by_role["group"] = escape_formula(item.example.group)
        self.row_numbers[path] = [self.table.append_row(cell_by_role)]

    def _cells_for(self, path: str, decision: LabelDecision) -> DecisionCells:
        """Return the cells with which a picture's rows would record a decision. A cell that already does so is kept."""
        # Marking a picture as checked keeps its label cells, even those that cannot be used.
        is_only_checked = decision.source == "checked" and decision.label == self.decision(path).label
        new_cells = []
        for label_cell, source_cell in self.decision_cells(path):
            if not is_only_checked and self._codec.read(label_cell) != (decision.label,):
                label_cell = self._codec.write(decision.label)
            # An empty source is read as "data" already.
            if source_cell or decision.source != "data":
                source_cell = decision.source
            new_cells.append((label_cell, source_cell))
        return tuple(new_cells)


def _locate_picture(path_cell: str, locator: PictureLocator, listing: Listing) -> tuple[str, ReviewItem | None]:
    """Return the canonical path for a row's path cell, and the picture there, or None if there is no picture."""
    matches = locator.follow(path_cell)
    exists = len(matches) == 1
    file = str(matches[0]) if exists else locator.literal_path(path_cell)

    path = (
        None if "\0" in file else listing.table_path_of(file)
    )  # Resolving a path with a null character raises an error.
    if path is None:
        return path_cell, None
    if not (exists and may_be_picture(Path(file).name)):
        return path, None
    return path, ReviewItem(id_of(path), path, Example(path_cell, "", file), "train")
