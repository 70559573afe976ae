"""A first, loose check that a Python argument suits its annotation, with plain words for the types in messages.

It looks only at the outer type, so that `list[str]` accepts any list and `int` any number. The values in a class of
`Options` are checked exactly afterwards, by `schema.parse`.
"""

import numbers
import os
from collections import abc
from types import NoneType, UnionType
from typing import Any, ClassVar, Literal, NamedTuple, Protocol, Union, get_args, get_origin, runtime_checkable


@runtime_checkable
class SpecOrRecipe(Protocol):
    """Any dataclass. It stands for `Spec` or `Recipe` in annotations, since importing those would load torch."""

    __dataclass_fields__: ClassVar[dict[str, Any]]


class _TypeRule(NamedTuple):
    """What is accepted for one annotated type."""

    accepted_type: Any  # the second argument of `isinstance`
    wording: str  # what a message calls the type, or "" to leave it out


_TYPE_RULES: dict[Any, _TypeRule] = {
    str: _TypeRule(str, "text"),
    Literal: _TypeRule(str, "text"),
    int: _TypeRule(numbers.Real, "a number"),
    float: _TypeRule(numbers.Real, "a number"),
    bool: _TypeRule(bool, "True or False"),
    os.PathLike: _TypeRule(os.PathLike, "a path"),
    tuple: _TypeRule(tuple | list, "a pair"),
    list: _TypeRule(list, "a list"),
    abc.Sequence: _TypeRule(abc.Iterable, "a list"),
    abc.Iterable: _TypeRule(abc.Iterable, "a list"),
    abc.Callable: _TypeRule(abc.Callable, "a function"),
    SpecOrRecipe: _TypeRule(SpecOrRecipe, "a description"),
    Any: _TypeRule(object, "anything"),
    NoneType: _TypeRule(NoneType, ""),
}


def union_members(annotation: Any) -> tuple[Any, ...]:
    """Return the alternatives of a union such as `int | None`. Any other annotation is its own one alternative."""
    return get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)


def fits_type(value: Any, annotation: Any) -> bool:
    """Return whether a value is accepted for an annotation. None must be named in it, as even `Any` refuses None."""
    for member in union_members(annotation):
        accepted_type = _rule_for(member).accepted_type
        if value is None and accepted_type is object:
            continue
        if isinstance(value, accepted_type):
            return True
    return False


def describe_type(annotation: Any) -> str:
    """Return what an annotation accepts, in words such as "text or a path"."""
    wordings = [_rule_for(member).wording for member in union_members(annotation)]
    return join_with_or(wording for wording in wordings if wording)


def join_with_or(words: abc.Iterable[str]) -> str:
    """Return the words as "a, b or c", without repeats."""
    *others, last = dict.fromkeys(words)
    return f"{', '.join(others)} or {last}" if others else last


def coerce_bool(value: Any) -> Any:
    """Return True or False for NumPy's booleans and for the integers 1 and 0, and any other value as it is.

    Python's own rule of truth will not do, since it makes the text "false" true.
    """
    if getattr(value, "shape", None) == ():  # one of NumPy's scalars
        value = value.item()
    if isinstance(value, int) and value in (0, 1):
        return bool(value)
    return value


def _rule_for(annotation: Any) -> _TypeRule:
    """Return the rule for an annotation that is not a union. A class with no rule accepts its own instances."""
    outer_type = get_origin(annotation) or annotation
    if outer_type in _TYPE_RULES:
        return _TYPE_RULES[outer_type]
    return _TypeRule(outer_type, f"a {outer_type.__name__}")
