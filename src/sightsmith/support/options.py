"""Declaring an option once, as `name: Annotated[TYPE, Option(HELP), MARKS...] = DEFAULT`.

The Python argument, its check, the flag, the help, the reference page and the stored form all come from that line. It
is either a parameter of a public function, or a field in a class of `Options`, which several functions can share:

    @dataclass(frozen=True, kw_only=True)
    class ReadOptions(Options):
        workers: Annotated[int, Option("Threads that decode.", check=at_least(0))] = 4
        strict: Annotated[bool, Option("Stop at a bad file.")] = False

    @public_function
    def count(data: Annotated[str, Option("A folder."), POSITIONAL], *, reading: ReadOptions) -> int: ...

Callers never see `reading`. They write `count("photos", workers=2)`, and the decorator checks each value and passes
`reading=ReadOptions(workers=2)` to the function. From the same declarations, `cli/commands.py` would make the command
`sightsmith count photos --workers 2`.
"""

import functools
import inspect
import math
import os
import textwrap
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from types import NoneType
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self, TypeVar, get_args, get_origin

from sightsmith.support import schema
from sightsmith.support.argument_types import coerce_bool, describe_type, fits_type, join_with_or, union_members
from sightsmith.support.errors import SightsmithError, WrongArgument, closest_match
from sightsmith.support.files import PathLike
from sightsmith.support.libraries import explaining_imports
from sightsmith.support.own_code import refuse_module

R = TypeVar("R")
OptionsT = TypeVar("OptionsT", bound="Options")

NO_DEFAULT = inspect.Parameter.empty
_DOCSTRING_WIDTH = 116
# The arguments for which a caller may try an `nn.Module`. For `loss`, that is right.
_MODEL_ARGUMENTS = ("model", "name", "run", "runs", "teacher")

# A mark is a tag that follows the `Option` in an annotation. Its text only says what it means. Other packages define
# further marks for their own use.
POSITIONAL = "the option is a positional argument on the command line"
PYTHON_ONLY = "the option has no flag"
COMMON = "the option is listed in the first section of the help"
MAY_CHANGE_ON_RESUME = "the option may have another value when a run is resumed"


class Check(NamedTuple):
    """A condition on an option's value."""

    accepts: Callable[[Any], object]
    requirement: str  # the condition as it follows the flag in a message, such as "must be at least 1"


def at_least(least: float) -> Check:
    """Return the check `value >= least`."""
    return Check(lambda value: value >= least, f"must be at least {least}")


def between(least: int, most: int) -> Check:
    """Return the check `least <= value <= most`."""
    return Check(lambda value: least <= value <= most, f"must be from {least:,} to {most:,}")


def above(least: float, most: float = math.inf) -> Check:
    """Return the check `least < value <= most`, which also refuses infinity."""
    requirement = f"must be above {least}"
    if most < math.inf:
        requirement += f", up to {most}"
    return Check(lambda value: least < value <= most and value < math.inf, requirement)


def as_path(path: PathLike) -> str:
    """Return a path as text. As an option's `parse`, this lets callers give a `Path` for a value stored as text."""
    return os.fspath(path)


@dataclass(frozen=True)
class Option:
    """What an option's annotation says beyond its type: the help, and how a value is parsed and checked."""

    help: str  # the default is added to this, unless it has the word "default" already
    metavar: str | None = None  # what stands for the value in the help, such as FILE
    check: Check | None = None
    # Converts a caller's value to the declared type. The annotation of its parameter says what callers may give.
    parse: Callable[[Any], Any] | None = None


@dataclass(frozen=True)
class OfferOnly:
    """A mark for a parameter whose type is a class of `Options`, to offer callers only some of that class's options."""

    names: str  # separated by spaces, as in "device engine"


