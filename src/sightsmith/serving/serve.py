"""`sightsmith serve`: load a model, warm it up, and answer HTTP requests with it."""

import ipaddress
import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np

from sightsmith.exporting.check_set import made_up_pictures
from sightsmith.images.decoding import decode
from sightsmith.model.options import LoadOptions
from sightsmith.model.single_model import Model
from sightsmith.runs.loading import SingleModelArgument, ensure_single_model
from sightsmith.serving.limits import TOKEN_VARIABLE, Limits
from sightsmith.support.console import warn
from sightsmith.support.errors import SightsmithError, require_extra
from sightsmith.support.files import PathLike, make_folder
from sightsmith.support.options import Option, public_function
from sightsmith.support.outputs import output_file
from sightsmith.support.ownership import is_log
from sightsmith.support.web_server import Port, open_listener, run_app

_WARM_UP_PASSES = 3  # Two passes time eager PyTorch, and the third chooses the engine.
_WARM_UP_PICTURES = 8


@public_function
def serve(
    model: SingleModelArgument,
    *,
    host: Annotated[str, Option("The address to listen on.")] = "127.0.0.1",
    port: Port = 8000,
    log: Annotated[PathLike | None, Option("Add a line for each prediction.", "FILE.jsonl")] = None,
    limits: Limits,
    loading: LoadOptions,
) -> None:
    """Answer POST /predict, with a page to try it on. Set SIGHTSMITH_TOKEN to ask for a bearer token.

    The model may be a loaded one. At Ctrl-C or SIGTERM it finishes the requests in flight, and returns.
    """
    require_extra(
        "serve", "The server", "fastapi", "uvicorn", "python_multipart", "prometheus_client", "fastapi_offline"
    )
    from sightsmith.serving.app import make_app  # It is imported late, as it needs that optional extra.

    if limits.token is None:
        limits = replace(limits, token=os.environ.get(TOKEN_VARIABLE))
    log_file = None if log is None else _prepare_log_file(log)
    model = ensure_single_model(model, loading)

    with open_listener(host, port) as listener:
        _warm_up(model)
        address = ipaddress.ip_address(listener.getsockname()[0])
        if not limits.token and not address.is_loopback:
            warn(f"Anyone who can reach {host} can use this model; set {TOKEN_VARIABLE} to ask for a token.")
        run_app(make_app(model, limits, log_file), listener, host)


def _prepare_log_file(log: PathLike) -> Path:
    """Return the path of the log, after making sure that lines can be added to it."""
    file = output_file(log, "--log", ".jsonl .ndjson .log", recogniser=is_log)
    make_folder(file.parent)
    try:
        file.open("ab").close()
    except OSError as error:
        raise SightsmithError(f"Cannot write {file} ({error.strerror}); give another --log.") from None
    return file


def _warm_up(model: Model) -> None:
    """Run the model on made-up pictures, so that no request has to wait for an engine to be compiled."""
    preprocessing = model.config.preprocessing
    size = preprocessing.size
    pictures = list(made_up_pictures(size, _WARM_UP_PICTURES))
    model.expect(sys.maxsize)  # A server's work has no end, so the time to compile an engine is always repaid.
    with model.warming_up():
        for _ in range(_WARM_UP_PASSES):
            if preprocessing.is_framed:  # A picture that fits the region may be huge, so each stands for one input.
                model.engine(np.stack([preprocessing.pixels(decode(picture)) for picture in pictures]))
            else:
                model.predict(pictures)
    model.feature_maps(np.zeros((*size, 3), np.uint8))  # Heat maps need these.
