"""Recognising columns by their headers, and the messages about them. Tables and Parquet files share these rules.

Headers are compared without letter case, spaces or punctuation, so "File Name" is "filename".

A subject is the thing that was photographed, such as a patient. Pictures of one subject are not independent, so a
column such as patient_id gives the groups where the user names no others.
"""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence

from sightsmith.datasets.sources.names import SUBJECT_KINDS, nfc
from sightsmith.support.errors import short_list
from sightsmith.support.files import unescape_formula

# The usual headers for each role, in tiers. A header in an earlier tier is preferred to one in a later tier.
USUAL_HEADERS = {
    "path": [
        {"path"},
        {"filepath", "file", "filename", "fname", "image", "imagepath", "imagename", "picture", "photo"},
        {"imageid", "img", "imgid"},
    ],
    "label": [
        {"label"},
        {"labels", "class", "classes", "classname", "category", "tags", "tag", "target"},
        {"labelname", "categoryname", "classid", "categoryid", "labelid", "choice", "diagnosis", "species", "breed"},
    ],
    "split": [{"split"}, {"set", "subset"}],
    "group": [{"group"}],
}

_SUBJECT_HEADER = re.compile(rf"(?:id)?(?P<kind>{'|'.join(SUBJECT_KINDS)})(?:u?id|uuid|no|nr|num|number|code)?")
# These name a subject even without "id" or the like. A column headed only "plant" may well hold the classes.
_SUBJECTS_WITHOUT_ID = {"patient", "participant", "donor", "individual", "specimen", "serial"}
_UNKNOWN_SUBJECT_CELLS = {"", "na", "n/a", "nan", "none", "null", "unknown", "-", "?", "-1"}

_ID_ENDING = "(?:u?id|uuid|no|nr|num|number|code|name)?"
# Where, when or with what a picture was taken.
_SITE_HEADER = re.compile(
    "(?:location|site|station|deployment|camera|scanner|device|hospital|cent(?:re|er)|farm|plot|batch|lot|session)"
    + _ID_ENDING
)
_ANNOTATOR_HEADER = re.compile(
    "(?:annotator|rater|label?ler|worker|reviewer|coder|judge|grader|expert|observer|reader|volunteer|voter|user|rad"
    "|radiologist|pathologist|inspector|(?:annotated|label?led|completed|rated|classified|created)by)" + _ID_ENDING
)

_PRESENCE_HEADERS = {"confidence", "present", "ispresent", "presence", "exists", "applies"}
_ABSENT_CELL = re.compile(r"0(\.0*)?|-1(\.0*)?|false|no|n|absent")

_BOX_HEADER = re.compile(
    r"(b?box|roi)?([xy](min|max|[012]|c|cent\w+)?|(min|max|c)[xy]|w|h|width|height|left|top|right|bottom)"
)

# How much of a table a message shows.
MAX_COLUMNS_SHOWN = 12
_MAX_VALUES_SHOWN = 3
_MAX_CHARACTERS_SHOWN = 20


def columns_for_role(role: str, header: list[str], name: str | None) -> list[int]:
    """Return the indices of the columns with the name that the user gave, or else with a usual header for the role."""
    if name:
        return columns_named(header, name)
    for tier in USUAL_HEADERS[role]:
        if indices := _columns_among(header, tier):
            return indices
    return []


def columns_named(header: list[str], name: str) -> list[int]:
    """Return the indices of the columns that have this name."""
    return _columns_among(header, {_normalise(name)})


def columns_with_label_headers(header: list[str]) -> list[int]:
    """Return the indices of the columns headed "label", or if there is none, of all with a usual header for labels."""
    first_tier, *later_tiers = USUAL_HEADERS["label"]
    if indices := _columns_among(header, first_tier):
        return indices
    return [index for tier in later_tiers for index in _columns_among(header, tier)]


def columns_agree(columns: Sequence[Sequence[object]]) -> bool:
    """Return whether the columns' values correspond one to one, as a class's number and its name do."""
    combinations = set(zip(*columns, strict=True))
    return all(len(set(column)) == len(combinations) for column in columns)


