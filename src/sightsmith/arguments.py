"""Checking the arguments of public functions against their annotations, so that a mistake gets one sentence."""

import functools
import inspect
import numbers
import os
import types
from collections import abc
from collections.abc import Callable
from typing import Any, Literal, ParamSpec, TypeVar, Union, Unpack, get_args, get_origin

from sightsmith.errors import WrongArgument, nearest

P = ParamSpec("P")
R = TypeVar("R")

# For each annotated type: what passes for it, and what messages call it.
_KINDS: dict[Any, tuple[Any, str]] = {
    str: (str, "text"),
    int: (numbers.Real, "a number"),
    float: (numbers.Real, "a number"),
    bool: (object, "True or False"),
    os.PathLike: (os.PathLike, "a path"),
    tuple: (tuple | list, "a pair"),
    abc.Sequence: (abc.Iterable, "a list"),
    abc.Iterable: (abc.Iterable, "a list"),
    abc.Callable: (abc.Callable, "a function"),
    Any: (object, "anything"),
    type(None): (type(None), ""),
}


def public(function: Callable[P, R]) -> Callable[P, R]:
    """Check the arguments of each call, and list the keys of `**keywords: Unpack[...]` in `help()`.

    None for an option whose annotation has no None means that the option was left out.
    """
    signature = inspect.signature(function)
    *named, last = signature.parameters.values()
    if get_origin(last.annotation) is Unpack:
        [keywords] = get_args(last.annotation)
        named += [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
            for name, annotation in keywords.__annotations__.items()
        ]
        signature = signature.replace(parameters=named)
        function.__doc__ = f"{inspect.getdoc(function)}\n\n{inspect.getdoc(keywords)}"
    parameters = signature.parameters
    takes_any_keyword = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())

    @functools.wraps(function)
    def checked(*args: P.args, **kwargs: P.kwargs) -> R:
        for name, value in [*zip(parameters, args, strict=False), *kwargs.items()]:
            if name in parameters:
                kinds, optional = _kinds(parameters[name].annotation), parameters[name].default is not last.empty
                if any(isinstance(value, kind) for kind, _ in kinds if (kind, value is None) != (object, True)):
                    continue
                if not (value is None and optional and name in kwargs):
                    raise _wrong_type(function.__name__, name, value, [words for _, words in kinds if words])
                del kwargs[name]
            elif not takes_any_keyword and kwargs.pop(name) is not None:
                suggestion = nearest(name, parameters)
                raise WrongArgument(f"{function.__name__}: there is no argument '{name}'; did you mean '{suggestion}'?")
        return function(*args, **kwargs)

    checked.__signature__ = signature  # type: ignore[attr-defined]
    return checked


def _kinds(annotation: Any) -> list[tuple[Any, str]]:
    origin = get_origin(annotation) or annotation
    if isinstance(origin, str):  # it names a type that is not imported yet; the function itself checks the value
        return [_KINDS[Any]]
    if origin in (Union, types.UnionType):
        return [kind for member in get_args(annotation) for kind in _kinds(member)]
    if origin is Literal:  # the function itself names the valid words
        return [_KINDS[str]]
    return [_KINDS.get(origin, (origin, f"a {origin.__name__}"))]


def _wrong_type(function: str, name: str, value: object, wanted: list[str]) -> WrongArgument:
    *others, final = dict.fromkeys(wanted)
    listed = f"{', '.join(others)} or {final}" if others else final
    return WrongArgument(
        f"{function}: '{name}' takes {listed}, not a value of type {type(value).__name__}; "
        f"see help(sightsmith.{function})."
    )
