"""The command line. Each command parses its flags, calls one public function and prints the result."""

import gc
import io
import os
import sys
import warnings

from sightsmith.support.errors import BrokenLibrary, SightsmithError
from sightsmith.support.libraries import explaining_imports

_USER_ERROR_STATUS = 2
_FULL_COLLECTION_INTERVAL = 1000  # in collections of the middle generation; Python's own is 10


def main() -> None:
    """Run the command that the program's arguments name. A failure that the user can mend ends with status 2."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # Windows would write redirected output in its local code page, so UTF-8 is asked for. A file's name may be
            # valid in no encoding at all, so what cannot be encoded is escaped.
            encoding = None if stream.isatty() else "utf-8"
            stream.reconfigure(encoding=encoding, errors="backslashreplace")

    # Pillow's warnings about metadata and size do not say which picture they mean. Our own messages do.
    warnings.filterwarnings("ignore", module=r"PIL\.")

    # On Windows the hub's client urges users to become administrators for the sake of links. Its copies do as well.
    os.environ.setdefault("HF_HUB_DISABLE_SYMLINKS_WARNING", "1")

    try:
        with explaining_imports():
            _run_command()
    except BrokenLibrary as error:
        # This is printed without `support.console`, since the broken library may be the one that it uses.
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(_USER_ERROR_STATUS)
    except SightsmithError as error:
        from sightsmith.support.console import printable

        print(f"Error: {printable(error)}", file=sys.stderr)
        sys.exit(_USER_ERROR_STATUS)


def _run_command() -> None:
    """Build the Typer application, and run it on the program's arguments."""
    # These are imported here so that the command line's own libraries, if broken, are explained like any other.
    from sightsmith.cli.commands import COMMANDS, application
    from sightsmith.support.machine import keep_freed_memory

    keep_freed_memory()
    _collect_garbage_less_often()

    # Only the command that is being run has to be loaded. But when a shell asks for completions, which it does by
    # setting this variable, the command's name is not among the arguments.
    is_completing = "_SIGHTSMITH_COMPLETE" in os.environ
    app = application(COMMANDS if is_completing else sys.argv[1:2])
    # Typer would expand wildcards in every word, even in --ignore "*.csv". The commands expand only their arguments.
    app(prog_name="sightsmith", windows_expand_args=False)


def _collect_garbage_less_often() -> None:
    """Spare Python most of its searches of every object, which take seconds while torch is imported.

    The collection at the exit must stay: without it, the Triton of torch 2.16 prints pages about leaked objects.
    """
    young, middle, _ = gc.get_threshold()
    gc.set_threshold(young, middle, _FULL_COLLECTION_INTERVAL)
