"""What the titles of columns say, in a table or in a Parquet file."""

import re
from collections.abc import Iterable, Mapping, Sequence

from sightsmith.datasets.sources.names import nfc
from sightsmith.support.errors import some
from sightsmith.support.files import from_text

# Headers, without case, spaces or punctuation. Each string goes before those that follow it.
HEADERS = {
    "path": ("path", "filepath file filename fname image imagepath imagename picture photo", "imageid img imgid"),
    "label": (
        "label",
        "labels class classes classname category tags tag target",
        "labelname categoryname classid categoryid labelid choice diagnosis species breed",
    ),
    "split": ("split", "set subset"),
    "group": ("group",),
}


# What pictures are taken of, the widest first. With "id" or the like, such a title names a group.
_SUBJECTS = """patient participant donor person subject individual animal plant specimen case lesion slide study exam
series video sequence seq burst object item part wafer tile"""

_SUBJECTS_ALONE = ("patient", "participant", "donor", "individual", "specimen", "serial")

_PRESENCE = {"confidence", "present", "ispresent", "presence", "exists", "applies"}
_NOBODY = {"", "na", "n/a", "nan", "none", "null", "unknown", "-", "?", "-1"}


def titled(role: str, header: list[str], named: str | None) -> list[int]:
    """The places of the columns that have the name that was given, or else a usual one."""
    for names in [[_bare(named)]] if named else map(str.split, HEADERS[role]):
        if places := [place for place, title in enumerate(header) if _bare(title) in names]:
            return places
    return []


def subject_columns(header: list[str]) -> list[int]:
    """The places of the titles that plainly name what was photographed, such as patient_id; the widest first."""
    kinds = [*_SUBJECTS.split(), "serial"]
    found = (re.fullmatch(rf"(?:id)?({'|'.join(kinds)})(u?id|uuid|no|nr|num|number|code)?", _bare(t)) for t in header)
    named = {p: m[1] for p, m in enumerate(found) if m and (m[0] != m[1] or m[1] in _SUBJECTS_ALONE)}
    return sorted(named, key=lambda place: kinds.index(named[place]))


def subjects_in(title: str, cells: Iterable[str]) -> list[str]:
    """As groups. Empty if they are no groups: if none repeats, or all are one."""
    names = ["" if (name := from_text(cell).casefold()) in _NOBODY else name for cell in cells]
    known = list(filter(None, names))
    return [name and f"{_bare(title)} {name}" for name in names] if 1 < len(set(known)) < len(known) else []


def subject_note(title: str, file: object) -> str:
    return f"Taking '{title}' in {file} as the groups, which no split parts; --group-column none undoes that."


def _bare(title: str) -> str:
    return re.sub(r"[\s_.\-#]", "", nfc(title).casefold())


def label_titles(header: list[str]) -> list[int]:
    """The places of the columns whose titles say that they could hold the labels. "label" goes before all others."""
    sure, *others = map(str.split, HEADERS["label"])
    found = [[place for place, title in enumerate(header) if _bare(title) in names] for names in (sure, *others)]
    return found[0] or [place for places in found for place in places]


def say_the_same(columns: Sequence[Sequence[str]]) -> bool:
    """Such as a class's number and its name."""
    return all(len({*column}) == len({*zip(*columns, strict=True)}) for column in columns)


def with_values(columns: Mapping[str, Iterable[str]]) -> str:
    """For a message that asks for one of them to be chosen."""
    samples = {title: [value[:20] for value in dict.fromkeys(cells) if value] for title, cells in columns.items()}
    return some((f"'{title}' ({', '.join(own[:3] + ['…'] * (len(own) > 3))})" for title, own in samples.items()), 12)


def presence_column(header: list[str]) -> int | None:
    """The place of a column that says whether a row's label applies, as Open Images' Confidence does."""
    return next((p for p, title in enumerate(header) if _bare(title) in _PRESENCE), None)


def is_absent(cell: str) -> bool:
    return bool(re.fullmatch(r"0(\.0*)?|-1(\.0*)?|false|no|n|absent", cell.casefold()))


def absence_note(title: str, count: int, file: object) -> str:
    return f"{count:,} rows of {file} say by '{title}' that their label is absent, so they give none."


def is_box(title: str) -> bool:
    sides = r"[xy](min|max|[012]|c|cent\w+)?|(min|max|c)[xy]|w|h|width|height|left|top|right|bottom"
    return bool(re.fullmatch(rf"(b?box|roi)?({sides})", _bare(title)))


def no_values(column: str, role: str) -> str:
    otherwise = "fill it in" + ", or add --group-column none" * (role == "group")
    return (
        f"{column} has no values. If it holds formulas, they were never calculated, so open it in a spreadsheet and "
        f"save it; if not, {otherwise}."
    )
