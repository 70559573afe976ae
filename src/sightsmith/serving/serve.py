"""`sightsmith serve`."""

import ipaddress
import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np

from sightsmith.exporting.checking import made_up_pictures
from sightsmith.model.options import LoadOptions
from sightsmith.model.predictor import Model
from sightsmith.runs.loading import OneModel, load_single
from sightsmith.serving.limits import TOKEN_VARIABLE, Limits
from sightsmith.support.console import warn
from sightsmith.support.errors import SightsmithError, require_extra
from sightsmith.support.files import PathLike, make_folder
from sightsmith.support.options import Option, public_function
from sightsmith.support.outputs import output_file
from sightsmith.support.ownership import is_log
from sightsmith.support.web_server import Port, open_listener, run_app

_WARM_UP_PASSES = 3  # two to time eager PyTorch, and one to choose the engine


@public_function
def serve(
    model: OneModel,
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
    from sightsmith.serving.app import make_app

    bounds = replace(limits, token=os.environ.get(TOKEN_VARIABLE)) if limits.token is None else limits
    log_file = None if log is None else _checked_log(log)
    model = load_single(model, loading)
    with open_listener(host, port) as listener:
        _warm_up(model)
        address = listener.getsockname()[0]
        if not (bounds.token or ipaddress.ip_address(address).is_loopback):
            warn(f"Anyone who can reach {host} can use this model; set {TOKEN_VARIABLE} to ask for a token.")
        run_app(make_app(model, bounds, log_file), listener, host)


def _checked_log(given: PathLike) -> Path:
    file = output_file(given, "--log", ".jsonl .ndjson .log", recogniser=is_log)
    make_folder(file.parent)
    try:
        file.open("ab").close()
    except OSError as error:
        raise SightsmithError(f"Cannot write {file} ({error.strerror}); give another --log.") from None
    return file


def _warm_up(model: Model) -> None:
    """So that no request waits for an engine to be compiled."""
    pictures = list(made_up_pictures(model.config.preprocessing.size, 8))
    model.expect(sys.maxsize)
    for _ in range(_WARM_UP_PASSES):
        model.predict(pictures)
    model.feature_maps(np.zeros((*model.config.preprocessing.size, 3), np.uint8))
