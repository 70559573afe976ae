"""Reading a study's TOML file. The studies of the papers are in `definitions/`.

A row's settings are built in layers, each of which changes the one before: the top level of the file, its `small` or
`paper` table, the row, and the row's own `small` or `paper` table. A file can also name another study as its `base`,
and then only says what differs.

The fields of the dataclasses here are the file's keys, and docs/reference/fields.md shows their source.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal

from sightsmith.support import schema
from sightsmith.support.errors import SightsmithError, closest_match, require
from sightsmith.support.files import PathLike

SCALES = ("small", "paper")
MAX_ROWS = 100
MAX_SEEDS = 100
_DEFINITIONS_FOLDER = Path(__file__).with_name("definitions")

TomlTable = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class RowSettings:
    """How a row is trained and scored. The top level of the file sets these for all rows, and a row can change them."""

    model: str | TomlTable = field(default_factory=dict)  # a name, or the fields that --model FILE.toml takes
    recipe: str | TomlTable = field(default_factory=dict)  # a name, or a recipe's fields
    pretrain: str | TomlTable | None = None  # the recipe for a first run on --pretrain-data, which ignores size_factor
    size_factor: float = 1.0  # the factor by which the usual input size is multiplied
    length_factor: int = 1  # how many times the study's steps the row trains for, for a network that is slow to settle
    share: float = 1.0  # the share of the training pictures to train on
    crops: Literal[1, 2, 12, 144] = 1  # the number of views of each validation picture
    ensemble: int = 1  # the number of models that are trained, and then scored as one

    def __post_init__(self) -> None:
        require(0 < self.size_factor <= 8, "'size_factor' must be above 0, up to 8.")
        require(1 <= self.length_factor <= 16, "'length_factor' must be from 1 to 16.")
        require(0.001 <= self.share <= 1, "'share' must be from 0.001 to 1.")
        require(1 <= self.ensemble <= 16, "'ensemble' must be from 1 to 16.")


@dataclass(frozen=True, kw_only=True)
class SettingsByScale(RowSettings):
    """Settings, with further changes that apply at only one --scale."""

    small: TomlTable = field(default_factory=dict)
    paper: TomlTable = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class StudyRow(SettingsByScale):
    """One of the file's [[rows]], which can also change any of the settings."""

    name: str
    paper_top1: float | None = None  # the paper's accuracy for this row, in percent


@dataclass(frozen=True, kw_only=True)
class Claim:
    """One of the file's [[claims]]: that the `measure` of `row` is above, below or level with that of `than`."""

    text: str
    row: str
    than: str
    measure: Literal["top1", "early_top1", "train_loss", "gap"] = "top1"
    relation: Literal["above", "below", "level", "not-below"] = "above"
    margin: float = 0.01  # the largest difference that still counts as level

    def __post_init__(self) -> None:
        require(self.margin > 0, "'margin' must be above 0.")


@dataclass(frozen=True, kw_only=True)
class StudyFile(SettingsByScale):
    """The top level of a study's file, which can also set any of the settings for all rows."""

    title: str = ""
    question: str = ""
    source: str = ""  # where the paper's figures come from, and what they were measured on
    cumulative: bool = False  # whether each row keeps the changes of the rows before it
    equal_cost: bool = False  # whether each Inception row is widened or narrowed to the first row's multiply-adds
    rows: list[TomlTable] = field(default_factory=list)
    claims: list[TomlTable] = field(default_factory=list)


@dataclass(frozen=True)
class Study:
    """A study that has been read and checked, for one scale."""

    name: str
    top_level: StudyFile
    rows: list[StudyRow]
    settings: list[RowSettings]  # for each row, the result of applying all the layers
    claims: list[Claim]


def read_study(name: PathLike, scale: str = "small") -> Study:
    """Read a built-in study by its name, or the user's own from a TOML file."""
    require(scale in SCALES, f"--scale takes small or paper, not '{scale}'.")
    file = _find_study_file(str(name))
    values = _read_with_base(file)

    top_level = schema.parse(StudyFile, values, name)
    rows = [schema.parse(StudyRow, row, f"{name}, row {number}") for number, row in enumerate(top_level.rows, 1)]
    claims = [schema.parse(Claim, claim, f"{name}, claim {number}") for number, claim in enumerate(top_level.claims, 1)]
    _check_row_names(rows, claims, name)

    inherited_values = _apply_layer({}, values, scale, name)
    settings = []
    for row, row_table in zip(rows, top_level.rows, strict=True):
        location = f"{name}, row '{row.name}'"
        row_values = _apply_layer(inherited_values, row_table, scale, location)
        settings.append(schema.parse(RowSettings, row_values, location))
        if top_level.cumulative:
            inherited_values = row_values
    return Study(file.stem, top_level, rows, settings, claims)


