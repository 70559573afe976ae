"""The commands, made from the declarations of the public functions.

A function's module has `show`, which prints its result. Where the words on a command line are not simply its
arguments, the module has `command_line` instead, whose parameters stand for the function's positional ones.
"""

import ast
import inspect
import sys
from collections.abc import Callable, Collection, Sequence
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

import typer
from typer.core import TyperCommand

import sightsmith
from sightsmith.support.console import print_json, say
from sightsmith.support.options import ARGUMENT, COMMON, PYTHON_ONLY, Declared, Json, declarations, public

COMMANDS = (
    *("demo", "data", "train", "evaluate", "compare", "calibrate", "predict", "explain", "audit", "review"),
    *("embed", "similar", "export", "serve", "study", "models", "pack"),
)
_KEYWORD, _EMPTY = inspect.Parameter.KEYWORD_ONLY, inspect.Parameter.empty
_HOMES = sightsmith.HOMES | {"models": "networks.listing"}


class _Sectioned(TyperCommand):
    """Its help has the flags in sections, the common ones first."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[Any]] = {"Arguments": [], "Common options": []}
        for parameter in self.get_params(ctx):
            title = getattr(parameter, "rich_help_panel", None) or "Common options"
            sections.setdefault(title, []).append(parameter.get_help_record(ctx))
        for title in filter(sections.get, sections):
            with formatter.section(title):
                formatter.write_dl(sections[title])


def application(wanted: Collection[str] = COMMANDS) -> typer.Typer:
    """Only the `wanted` commands' modules are imported, and none of those imports torch until it is run."""
    app = typer.Typer(
        help=sightsmith.__doc__, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
    )
    app.callback()(_root)
    for name in COMMANDS:
        app.command(name, cls=_Sectioned, help=_summary(name))(_command(name) if name in wanted else lambda: None)
    return app


def _version(asked: bool) -> None:
    if asked:
        print(f"sightsmith {sightsmith.__version__}")
        raise typer.Exit


def _root(
    version: Annotated[bool, typer.Option("--version", help="Print the version.", callback=_version)] = False,
) -> None: ...


@cache
def _summary(name: str) -> str:
    """The start of its function's docstring, read without an import so that the list of commands comes at once."""
    source = Path(sightsmith.__file__).parent.joinpath(*_HOMES[name].split(".")).with_suffix(".py").read_bytes()
    functions = {node.name: node for node in ast.parse(source).body if isinstance(node, ast.FunctionDef)}
    return str(ast.get_docstring(functions.get(name) or functions["command_line"])).partition("\n\n")[0]


def _command(name: str) -> Callable[..., None]:
    module = import_module(f"sightsmith.{_HOMES[name]}")
    function, own = (
        inspect.unwrap(getattr(module, name, None) or module.command_line),
        getattr(module, "command_line", None),
    )
    groups = declarations(function)
    if own:
        parameters = inspect.signature(function).parameters
        groups = declarations(own) | {key: g for key, g in groups.items() if parameters[key].kind is _KEYWORD}
    elif get_origin(inspect.signature(function).return_annotation) is dict:
        groups["json"] = [Declared.of("json", Json, False)]
    options = [one for group in groups.values() for one in group if PYTHON_ONLY not in one.marks]

    def call(json: bool = False, **flags: Any) -> Any:
        result = getattr(sightsmith, name)(**flags)
        return print_json(result) if json else result is not None and module.show(result)

    def command(**flags: Any) -> None:
        # What was left out is not named, so that the defaults apply, or with --resume the run's own values.
        given = {key: value for key, value in flags.items() if value not in (None, [])}
        try:
            failed = (public(own) if own else call)(**given)
        except KeyboardInterrupt as stop:
            say(" ".join(["Stopped.", *getattr(stop, "__notes__", [])[-1:]]))
            raise typer.Exit(getattr(stop, "exit_code", 130)) from None
        if failed:
            sys.stdout.flush()
            say(f"{failed} of the inputs could not be read.")
            raise typer.Exit(1)

    command.__signature__ = inspect.Signature(list(map(_parameter, options)))  # type: ignore[attr-defined]
    return command


def _parameter(one: Declared) -> inspect.Parameter:
    members = get_args(one.takes) if get_origin(one.takes) is not Literal else ()
    origins = {get_origin(member) or member for member in (one.takes, *members)}
    kind = next((kind for kind in (str, bool, float, int) if kind in origins), str)
    repeated = origins & {list, Sequence}
    choices = [word for member in (one.takes, *members) if get_origin(member) is Literal for word in get_args(member)]
    shown: Any = {"help": one.help, "metavar": one.option.metavar or "|".join(choices) or None, "show_default": False}
    if ARGUMENT in one.marks:
        declared = typer.Argument(**shown, rich_help_panel="Arguments")
    else:
        negated = f"/--no-{one.flag[2:]}" * (kind is bool and one.default is not False)
        section = None if COMMON in one.marks else one.section
        declared = typer.Option(one.flag + negated, **shown, rich_help_panel=section)
    annotation = Annotated[(list[str] if repeated else kind) | None, declared]  # type: ignore[valid-type]
    return inspect.Parameter(
        one.name, _KEYWORD, default=one.default if one.default is _EMPTY else None, annotation=annotation
    )
