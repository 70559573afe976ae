"""Reading a list of classes as people save one: plain lines, a list with bullets or numbers, CSV, xlsx or JSON.

Whatever could be read in two ways is refused, with the form that leaves no doubt. Each message follows the flag's name.
"""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sightsmith.datasets.sources.names import PICTURE_EXTENSIONS, extension
from sightsmith.datasets.sources.tables.headers import columns_named
from sightsmith.datasets.sources.tables.parsing import parse_file, read_bytes
from sightsmith.datasets.sources.tables.text import SEPARATORS, decode_text, split_at_separator
from sightsmith.support.console import say
from sightsmith.support.errors import SightsmithError, require, short_list

Entry = tuple[Any, Any]  # a name and a description, which are yet to be checked
_Row = list[str]

EXTENSIONS = ("txt", "csv", "tsv", "xlsx", "json", "md", "text", "names", "labels", "list", "lst")
# The usual headers of each column, the clearest first.
_NAME_HEADERS = (
    *("name", "names", "class name", "class names", "common name", "english name", "display name", "label name"),
    *("species name", "category name", "class", "classes", "label", "labels", "species", "category", "categories"),
    *("species list", "class list", "scientific name"),
)
_DESCRIPTION_HEADERS = ("description", "descriptions", "desc", "prompt", "definition", "appearance")
_MAX_TITLE_ROWS = 3  # A header may stand below this many rows.
_MAX_HEADER_WORDS = 3

_INVISIBLE = str.maketrans({"\ufeff": None, "\u200b": None, "\xa0": " "})
# These are comments, the rules of Markdown, and the line by which Excel is told the separator.
_IGNORED_LINE = re.compile(r"(#(?!\d|[,;\t])|//).*|[-=_*|:,;\s]*|```.*|sep=.")
_FINAL_COMMENT = re.compile(r"\s+#\s[^\"]*$")
_BULLET = re.compile(r"[-*+–—]\s+(\[[ x]\]\s+)?|[•·▪◦●]\s*|\(?\d+\)\s*|\d+[.:]\s+|#\d+\.?\s+")
_BARE_NUMBER = re.compile(r"(?P<number>0|[1-9]\d*)(\s+[-–]\s+| +|\.(?=[^\W\d]))")
_WRAPPED = re.compile(r"""(?:\*\*|["'“‘`])(?P<inner>[^"“]+?)(?:\*\*|["'”’`])""")
# In a list that is no table, one of these stands between a name and its description.
_DESCRIPTION_MARKS = (re.compile(r":(?:\s+|$|(?=[^\W\d]\w*\s))"), re.compile(r"\s[-–—=]\s|—"))


def read_class_file(file: Path) -> list[Entry]:
    """Return the names and descriptions in a file."""
    kind = extension(file.name)
    require(
        kind in ("", *EXTENSIONS),
        f"cannot read a .{kind} file; save {file} as txt, csv or xlsx, with a name on each line.",
    )
    if kind == "xlsx":
        entries = _entries_of_rows(file, _sheet_rows(file))
    else:
        entries = _entries_of_text(file, decode_text(file, read_bytes(file, str(file))).translate(_INVISIBLE))
    require(
        not any(extension(str(name)) in PICTURE_EXTENSIONS for name, _ in entries),
        f"takes the names of the classes, and {file} lists pictures; give that as the data.",
    )
    return entries


def read_class_line(line: str) -> list[Entry]:
    """Return the classes in one line, such as "fox, deer", or in JSON."""
    if is_json(line):
        return _entries_of_json(line)
    separator = next((mark for mark in "\t;|" if mark in line), ",")
    [row] = split_at_separator(Path("the list"), " ".join(line.splitlines()), separator)
    entries = [_divided(cell, _DESCRIPTION_MARKS[0]) for cell in row.cells if cell]
    require(
        len({bool(description) for _, description in entries}) <= 1,
        f"cannot tell the names from the descriptions in '{line}'; give a file with a class on each line.",
    )
    return entries


