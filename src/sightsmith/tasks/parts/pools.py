"""Pools: the classes that one target takes together, as in `--catch 'scratch,dent=95%'` or `--catch 'not good=95%'`.

A single class is a pool of one. A class's own name always means that class, even one such as "not good".
"""

from collections.abc import Sequence
from dataclasses import dataclass

_NEGATION = "not "


@dataclass(frozen=True)
class Pool:
    """Some classes of a model that count as one."""

    name: str
    numbers: tuple[int, ...]
    is_open: bool = False  # An open pool is "all the others", so a class that the model lacks belongs to it too.

    @property
    def is_single(self) -> bool:
        """Whether the pool has just one class."""
        return len(self.numbers) == 1

    def members(self, classes: Sequence[str]) -> list[str]:
        """Return the names of the pool's classes."""
        return [classes[number] for number in self.numbers]


def all_but(name: str) -> str:
    """Return the name of the pool of every class but one."""
    return f"{_NEGATION}{name}"


def read_pool_name(name: str, known: Sequence[str]) -> tuple[list[str], bool]:
    """Return the names that a pool's name lists, and whether the pool is of all the others.

    The result has a name that is not `known` only if the text cannot be read otherwise.
    """
    listed = _split_names(name, known)
    is_negated = listed[0] not in known and name.lower().startswith(_NEGATION)
    if is_negated:
        listed = _split_names(name[len(_NEGATION) :], known)
    return listed, is_negated


def _split_names(text: str, known: Sequence[str]) -> list[str]:
    """Split a text at its commas, except for those within the longest known name that begins at each place."""
    parts = text.split(",")
    names = []
    while parts:
        joined = {count: ",".join(parts[:count]).strip() for count in range(1, len(parts) + 1)}
        count = max((count for count, name in joined.items() if name in known), default=1)
        names.append(joined[count])
        parts = parts[count:]
    return names
