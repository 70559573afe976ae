"""The routes of the review page. It has no password, so it answers only its own page, at a loopback address."""

import io
import re
from collections.abc import Awaitable, Callable
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse
from pydantic import BaseModel

from sightsmith.curation.labelling.choosing import BATCH
from sightsmith.curation.labelling.listing import id_of
from sightsmith.curation.labelling.rows import Decision
from sightsmith.curation.labelling.session import Session
from sightsmith.images.decoding import for_display
from sightsmith.support.errors import SightsmithError, UnreadablePicture, require
from sightsmith.support.pages import render

SMALL_SIDE, LARGE_SIDE = 256, 1600
MAX_BYTES = 2**25  # of a request
_HEADERS = {
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


class Change(BaseModel):
    id: str
    was: Decision
    now: Decision


class Renaming(BaseModel):
    old: str
    new: str


def make_app(session: Session) -> FastAPI:
    app, book = FastAPI(openapi_url=None), session.book
    page = render("label.html", table=book.file.name, key=id_of(str(book.file.resolve())))
    app.add_exception_handler(SightsmithError, lambda _, error: JSONResponse({"error": str(error)}, 400))

    @app.middleware("http")
    async def guard(request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
        refusal = _refusal(request)
        response = JSONResponse({"error": refusal[1]}, refusal[0]) if refusal else await answer(request)
        response.headers.update(_HEADERS)
        response.headers.setdefault("Cache-Control", "no-store")
        return response

    @app.get("/")
    def home() -> HTMLResponse:
        return HTMLResponse(page)

    @app.get("/pictures/{id}")
    def picture(id: str, large: bool = False) -> Response:
        if not book.has(id):
            return JSONResponse({"error": "That picture is not under review."}, 404)
        side = LARGE_SIDE if large else SMALL_SIDE
        try:
            decoded = for_display(book.items[id].example.source, session.max_pixels, side)
        except UnreadablePicture as error:
            return JSONResponse({"error": str(error)}, 422)
        decoded.thumbnail((side, side))
        decoded.save(stream := io.BytesIO(), "JPEG", quality=88)
        return Response(stream.getvalue(), media_type="image/jpeg", headers={"Cache-Control": "private, max-age=60"})

    @app.get("/next")
    def next_pictures() -> list[dict[str, Any]]:
        return session.next_pictures(BATCH)

    @app.get("/like/{id}")
    def like(id: str) -> list[dict[str, Any]]:
        return session.like(id, BATCH)

    for path, route in {
        "/counts": session.counts,
        "/progress": session.progress,
        "/findings": session.findings,
    }.items():
        app.get(path)(route)

    @app.post("/decide")
    def decide(changes: list[Change]) -> JSONResponse:
        """A change is not made where another tab, or another program, has decided otherwise since this tab looked."""
        with session.lock:
            if any(change.id not in book.items for change in changes):
                return JSONResponse({"error": "That picture is not under review; reload the page.", "gone": True}, 400)
            stale = book.decide({change.id: (change.was, change.now) for change in changes})
            causes = {
                "edited": [id for id in stale if id in book.edited and book.has(id)],
                "gone": [id for id in stale if not book.has(id)],
            }
            return JSONResponse(
                {"stale": {id: book[id] for id in stale}} | {k: ids for k, ids in causes.items() if ids}
            )

    @app.post("/rename")
    def rename(names: Renaming) -> list[Change]:
        require(names.old and names.new, "A class needs a name.")
        with session.lock:
            book.refresh()
            changes = {id: (d, d._replace(label=names.new)) for id, d in book.decisions.items() if d.label == names.old}
            stale = set(book.decide(changes))
        return [Change(id=id, was=was, now=now) for id, (was, now) in changes.items() if id not in stale]

    return app


def _refusal(request: Request) -> tuple[int, str] | None:
    headers, host = request.headers, request.headers.get("host", "")
    # Any port will do, so that a tunnel works. Another name would be a site that has pointed its own at loopback.
    if not re.fullmatch(r"(127\.0\.0\.1|localhost|\[::1\])(:\d+)?", host):
        return 403, "This page answers only at 127.0.0.1 or localhost."
    followed_link = request.method == "GET" and request.url.path == "/" and headers.get("sec-fetch-mode") == "navigate"
    foreign = headers.get("sec-fetch-site", "none") not in ("none", "same-origin") and not followed_link
    if foreign or headers.get("origin", f"http://{host}") != f"http://{host}":
        return 403, "This page answers no other site."
    if request.method == "POST":
        if not headers.get("content-type", "").startswith("application/json"):
            return 415, "Send JSON."
        if int(headers.get("content-length", MAX_BYTES + 1)) > MAX_BYTES:
            return 413, f"Send at most {MAX_BYTES // 2**20} MB, with its length."
    return None