def is_json(text: str) -> bool:
    """Tell whether text begins as a list or an object of JSON does."""
    return bool(re.match(r"""\s*(\{|\[\s*["'{\[])""", text))


def _entries_of_json(text: str) -> list[Entry]:
    """Return the classes in a list of names or of objects, or in an object of descriptions or of numbered names."""
    forms = """give ["fox", "deer"], or {"fox": "a description", "deer": ""}."""
    try:
        values = json.loads(text)
    except json.JSONDecodeError as error:
        raise SightsmithError(f"is not valid JSON ({error}); {forms}") from None

    if isinstance(values, list):
        return [(one.get("name"), one.get("description")) if isinstance(one, dict) else (one, "") for one in values]
    if all(key.isdecimal() for key in values):
        return [(name, "") for name in values.values()]
    require(not any(isinstance(value, list | dict) for value in values.values()), f"has nested JSON; {forms}")
    return [(name, value if isinstance(value, str) else "") for name, value in values.items()]


def _sheet_rows(file: Path) -> list[_Row]:
    """Return the rows of a workbook's only sheet that is not empty."""
    sheets = [[[cell.strip() for cell in row.cells] for row in sheet.rows()] for sheet in parse_file(file, str(file))]
    filled = list(filter(None, sheets))
    require(len(filled) <= 1, f"cannot tell which sheet of {file} has the classes; save that one as CSV.")
    return filled[0] if filled else []


def _entries_of_text(file: Path, text: str) -> list[Entry]:
    """Return the classes in text, which may be JSON, one line of names, a table or a list."""
    require("\0" not in text, f"{file} is not UTF-8 text; save it as UTF-8 ('CSV UTF-8' in Excel).")
    if is_json(text):
        return _entries_of_json(text)
    lines = [_FINAL_COMMENT.sub("", line).rstrip(" ") for line in text.splitlines()]
    lines = [line for line in lines if not line.strip() or not _IGNORED_LINE.fullmatch(line.strip())]

    for separator in SEPARATORS:
        if separator in text:
            rows = _split(file, lines, separator)
            header = _header_position(rows)
            if header is not None and sum(map(bool, rows[header])) > 1:
                return _entries_of_rows(file, rows)

    lines = _list_items(file, lines)
    if len(lines) == 1:
        return read_class_line(lines[0])
    return _entries_of_lines(file, lines)


def _split(file: Path, lines: Sequence[str], separator: str) -> list[_Row]:
    """Return the rows of delimited text that are not blank."""
    text = "\n".join(lines)
    rows = [row.cells for row in split_at_separator(file, text, separator) if any(row.cells)]
    has_line_break = any("\n" in cell for row in rows for cell in row)
    require(not (has_line_break and text.count('"') % 2), f"finds an unclosed quote in {file}; close it.")
    return rows


def _list_items(file: Path, lines: list[str]) -> list[str]:
    """Return the lines that give a class, without their bullets or numbers. The others are blank or headings."""
    items = [line for line in lines if line.strip()]
    plain_items = [line for line in items if not line.endswith(":")]
    if plain_items and not any(":" in line for line in plain_items):
        items = plain_items
    for position, line in enumerate(items[: _MAX_TITLE_ROWS + 1]):
        if _is_header_line(line) and (position == 0 or "label" not in line.casefold()):  # That may well be a class.
            _say_header(file, line.strip())
            items = items[position + 1 :]
            break

    bullets = [_BULLET.match(line.lstrip()) for line in items]
    if len(items) > 2 and not bullets[0] and all(bullets[1:]):  # The first line is a title.
        items, bullets = items[1:], bullets[1:]
    if not any(bullets):
        _refuse_title(file, lines, items)
        return _without_numbers(items)

    indents = {len(line) - len(line.lstrip()) for line in items if not line.lstrip()[0].isdigit()}
    require(
        all(bullets) and len(indents) <= 1,
        f"cannot tell the classes from the headings in {file}; leave only the classes, or put # before each heading.",
    )
    return [_BULLET.sub("", line.lstrip(), count=1) for line in items]


