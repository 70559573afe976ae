"""The routes. A client gives bytes and nothing else: no URL is fetched and no path is read."""

import json
from dataclasses import replace
from functools import partial
from typing import Annotated, Any

from fastapi import Depends, FastAPI, File, Query, Request, UploadFile
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, JSONResponse
from fastapi.security import HTTPBearer
from starlette.exceptions import HTTPException

import sightsmith
from sightsmith.classifier.classifier import Model
from sightsmith.classifier.heat import drawn, on_whole_picture
from sightsmith.classifier.predictor import Prediction
from sightsmith.data.decoding import check_header
from sightsmith.errors import TooManyPixels, UnreadablePicture
from sightsmith.report.pages import inline, render
from sightsmith.serving.batching import Batcher
from sightsmith.serving.gate import Gate, refusal
from sightsmith.serving.limits import Limits

Upload = Annotated[UploadFile, File(description="One picture.")]
Top = Annotated[int, Query(ge=1, description="Classes to list.")]

_REFUSALS: dict[int | str, dict[str, Any]] = {
    401: {"description": "The token is missing or wrong."},
    413: {"description": "Too many bytes or pixels."},
    422: {"description": "No file, or not a readable picture."},
    503: {"description": "The queue is full."},
}
_MOST_LISTED = 100
_HEAT_SIDE = 640


class AsciiJSON(JSONResponse):
    """As `predict` prints it: a class may be named after a folder whose name is in no encoding."""

    def render(self, content: object) -> bytes:
        return json.dumps(content, separators=(",", ":")).encode()


def make_app(model: Model, limits: Limits) -> FastAPI:
    app = FastAPI(title="sightsmith", version=sightsmith.__version__, redoc_url=None)
    app.add_middleware(Gate, limits=limits)
    app.add_exception_handler(HTTPException, lambda _, error: refusal(error))
    app.add_exception_handler(RequestValidationError, _bad_call)  # type: ignore[arg-type]
    batcher = Batcher(partial(model.predict, top=_MOST_LISTED, max_pixels=limits.max_pixels))
    page = render("serve.html", locked=bool(limits.token), limits=limits)
    # The gate checks the token; this only gives the OpenAPI page its field.
    post = partial(app.post, responses=_REFUSALS, dependencies=[Depends(HTTPBearer())] if limits.token else [])

    async def answer(request: Request, file: UploadFile, top: int, explained: bool) -> JSONResponse:
        if len((await request.form()).getlist("file")) > 1:
            raise HTTPException(422, "There are several files; send one to a request.")
        content = await file.read()
        try:
            await run_in_threadpool(check_header, content, limits.max_pixels)
        except UnreadablePicture as error:
            status = 413 if isinstance(error, TooManyPixels) else 422
            return JSONResponse(Prediction(file.filename, error=str(error)).to_json(), status)
        prediction = await batcher.predict(content)
        values = replace(prediction, path=file.filename, top=prediction.top[:top]).to_json()
        if explained and prediction.label is not None:
            values |= await batcher.alone(partial(_pictures, model, content, prediction.label, limits.max_pixels))
        return AsciiJSON(values, 200 if prediction.error is None else 422)

    @post("/predict", response_model=Prediction)
    async def predict(request: Request, file: Upload, top: Top = 5) -> JSONResponse:
        """The object that `sightsmith predict --format jsonl` gives; `path` is the upload's name."""
        return await answer(request, file, top, explained=False)

    @post("/explain")
    async def explain(request: Request, file: Upload, top: Top = 5) -> JSONResponse:
        """The same, with `picture` and its `heat` map as data URLs."""
        return await answer(request, file, top, explained=True)

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok"}

    @app.get("/", include_in_schema=False)
    async def home() -> HTMLResponse:
        return HTMLResponse(page)

    return app


def _bad_call(_: Request, error: RequestValidationError) -> JSONResponse:
    about_top = error.errors()[0]["loc"][-1] == "top"
    upload = "Send the picture itself as the multipart field 'file' (curl -F file=@photo.jpg), not a URL or a path."
    return refusal(HTTPException(422, "'top' must be a whole number, at least 1." if about_top else upload))


def _pictures(model: Model, content: bytes, label: str, max_pixels: int) -> dict[str, str]:
    picture = model.card.preprocessing.read(content, max_pixels)
    heat = on_whole_picture(model, picture, model.classes.index(label))
    return {"picture": inline(picture, _HEAT_SIDE), "heat": inline(drawn(picture, heat), _HEAT_SIDE)}
