"""The server's FastAPI application, with its routes and pages.

A client sends a picture's bytes and nothing else: no URL is fetched and no path is read. Every address in the pages is
relative, so that they also work below a proxy's prefix. The names and docstrings of the routes are in the OpenAPI
schema.
"""

import asyncio
import json
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

from fastapi import Depends, FastAPI, File, Query, Request, UploadFile, params
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from fastapi.openapi.docs import get_swagger_ui_html
from fastapi.responses import HTMLResponse, JSONResponse, PlainTextResponse, RedirectResponse, Response
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles
from prometheus_client import generate_latest
from starlette.exceptions import HTTPException

from sightsmith.images.decoding import check_header
from sightsmith.model.prediction import Prediction
from sightsmith.model.single_model import Model
from sightsmith.serving.answers import SCHEMAS, Health, error_responses
from sightsmith.serving.batching import Batcher
from sightsmith.serving.explaining import ClientDisconnected, Explainer
from sightsmith.serving.gate import Gate, error_response
from sightsmith.serving.limits import USUAL_MAX_MB, Limits
from sightsmith.serving.monitoring import Monitor, RequestTimer
from sightsmith.serving.wording import answer_words, verdict_html
from sightsmith.support.errors import TooManyPixels, UnreadablePicture
from sightsmith.support.pages import render
from sightsmith.support.version import VERSION

Upload = Annotated[UploadFile, File(description="One picture.")]
Top = Annotated[int, Query(ge=1, description="Classes to list.")]
Repeat = Annotated[bool, Query(description="The picture has been to /predict, so it is not counted or logged again.")]
ForPage = Annotated[bool, Query(include_in_schema=False)]  # The server's own page asks for its `words` with this.

_MAX_TOP = 100  # A batch is predicted with this many classes listed, and each request's list is then cut to its `top`.
_SMALL_FILE_BYTES = 2**18  # A smaller file's header is read in less time than it takes to hand the file to a thread.
_LARGE_FILE_BYTES = USUAL_MAX_MB * 2**20
_MAX_LARGE_FILES = 2  # Only so many larger files are in memory at once. The others wait in their temporary files.
_CLIENT_CLOSED_REQUEST = 499  # This is nginx's status for a request whose client has left.


def make_app(model: Model, limits: Limits, log: Path | None = None) -> FastAPI:
    """Return the application that serves a model. Each prediction adds a line to `log`, if there is one."""
    limits = limits.with_defaults(model.config.preprocessing.is_framed)
    app = FastAPI(
        title="sightsmith",
        version=VERSION,
        docs_url=None,  # FastAPI's own pages load their scripts from other sites.
        redoc_url=None,
        servers=[{"url": "."}],
        redirect_slashes=False,  # Its own redirects are absolute, and would lose a proxy's prefix.
    )
    monitor = Monitor(log)
    app.add_middleware(Gate, limits=limits)
    app.add_middleware(RequestTimer, monitor=monitor)  # The last one added runs first, so it sees the gate's refusals.

    _add_error_handlers(app)
    _add_upload_routes(app, model, limits, monitor)
    _add_status_routes(app, limits, monitor)
    _add_pages(app, model, limits)
    _add_slash_redirects(app)
    return app


class _AsciiJSONResponse(JSONResponse):
    """A response in JSON that escapes all but ASCII, as `predict` prints it.

    A class may be named after a folder whose name is not valid Unicode, and such a name cannot be written in UTF-8.
    """

    def render(self, content: object) -> bytes:
        return json.dumps(content, separators=(",", ":")).encode()


class _UploadHandler:
    """The work behind /predict and /explain."""

    def __init__(self, model: Model, max_pixels: int, monitor: Monitor) -> None:
        self.model = model
        self.max_pixels = max_pixels
        self.monitor = monitor
        self.batcher = Batcher(partial(model.predict, top=_MAX_TOP, max_pixels=max_pixels))
        self.explainer = Explainer(model, self.batcher, max_pixels, _MAX_TOP)
        self._room_for_large_files = asyncio.Semaphore(_MAX_LARGE_FILES)

    async def respond(
        self,
        request: Request,
        file: UploadFile,
        top: int,
        for_page: bool,
        with_heat_map: bool = False,
        is_repeat: bool = False,
    ) -> JSONResponse:
        """Return the prediction for an uploaded picture, or the reason why the picture cannot be read."""
        form = await request.form()
        if len(form.getlist("file")) > 1:
            raise HTTPException(422, "There are several files; send one to a request.")

        is_large = (file.size or 0) > _LARGE_FILE_BYTES
        async with self._room_for_large_files if is_large else nullcontext():
            return await self._answer(request, file, top, for_page, with_heat_map, is_repeat)

    async def _answer(
        self, request: Request, file: UploadFile, top: int, for_page: bool, with_heat_map: bool, is_repeat: bool
    ) -> JSONResponse:
        """Read an uploaded file into memory, and return the response for it."""
        content = await file.read()
        try:
            await self._check_header(content)
        except UnreadablePicture as error:
            status = 413 if isinstance(error, TooManyPixels) else 422
            return JSONResponse(Prediction(file.filename, error=str(error)).to_json(), status)

        if with_heat_map:
            whole, picture_fields = await self.explainer.explain(content, for_page, request.is_disconnected)
        else:
            whole, picture_fields = await self.batcher.predict(content), {}
        prediction = replace(whole, path=file.filename, top=whole.top[:top])
        if prediction.error is not None:
            return _AsciiJSONResponse(prediction.to_json(), 422)
        if not is_repeat:
            self.monitor.record_prediction(prediction, content)

        answer = prediction.to_json()
        if for_page:
            answer["words"] = answer_words(self.model, whole)
        return _AsciiJSONResponse(answer | picture_fields)

    async def _check_header(self, content: bytes) -> None:
        """Raise `UnreadablePicture` if a file's header shows that it is no picture, or has too many pixels."""
        if len(content) < _SMALL_FILE_BYTES:
            check_header(content, self.max_pixels)
        else:
            await run_in_threadpool(check_header, content, self.max_pixels)


