"""Running an app on a socket, until Ctrl-C or SIGTERM."""

import socket
from typing import Annotated, Any

from sightsmith.support.console import say
from sightsmith.support.errors import SightsmithError, require
from sightsmith.support.interrupts import deferred_signals
from sightsmith.support.options import Option, between

Port = Annotated[int, Option("The port to listen on; 0 takes any that is free.", check=between(0, 65535))]


def listening(host: str, port: int) -> socket.socket:
    require(host.strip(), "--host is empty; give 127.0.0.1, or 0.0.0.0 for every address.")
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        reason = str(error.strerror).split(" (")[0]
        raise SightsmithError(f"Cannot listen on {host}:{port} ({reason}); give another --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each answer waits 40 ms for its second packet
    return listener


def run(app: Any, listener: socket.socket, host: str) -> None:
    import uvicorn

    config = uvicorn.Config(app, log_config=None, log_level="warning", ws="none")
    with deferred_signals():  # Uvicorn raises a signal again once it has finished
        say(f"Serving on http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]} (Ctrl-C stops it).")
        uvicorn.Server(config).run([listener])
