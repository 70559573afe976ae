"""The HTTP routes of the review page. It has no password, so it answers only its own page, at a loopback address."""

import io
import re
from collections.abc import Awaitable, Callable
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse
from pydantic import BaseModel

from sightsmith.curation.labelling.checking import ReviewChecker
from sightsmith.curation.labelling.choosing import BATCH_SIZE
from sightsmith.curation.labelling.listing import id_of
from sightsmith.curation.labelling.picture_rows import LabelDecision
from sightsmith.curation.labelling.progress import measure_progress
from sightsmith.curation.labelling.renaming import decide_under_current_names, rename_class
from sightsmith.curation.labelling.session import NO_WORDS_MESSAGE, ReviewSession
from sightsmith.curation.labelling.videos import preview_of
from sightsmith.curation.labelling.words_score import report_on_words
from sightsmith.support.errors import SightsmithError, UnreadablePicture, require
from sightsmith.support.pages import render

_TILE_SIDE = 256  # pixels
_LARGE_VIEW_SIDE = 1600
_JPEG_QUALITY = 88
_MAX_REQUEST_MB = 32
_LOOPBACK_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?")
_SECURITY_HEADERS = {
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


class DecisionChange(BaseModel):
    """A change of one picture's decision, from the one that the page last saw to a new one."""

    id: str
    was: LabelDecision
    now: LabelDecision


class RequestedChange(DecisionChange):
    """A change as the page asks for it."""

    version: str = ""  # that of the file which the page showed
    is_new_class: bool = False  # whether the user typed the label as a new class, even if a renamed one had that name


class ClassRenaming(BaseModel):
    """A request to rename a class. If the new name is that of another class, the two are merged."""

    old: str
    new: str


def make_app(session: ReviewSession) -> FastAPI:
    """Return the web application that serves a session's page."""
    app = FastAPI(openapi_url=None)
    app.add_exception_handler(SightsmithError, lambda _, error: _error_response(400, str(error)))
    app.middleware("http")(_guard)
    _add_reading_routes(app, session)
    _add_writing_routes(app, session)
    return app


def _add_reading_routes(app: FastAPI, session: ReviewSession) -> None:
    """Add the routes that give the page, its pictures, and the state of the review."""
    page = _render_page(session)
    checker = ReviewChecker(session)

    @app.get("/")
    def home() -> HTMLResponse:
        return HTMLResponse(page)

    @app.get("/pictures/{id}")
    def picture(id: str, large: bool = False) -> Response:
        return _picture_response(session, id, _LARGE_VIEW_SIDE if large else _TILE_SIDE)

    @app.get("/next")
    def next_pictures() -> list[dict[str, Any]]:
        return session.next_pictures(BATCH_SIZE)

    @app.get("/like/{id}")
    def similar_pictures(id: str) -> list[dict[str, Any]]:
        return session.similar_pictures(id, BATCH_SIZE)

    @app.get("/search")
    def described_pictures(text: str = "") -> list[dict[str, Any]]:
        return session.described_pictures(text, BATCH_SIZE)

    @app.get("/counts")
    def counts() -> dict[str, Any]:
        return session.counts()

    @app.post("/entries")
    def entries(ids: list[str]) -> list[dict[str, Any]]:
        return [session.entry(id) for id in ids if session.store.has(id)]

    @app.get("/progress")
    def progress() -> dict[str, Any]:
        return measure_progress(session) | {"words": report_on_words(session)}

    @app.get("/findings")
    def findings() -> dict[str, Any]:
        return checker.findings()


def _render_page(session: ReviewSession) -> str:
    """Return the page's HTML. The browser keeps each table's Undo history under a key of its own."""
    table = session.store.file
    return render(
        "label.html",
        table_name=table.name,
        region=session.region,
        storage_key=id_of(str(table.resolve())),
        why_no_words="" if session.uses_words else NO_WORDS_MESSAGE,
    )


def _add_writing_routes(app: FastAPI, session: ReviewSession) -> None:
    """Add the routes that change the table."""
    store = session.store

    @app.post("/decide")
    def decide(changes: list[RequestedChange], all_or_none: bool = False) -> JSONResponse:
        with session.lock:
            if any(change.id not in store.items for change in changes):
                return JSONResponse({"error": "That picture is not under review; reload the page.", "gone": True}, 400)
            return JSONResponse(_save_changes(session, changes, all_or_none))

    @app.post("/rename")
    def rename(names: ClassRenaming) -> list[DecisionChange]:
        """Relabel every picture of a class, and answer with the changes, so that the page can undo them."""
        require(names.old and names.new, "A class needs a name.")
        with session.lock:
            changes = rename_class(store, names.old, names.new)
        return [DecisionChange(id=id, was=was, now=now) for id, (was, now) in changes.items()]


def _save_changes(session: ReviewSession, changes: list[RequestedChange], all_or_none: bool) -> dict[str, Any]:
    """Save the changes, and answer with the current decisions of the pictures whose changes were "stale".

    Those that another program has "edited", or whose files have "gone" or been replaced, are listed too. Another tab
    decided the rest. "renamed" has the decisions that were saved under the new name of their class.
    """
    store = session.store
    replaced_ids = {change.id for change in changes if change.version not in ("", session.file_version(change.id))}
    pairs = {change.id: (change.was, change.now) for change in changes if change.id not in replaced_ids}
    if replaced_ids and all_or_none:
        stale_ids = list(pairs)
    else:
        new_class_ids = {change.id for change in changes if change.is_new_class}
        stale_ids = decide_under_current_names(store, pairs, new_class_ids, all_or_none)

    stale = {id: store[id] for id in [*stale_ids, *replaced_ids]}
    gone_ids = {id for id in stale if id in replaced_ids or not store.has(id)}
    details = {
        "edited": [id for id in stale if id in store.externally_edited and id not in gone_ids],
        "gone": sorted(gone_ids),
        "renamed": {
            id: store[id] for id, (_, now) in pairs.items() if id not in stale and store[id].label != now.label
        },
    }
    return {"stale": stale} | {key: value for key, value in details.items() if value}


def _picture_response(session: ReviewSession, id: str, max_side: int) -> Response:
    """Return a picture as a JPEG whose longer side is at most `max_side`. No file outside the review is served."""
    if not session.store.has(id):
        return _error_response(404, "That picture is not under review.")
    try:
        picture = preview_of(session.store.items[id].file, session.max_pixels, max_side, session.region)
    except UnreadablePicture as error:
        return _error_response(422, str(error))

    picture.thumbnail((max_side, max_side))
    stream = io.BytesIO()
    picture.save(stream, "JPEG", quality=_JPEG_QUALITY)
    return Response(stream.getvalue(), media_type="image/jpeg", headers={"Cache-Control": "private, max-age=60"})


async def _guard(request: Request, call_next: Callable[[Request], Awaitable[Response]]) -> Response:
    """Refuse a request that does not come from the page, and add the security headers to every response."""
    response = _refusal(request) or await call_next(request)
    response.headers.update(_SECURITY_HEADERS)
    response.headers.setdefault("Cache-Control", "no-store")
    return response


def _refusal(request: Request) -> Response | None:
    """Return the response that refuses a request, or None if the request may go on."""
    headers = request.headers
    host = headers.get("host", "")
    # Any port will do, so that a tunnel works. Any other name is a site that has pointed its own name at loopback.
    if not _LOOPBACK_HOST.fullmatch(host):
        return _error_response(403, "This page answers only at 127.0.0.1 or localhost.")

    # Another site may link to the page, but may request nothing else.
    is_link_to_page = (
        request.method == "GET" and request.url.path == "/" and headers.get("sec-fetch-mode") == "navigate"
    )
    is_from_other_site = headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
    has_other_origin = "origin" in headers and headers["origin"] != f"http://{host}"
    if has_other_origin or (is_from_other_site and not is_link_to_page):
        return _error_response(403, "This page answers no other site.")

    if request.method == "POST":
        if not headers.get("content-type", "").startswith("application/json"):
            return _error_response(415, "Send JSON.")
        if "content-length" not in headers or int(headers["content-length"]) > _MAX_REQUEST_MB * 2**20:
            return _error_response(413, f"Send at most {_MAX_REQUEST_MB} MB, with its length.")
    return None


def _error_response(status: int, message: str) -> JSONResponse:
    return JSONResponse({"error": message}, status)
