"""The keys under which a dataclass is stored, written out so that renaming a field cannot change a file."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any, Generic, TypeVar

from sightsmith import schema

T = TypeVar("T")


class Format(Generic[T]):
    """The reader and the writer of one dataclass.

    `keys` lists the stored keys, divided by spaces. A key is read into the field of the same name, unless it is
    written as `key=field`. `nested` gives the format of each key that holds another dataclass.
    """

    def __init__(self, kind: type[T], keys: str, **nested: "Format[Any]") -> None:
        self.kind, self.nested = kind, nested
        self.fields = {entry.partition("=")[0]: entry.rpartition("=")[2] for entry in keys.split()}
        declared = {field.name for field in dataclasses.fields(kind)}  # type: ignore[arg-type]
        if unmatched := declared ^ set(self.fields.values()):
            raise TypeError(f"{kind.__name__} and its stored format differ in {sorted(unmatched)}.")

    def write(self, value: T) -> dict[str, Any]:
        """Plain JSON values, by stored key."""
        stored = {key: getattr(value, field) for key, field in self.fields.items()}
        stored |= {key: inner.write(stored[key]) for key, inner in self.nested.items()}
        return json.loads(json.dumps(stored))

    def read(self, stored: Mapping[str, Any], source: object) -> T:
        """Keys that an earlier release did not write take their defaults. `source` begins any error message."""
        return schema.parse(self.kind, self._by_field(stored), source)

    def _by_field(self, stored: Any) -> Any:
        if not isinstance(stored, Mapping):  # the parser refuses it by name
            return stored
        return {
            self.fields.get(key, key): self.nested[key]._by_field(value) if key in self.nested else value
            for key, value in stored.items()
        }


def agrees(stored: Any, now: Any) -> bool:
    """Whether plain values are equal, apart from keys that have been added since `stored` was written."""
    if isinstance(stored, dict) and isinstance(now, dict):
        return all(key in now and agrees(value, now[key]) for key, value in stored.items())
    if isinstance(stored, list) and isinstance(now, list):
        return len(stored) == len(now) and all(map(agrees, stored, now))
    return bool(stored == now)
