"""Converting frozen dataclasses to and from the plain values of JSON and TOML files.

A dataclass's field names are the keys of the stored file, so a field of a stored dataclass cannot be renamed.
"""

import dataclasses
import json
import math
import reprlib
import tomllib
from collections.abc import Hashable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

from sightsmith.support.errors import SightsmithError, closest_match, require
from sightsmith.support.files import read_text

T = TypeVar("T")


def to_plain_values(value: Any) -> dict[str, Any]:
    """Return a dataclass as it is stored: a dictionary of JSON's types, in which tuples have become lists."""
    return json.loads(json.dumps(value, default=_field_values))


def parse(kind: type[T], values: Mapping[str, Any], source: object) -> T:
    """Build a dataclass of type `kind` from plain values, refusing unknown fields and values of the wrong type.

    `source` is where the values came from, such as a file's path. Each error message begins with it.
    """
    from pydantic import ValidationError  # imported late, so that `--help` need not wait for it

    _check_field_names(kind, values, source)
    if non_finite := list(_non_finite_fields(values)):
        raise SightsmithError(f"{source}: '{non_finite[0]}' must be finite; give an ordinary number.")
    try:
        # The values go through JSON, since there pydantic's strict mode takes a list for a tuple, but not "3" for 3.
        as_json = json.dumps(values, default=_to_json_type)
        return _validator(cast(Hashable, kind)).validate_json(as_json, strict=True)
    except ValidationError as error:
        raise SightsmithError(f"{source}: {_explain(error)}") from None


def with_changes(base: T, changes: Mapping[str, Any], source: object, subclass: type[T] | None = None) -> T:
    """Return a copy of a dataclass with some fields changed, and checked as `parse` checks them.

    The change to a nested dataclass is a dictionary, and leaves the fields that it does not name as they were.
    With `subclass`, the copy is of that class.
    """
    values = to_plain_values(base)
    for name, change in changes.items():
        if isinstance(change, Mapping) and isinstance(values.get(name), dict):
            values[name] = {**values[name], **change}
        else:
            values[name] = change
    return parse(subclass or type(base), values, source)


def matches_stored(stored: Any, current: Any) -> bool:
    """Return whether two plain values are equal, ignoring keys that have been added since `stored` was written."""
    if isinstance(stored, dict) and isinstance(current, dict):
        return all(key in current and matches_stored(value, current[key]) for key, value in stored.items())
    if isinstance(stored, list) and isinstance(current, list):
        return len(stored) == len(current) and all(map(matches_stored, stored, current))
    return bool(stored == current)


def read_toml(path: Path) -> dict[str, Any]:
    """Read a TOML file, and refuse one that sets nothing."""
    try:
        values = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise SightsmithError(f"{path} is not valid TOML: {error}; correct it there.") from None
    require(values, f"{path} sets nothing; check that it was saved.")
    return values


def _field_values(value: Any) -> dict[str, Any]:
    """Return a dataclass's fields by name. `json` calls this for each value that it cannot write itself."""
    if isinstance(value, type) or not dataclasses.is_dataclass(value):
        raise SightsmithError(f"has a field that cannot be stored ({value!r}); use numbers, text and tuples of them.")
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


def _to_json_type(value: Any) -> Any:
    """Turn NumPy's numbers into Python's, and anything else that JSON lacks into text, for the validator to refuse."""
    return value.tolist() if hasattr(value, "tolist") else str(value)


@cache
def _validator(kind: Any) -> Any:
    """Return pydantic's validator for a dataclass. Building one takes far longer than using it."""
    from pydantic import TypeAdapter  # imported late, so that `--help` need not wait for it

    return TypeAdapter(kind)


def _check_field_names(kind: Any, values: Mapping[str, Any], source: object) -> None:
    """Refuse a key that is no field of the dataclass or of one nested in it, and suggest the field that was meant."""
    field_names = _field_names(kind)
    nested_dataclasses = {name.partition(".")[0] for name in field_names if "." in name}
    keys = list(values)
    for key, value in values.items():
        if key in nested_dataclasses and isinstance(value, Mapping):
            keys += [f"{key}.{inner_key}" for inner_key in value]

    for key in keys:
        if key not in field_names:
            # A nested field may have been written at the top, such as "flip" for "augmentation.flip".
            nested_matches = [name for name in field_names if name.endswith(f".{key}")]
            suggestion = nested_matches[0] if nested_matches else closest_match(key, field_names)
            raise SightsmithError(f"{source}: there is no field '{key}'; did you mean '{suggestion}'?")


def _field_names(kind: Any) -> list[str]:
    """Return the names of a dataclass's fields, with those of nested dataclasses written as "outer.inner"."""
    names = []
    for field in dataclasses.fields(kind):
        names.append(field.name)
        if dataclasses.is_dataclass(field.type):
            names += [f"{field.name}.{inner_name}" for inner_name in _field_names(field.type)]
    return names


def _non_finite_fields(value: Any, name: str = "") -> Iterator[str]:
    """Yield the dotted name of each field that holds NaN or an infinity, at any depth."""
    if isinstance(value, float) and not math.isfinite(value):
        yield name
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from _non_finite_fields(item, f"{name}.{key}".lstrip("."))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _non_finite_fields(item, name)


def _explain(error: Any) -> str:
    """Return the first problem in a pydantic `ValidationError` as one sentence."""
    problem = error.errors()[0]
    if problem["type"] == "value_error":  # the dataclass's own check raised it, so it is worded for the user already
        return str(problem["ctx"]["error"])
    name = ".".join(part for part in problem["loc"] if isinstance(part, str))  # numbers are positions within a tuple
    if problem["type"] == "missing":
        return f"'{name}' is missing or too short; complete it."
    requirement = problem["msg"].removeprefix("Input ")
    return f"'{name}' {requirement}, not {reprlib.repr(problem['input'])}."
