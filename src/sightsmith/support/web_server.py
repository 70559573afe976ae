"""Running a web application with Uvicorn, for the commands `serve` and `review`."""

import socket
from typing import Annotated, Any

from sightsmith.support.console import say
from sightsmith.support.errors import SightsmithError, require
from sightsmith.support.interrupts import deferred_signals
from sightsmith.support.options import Option, between

Port = Annotated[int, Option("The port to listen on; 0 takes any that is free.", check=between(0, 65535))]


def open_listener(host: str, port: int) -> socket.socket:
    """Return a socket that listens at this address, for `run_app` to serve on. The caller closes it."""
    require(host.strip(), "--host is empty; give 127.0.0.1, or 0.0.0.0 for every address.")
    family = socket.AF_INET6 if _is_ipv6(host) else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        reason, _, _ = str(error.strerror).partition(" (")  # Python adds the address in brackets
        raise SightsmithError(f"Cannot listen on {host}:{port} ({reason}); give another --port.") from None

    # Without this, each response waits 40 ms before its second packet is sent.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def run_app(app: Any, listener: socket.socket, host: str) -> None:
    """Print the address, and serve an ASGI application there until Ctrl-C or SIGTERM."""
    import uvicorn  # imported late, as it comes with an optional extra

    config = uvicorn.Config(app, log_config=None, log_level="warning", ws="none")
    url_host = f"[{host}]" if _is_ipv6(host) else host
    port = listener.getsockname()[1]

    # Once Uvicorn has shut down, it raises the signal again. Catching that lets the command end normally.
    with deferred_signals():
        say(f"Serving on http://{url_host}:{port} (Ctrl-C stops it).")
        uvicorn.Server(config).run([listener])


def _is_ipv6(host: str) -> bool:
    return ":" in host