def list_studies() -> list[dict[str, Any]]:
    """Return the name, the question and the rows of each built-in study."""
    return [
        {"name": study.name, "question": study.top_level.question, "rows": [row.name for row in study.rows]}
        for study in map(read_study, _built_in_names())
    ]


def _built_in_names() -> list[str]:
    return sorted(file.stem for file in _DEFINITIONS_FOLDER.glob("*.toml"))


def _find_study_file(name: str) -> Path:
    """Return the file of a study. `name` is either a path that ends in .toml, or the name of a built-in study."""
    if name.lower().endswith(".toml"):
        return Path(name).expanduser()
    names = _built_in_names()
    require(
        name.lower() in names,
        f"There is no study '{name}'; did you mean '{closest_match(name, names)}'? (A file must end in .toml.)",
    )
    return _DEFINITIONS_FOLDER / f"{name.lower()}.toml"


def _check_row_names(rows: list[StudyRow], claims: list[Claim], study_name: PathLike) -> None:
    """Refuse too few or too many rows, two rows of one name, and a claim about a row that does not exist."""
    row_names = [row.name for row in rows]
    require(1 <= len(rows) <= MAX_ROWS, f"{study_name} must have from 1 to {MAX_ROWS} [[rows]].")
    require(len(set(row_names)) == len(row_names), f"{study_name} has two rows of one name; rename one.")
    for claim in claims:
        for name in (claim.row, claim.than):
            if name not in row_names:
                raise SightsmithError(
                    f"{study_name} has no row '{name}'; did you mean '{closest_match(name, row_names)}'?"
                )


def _read_with_base(file: Path, derived_files: tuple[Path, ...] = ()) -> TomlTable:
    """Return the values in a study's file, merged into those of its `base` if it names one.

    `derived_files` are the files whose bases have led to this one. They show when the bases form a circle.
    """
    require(file.resolve() not in derived_files, f"{file} is its own base; name another.")
    values = schema.read_toml(file)
    if "base" not in values:
        return values

    base_name = str(values.pop("base"))
    if base_name.lower().endswith(".toml"):
        base_name = str(file.parent / Path(base_name).expanduser())
    base_values = _read_with_base(_find_study_file(base_name), (*derived_files, file.resolve()))

    schema.parse(StudyFile, values, file)  # This refuses values of the wrong type before they are merged.
    merged = _merge_tables(base_values, values)
    merged["rows"] = _merge_lists(base_values.get("rows", []), values.get("rows", []), key="name")
    merged["claims"] = _merge_lists(base_values.get("claims", []), values.get("claims", []), key="text")
    return merged


def _merge_lists(base_entries: list[TomlTable], entries: list[TomlTable], key: str) -> list[TomlTable]:
    """Merge rows or claims into the base's. An entry changes the one that has the same `key`, or else is appended."""
    base_by_key = {entry.get(key): entry for entry in base_entries}
    changes_by_key = {}
    for entry in entries:
        if isinstance(entry.get(key), str) and entry[key] in base_by_key:
            changes_by_key[entry[key]] = entry

    inherited_entries = [_merge_tables(entry, changes_by_key.get(name, {})) for name, entry in base_by_key.items()]
    new_entries = [entry for entry in entries if entry not in changes_by_key.values()]
    return inherited_entries + new_entries


def _apply_layer(settings: TomlTable, layer: TomlTable, scale: str, location: object) -> TomlTable:
    """Return `settings` as changed by a row or by the file's top level, and then by its table for `scale`.

    `location` begins any error message. The tables for both scales are checked, so that a mistake shows at once.
    """
    for each_scale in SCALES:
        schema.parse(RowSettings, layer.get(each_scale, {}), f"{location}, {each_scale}")

    general_changes = {setting.name: layer[setting.name] for setting in fields(RowSettings) if setting.name in layer}
    scale_changes = layer.get(scale, {})
    for changes in (general_changes, scale_changes):
        settings = _merge_tables(settings, {key: _name_as_table(key, value) for key, value in changes.items()})
    return settings


def _merge_tables(table: Mapping[str, Any], changes: Mapping[str, Any]) -> TomlTable:
    """Return a copy of `table` with the changes applied.

    A nested table changes only the fields that it names. But if it names a `base` or a `family`, it describes another
    model or recipe, and replaces the old table wholly.
    """
    merged = dict(table)
    for key, value in changes.items():
        old_value = _name_as_table(key, table.get(key))
        is_partial_table = isinstance(value, dict) and "base" not in value and "family" not in value
        if is_partial_table and isinstance(old_value, dict):
            merged[key] = _merge_tables(old_value, value)
        else:
            merged[key] = value
    return merged


def _name_as_table(key: str, value: Any) -> Any:
    """Return the name of a model or a recipe as the table {"base": name}, and any other value as it is."""
    if isinstance(value, str) and key in ("model", "recipe", "pretrain"):
        return {"base": value}
    return value