def subject_columns(header: list[str]) -> list[int]:
    """Return the indices of the columns whose headers name a subject, such as patient_id. The widest kind is first."""
    ranks = {}
    for index, name in enumerate(map(_normalise, header)):
        match = _SUBJECT_HEADER.fullmatch(name)
        if not match:
            continue
        has_id_word = name != match["kind"]
        if has_id_word or name in _SUBJECTS_WITHOUT_ID:
            ranks[index] = SUBJECT_KINDS.index(match["kind"])
    return sorted(ranks, key=ranks.__getitem__)


def groups_from_subjects(column_name: str, cells: Iterable[str]) -> list[str]:
    """Return the group for each cell of a subject's column, such as "patientid 17", or "" for an unknown subject.

    The list is empty if the column is of no use as groups: if no subject repeats, or there is only one.
    """
    subjects = [unescape_formula(cell).casefold() for cell in cells]
    known_subjects = [subject for subject in subjects if subject not in _UNKNOWN_SUBJECT_CELLS]
    if not 1 < len(set(known_subjects)) < len(known_subjects):
        return []
    prefix = _normalise(column_name)
    return ["" if subject in _UNKNOWN_SUBJECT_CELLS else f"{prefix} {subject}" for subject in subjects]


def annotator_column(header: list[str]) -> int | None:
    """Return the index of a column that says who gave each row's label."""
    return next((index for index, name in enumerate(header) if _ANNOTATOR_HEADER.fullmatch(_normalise(name))), None)


def is_site_header(column_name: str) -> bool:
    """Return whether a header names the place, the camera or the batch that a picture is from."""
    return bool(_SITE_HEADER.fullmatch(_normalise(column_name)))


def is_id_header(column_name: str) -> bool:
    """Return whether a header ends in a word for an identifier, as mediaID does."""
    return _normalise(column_name).endswith(("id", "key"))


def presence_column(header: list[str]) -> int | None:
    """Return the index of a column that says whether a row's label applies, as Open Images' Confidence does."""
    indices = _columns_among(header, _PRESENCE_HEADERS)
    return indices[0] if indices else None


def is_absent(cell: str) -> bool:
    """Return whether a cell of the presence column says that the row's label does not apply."""
    return bool(_ABSENT_CELL.fullmatch(cell.casefold()))


def is_box_header(column_name: str) -> bool:
    """Return whether a header names a coordinate or a size of a bounding box, such as xmin or width."""
    return bool(_BOX_HEADER.fullmatch(_normalise(column_name)))


def subject_note(column_name: str, file: object) -> str:
    """Return the note that tells the user which column gives the groups."""
    return (
        f"Taking '{column_name}' in {file} as the groups, which the split keeps whole; --group-column none undoes that."
    )


def absence_warning(column_name: str, count: int, file: object) -> str:
    """Return the warning that the presence column takes the labels from some rows."""
    return f"{count:,} rows of {file} say by '{column_name}' that their label is absent, so they give none."


def empty_column_message(column_description: str, role: str) -> str:
    """Return the whole error message for a column that has only empty cells."""
    return f"{column_description} has no values; {empty_column_remedy(role)}"


def empty_column_remedy(role: str) -> str:
    """Return the advice for a column that has only empty cells."""
    alternative = ", or add --group-column none" if role == "group" else ""
    return (
        "if it holds formulas, they were never calculated, so open it in a spreadsheet and save it. "
        f"If not, fill it in{alternative}."
    )


def list_columns_with_samples(columns: Mapping[str, Iterable[str]]) -> str:
    """Return the columns' names, each with its first few values, for a message that asks the user to choose one."""
    descriptions = []
    for name, cells in columns.items():
        values = [cell for cell in dict.fromkeys(cells) if cell]
        sample = [value[:_MAX_CHARACTERS_SHOWN] for value in values[:_MAX_VALUES_SHOWN]]
        if len(values) > _MAX_VALUES_SHOWN:
            sample.append("…")
        descriptions.append(f"'{name}' ({', '.join(sample)})")
    return short_list(descriptions, MAX_COLUMNS_SHOWN)


def _columns_among(header: list[str], normalised_names: Collection[str]) -> list[int]:
    return [index for index, name in enumerate(header) if _normalise(name) in normalised_names]


def _normalise(name: str) -> str:
    """Return a header without letter case, spaces or punctuation."""
    return re.sub(r"[\s_.\-#]", "", nfc(name).casefold())
