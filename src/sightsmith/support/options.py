"""An option is declared once, as `name: Annotated[TYPE, Option(HELP), MARKS...] = DEFAULT`.

It stands among a public function's parameters, or in a class of `Options` that such a parameter has for its type.
The Python argument, its check, the flag, the help, the reference page and the stored form all come from that.
"""

import functools
import inspect
import math
import numbers
import os
import textwrap
import types
from collections import abc
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from typing import (
    Annotated,
    Any,
    ClassVar,
    Literal,
    NamedTuple,
    Protocol,
    Self,
    TypeVar,
    Union,
    get_args,
    get_origin,
    runtime_checkable,
)

from sightsmith.support import schema
from sightsmith.support.errors import SightsmithError, WrongArgument, nearest
from sightsmith.support.files import PathLike
from sightsmith.support.libraries import explaining_imports

R = TypeVar("R")
Part = TypeVar("Part", bound="Options")

ARGUMENT = "it is given by position on the command line"
PYTHON_ONLY = "it has no flag"
COMMON = "it comes first in the help"
FREE = "it can change when a run is resumed"


@runtime_checkable
class Description(Protocol):
    """A `Spec` or a `Recipe`, whose own modules load torch."""

    __dataclass_fields__: ClassVar[dict[str, Any]]


# For each annotated type: what passes for it, and what messages call it.
_KINDS: dict[Any, tuple[Any, str]] = {
    str: (str, "text"),
    int: (numbers.Real, "a number"),
    float: (numbers.Real, "a number"),
    bool: (bool, "True or False"),
    os.PathLike: (os.PathLike, "a path"),
    tuple: (tuple | list, "a pair"),
    list: (list, "a list"),
    abc.Sequence: (abc.Iterable, "a list"),
    abc.Iterable: (abc.Iterable, "a list"),
    abc.Callable: (abc.Callable, "a function"),
    Description: (Description, "a description"),
    Any: (object, "anything"),
    type(None): (type(None), ""),
}


class Check(NamedTuple):
    holds: Callable[[Any], object]
    words: str  # to follow the flag


def at_least(least: float) -> Check:
    return Check(lambda value: value >= least, f"must be at least {least}")


def between(least: int, most: int) -> Check:
    return Check(lambda value: least <= value <= most, f"must be from {least:,} to {most:,}")


def above(least: float, most: float = math.inf) -> Check:
    words = f"must be above {least}" + f", up to {most}" * (most < math.inf)
    return Check(lambda value: least < value <= most and value < math.inf, words)


def as_path(path: PathLike) -> str:
    return os.fspath(path)


@dataclass(frozen=True)
class Option:
    help: str  # a default other than None or False is added, unless this speaks of one
    metavar: str | None = None
    check: Check | None = None
    parse: Callable[[Any], Any] | None = None  # gives the declared type; its own annotation says what can be given


@dataclass(frozen=True)
class Only:
    """Marks a parameter that offers only some options of its class."""

    names: str


@dataclass(frozen=True)
class Declared:
    """All that is known of one option."""

    name: str
    kind: Any
    default: Any
    option: Option
    marks: tuple[Any, ...]
    section: str = ""

    @classmethod
    def of(cls, name: str, annotation: Any, default: Any, section: str = "") -> "Declared":
        kind, *marks = get_args(annotation) if get_origin(annotation) is Annotated else (annotation,)
        option = next((mark for mark in marks if isinstance(mark, Option)), Option(""))
        return cls(name, kind, default, option, tuple(marks), section)

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")

    @property
    def help(self) -> str:
        text, default = self.option.help, self.default
        if "default" in text.lower() or isinstance(default, bool) or default in (None, (), "", inspect.Parameter.empty):
            return text
        return f"{text} Default: {default:{',' * (isinstance(default, int) and default > 9999)}}."

    @functools.cached_property
    def takes(self) -> Any:
        """The annotation of what a caller can give."""
        parse = self.option.parse
        return next(iter(inspect.signature(parse).parameters.values())).annotation if parse else self.kind

    @functools.cached_property
    def check(self) -> Check | None:
        first, *others = _members(self.kind)
        if get_origin(first) is Literal and others in ([], [type(None)]):
            return Check(get_args(first).__contains__, f"takes {_either(get_args(first))}")
        return self.option.check

    def is_given(self, value: Any) -> bool:
        """None means that an option was left out, unless its parser has a meaning for it."""
        parsed = self.option.parse and type(None) in _members(self.takes)
        return bool(value is not None or parsed or self.default is inspect.Parameter.empty)

    def parsed(self, value: Any, source: str) -> Any:
        if bool in _members(self.takes):
            value = _as_bool(value)
        kinds = [_kind(member) for member in _members(self.takes)]
        if not any(isinstance(value, kind) for kind, _ in kinds if (kind, value is None) != (object, True)):
            raise WrongArgument(
                f"{source}: '{self.name}' takes {_either(words for _, words in kinds if words)}, not a value of type "
                f"{type(value).__name__}; see help(sightsmith.{source})."
            )
        try:
            value = self.option.parse(value) if self.option.parse else value
        except SightsmithError as error:
            raise SightsmithError(f"{self.flag} {error}") from None
        first = _members(self.kind)[0]
        if first is int and isinstance(value, float) and value.is_integer():
            value = int(value)
        return self.checked(value)

    def checked(self, value: Any) -> Any:
        if value is not None and self.check and not self.check.holds(value):
            raise SightsmithError(f"{self.flag} {self.check.words}, not {value!r}.")
        return value


