"""The command line: parse, call one public function, print."""

import io
import sys
import warnings

from sightsmith.allocator import keep_freed_memory
from sightsmith.cli.commands import app
from sightsmith.console import printable
from sightsmith.errors import SightsmithError


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # Windows would write redirected output in its local code page. A file's name may be in no encoding at all.
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace")
    # Our own messages name the picture; Pillow's remarks on metadata and size do not.
    warnings.filterwarnings("ignore", module=r"PIL\.")
    keep_freed_memory()
    try:
        app(prog_name="sightsmith")
    except SightsmithError as error:
        print(f"Error: {printable(error)}", file=sys.stderr)
        sys.exit(2)
