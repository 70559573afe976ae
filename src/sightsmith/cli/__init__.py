"""The command line: parse, call one public function, print."""

import io
import os
import sys
import warnings

from sightsmith.support.errors import BrokenLibrary, SightsmithError
from sightsmith.support.libraries import explaining_imports


def main() -> None:
    """Run the command that the program's arguments name. A failure that the user can mend ends with status 2."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Windows would write redirected output in its local code page. A file's name may be in no encoding at all.
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace")
    # Our own messages name the picture; Pillow's remarks on metadata and size do not.
    warnings.filterwarnings("ignore", module=r"PIL\.")
    try:
        with explaining_imports():
            _run_command()
    except BrokenLibrary as error:  # printed without the console's module, whose library may be the broken one
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    except SightsmithError as error:
        from sightsmith.support.console import printable

        print(f"Error: {printable(error)}", file=sys.stderr)
        sys.exit(2)


def _run_command() -> None:
    # These are imported here so that the command line's own libraries, if broken, are explained like any other.
    from sightsmith.cli.commands import COMMANDS, application
    from sightsmith.support.machine import keep_freed_memory

    keep_freed_memory()
    wanted = COMMANDS if "_SIGHTSMITH_COMPLETE" in os.environ else sys.argv[1:2]
    application(wanted)(prog_name="sightsmith")
