"""Frozen dataclasses to and from the plain values of TOML and JSON files."""

import dataclasses
import json
import math
import re
import reprlib
import tomllib
from collections.abc import Hashable, Iterator, Mapping
from decimal import Decimal
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

from sightsmith.support.errors import SightsmithError, nearest, require
from sightsmith.support.files import read_text

T = TypeVar("T")
Size = tuple[int, int]  # height, width
MAX_SIDE = 4096


def plain(value: Any) -> dict[str, Any]:
    """A dataclass as it is stored. Its fields' names are the file's keys, so a field cannot be renamed."""
    return json.loads(json.dumps(value, default=_fields))


def _fields(value: Any) -> dict[str, Any]:
    if isinstance(value, type) or not dataclasses.is_dataclass(value):
        raise SightsmithError(f"has a field that cannot be stored ({value!r}); use numbers, text and tuples of them.")
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


def parse(kind: type[T], values: Mapping[str, Any], source: object) -> T:
    """Build a dataclass, refusing unknown and ill-typed fields. `source` begins any message."""
    from pydantic import ValidationError  # `--help` need not wait for it

    known = _field_names(kind)
    for name in _dotted(values, known):
        if name not in known:
            same_ending = [field for field in known if field.endswith(f".{name}")]
            suggestion = same_ending[0] if same_ending else nearest(name, known)
            raise SightsmithError(f"{source}: there is no field '{name}'; did you mean '{suggestion}'?")
    for name in _not_finite(values):
        raise SightsmithError(f"{source}: '{name}' must be finite; give an ordinary number.")
    try:
        # As JSON, strict mode takes a list for a tuple but not "3" for a number.
        return _adapter(cast(Hashable, kind)).validate_json(json.dumps(values, default=_as_json), strict=True)
    except ValidationError as error:
        raise SightsmithError(f"{source}: {_explain(error)}") from None


@cache
def _adapter(kind: Any) -> Any:
    """Return pydantic's validator for a dataclass. Building one takes far longer than using it."""
    from pydantic import TypeAdapter

    return TypeAdapter(kind)


def changed(base: T, changes: Mapping[str, Any], source: object) -> T:
    """A copy of `base` with some fields changed; a nested table changes only the fields that it names."""
    values = plain(base)
    for name, value in changes.items():
        nested = isinstance(value, Mapping) and isinstance(values.get(name), dict)
        values[name] = {**values[name], **value} if nested else value
    return parse(type(base), values, source)


def read_toml(path: Path) -> dict[str, Any]:
    try:
        values = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise SightsmithError(f"{path} is not valid TOML: {error}; correct it there.") from None
    require(values, f"{path} sets nothing; check that it was saved.")
    return values


def parse_size(size: int | str | Size) -> Size:
    """224, "224", "224x320" or (224, 320), as (height, width)."""
    text = "x".join(map(str, size)) if isinstance(size, tuple | list) else str(size)
    match = re.fullmatch(r"\s*(\d{1,9})\s*(?:[xX×]\s*(\d{1,9}))?\s*", text)
    if not match:
        raise SightsmithError(f"'{text}' is not a size; give one side (224) or HEIGHTxWIDTH (224x320).")
    sides = int(match[1]), int(match[2] or match[1])
    require(
        1 <= min(sides) <= max(sides) <= MAX_SIDE, f"'{text}' is out of range; keep each side from 1 to {MAX_SIDE}."
    )
    return sides


def _as_json(value: Any) -> Any:
    """NumPy's numbers become Python's; anything else becomes text, for the parser to refuse."""
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _field_names(kind: Any) -> list[str]:
    names = []
    for field in dataclasses.fields(kind):
        names.append(field.name)
        if dataclasses.is_dataclass(field.type):
            names += [f"{field.name}.{inner}" for inner in _field_names(field.type)]
    return names


def _dotted(values: Mapping[str, Any], known: list[str]) -> list[str]:
    tables = {name.split(".")[0] for name in known if "." in name}
    nested = {name: value for name, value in values.items() if name in tables and isinstance(value, Mapping)}
    return [*values, *(f"{name}.{key}" for name, table in nested.items() for key in table)]


def _not_finite(value: Any, name: str = "") -> Iterator[str]:
    if isinstance(value, float) and not math.isfinite(value):
        yield name
    elif isinstance(value, Mapping):
        yield from (found for key, inner in value.items() for found in _not_finite(inner, f"{name}.{key}".lstrip(".")))
    elif isinstance(value, list | tuple):
        yield from (found for inner in value for found in _not_finite(inner, name))


def _explain(error: Any) -> str:
    first = error.errors()[0]
    if first["type"] == "value_error":
        return str(first["ctx"]["error"])
    name = ".".join(part for part in first["loc"] if isinstance(part, str))
    if first["type"] == "missing":
        return f"'{name}' is missing or too short; complete it."
    return f"'{name}' {first['msg'].removeprefix('Input ')}, not {reprlib.repr(first['input'])}."


def agrees(stored: Any, now: Any) -> bool:
    """Whether plain values are equal, apart from keys that have been added since `stored` was written."""
    if isinstance(stored, dict) and isinstance(now, dict):
        return all(key in now and agrees(value, now[key]) for key, value in stored.items())
    if isinstance(stored, list) and isinstance(now, list):
        return len(stored) == len(now) and all(map(agrees, stored, now))
    return bool(stored == now)


def parse_share(share: float | str) -> float:
    """0.05 or "5%"."""
    match = re.fullmatch(r"\s*([-+.\de]+)\s*(%?)\s*", str(share))
    try:
        return float(Decimal(match[1] if match else "") / (100 if match and match[2] else 1))
    except ArithmeticError:
        raise SightsmithError(f"takes a share, such as 0.05 or 5%, not '{share}'.") from None


def parse_duration(duration: float | str) -> float:
    """90, "90s", "10m", "1.5h" or "1h30m"."""
    text = str(duration).lower().replace(" ", "")
    number = r"(\d+(?:\.\d+)?)"
    match = re.fullmatch(rf"(?:{number}h)?(?:{number}m(?:in)?)?(?:{number}s)?|{number}|{number}ms", text)
    if not (text and match):
        raise SightsmithError(f"'{duration}' is not a duration; write it as 90s, 10m or 1h30m.")
    return sum(float(value or 0) * unit for value, unit in zip(match.groups(), (3600, 60, 1, 1, 0.001), strict=True))
