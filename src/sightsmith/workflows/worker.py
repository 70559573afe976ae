"""One process of `--devices N`, or of a study. Its arguments are the job as JSON, and a file for its error message."""

import json
import os
import sys
import threading
from pathlib import Path

from sightsmith.allocator import keep_freed_memory
from sightsmith.errors import Interrupted, PeerLost, SightsmithError
from sightsmith.workflows.train import train


def _end_with_launcher() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_end_with_launcher, daemon=True).start()
    keep_freed_memory()
    try:
        train(**json.loads(sys.argv[1]))
    except Interrupted as stop:
        sys.exit(stop.exit_code)
    except PeerLost:
        sys.exit(2)
    except SightsmithError as error:
        Path(sys.argv[2]).write_text(json.dumps(str(error)))
        sys.exit(2)
