"""The checks that come before an upload is parsed: its token, its size, its duration, and the room in the queue."""

import asyncio
import secrets

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sightsmith.serving.limits import Limits


def error_response(error: HTTPException) -> JSONResponse:
    """Return an error as the response that a client gets: {"error": MESSAGE}."""
    return JSONResponse({"error": error.detail}, error.status_code, error.headers)


class Gate:
    """ASGI middleware that refuses the requests that `Limits` does not allow.

    Every POST counts as an upload. /metrics needs only the token, since the metrics are wanted most when the queue is
    full. All other requests pass unchecked.
    """

    def __init__(self, app: ASGIApp, limits: Limits) -> None:
        self.app = app
        self.limits = limits
        self.uploads_in_progress = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if error := self._reason_to_refuse(scope):
            response = error_response(error)
            await response(scope, receive, send)
        elif _is_upload(scope):
            self.uploads_in_progress += 1
            try:
                await self.app(scope, self._with_limits(receive), send)
            finally:
                self.uploads_in_progress -= 1
        else:
            await self.app(scope, receive, send)

    def _reason_to_refuse(self, scope: Scope) -> HTTPException | None:
        """Return the error that a request gets before its body is read, or None if it may pass."""
        is_upload = _is_upload(scope)
        is_metrics = scope["type"] == "http" and scope["path"] == "/metrics"
        if not (is_upload or is_metrics):
            return None

        headers = Headers(scope=scope)
        if not self._is_authorised(headers):
            message = "The token is missing or wrong; send it as 'Authorization: Bearer TOKEN'."
            return HTTPException(401, message, {"WWW-Authenticate": "Bearer"})
        if not is_upload:
            return None

        if int(headers.get("content-length", 0)) > self.limits.max_bytes:
            return self._too_large_error()
        if self.uploads_in_progress >= self.limits.queue:
            return HTTPException(503, "The queue is full; try again shortly.", {"Retry-After": "1"})
        return None

    def _is_authorised(self, headers: Headers) -> bool:
        """Tell whether a request has the server's bearer token, or the server asks for none."""
        if not self.limits.token:
            return True
        scheme, _, token = headers.get("authorization", "").partition(" ")
        # This comparison takes the same time wherever the two differ, so its timing does not give the token away.
        token_matches = secrets.compare_digest(token.strip().encode(), self.limits.token.strip().encode())
        return token_matches and scheme.lower() == "bearer"

    def _too_large_error(self) -> HTTPException:
        return HTTPException(413, f"The upload is over {self.limits.max_mb:g} MB; compress it, or raise --max-mb.")

    def _with_limits(self, receive: Receive) -> Receive:
        """Wrap a request's `receive`, so that it raises an error once the upload is too large or too slow.

        A chunked upload has no Content-Length, so the bytes are counted as they come.
        """
        received_bytes = 0
        deadline: float | None = asyncio.get_running_loop().time() + self.limits.upload_seconds

        async def limited_receive() -> Message:
            """Return the request's next ASGI message."""
            nonlocal received_bytes, deadline
            try:
                async with asyncio.timeout_at(deadline):
                    message = await receive()
            except TimeoutError:
                raise HTTPException(408, f"The upload took over {self.limits.upload_seconds:g} s; try again.") from None
            if not message.get("more_body"):
                deadline = None  # The upload is complete. Later calls only ask whether the client has left.

            received_bytes += len(message.get("body", b""))
            if received_bytes > self.limits.max_bytes:
                raise self._too_large_error()
            return message

        return limited_receive


def _is_upload(scope: Scope) -> bool:
    return scope["type"] == "http" and scope["method"] == "POST"
