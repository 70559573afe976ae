"""Which column of a table holds what: by the user's flags, by the header, or by the cells themselves."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from sightsmith.datasets.options import DataOptions
from sightsmith.datasets.sources.names import PICTURE_EXTENSIONS, SPLITS, extension, is_unlabelled, nfc, split_of, words
from sightsmith.datasets.sources.tables.headers import (
    HEADERS,
    is_box,
    label_titles,
    presence_column,
    say_the_same,
    subject_columns,
    titled,
    with_values,
)
from sightsmith.datasets.sources.tables.json_exports import STUDIO_COLUMNS
from sightsmith.datasets.sources.tables.locating import Locator
from sightsmith.datasets.sources.tables.sheets import BY_SPACES, Row, Rows
from sightsmith.support.errors import SightsmithError, require, some

HEADER_ROWS = 50  # within which the header must stand
YES, NO = {"1", "1.0", "true", "yes", "y", "x"}, {"0", "0.0", "false", "no", "n", ""}


class NoLabels(SightsmithError):
    """The file does not give pictures their labels, so in a folder it may be there for another purpose."""


@dataclass
class Table:
    file: Path
    header: list[str]  # empty if there is none
    rows: list[Row]
    places: dict[str, int] = field(default_factory=dict)  # by role
    classes: list[int] = field(default_factory=list)  # the places, where each class has a column
    guessed: bool = False  # whether only its cells suggested the column of labels

    def title(self, place: int) -> str:
        return self.header[place] if self.header else f"column {place + 1}"

    def cells(self, place: int) -> list[str]:
        return [nfc(cells[place]) if place < len(cells) else "" for _, cells in self.rows]

    @property
    def width(self) -> int:
        return len(self.header) or max(len(cells) for _, cells in self.rows)

    def describe(self) -> str:
        quote = "'" * bool(self.header)
        roles = [f"{role}s from {quote}{self.title(place)}{quote}" for role, place in self.places.items()]
        return f"Reading {self.file}: {', '.join(roles + ['a column for each class'] * bool(self.classes))}."


def find_columns(
    file: Path, ways: dict[str, Rows], options: DataOptions, locator: Locator, known: Collection[str]
) -> Table:
    """`known` are classes that the labels are expected to be among."""
    table = by_header(file, ways, options) or _by_pictures(file, ways, options, locator)
    if not (options.label_column or options.label_from):
        _choose_among_titles(table, known)
    find_roles(table, options)
    if "label" not in table.places and not table.classes and not options.label_from:
        _find_labels(table, known)
    return table


def find_roles(table: Table, options: DataOptions) -> None:
    """Fill in the places that the flags or the titles give, and that of the split."""
    for role in HEADERS:
        if role not in table.places and (found := _asked_or_usual(table, role, options)):
            table.places[role] = found[0]
    if "split" not in table.places and not options.split_column:
        _find_split(table)


def by_header(file: Path, ways: dict[str, Rows], options: DataOptions) -> Table | None:
    """By a row that has the titles of both the paths and the labels."""

    def is_header(cells: list[str]) -> bool:
        places = [titled(role, cells, options.column(role)) for role in ("path", "label")]
        numbers = [cell for cell in cells if cell]  # pandas writes 0, 1, 2 where columns have no names
        numbered = any(cells[place].isdecimal() for found in places for place in found)
        return all(places) and (not numbered or numbers == list(map(str, range(len(numbers)))))

    found = {}
    for way, rows in ways.items():
        stream = rows() if way != BY_SPACES or len(ways) == 1 else iter(())
        header = next((cells for _, cells in islice(stream, HEADER_ROWS) if is_header(cells)), None)
        if header:
            found[way] = Table(file, header, [row for row in stream if row[1] != header])  # joined tables repeat it
    require(len(found) <= 1, f"{file} has a header {' and '.join(found)}; keep one.")
    return next(iter(found.values()), None)


def _by_pictures(file: Path, ways: dict[str, Rows], options: DataOptions, locator: Locator) -> Table:
    """By the column that names files. What stands above its first path may be a header."""
    for anywhere in (False, True):
        found = {way: table for way, rows in ways.items() if (table := _tried(file, rows, options, locator, anywhere))}
        require(
            extension(file.name) != "xlsx" or len(found) <= 1, f"{file} lists pictures {' and '.join(found)}; keep one."
        )
        if found:
            return next(iter(found.values()))
    raise NoLabels(
        f"{file} has no header row with the columns '{options.path_column or 'path'}' and "
        f"'{options.label_column or 'label'}', and no column that names pictures near it; name yours with "
        "--path-column and --label-column, or the pictures' folder with --pictures."
    )


def _tried(file: Path, rows: Rows, options: DataOptions, locator: Locator, anywhere: bool) -> Table | None:
    head = Table(file, [], list(islice(rows(), 2 * HEADER_ROWS)))
    columns = [head.cells(place) for place in range(head.width if head.rows else 0)]
    counts = [locator.finds(column, anywhere) for column in columns]
    asked = options.path_column
    places = [place for place, count in enumerate(counts) if count]
    named = [place for place in places if titled("path", columns[place], asked) and not (asked or "").isdecimal()]
    if asked:
        places = named or [place for place in places if str(place + 1) == asked]
    else:  # class numbers and row numbers may happen to be the names of some pictures
        with_endings = [place for place in places if extension(columns[place][-1]) in PICTURE_EXTENSIONS]
        places = named or with_endings or [place for place in places if counts[place] == max(counts)]
    if not places:
        return None
    require(
        len(places) == 1,
        f"{file} names pictures in the columns {some(place + 1 for place in places)}; choose with --path-column.",
    )
    paths = columns[places[0]]
    first = next(index for index, path in enumerate(paths) if locator.finds([path], anywhere))
    while first and (extension(paths[first - 1]) in PICTURE_EXTENSIONS or re.fullmatch(r"\S*\d\S*", paths[first - 1])):
        first -= 1  # a row whose picture is missing
    above, width = head.rows[first - 1][1] if first else [], sum(map(bool, head.rows[first][1]))
    header = above if sum(map(bool, above)) >= min(2, width) and len(above) >= width else []
    return Table(file, header, [row for row in islice(rows(), first, None) if row[1] != header], {"path": places[0]})


def _asked_or_usual(table: Table, role: str, options: DataOptions) -> list[int]:
    named = options.column(role)
    found = titled(role, table.header, named)
    if not named:
        found = found if len(found) > 1 else [place for place in found if place not in table.places.values()]
    elif not found and not (named == "none" and role in ("split", "group")):
        found = [place_of(table, name.strip()) for name in (named.split(",") if role == "label" else [named])]
        if len(found) > 1:
            table.classes, found = found, []
    require(
        len(found) <= 1,
        f"{table.file} has several columns that could hold the {role} ({some(map(table.title, found))}); "
        f"choose with --{role}-column, or rename one.",
    )
    return found


def _choose_among_titles(table: Table, known: Collection[str]) -> None:
    """Where several titles could name the labels, the columns must agree, or just one must have the known classes."""
    places = [place for place in label_titles(table.header) if any(table.cells(place))]
    if len(places) < 2:
        return
    expected = [place for place in places if known and {*table.cells(place)} - {""} <= set(known)]
    if not (expected or say_the_same(list(map(table.cells, places)))):
        raise _unclear(table, places)
    table.places["label"] = (expected or places)[0]


def _unclear(table: Table, places: Iterable[int]) -> NoLabels:
    choices = with_values({table.title(place): table.cells(place) for place in places})
    among = f" among {choices}" if choices else ""
    way = "name it with --label-column" if table.header else "give its number with --label-column"
    return NoLabels(f"{table.file} has no column that is clearly the labels{among}; {way}.")


def place_of(table: Table, name: str) -> int:
    if places := titled("", table.header, name or " "):
        return places[0]
    if name.isdecimal() and 1 <= int(name) <= table.width:
        return int(name) - 1
    has = some(table.header, 12) if table.header else f"the columns 1 to {table.width} without a header"
    raise NoLabels(f"{table.file} has no column '{name}', only {has}; name one of those, or count from 1.")


def _unused(table: Table) -> dict[int, set[str]]:
    """The values of each column that has no role yet. A column without a title only numbers the rows."""
    free = [p for p in range(table.width) if p not in [*table.places.values(), *table.classes] and table.title(p)]
    return {place: set(table.cells(place)) for place in free}


def _find_split(table: Table) -> None:
    """A column of train, val and test under any title, or one of yes and no such as is_valid."""
    found = []
    for place, values in _unused(table).items():
        folded, title = {value.casefold() for value in values}, table.title(place)
        by_words = "label" in table.places and folded <= SPLITS.keys() and len({*map(SPLITS.get, folded)}) > 1
        if by_words or (words(title)[:1] == ["is"] and split_of(title) and folded <= YES | NO):
            found.append(place)
    require(
        len(found) <= 1,
        f"{table.file} has several columns that could hold the split ({some(map(table.title, found))}); "
        "choose with --split-column.",
    )
    table.places |= {"split": found[0]} if found else {}


def _find_labels(table: Table, known: Collection[str]) -> None:
    free = {place: values for place, values in _unused(table).items() if values - {""}}
    other = {*subject_columns(table.header), presence_column(table.header)}
    if "annotation_id" in table.header:
        other |= {place for place in free if table.title(place) in STUDIO_COLUMNS}
    free = {place: values for place, values in free.items() if place not in other} or free
    flags = [p for p, values in _unused(table).items() if {value.casefold() for value in values} <= YES | NO]
    if table.header and len(flags) > 1 and (free.keys() <= set(flags) or _one_yes_to_a_row(table, flags)):
        table.classes = [place for place in flags if not is_unlabelled(table.title(place))]
        return
    # Where each picture has a value of its own, that is a number or a caption.
    places = [p for p, values in free.items() if len(values) < len(table.rows) or len(table.rows) < 10]
    if len(free) == 1 and table.header and not places:
        [(place, values)] = free.items()
        measured = not {"id", "index", "no", "number"} & {*words(table.title(place))}
        places = [place] * (measured and all(re.fullmatch(r"[-+.,\de]*", value) for value in values))
    if len(free) > 1:
        expected = [place for place in places if known and free[place] - {""} <= set(known)]
        box = [place for place in free if _is_box_side(table, place, free[place])]
        places = expected or [place for place in places if place not in box and 4 <= len(box) == len(free) - 1]
    if len(places) != 1:
        raise _unclear(table, free)
    table.places["label"], table.guessed = places[0], True


def _one_yes_to_a_row(table: Table, places: list[int]) -> bool:
    return all(sum(cell.casefold() in YES for cell in row) == 1 for row in zip(*map(table.cells, places), strict=True))


def _is_box_side(table: Table, place: int, values: set[str]) -> bool:
    if table.header:
        return is_box(table.title(place))
    is_flag = len(values) > 1 and values <= YES | NO
    return table.width == 6 and all(re.fullmatch(r"[.\d]+", value) for value in values) and not is_flag