def _is_header_line(line: str) -> bool:
    """Tell whether a line of a list has only usual headers, as "Species" and "name: description" do."""
    cells = line.strip(SEPARATORS + ' "').split(":")
    return len(_columns_headed(cells, _NAME_HEADERS + _DESCRIPTION_HEADERS)) == len(cells)


def _refuse_title(file: Path, lines: list[str], items: list[str]) -> None:
    """Refuse a first line that alone is set apart by a blank line, since it may be a title or a class."""
    first, *rest = re.split(r"\n\s*\n", "\n".join(lines).strip())
    require(
        not (len(items) > 3 and len(rest) == 1 and first == items[0].strip()),
        f"cannot tell whether '{first}' in {file} is a title; if so put # before it, and if not remove the gap below.",
    )


def _without_numbers(lines: list[str]) -> list[str]:
    """Return lines such as "0 fox" and "1 deer" without the numbers that count them. "1 star" and "2 stars" stay."""
    matches = list(filter(None, (_BARE_NUMBER.match(line.lstrip()) for line in lines)))
    numbers = [int(match["number"]) for match in matches]
    rests = [match.string[match.end() :] for match in matches]
    is_counted = numbers in (list(range(len(lines))), list(range(1, len(lines) + 1)))
    are_distinct = len({rest.removesuffix("s") for rest in rests}) == len(lines)
    return rests if is_counted and are_distinct else lines


def _entries_of_lines(file: Path, lines: list[str]) -> list[Entry]:
    """Return the class on each line. Whatever divides the most lines is what begins a description."""
    unquoted = [re.sub(r'"[^"]*"', "", line) for line in lines]
    separator_counts = {mark: sum(mark in line for line in unquoted) for mark in "\t|;,"}
    separator = max(separator_counts, key=separator_counts.__getitem__)
    mark_counts = {mark: sum(bool(mark.search(line)) for line in unquoted) for mark in _DESCRIPTION_MARKS}
    mark = max(mark_counts, key=mark_counts.__getitem__)

    is_table = extension(file.name) == "csv" or separator in "\t|"
    is_tie = mark_counts[mark] == separator_counts[separator]
    if mark_counts[mark] > separator_counts[separator] or (mark_counts[mark] and is_tie and not is_table):
        return [_divided(line, mark) for line in lines]

    rows = _split(file, lines, separator)
    is_typed = extension(file.name) != "csv" or any(", " in line for line in unquoted)
    if separator == "," and is_typed:
        rows = [_typed_row(file, row) for row in _without_numeric_columns(rows)]
    return [
        (_unwrapped(name), rest) if rest else _divided(name, mark) for name, rest in _entries_without_header(file, rows)
    ]


def _typed_row(file: Path, row: _Row) -> _Row:
    """Return a name and its description from a line with commas, unless it may be one name or several."""
    name, *parts = filter(None, row or [""])
    if not parts:
        return [name]
    words = parts[0].split()
    is_phrase = _has_article(parts[0]) or len(words) > (1 if len(parts) == 1 else 2)
    is_proper_name = all(word[0].isupper() for word in words)
    description = ", ".join(parts)
    require(
        is_phrase and not is_proper_name,
        f"cannot tell what the comma means in '{name}, {description}' in {file}; put a name that has one in double "
        "quotes, a colon before a description, and each class on a line of its own.",
    )
    return [name, description]


def _divided(text: str, mark: re.Pattern[str]) -> Entry:
    """Return the name before a mark, and any description after it."""
    name, *description = mark.split(text, maxsplit=1)
    return _unwrapped(name), _unwrapped("".join(description))


