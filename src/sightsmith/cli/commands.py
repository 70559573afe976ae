"""Building the Typer commands from the options that the public functions declare (see `support/options.py`).

The command `sightsmith NAME` belongs to the module that defines the function `sightsmith.NAME`, which has one of:

- `show(result)`. The command calls the public function, and `show` prints what it returns. If the result is a
  dictionary, the command also gets a --json flag.
- `command_line(...)`, where the command's arguments are not simply the function's. Its own parameters replace the
  function's positional ones, and the function's keyword options reach it as `**flags`. It does the calling and the
  printing itself, and may return the number of inputs that could not be read.
"""

import ast
import glob
import inspect
import os
import sys
from collections.abc import Callable, Collection, Sequence
from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any, Literal, get_args, get_origin

import typer
from typer.core import TyperCommand

import sightsmith
from sightsmith.support.console import print_json, say
from sightsmith.support.errors import require
from sightsmith.support.options import (
    COMMON,
    NO_DEFAULT,
    POSITIONAL,
    PYTHON_ONLY,
    Declaration,
    Json,
    Option,
    options_by_parameter,
    public_function,
)
from sightsmith.support.own_code import import_files
from sightsmith.support.public_names import DEFINING_MODULES

# The commands, in the order in which `sightsmith --help` lists them.
COMMANDS = (
    "demo",
    "data",
    "train",
    "evaluate",
    "compare",
    "calibrate",
    "predict",
    "explain",
    "audit",
    "review",
    "embed",
    "similar",
    "export",
    "serve",
    "study",
    "models",
    "pack",
)
# `models` is the one command that has no public function of its name.
_COMMAND_MODULES = DEFINING_MODULES | {"models": "networks.listing"}

# Every command has this flag. In Python, an `import` statement does its work.
_IMPORT_OPTION = Declaration.from_annotation(
    "import_",
    Annotated[list[str], Option("Run this Python file first, so that its networks are known. Repeatable.", "FILE.py")],
    default=(),
)

_ARGUMENTS_SECTION = "Arguments"
_COMMON_SECTION = "Common options"

# Of any other flag that is repeated the last counts, so that a script's defaults can be overridden.
_SOURCE_FLAGS = ("--data", "--val", "--among", "--exclude", "--unlabelled")

_UNREADABLE_INPUTS_STATUS = 1
_CTRL_C_STATUS = 130


class _CommandWithSections(TyperCommand):
    """A command whose help lists the flags in sections, with the common ones first.

    Typer does this only in its rich layout, which is turned off, but `rich_help_panel` still carries the heading.
    """

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Parse the words, after refusing a second source of pictures where only the last would be read."""
        flags = [word.partition("=")[0] for word in args]
        for parameter in self.get_params(ctx):
            flag = parameter.opts[0]
            if flag in _SOURCE_FLAGS and not parameter.multiple:
                require(flags.count(flag) <= 1, f"{flag} takes one source; give one folder or table that has them all.")
        return super().parse_args(ctx, args)

    def format_options(self, ctx: Any, formatter: Any) -> None:
        """Write the arguments and flags into the help."""
        sections: dict[str, list[Any]] = {_ARGUMENTS_SECTION: [], _COMMON_SECTION: []}
        for parameter in self.get_params(ctx):
            heading = getattr(parameter, "rich_help_panel", None) or _COMMON_SECTION
            sections.setdefault(heading, []).append(parameter.get_help_record(ctx))
        for heading, records in sections.items():
            if records:
                with formatter.section(heading):
                    formatter.write_dl(records)


def application(commands_to_load: Collection[str] = COMMANDS) -> typer.Typer:
    """Return the Typer application. It lists every command, but only those in `commands_to_load` can be run.

    Loading a command imports its module, which takes time, though no such module imports torch until it is run.
    """
    app = typer.Typer(
        help=sightsmith.__doc__, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
    )
    app.callback()(_global_options)
    for name in COMMANDS:
        command = _build_command(name) if name in commands_to_load else _placeholder
        app.command(name, cls=_CommandWithSections, help=_read_summary(name))(command)
    return app


def _placeholder() -> None:
    """Stand in for a command that is listed but not loaded."""


def _print_version(is_requested: bool) -> None:
    """Print the version and exit, if --version was given."""
    if is_requested:
        print(f"sightsmith {sightsmith.__version__}")
        raise typer.Exit


def _global_options(
    version: Annotated[bool, typer.Option("--version", help="Print the version.", callback=_print_version)] = False,
) -> None:
    """Declare the flags that come before a command's name."""


@cache
def _read_summary(name: str) -> str:
    """Return the first paragraph of the docstring of a command's function.

    The source is parsed rather than imported, so that the list of commands appears at once.
    """
    package_folder = Path(sightsmith.__file__).parent
    source_file = package_folder.joinpath(*_COMMAND_MODULES[name].split(".")).with_suffix(".py")
    statements = ast.parse(source_file.read_bytes()).body
    functions = {node.name: node for node in statements if isinstance(node, ast.FunctionDef)}
    docstring = ast.get_docstring(functions.get(name) or functions["command_line"])
    summary, _, _ = str(docstring).partition("\n\n")
    return summary


