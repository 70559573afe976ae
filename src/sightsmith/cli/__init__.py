"""The command line: parse, call one public function, print."""

import io
import os
import sys
import warnings

from sightsmith.cli.commands import COMMANDS, application
from sightsmith.support.console import printable
from sightsmith.support.errors import SightsmithError
from sightsmith.support.machine import keep_freed_memory


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Windows would write redirected output in its local code page. A file's name may be in no encoding at all.
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace")
    # Our own messages name the picture; Pillow's remarks on metadata and size do not.
    warnings.filterwarnings("ignore", module=r"PIL\.")
    keep_freed_memory()
    try:
        application(COMMANDS if "_SIGHTSMITH_COMPLETE" in os.environ else sys.argv[1:2])(prog_name="sightsmith")
    except SightsmithError as error:
        print(f"Error: {printable(error)}", file=sys.stderr)
        sys.exit(2)