@dataclass(frozen=True, kw_only=True)
class Options:
    """Options that go together. A subclass has those of all its bases, and checks combinations in `__post_init__`."""

    title: ClassVar[str] = ""  # of its section in the help
    named: tuple[str, ...] = field(default=(), compare=False, repr=False)  # those that the caller gave

    def __post_init__(self) -> None:
        for declared in self.declared().values():
            if declared.check:
                declared.checked(getattr(self, declared.name))

    @classmethod
    @functools.cache
    def declared(cls) -> dict[str, Declared]:
        titles = {name: base.title for base in cls.__mro__[-2::-1] for name in inspect.get_annotations(base)}  # type: ignore[attr-defined]
        return {f.name: Declared.of(f.name, f.type, f.default, titles[f.name]) for f in fields(cls) if f.compare}

    def changed(self, mark: str) -> list[str]:
        """The names of the options with that mark whose values are not the defaults."""
        marked = (one for one in self.declared().values() if mark in one.marks)
        return [one.name for one in marked if getattr(self, one.name) != one.default]

    @classmethod
    def parse(cls, given: Mapping[str, Any], source: str = "train") -> Self:
        """From the arguments of the function `source`."""
        declared = cls.declared()
        values = {name: declared[name].parsed(v, source) for name, v in given.items() if declared[name].is_given(v)}
        return schema.parse(cls, values | {"named": list(values)}, source) if values else cls()

    def stored(self) -> dict[str, Any]:
        """The values that are not the defaults, which `schema.parse` reads back."""
        values = schema.plain(self)
        return {name: values[name] for name, one in self.declared().items() if getattr(self, name) != one.default}

    def part(self, kind: type[Part]) -> Part:
        """The options of one base alone."""
        return kind(**{name: getattr(self, name) for name in kind.declared()})


DryRun = Annotated[bool, Option("Give the plan, with its estimated time and memory, and write nothing.")]
Json = Annotated[bool, Option("Print JSON.")]


def declarations(function: Callable[..., Any]) -> dict[str, list[Declared]]:
    """The options that each parameter stands for: itself, or those of its class of `Options`."""
    found = {}
    for name, parameter in inspect.signature(function).parameters.items():
        own = Declared.of(name, parameter.annotation, parameter.default)
        if _is_options(own.kind):
            only = next((mark.names.split() for mark in own.marks if isinstance(mark, Only)), own.kind.declared())
            found[name] = [one for one in own.kind.declared().values() if one.option.help and one.name in only]
        elif parameter.kind is not parameter.VAR_KEYWORD:
            found[name] = [own]
    return found


def public(function: Callable[..., R]) -> Callable[..., R]:
    """Give a function its options as keywords, with their help. Each call's are parsed, checked and gathered."""
    own, groups, source = inspect.signature(function), declarations(function), function.__name__
    options = {one.name: one for group in groups.values() for one in group}
    rest = [parameter for name, parameter in own.parameters.items() if name not in groups]
    signature = own.replace(
        parameters=[
            inspect.Parameter(one.name, own.parameters[name].kind, default=one.default, annotation=one.takes)
            for name, group in groups.items()
            for one in group
        ]
        + rest
    )

    @functools.wraps(function)
    @explaining_imports()
    def checked(*args: Any, **kwargs: Any) -> R:
        more = {name: kwargs.pop(name) for name in list(kwargs) if name not in options}
        for name in () if rest else more:
            raise WrongArgument(f"{source}: there is no argument '{name}'; did you mean '{nearest(name, options)}'?")
        given = signature.bind(*args, **kwargs).arguments
        for name, group in groups.items():
            values = {one.name: given[one.name] for one in group if one.name in given}
            if _is_options(kind := Declared.of(name, own.parameters[name].annotation, None).kind):
                more[name] = kind.parse(values, source)
            elif values and group[0].is_given(values[name]):
                more[name] = group[0].parsed(values[name], source)
        return function(**more)

    lines = [f"{one.name}: {one.help}" for one in options.values() if one.option.help]
    described = [textwrap.fill(line, 116, initial_indent=" " * 4, subsequent_indent=" " * 8) for line in lines]
    checked.__doc__ = "\n".join([inspect.getdoc(function) or "", *["\nArgs:"] * bool(lines), *described])
    checked.__signature__ = signature  # type: ignore[attr-defined]
    return checked


def _as_bool(value: Any) -> Any:
    """Return True or False for NumPy's booleans and for the integers 1 and 0, and any other value as it is.

    Python's own rule of truth will not do, since it makes the text "false" true.
    """
    if getattr(value, "shape", None) == ():  # one of NumPy's scalars
        value = value.item()
    if isinstance(value, int) and value in (0, 1):
        return bool(value)
    return value


def _is_options(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, Options)


def _members(annotation: Any) -> tuple[Any, ...]:
    return get_args(annotation) if get_origin(annotation) in (Union, types.UnionType) else (annotation,)


def _kind(annotation: Any) -> tuple[Any, str]:
    origin = get_origin(annotation) or annotation
    origin = str if origin is Literal else origin
    return _KINDS.get(origin) or (origin, f"a {origin.__name__}")


def _either(words: Iterable[str]) -> str:
    *others, last = dict.fromkeys(words)
    return f"{', '.join(others)} or {last}" if others else last