def _add_upload_routes(app: FastAPI, model: Model, limits: Limits, monitor: Monitor) -> None:
    """Add /predict and /explain."""
    handler = _UploadHandler(model, limits.max_pixels, monitor)
    schemas = SCHEMAS[model.task.deciding.output_name]
    post = partial(app.post, responses=error_responses(), dependencies=_token_dependencies(limits))

    @post("/predict", response_model=schemas.prediction)
    async def predict(request: Request, file: Upload, top: Top = 5, words: ForPage = False) -> JSONResponse:
        """The object that `sightsmith predict --format jsonl` gives; `path` is the upload's name."""
        return await handler.respond(request, file, top, for_page=words)

    @post("/explain", response_model=schemas.explanation)
    async def explain(
        request: Request, file: Upload, top: Top = 5, repeat: Repeat = False, words: ForPage = False
    ) -> JSONResponse:
        """The answer of /predict, with the `picture`, its `heat` map and any `close_up` as data URLs."""
        return await handler.respond(request, file, top, for_page=words, with_heat_map=True, is_repeat=repeat)


def _add_status_routes(app: FastAPI, limits: Limits, monitor: Monitor) -> None:
    """Add /health and /metrics."""

    @app.head("/health")
    @app.get("/health")
    async def health() -> Health:
        """Answers as long as the server runs, and needs no token."""
        return Health(status="ok")

    @app.get(
        "/metrics",
        response_class=PlainTextResponse,
        responses=error_responses(401),
        dependencies=_token_dependencies(limits),
    )
    async def metrics() -> Response:
        """Requests, their latency, the labels given, and the pictures that are unknown or for review."""
        return Response(generate_latest(monitor.registry), media_type="text/plain; version=0.0.4")


def _token_dependencies(limits: Limits) -> list[params.Depends]:
    """Return the dependencies that give the OpenAPI page a field for the token. It is `Gate` that checks the token."""
    return [Depends(HTTPBearer())] if limits.token else []


def _add_pages(app: FastAPI, model: Model, limits: Limits) -> None:
    """Add the page on which to try the model, and the OpenAPI page with the files that it needs."""
    verdict = verdict_html(model)
    home_page = render(
        "serve.html",
        answer_kind=model.task.telling.answer_kind,
        verdict_html=verdict,
        needs_token=bool(limits.token),
        limits=limits,
        is_tiled=model.is_tiled,
    )
    app.mount("/static", StaticFiles(packages=[("fastapi_offline", "static")]))

    @app.get("/", include_in_schema=False)
    async def home() -> HTMLResponse:
        return HTMLResponse(home_page)

    @app.post("/verdict", include_in_schema=False)
    async def guarded_verdict() -> JSONResponse:
        """Return the verdict that the page lacks if there is a token. `Gate` asks every POST for that token."""
        return _AsciiJSONResponse({"verdict_html": verdict})

    @app.get("/docs", include_in_schema=False)
    async def docs() -> HTMLResponse:
        """Return Swagger UI, set up so that it needs no other machine."""
        return get_swagger_ui_html(
            openapi_url="openapi.json",
            title="sightsmith",
            swagger_js_url="static/swagger-ui-bundle.js",
            swagger_css_url="static/swagger-ui.css",
            swagger_favicon_url="data:,",
            swagger_ui_parameters={"validatorUrl": None},
        )


def _add_slash_redirects(app: FastAPI) -> None:
    """Send a request for /predict/ on to /predict, and likewise for the other routes."""

    async def redirect(request: Request) -> RedirectResponse:
        """Return a redirect to the request's address without its last slash."""
        path = request.url.path.removesuffix("/")
        return RedirectResponse(f"..{path}?{request.url.query}".removesuffix("?"))

    for route in ("docs", "predict", "explain", "health", "metrics"):
        app.add_api_route(f"/{route}/", redirect, methods=["GET", "HEAD", "POST"], include_in_schema=False)


def _add_error_handlers(app: FastAPI) -> None:
    """Answer every exception with {"error": MESSAGE}, unless the client has left."""
    server_error = HTTPException(500, "The server failed on this request.")
    app.add_exception_handler(HTTPException, lambda _, error: error_response(error))
    app.add_exception_handler(RequestValidationError, _invalid_request_response)  # type: ignore[arg-type]
    app.add_exception_handler(ClientDisconnected, lambda *_: Response(status_code=_CLIENT_CLOSED_REQUEST))
    app.add_exception_handler(Exception, lambda *_: error_response(server_error))


def _invalid_request_response(_: Request, error: RequestValidationError) -> JSONResponse:
    """Return a response that says in plain words which parameter FastAPI has found invalid."""
    parameter = error.errors()[0]["loc"][-1]
    if parameter == "top":
        message = "'top' must be a whole number, at least 1."
    elif parameter in ("repeat", "words"):
        message = f"'{parameter}' must be true or false."
    else:
        message = (
            "Send the picture itself as the multipart field 'file' (curl -F file=@photo.jpg), not a URL or a path."
        )
    return error_response(HTTPException(422, message))
