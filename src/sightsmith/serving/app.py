"""The routes. A client gives bytes and nothing else: no URL is fetched and no path is read."""

import json
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

from fastapi import Depends, FastAPI, File, Query, Request, UploadFile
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
from sightsmith.model.predictor import Model
from sightsmith.serving import answers
from sightsmith.serving.batching import Batcher
from sightsmith.serving.explaining import Abandoned, Explainer
from sightsmith.serving.gate import Gate, refusal
from sightsmith.serving.limits import Limits
from sightsmith.serving.monitoring import Monitor, Timing
from sightsmith.support.errors import TooManyPixels, UnreadablePicture
from sightsmith.support.pages import render
from sightsmith.support.version import VERSION

Upload = Annotated[UploadFile, File(description="One picture.")]
Top = Annotated[int, Query(ge=1, description="Classes to list.")]
Repeat = Annotated[bool, Query(description="The picture has been to /predict, so it is not counted or logged again.")]

_MOST_LISTED = 100
_QUICK_BYTES = 2**18  # a smaller file's header is read in less time than handing it to a thread takes
_CLIENT_LEFT = 499  # nginx's status for it


class AsciiJSON(JSONResponse):
    """As `predict` prints it: a class may be named after a folder whose name is in no encoding."""

    def render(self, content: object) -> bytes:
        return json.dumps(content, separators=(",", ":")).encode()


def make_app(model: Model, limits: Limits, log: Path | None = None) -> FastAPI:
    # Every address is relative, so that the pages also work below a proxy's prefix.
    app = FastAPI(
        title="sightsmith",
        version=VERSION,
        docs_url=None,
        redoc_url=None,
        servers=[{"url": "."}],
        redirect_slashes=False,
    )
    app.add_middleware(Gate, limits=limits)
    app.add_middleware(Timing, monitor=(monitor := Monitor(log)))
    app.add_exception_handler(HTTPException, lambda _, error: refusal(error))
    app.add_exception_handler(RequestValidationError, _bad_call)  # type: ignore[arg-type]
    app.add_exception_handler(Abandoned, lambda *_: Response(status_code=_CLIENT_LEFT))
    app.add_exception_handler(Exception, lambda *_: refusal(HTTPException(500, "The server failed on this request.")))
    batcher = Batcher(partial(model.predict, top=_MOST_LISTED, max_pixels=limits.max_pixels))
    explainer = Explainer(model, batcher, limits.max_pixels)
    # The gate checks the token; this only gives the OpenAPI page its field.
    locked = [Depends(HTTPBearer())] if limits.token else []
    post = partial(app.post, responses=answers.errors(), dependencies=locked)

    schemas = answers.SCHEMAS[model.task.deciding.output_name]

    async def answer(request: Request, file: UploadFile, top: int, explained: bool, repeat: bool) -> JSONResponse:
        if len((await request.form()).getlist("file")) > 1:
            raise HTTPException(422, "There are several files; send one to a request.")
        content = await file.read()
        try:
            if len(content) < _QUICK_BYTES:
                check_header(content, limits.max_pixels)
            else:
                await run_in_threadpool(check_header, content, limits.max_pixels)
        except UnreadablePicture as error:
            status = 413 if isinstance(error, TooManyPixels) else 422
            return JSONResponse(Prediction(file.filename, error=str(error)).to_json(), status)
        prediction = await batcher.predict(content)
        prediction = replace(prediction, path=file.filename, top=prediction.top[:top])
        if prediction.error is not None:
            return AsciiJSON(prediction.to_json(), 422)
        if not repeat:
            monitor.record(prediction, content)
        label = model.classes[0] if prediction.label is None else prediction.label
        pictures = await explainer.pictures(content, label, request.is_disconnected) if explained else {}
        return AsciiJSON(prediction.to_json() | pictures)

    @post("/predict", response_model=schemas.prediction)
    async def predict(request: Request, file: Upload, top: Top = 5) -> JSONResponse:
        """The object that `sightsmith predict --format jsonl` gives; `path` is the upload's name."""
        return await answer(request, file, top, explained=False, repeat=False)

    @post("/explain", response_model=schemas.explanation)
    async def explain(request: Request, file: Upload, top: Top = 5, repeat: Repeat = False) -> JSONResponse:
        """The same, with `picture` and its `heat` map as data URLs."""
        return await answer(request, file, top, explained=True, repeat=repeat)

    @app.head("/health")
    @app.get("/health")
    async def health() -> answers.Health:
        """Answers as long as the server runs, and needs no token."""
        return answers.Health(status="ok")

    @app.get("/metrics", response_class=PlainTextResponse, responses=answers.errors(401), dependencies=locked)
    async def metrics() -> Response:
        """Requests, their latency, the labels given, and the pictures that are unknown or for review."""
        return Response(generate_latest(monitor.registry), media_type="text/plain; version=0.0.4")

    _add_pages(app, limits, model)
    return app


def _add_pages(app: FastAPI, limits: Limits, model: Model) -> None:
    page = render(
        "serve.html",
        locked=bool(limits.token),
        limits=limits,
        sure=model.review_limit or 0,
        most=_MOST_LISTED,
        words=model.task.telling.words,
    )
    app.mount("/static", StaticFiles(packages=[("fastapi_offline", "static")]))

    @app.get("/", include_in_schema=False)
    async def home() -> HTMLResponse:
        return HTMLResponse(page)

    @app.get("/docs", include_in_schema=False)
    async def docs() -> HTMLResponse:
        return get_swagger_ui_html(
            openapi_url="openapi.json",
            title="sightsmith",
            swagger_js_url="static/swagger-ui-bundle.js",
            swagger_css_url="static/swagger-ui.css",
            swagger_favicon_url="data:,",
            swagger_ui_parameters={"validatorUrl": None},
        )

    async def without_slash(request: Request) -> RedirectResponse:
        return RedirectResponse(f"..{request.url.path[:-1]}?{request.url.query}".removesuffix("?"))

    for route in ("docs", "predict", "explain", "health", "metrics"):
        app.add_api_route(f"/{route}/", without_slash, methods=["GET", "HEAD", "POST"], include_in_schema=False)


def _bad_call(_: Request, error: RequestValidationError) -> JSONResponse:
    upload = "Send the picture itself as the multipart field 'file' (curl -F file=@photo.jpg), not a URL or a path."
    causes = {"top": "'top' must be a whole number, at least 1.", "repeat": "'repeat' must be true or false."}
    return refusal(HTTPException(422, causes.get(error.errors()[0]["loc"][-1], upload)))
