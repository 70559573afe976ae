"""The labels in a table's cells."""

import ast
import json
import re
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

from sightsmith.datasets.layout import Layout
from sightsmith.datasets.options import DataOptions
from sightsmith.datasets.sources.label_values import marks_note, meanings
from sightsmith.datasets.sources.names import nfc
from sightsmith.datasets.sources.tables.json_exports import studio_labels
from sightsmith.support.errors import require
from sightsmith.support.files import as_text, from_text

SPREADSHEET_ERRORS = {"#N/A", "#REF!", "#VALUE!", "#DIV/0!", "#NAME?", "#NUM!", "#NULL!", "#SPILL!", "#CALC!"}


def read_labels(
    cells: Collection[str], source: str, options: DataOptions, layout: Layout, known: Collection[str] = ()
) -> tuple[dict[str, set[str]], bool]:
    """The labels that each of these distinct cells means, and whether a separator divides them."""
    whole = options.literal
    lists = {cell: found for cell in cells if not whole and (found := _listed(cell, source)) is not None}
    plain = sorted(set(cells) - lists.keys())
    separator = None if whole else options.label_separator or _separator(plain, source, options.multi_label, layout)
    lists = dict(zip(lists, positions_of_ones(list(lists.values())), strict=True))
    parts = {cell: from_text(cell).split(separator) if separator else [from_text(cell)] for cell in plain}
    names = {cell: {nfc(str(part).strip()) for part in own} for cell, own in (lists | parts).items()}
    meant = meanings({name for cell in plain for name in names[cell]}, known, marks=not whole)
    layout.warnings += marks_note(meant, source)
    # What is quoted in a list is meant as it stands.
    labels = {cell: {name if cell in lists else meant[name] for name in own} - {""} for cell, own in names.items()}
    return labels, bool(separator)


def label_cell(labels: Sequence[str]) -> str:
    """The cell that `read_labels` reads as exactly these, and that a spreadsheet shows as text."""
    if len(labels) == 1 and not re.search(r"[;|,]|^[\[{#]", labels[0]) and meanings(labels)[labels[0]]:
        return as_text(labels[0])
    return json.dumps(list(labels), ensure_ascii=False) if labels else ""


def positions_of_ones(lists: list[list[Any]]) -> list[list[Any]]:
    """Lists of zeros and ones, all of one length, have a place for each class. Other lists are left as they are."""
    if len({*map(len, lists)}) == 1 < len(lists[0]) and all(entry in (0, 1) for row in lists for entry in row):
        return [[place for place, entry in enumerate(row) if entry] for row in lists]
    return lists


def _listed(cell: str, source: str) -> list[Any] | None:
    """A list as JSON or pandas writes it, or Label Studio's {"choices": [...]}."""
    value = None
    for parse in (json.loads, ast.literal_eval) if cell.startswith(("[", "{")) else ():
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            value = parse(cell) if value is None else value
    if value is None:
        return None
    if isinstance(value, dict) and len(value) == 1 and not {"choices", "taxonomy"} & value.keys():
        value = next(iter(value.values()))
    entries = list(value) if isinstance(value, list | set | tuple) else [value]
    labels = [label for entry in entries for label in _of_entry(entry)]
    require(
        all(isinstance(label, str | int | float) for label in labels),
        f"The cell {cell[:60]} in {source} is no list of labels; choose another column with --label-column.",
    )
    return labels


def _of_entry(entry: Any) -> list[Any]:
    """Label Studio writes an object for a choice, and for each region."""
    with suppress(TypeError, AttributeError):
        return list(studio_labels(entry)) or [entry]
    return [int(entry) if isinstance(entry, float) and entry.is_integer() else entry]


def _separator(cells: list[str], source: str, multi_label: bool, layout: Layout) -> str | None:
    used = [mark for mark in ";|" if any(mark in cell for cell in cells)]
    require(len(used) <= 1, f"{source} has both ; and | in its labels; say which divides them with --label-separator.")
    if used:
        layout.notes.append(
            f"Reading '{used[0]}' as dividing several labels (--label-separator none keeps cells whole)."
        )
        return used[0]
    if multi_label and any("," in cell for cell in cells):
        return ","
    # "crane, wading bird" is one name. "cat, dog" beside "cat" may well be two.
    parts = Counter(part for cell in cells for part in {part.strip() for part in cell.split(",")})
    doubtful = next((c for c in cells if "," in c and any(parts[p.strip()] > 1 for p in c.split(","))), None)
    require(
        doubtful is None,
        f"'{doubtful}' in {source} may be one label or several; add --label-separator none, or --label-separator ,",
    )
    # Likewise "golden retriever" is one name, but few words in many combinations may be tags.
    uses = Counter(word for cell in cells for word in set(cell.split()))
    combined = [cell for cell in cells if " " in cell and all(uses[word] > 1 for word in cell.split())]
    if combined and (len(uses) < len(cells) or any(word in cells for word in combined[0].split())):
        layout.warnings.append(
            f"Each cell of {source}, such as '{combined[0]}', is read as one class, though its words recur in others; "
            "add --label-separator ' ' if they are several labels, or --label-separator none if not."
        )
    return None
