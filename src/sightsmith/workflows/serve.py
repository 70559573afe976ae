"""`sightsmith serve`."""

import ipaddress
import os
import socket
import sys

from sightsmith import schema
from sightsmith.arguments import public
from sightsmith.classifier.classifier import Model
from sightsmith.classifier.loading import load_single
from sightsmith.console import say, warn
from sightsmith.deploy.checking import made_up_pictures
from sightsmith.errors import SightsmithError, require, require_extra
from sightsmith.files import PathLike
from sightsmith.interrupts import deferred_signals
from sightsmith.serving.limits import TOKEN_VARIABLE, Limits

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
    """
    limits = {"max_mb": max_mb, "max_pixels": max_pixels, "queue": queue, "upload_seconds": upload_seconds}
    require_extra("serve", "The server", "fastapi", "uvicorn", "python_multipart")
    import uvicorn

    from sightsmith.serving.app import make_app

    bounds = schema.parse(
        Limits, {"token": os.environ.get(TOKEN_VARIABLE) if token is None else token, **limits}, "serve"
    )
    loaded = load_single(model)
    with _listening(host, port) as listener:
        _warm_up(loaded)
        address, port = listener.getsockname()[:2]
        if not (bounds.token or ipaddress.ip_address(address).is_loopback):
            warn(f"Anyone who can reach {host} can use this model; set {TOKEN_VARIABLE} to ask for a token.")
        config = uvicorn.Config(make_app(loaded, bounds), log_config=None, log_level="warning", ws="none")
        with deferred_signals():  # Uvicorn raises a signal again once it has finished
            say(f"Serving on http://{f'[{host}]' if ':' in host else host}:{port} (Ctrl-C stops it).")
            uvicorn.Server(config).run([listener])


def _listening(host: str, port: int) -> socket.socket:
    require(host.strip(), "--host is empty; give 127.0.0.1, or 0.0.0.0 for every address.")
    require(0 <= port <= 65535, "--port must be from 0 to 65535.")
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        reason = str(error.strerror).split(" (")[0]
        raise SightsmithError(f"Cannot listen on {host}:{port} ({reason}); give another --port or --host.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each answer waits 40 ms for its second packet
    return listener


def _warm_up(model: Model) -> None:
    """So that no request waits for an engine to be compiled."""
    pictures = list(made_up_pictures(model.card.preprocessing.size, 8))
    model.expect(sys.maxsize)
    for _ in range(_WARM_UP_PASSES):
        model.predict(pictures)