def _build_command(name: str) -> Callable[..., None]:
    """Return the function that Typer runs for a command, with a signature from which Typer makes the flags."""
    module = import_module(f"sightsmith.{_COMMAND_MODULES[name]}")
    options = _command_options(name, module)
    positional_options = [option for option in options if POSITIONAL in option.marks]
    path_lists = [option.name for option in positional_options if _command_line_type(option.input_type) == list[str]]

    def command(**flags: Any) -> None:
        # A flag that was left out is not passed on, so that its default applies, or with --resume the run's own value.
        arguments = {key: value for key, value in flags.items() if value not in (None, [])}
        if sys.platform == "win32":
            arguments |= {key: _expand_wildcards(arguments[key]) for key in path_lists if key in arguments}
        try:
            import_files(arguments.pop(_IMPORT_OPTION.name, []))
            unreadable_count = _call_and_print(name, module, arguments)
        except KeyboardInterrupt as interrupt:
            notes = getattr(interrupt, "__notes__", [])  # training adds a note that says how to continue
            say(f"Stopped. {notes[-1]}" if notes else "Stopped.")
            raise typer.Exit(getattr(interrupt, "exit_code", _CTRL_C_STATUS)) from None
        if unreadable_count:
            sys.stdout.flush()
            say(f"{unreadable_count} of the inputs could not be read.")
            raise typer.Exit(_UNREADABLE_INPUTS_STATUS)

    parameters = [_typer_parameter(option) for option in (*options, _IMPORT_OPTION)]
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return command


def _expand_wildcards(words: list[str]) -> list[str]:
    """Replace each word that has * or ? with the paths that it fits, if any. Windows' shells leave this to programs."""
    paths = []
    for word in words:
        matches = []
        if "*" in word or "?" in word:
            pattern = os.path.expanduser(word).replace("[", "[[]")  # noqa: PTH111 (brackets are no wildcards there)
            matches = sorted(glob.glob(pattern))  # noqa: PTH207
        paths += matches or [word]
    return paths


def _call_and_print(name: str, module: ModuleType, arguments: dict[str, Any]) -> int | None:
    """Do a command's work and print the result. Return the number of unreadable inputs, if the command counts them."""
    if hasattr(module, "command_line"):
        return public_function(module.command_line)(**arguments)

    as_json = arguments.pop("json", False)
    result = getattr(sightsmith, name)(**arguments)
    if as_json:
        print_json(result)
    elif result is not None:
        module.show(result)
    return None


def _command_options(name: str, module: ModuleType) -> list[Declaration]:
    """Return the options that become a command's arguments and flags."""
    function = inspect.unwrap(getattr(module, name, None) or module.command_line)
    signature = inspect.signature(function)
    parameter_options = options_by_parameter(function)

    if hasattr(module, "command_line"):
        keyword_options = {
            key: offered
            for key, offered in parameter_options.items()
            if signature.parameters[key].kind is inspect.Parameter.KEYWORD_ONLY
        }
        parameter_options = options_by_parameter(module.command_line) | keyword_options
    elif get_origin(signature.return_annotation) is dict:
        parameter_options["json"] = [Declaration.from_annotation("json", Json, default=False)]

    options = [option for offered in parameter_options.values() for option in offered]
    return [option for option in options if PYTHON_ONLY not in option.marks]


def _typer_parameter(option: Declaration) -> inspect.Parameter:
    """Return a parameter that declares an option to Typer.

    Typer is not told the option's default. It gives None for a flag that is left out, which can then be told from a
    flag that is set to its default.
    """
    flag_type = _command_line_type(option.input_type)
    metavar = option.option.metavar or "|".join(_choices(option.input_type)) or None
    help_settings: dict[str, Any] = {"help": option.help, "metavar": metavar, "show_default": False}

    if POSITIONAL in option.marks:
        typer_info = typer.Argument(**help_settings, rich_help_panel=_ARGUMENTS_SECTION)
    else:
        flags = option.flag
        if flag_type is bool and option.default is not False:
            flags += f"/--no-{option.flag.removeprefix('--')}"
        section = None if COMMON in option.marks else option.section
        typer_info = typer.Option(flags, **help_settings, rich_help_panel=section)

    return inspect.Parameter(
        option.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=NO_DEFAULT if option.default is NO_DEFAULT else None,
        annotation=Annotated[flag_type | None, typer_info],
    )


def _command_line_type(annotation: Any) -> Any:
    """Return the one type that Typer converts an option's text to, of all those that Python callers may give.

    An option that takes a list can be repeated. One that takes text gets the text as it is, for its own parser to read.
    """
    outer_types = {get_origin(part) or part for part in _annotation_parts(annotation)}
    if list in outer_types or Sequence in outer_types:
        return list[str]
    for candidate in (str, bool, float, int):
        if candidate in outer_types:
            return candidate
    return str


def _choices(annotation: Any) -> list[str]:
    """Return the words that a `Literal` in an annotation allows. There are none if it has no `Literal`."""
    literals = [part for part in _annotation_parts(annotation) if get_origin(part) is Literal]
    return [word for literal in literals for word in get_args(literal)]


def _annotation_parts(annotation: Any) -> tuple[Any, ...]:
    """Return an annotation and the types directly within it, such as the alternatives of a union."""
    if get_origin(annotation) is Literal:
        return (annotation,)
    return (annotation, *get_args(annotation))
