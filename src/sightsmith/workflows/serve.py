"""`sightsmith serve`."""

import ipaddress
import os
import sys
from pathlib import Path

import numpy as np

from sightsmith import schema
from sightsmith.arguments import public
from sightsmith.classifier.loading import load_single
from sightsmith.classifier.model import Model
from sightsmith.console import warn
from sightsmith.deploy.checking import made_up_pictures
from sightsmith.errors import SightsmithError, require_extra
from sightsmith.files import PathLike, make_folder
from sightsmith.outputs import output_file
from sightsmith.ownership import is_log
from sightsmith.serving.limits import TOKEN_VARIABLE, Limits
from sightsmith.serving.listening import listening, run

_WARM_UP_PASSES = 3  # two to time eager PyTorch, and one to choose the engine


@public
def serve(
    model: Model | PathLike,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    max_mb: float = Limits.max_mb,
    max_pixels: int = Limits.max_pixels,
    queue: int = Limits.queue,
    upload_seconds: float = Limits.upload_seconds,
    token: str | None = None,
    log: PathLike | None = None,
) -> None:
    """Answer HTTP requests until Ctrl-C or SIGTERM, then finish those in flight.

    Args:
        model: A loaded model, a run or an exported file.
        host: The address to listen on.
        port: The port to listen on; 0 takes any that is free.
        max_mb: Refuse uploads of more megabytes than this.
        max_pixels: Refuse pictures with more pixels than this.
        queue: The number of requests taken at one time.
        upload_seconds: Refuse uploads that take longer than this.
        token: The bearer token to ask for. Default: SIGHTSMITH_TOKEN, if that is set.
        log: A file ending in .jsonl, which gets a line for each prediction.
    """
    limits = {"max_mb": max_mb, "max_pixels": max_pixels, "queue": queue, "upload_seconds": upload_seconds}
    require_extra(
        "serve", "The server", "fastapi", "uvicorn", "python_multipart", "prometheus_client", "fastapi_offline"
    )
    from sightsmith.serving.app import make_app

    bounds = schema.parse(
        Limits, {"token": os.environ.get(TOKEN_VARIABLE) if token is None else token, **limits}, "serve"
    )
    log_file = None if log is None else _checked_log(log)
    loaded = load_single(model)
    with listening(host, port) as listener:
        _warm_up(loaded)
        address = listener.getsockname()[0]
        if not (bounds.token or ipaddress.ip_address(address).is_loopback):
            warn(f"Anyone who can reach {host} can use this model; set {TOKEN_VARIABLE} to ask for a token.")
        run(make_app(loaded, bounds, log_file), listener, host)


def _checked_log(given: PathLike) -> Path:
    file = output_file(given, "--log", ".jsonl .ndjson .log", form=is_log)
    make_folder(file.parent)
    try:
        file.open("ab").close()
    except OSError as error:
        raise SightsmithError(f"Cannot write {file} ({error.strerror}); give another --log.") from None
    return file


def _warm_up(model: Model) -> None:
    """So that no request waits for an engine to be compiled."""
    pictures = list(made_up_pictures(model.card.preprocessing.size, 8))
    model.expect(sys.maxsize)
    for _ in range(_WARM_UP_PASSES):
        model.predict(pictures)
    model.positions(np.zeros((*model.card.preprocessing.size, 3), np.uint8))
