"""Refusals that come before an upload is parsed: the token, the size, and the room in the queue."""

import asyncio
import secrets

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sightsmith.serving.limits import Limits


def refusal(error: HTTPException) -> JSONResponse:
    return JSONResponse({"error": error.detail}, error.status_code, error.headers)


class Gate:
    def __init__(self, app: ASGIApp, limits: Limits) -> None:
        self.app, self.limits = app, limits
        self.admitted = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not (scope["method"] == "POST" or scope["path"] == "/metrics"):
            await self.app(scope, receive, send)
        elif error := self._unauthorised(Headers(scope=scope)):
            await refusal(error)(scope, receive, send)
        elif scope["method"] != "POST":  # the metrics are wanted most when the queue is full
            await self.app(scope, receive, send)
        elif error := self._refusal(Headers(scope=scope)):
            await refusal(error)(scope, receive, send)
        else:
            self.admitted += 1
            try:
                await self.app(scope, self._bounded(receive), send)
            finally:
                self.admitted -= 1

    def _unauthorised(self, headers: Headers) -> HTTPException | None:
        scheme, _, token = headers.get("authorization", "").partition(" ")
        if wanted := self.limits.token:
            right = secrets.compare_digest(token.strip().encode(), wanted.strip().encode())
            if not (right and scheme.lower() == "bearer"):
                detail = "The token is missing or wrong; send it as 'Authorization: Bearer TOKEN'."
                return HTTPException(401, detail, {"WWW-Authenticate": "Bearer"})
        return None

    def _refusal(self, headers: Headers) -> HTTPException | None:
        if int(headers.get("content-length", 0)) > self.limits.max_bytes:
            return self._too_large()
        if self.admitted >= self.limits.queue:
            return HTTPException(503, "The queue is full; try again shortly.", {"Retry-After": "1"})
        return None

    def _too_large(self) -> HTTPException:
        return HTTPException(413, f"The upload is over {self.limits.max_mb:g} MB; shrink it, or raise --max-mb.")

    def _bounded(self, receive: Receive) -> Receive:
        """A chunked upload states no length, so its bytes are counted as they come."""
        received = 0
        deadline: float | None = asyncio.get_running_loop().time() + self.limits.upload_seconds

        async def bounded() -> Message:
            nonlocal received, deadline
            try:
                async with asyncio.timeout_at(deadline):
                    message = await receive()
            except TimeoutError:
                raise HTTPException(408, f"The upload took over {self.limits.upload_seconds:g} s; try again.") from None
            deadline = deadline if message.get("more_body") else None
            received += len(message.get("body", b""))
            if received > self.limits.max_bytes:
                raise self._too_large()
            return message

        return bounded