@dataclass(frozen=True)
class Declaration:
    """Everything that is declared about one option, gathered from its annotation and its default."""

    name: str
    value_type: Any  # the type of the value once it has been parsed
    default: Any  # `NO_DEFAULT` if the option is required
    option: Option
    marks: tuple[Any, ...]
    section: str = ""  # the heading under which `--help` lists it

    @classmethod
    def from_annotation(cls, name: str, annotation: Any, default: Any, section: str = "") -> "Declaration":
        """Read the declaration of a parameter or a field. One whose annotation has no `Option` gets no help."""
        if get_origin(annotation) is Annotated:
            value_type, *marks = get_args(annotation)
        else:
            value_type, marks = annotation, []
        option = next((mark for mark in marks if isinstance(mark, Option)), Option(help=""))
        return cls(name, value_type, default, option, tuple(marks), section)

    @property
    def flag(self) -> str:
        """The option's name on the command line, such as --batch-size. A keyword of Python is declared as `import_`."""
        return "--" + self.name.removesuffix("_").replace("_", "-")

    @property
    def help(self) -> str:
        """The option's help, followed by its default where that tells the reader something."""
        text = self.option.help
        default = self.default
        if "default" in text.lower() or isinstance(default, bool) or default in (None, (), "", NO_DEFAULT):
            return text
        if isinstance(default, int) and default >= 10_000:
            return f"{text} Default: {default:,}."
        return f"{text} Default: {default}."

    @functools.cached_property
    def input_type(self) -> Any:
        """The type that callers may give: the one that the option's parser takes, or else `value_type`."""
        if self.option.parse is None:
            return self.value_type
        first_parameter, *_ = inspect.signature(self.option.parse).parameters.values()
        return first_parameter.annotation

    @functools.cached_property
    def check(self) -> Check | None:
        """The condition on the option's value. For a `Literal` type, it is to be one of the choices."""
        main_type, *other_types = union_members(self.value_type)
        if get_origin(main_type) is Literal and other_types in ([], [NoneType]):
            choices = get_args(main_type)
            return Check(lambda value: value in choices, f"takes {join_with_or(choices)}")
        return self.option.check

    def is_given(self, value: Any) -> bool:
        """Return whether an argument sets the option. None usually means that the option was left out."""
        if value is not None or self.default is NO_DEFAULT:
            return True
        # A parser that takes None has a meaning of its own for it.
        return self.option.parse is not None and NoneType in union_members(self.input_type)

    def parse(self, value: Any, function_name: str) -> Any:
        """Return a caller's argument as the option's value, after checking its type, converting it and checking it."""
        if self.name in _MODEL_ARGUMENTS:
            for model in value if isinstance(value, list | tuple) else [value]:
                refuse_module(model, f"{function_name}: '{self.name}'")
        if bool in union_members(self.input_type):
            value = coerce_bool(value)
        if not fits_type(value, self.input_type):
            raise WrongArgument(
                f"{function_name}: '{self.name}' takes {describe_type(self.input_type)}, not a value of type "
                f"{type(value).__name__}; see help(sightsmith.{function_name})."
            )

        if self.option.parse:
            try:
                value = self.option.parse(value)
            except SightsmithError as error:
                raise SightsmithError(f"{self.flag} {error}") from None
        main_type = union_members(self.value_type)[0]
        if main_type is int and isinstance(value, float) and value.is_integer():
            value = int(value)

        self.validate(value)
        return value

    def validate(self, value: Any) -> None:
        """Raise an error if a parsed value fails the option's check. None is never checked."""
        if value is not None and self.check and not self.check.accepts(value):
            raise SightsmithError(f"{self.flag} {self.check.requirement}, not {value!r}.")


@dataclass(frozen=True, kw_only=True)
class Options:
    """The base class for a set of options that go together, each of which is a field.

    A subclass has the options of all its bases, and checks their combinations in its own `__post_init__`.
    """

    title: ClassVar[str] = ""  # the heading under which `--help` lists the options that this class declares
    # The names of the options that the caller set, even if to their defaults. This field is not itself an option.
    explicit_names: tuple[str, ...] = field(default=(), compare=False, repr=False)

    def __post_init__(self) -> None:
        for name, declaration in self.declarations().items():
            if declaration.check:
                declaration.validate(getattr(self, name))

    @classmethod
    @functools.cache
    def declarations(cls) -> dict[str, Declaration]:
        """Return the declaration of each of the class's options, by name."""
        # An option is listed under the heading of the most derived class that declares it.
        sections: dict[str, str] = {}
        for base in reversed(cls.__mro__):
            if issubclass(base, Options):
                sections |= dict.fromkeys(inspect.get_annotations(base), base.title)

        option_fields = [item for item in fields(cls) if item.compare]
        return {
            item.name: Declaration.from_annotation(item.name, item.type, item.default, sections[item.name])
            for item in option_fields
        }

    @classmethod
    def parse(cls, arguments: Mapping[str, Any], source: str = "train") -> Self:
        """Build the options from a caller's arguments. `source` is the name of the function that was called."""
        values = {}
        for name, argument in arguments.items():
            declaration = cls.declarations()[name]
            if declaration.is_given(argument):
                values[name] = declaration.parse(argument, source)
        if not values:
            return cls()
        return schema.parse(cls, values | {"explicit_names": list(values)}, source)

    def changed_with_mark(self, mark: str) -> list[str]:
        """Return the names of the options that have this mark and are not at their defaults."""
        return [
            name
            for name, declaration in self.declarations().items()
            if mark in declaration.marks and getattr(self, name) != declaration.default
        ]

    def non_default_values(self) -> dict[str, Any]:
        """Return the options that are not at their defaults, as plain values that `schema.parse` can read back."""
        values = schema.to_plain_values(self)
        return {
            name: values[name]
            for name, declaration in self.declarations().items()
            if getattr(self, name) != declaration.default
        }

    def subset(self, base: type[OptionsT]) -> OptionsT:
        """Return an instance of one of the class's bases, with this object's values for that base's options."""
        return base(**{name: getattr(self, name) for name in base.declarations()})


