"""A study as its TOML file gives it. The papers' own are in `definitions/`."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal

from sightsmith.support import schema
from sightsmith.support.errors import SightsmithError, nearest, require
from sightsmith.support.files import PathLike

SCALES = ("small", "paper")
MAX_ROWS = MOST_SEEDS = 100
_FOLDER = Path(__file__).with_name("definitions")

Table = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Setting:
    """What a row can change. Rows change the study's setting, and a scale's table changes either."""

    model: str | Table = field(default_factory=dict)  # a name, or fields as in --model FILE.toml
    recipe: str | Table = field(default_factory=dict)
    pretrain: str | Table | None = None  # the recipe of a first run, on --pretrain-data and at the usual size
    size_factor: float = 1.0  # of the usual input
    share: float = 1.0  # of the training pictures
    crops: Literal[1, 2, 12, 144] = 1
    ensemble: int = 1

    def __post_init__(self) -> None:
        require(0 < self.size_factor <= 8, "'size_factor' must be above 0, up to 8.")
        require(0.001 <= self.share <= 1, "'share' must be from 0.001 to 1.")
        require(1 <= self.ensemble <= 16, "'ensemble' must be from 1 to 16.")


@dataclass(frozen=True, kw_only=True)
class Scaled(Setting):
    small: Table = field(default_factory=dict)  # these two hold changes for one --scale
    paper: Table = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Row(Scaled):
    name: str
    paper_top1: float | None = None  # percent


@dataclass(frozen=True, kw_only=True)
class Claim:
    """That `row` lies above, below or level with `than`."""

    text: str
    row: str
    than: str
    measure: Literal["top1", "early_top1", "train_loss", "gap"] = "top1"
    relation: Literal["above", "below", "level", "not-below"] = "above"
    margin: float = 0.01  # the largest difference that is level

    def __post_init__(self) -> None:
        require(self.margin > 0, "'margin' must be above 0.")


@dataclass(frozen=True, kw_only=True)
class Heading(Scaled):
    title: str = ""
    question: str = ""
    source: str = ""  # of the paper's figures, and what they were measured on
    cumulative: bool = False  # each row keeps the changes of those before it
    equal_cost: bool = False  # each Inception row is widened or narrowed to the first row's multiply-adds
    rows: list[Table] = field(default_factory=list)
    claims: list[Table] = field(default_factory=list)


@dataclass(frozen=True)
class Study:
    name: str
    heading: Heading
    rows: list[Row]
    settings: list[Setting]  # of each row, with every change applied
    claims: list[Claim]


def read_study(name: PathLike, scale: str = "small") -> Study:
    require(scale in SCALES, f"--scale takes small or paper, not '{scale}'.")
    file = _file(str(name))
    values = _with_base(file)
    heading = schema.parse(Heading, values, name)
    rows = [schema.parse(Row, row, f"{name}, row {number}") for number, row in enumerate(heading.rows, 1)]
    claims = [schema.parse(Claim, claim, f"{name}, claim {number}") for number, claim in enumerate(heading.claims, 1)]
    names = [row.name for row in rows]
    require(1 <= len(rows) <= MAX_ROWS, f"{name} must have from 1 to {MAX_ROWS} [[rows]].")
    require(len(set(names)) == len(names), f"{name} has two rows of one name; rename one.")
    for wanted in (wanted for claim in claims for wanted in (claim.row, claim.than) if wanted not in names):
        raise SightsmithError(f"{name} has no row '{wanted}'; did you mean '{nearest(wanted, names)}'?")
    shared, settings = _changed({}, values, scale, name), []
    for row, changes in zip(rows, heading.rows, strict=True):
        own = _changed(shared, changes, scale, f"{name}, row '{row.name}'")
        settings.append(schema.parse(Setting, own, f"{name}, row '{row.name}'"))
        shared = own if heading.cumulative else shared
    return Study(file.stem, heading, rows, settings, claims)


def _with_base(file: Path, children: tuple[Path, ...] = ()) -> Table:
    """A row or a claim with the name or the text of one in the base changes that one. The others are added."""
    require(file.resolve() not in children, f"{file} is its own base; name another.")
    values = schema.read_toml(file)
    if "base" not in values:
        return values
    name = str(values.pop("base"))
    beside = str(file.parent / Path(name).expanduser()) if name.lower().endswith(".toml") else name
    base = _with_base(_file(beside), (*children, file.resolve()))
    schema.parse(Heading, values, file)
    merged = _merged(base, values)
    for kind, key in (("rows", "name"), ("claims", "text")):
        own, inherited = values.get(kind, []), {one.get(key): one for one in base.get(kind, [])}
        changes = {one[key]: one for one in own if isinstance(one.get(key), str) and one[key] in inherited}
        merged[kind] = [_merged(one, changes.get(name, {})) for name, one in inherited.items()]
        merged[kind] += [one for one in own if one not in changes.values()]
    return merged


def list_studies() -> list[dict[str, Any]]:
    """The name, the question and the rows of each built-in study."""
    studies = map(read_study, _names())
    return [{"name": s.name, "question": s.heading.question, "rows": [row.name for row in s.rows]} for s in studies]


def _names() -> list[str]:
    return sorted(file.stem for file in _FOLDER.glob("*.toml"))


def _file(name: str) -> Path:
    if name.lower().endswith(".toml"):
        return Path(name).expanduser()
    require(
        name.lower() in _names(),
        f"There is no study '{name}'; did you mean '{nearest(name, _names())}'? (A file must end in .toml.)",
    )
    return _FOLDER / f"{name.lower()}.toml"


def _changed(setting: Table, table: Table, scale: str, source: object) -> Table:
    for other in SCALES:
        schema.parse(Setting, table.get(other, {}), f"{source}, {other}")
    own = {field.name: table[field.name] for field in fields(Setting) if field.name in table}
    for changes in (own, table.get(scale, {})):
        setting = _merged(setting, {key: _as_table(key, value) for key, value in changes.items()})
    return setting


def _merged(table: Mapping[str, Any], changes: Mapping[str, Any]) -> Table:
    """A table that names its `base` or `family` starts afresh; any other changes only the fields that it names."""
    merged = dict(table)
    for key, value in changes.items():
        earlier = _as_table(key, table.get(key))
        nested = isinstance(value, dict) and isinstance(earlier, dict) and not {"base", "family"} & set(value)
        merged[key] = _merged(earlier, value) if nested else value
    return merged


def _as_table(key: str, value: Any) -> Any:
    return {"base": value} if isinstance(value, str) and key in ("model", "recipe", "pretrain") else value