def _unwrapped(text: str) -> str:
    """Return text without the quotes, or the marks for bold, that stand around it."""
    match = _WRAPPED.fullmatch(text.strip())
    return match["inner"] if match else text.strip()


def _entries_of_rows(file: Path, rows: list[_Row]) -> list[Entry]:
    """Return the classes in a table, by its header if it has one."""
    position = _header_position(rows)
    if position is None:
        return _entries_without_header(file, rows)
    header, *rows = _without_numeric_columns(rows[position:], header_rows=1)
    if not rows:
        return []
    description_columns = _columns_headed(header, _DESCRIPTION_HEADERS)[:1]
    others = [column for column in range(len(header)) if column not in description_columns]
    require(others, f"finds no column of names in {file}; head it 'name'.")
    name_column = [*_columns_headed(header, _NAME_HEADERS), *others][0]

    unused = [header[column] for column in others if column != name_column]
    require(all(unused), f"finds more cells than headers in {file}; put double quotes around text that has a comma.")
    _say_header(file, header[name_column])
    if unused:
        say(f"Leaving out {short_list(unused)}; a column is read as the descriptions only if it is headed so.")
    return [(row[name_column], "".join(row[column] for column in description_columns)) for row in rows]


def _entries_without_header(file: Path, rows: list[_Row]) -> list[Entry]:
    """Return the names in a table's first column with the descriptions in its second, or the names in its only row."""
    if len(rows) == 1:
        return [(name, "") for name in rows[0]]
    rows = _without_numeric_columns(rows)
    entries = [(name, "".join(description)) for name, *description in rows]
    add_header = "add a row that heads the columns 'name' and 'description'."

    described = [(name, description) for name, description in entries if description]
    seems_reversed = described and all(_has_article(name) and not _has_article(rest) for name, rest in described)
    require(
        all(len(row) <= 2 for row in rows) and not seems_reversed,
        f"cannot tell which column of {file} has the names; {add_header}",
    )
    if len(described) > 2 and described == entries[-len(described) :]:  # Only the first rows may lack a description.
        require(described == entries, f"cannot tell whether '{entries[0][0]}' in {file} is a title; {add_header}")
    return entries


def _has_article(text: str) -> bool:
    return text.casefold().startswith(("a ", "an ", "the "))


def _without_numeric_columns(rows: list[_Row], header_rows: int = 0) -> list[_Row]:
    """Return rows of one length, without the columns that are empty or only count. One column always stays."""
    width = max(map(len, rows), default=0)
    padded = [row + [""] * (width - len(row)) for row in rows]
    filled = [column for column in range(width) if any(row[column] for row in padded[header_rows:])]
    kept = [column for column in filled if any(row[column].strip("0123456789.") for row in padded[header_rows:])]
    return [[row[column] for column in kept or filled[:1]] for row in padded]


def _header_position(rows: Sequence[_Row]) -> int | None:
    """Return the index of the row that heads the columns, if there is one. Any rows above it are titles."""
    for position, row in enumerate(rows[: _MAX_TITLE_ROWS + 1]):
        cells = list(filter(None, row))
        may_be_header = position == 0 or len(cells) > 1  # Lower down, a lone word such as "label" may be a class.
        is_short = all(len(cell.split()) <= _MAX_HEADER_WORDS for cell in cells)
        is_phrase = any(map(_has_article, cells))
        has_usual_header = _columns_headed(cells, _NAME_HEADERS + _DESCRIPTION_HEADERS)
        if may_be_header and is_short and has_usual_header and not is_phrase:
            return position
        if len(cells) > 1:
            break
    return None


def _columns_headed(header: _Row, names: Sequence[str]) -> list[int]:
    return [column for name in names for column in columns_named(header, name)]


def _say_header(file: Path, header: str) -> None:
    """Say what is taken for a header, since a class could have such a name."""
    say(f"Reading the classes below '{header}' in {file}.")