# Options that several commands have.
DryRun = Annotated[bool, Option("Give the plan, with its estimated time and memory, and write nothing.")]
Json = Annotated[bool, Option("Print JSON.")]


def options_by_parameter(function: Callable[..., Any]) -> dict[str, list[Declaration]]:
    """Return the options that each of a function's parameters offers to callers. `**kwargs` is left out.

    An ordinary parameter is one option. A parameter whose type is a class of `Options` offers that class's fields.
    """
    options = {}
    for name, parameter in inspect.signature(function).parameters.items():
        declaration = Declaration.from_annotation(name, parameter.annotation, parameter.default)
        if _options_class(parameter):
            options[name] = _offered_fields(declaration)
        elif parameter.kind is not parameter.VAR_KEYWORD:
            options[name] = [declaration]
    return options


def public_function(function: Callable[..., R]) -> Callable[..., R]:
    """Decorate a function of the public API, so that callers give its options one by one, as in the module's example.

    The signature and the docstring list every option. At each call the arguments are parsed and checked, and those of
    a class of `Options` are gathered into an instance of it. A library that fails to import gets a plain message.
    """
    function_name = function.__name__
    signature = inspect.signature(function)
    parameter_options = options_by_parameter(function)
    options = {option.name: option for offered in parameter_options.values() for option in offered}
    public_signature = _flatten_signature(signature, parameter_options)
    takes_any_keyword = any(parameter.kind is parameter.VAR_KEYWORD for parameter in signature.parameters.values())

    @functools.wraps(function)
    @explaining_imports()
    def wrapper(*args: Any, **kwargs: Any) -> R:
        option_keywords = {name: value for name, value in kwargs.items() if name in options}
        other_keywords = {name: value for name, value in kwargs.items() if name not in options}
        if other_keywords and not takes_any_keyword:
            name = next(iter(other_keywords))
            suggestion = closest_match(name, options)
            raise WrongArgument(f"{function_name}: there is no argument '{name}'; did you mean '{suggestion}'?")

        arguments = public_signature.bind(*args, **option_keywords).arguments
        values = {}
        for name, offered in parameter_options.items():
            if options_class := _options_class(signature.parameters[name]):
                fields_given = {option.name: arguments[option.name] for option in offered if option.name in arguments}
                values[name] = options_class.parse(fields_given, function_name)
            elif name in arguments and offered[0].is_given(arguments[name]):
                values[name] = offered[0].parse(arguments[name], function_name)
        return function(**other_keywords | values)

    wrapper.__doc__ = _docstring_with_options(function, options.values())
    wrapper.__signature__ = public_signature  # type: ignore[attr-defined]
    return wrapper


def _options_class(parameter: inspect.Parameter) -> type[Options] | None:
    """Return a parameter's type if that is a class of `Options`, and otherwise None."""
    value_type = parameter.annotation
    if get_origin(value_type) is Annotated:
        value_type = get_args(value_type)[0]
    return value_type if isinstance(value_type, type) and issubclass(value_type, Options) else None


def _offered_fields(parameter: Declaration) -> list[Declaration]:
    """Return the options that a parameter offers from its class. A field with no help is internal, and is left out."""
    options = [declaration for declaration in parameter.value_type.declarations().values() if declaration.option.help]
    for mark in parameter.marks:
        if isinstance(mark, OfferOnly):
            return [option for option in options if option.name in mark.names.split()]
    return options


def _flatten_signature(signature: inspect.Signature, options: dict[str, list[Declaration]]) -> inspect.Signature:
    """Return the signature that callers see, in which each parameter is replaced by the options that it offers."""
    parameters = []
    for name, parameter in signature.parameters.items():
        if parameter.kind is parameter.VAR_KEYWORD:
            parameters.append(parameter)
            continue
        for option in options[name]:
            parameters.append(parameter.replace(name=option.name, default=option.default, annotation=option.input_type))
    return signature.replace(parameters=parameters)


def _docstring_with_options(function: Callable[..., Any], options: Iterable[Declaration]) -> str:
    """Return a function's docstring, followed by an "Args:" section with the help of each option."""
    docstring = inspect.getdoc(function) or ""
    wrap = textwrap.TextWrapper(_DOCSTRING_WIDTH, initial_indent=" " * 4, subsequent_indent=" " * 8).fill
    entries = [wrap(f"{option.name}: {option.help}") for option in options if option.option.help]
    if not entries:
        return docstring
    return "\n".join([docstring, "", "Args:", *entries])
