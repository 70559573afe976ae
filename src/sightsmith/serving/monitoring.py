"""What the server has done: metrics for Prometheus, and a log with a line for each prediction."""

import hashlib
import json
import time
from datetime import UTC, datetime
from pathlib import Path

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sightsmith.model.prediction import Prediction
from sightsmith.support.console import printable, warn

_ROUTES = ("/predict", "/explain", "/health", "/metrics")  # any other path would let a client add series without end


class Monitor:
    def __init__(self, log: Path | None) -> None:
        self.log, self._log_fails = log, False
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self.requests = Counter("sightsmith_requests", "Requests answered.", ["route", "status"], registry=registry)
        self.seconds = Histogram("sightsmith_request_seconds", "The time to answer.", ["route"], registry=registry)
        self.pictures = Counter("sightsmith_predictions", "Pictures answered.", registry=registry)
        self.labels = Counter(
            "sightsmith_labels", "Labels given to pictures that are not unknown.", ["label"], registry=registry
        )
        self.unknown = Counter("sightsmith_unknown", "Pictures unlike the training ones.", registry=registry)
        self.review = Counter("sightsmith_needs_review", "Answers marked for review.", registry=registry)

    def record(self, prediction: Prediction, content: bytes) -> None:
        self.pictures.inc()
        self.unknown.inc(bool(prediction.unknown))
        self.review.inc(bool(prediction.needs_review))
        labels = [prediction.label] if prediction.labels is None else prediction.labels
        if prediction.unknown:  # The nearest class of an out-of-distribution picture is no answer.
            labels = []
        for label in filter(None, labels):
            self.labels.labels(printable(label)).inc()
        if self.log:
            stamp = {"time": datetime.now(UTC).isoformat(timespec="milliseconds")}
            self._append(self.log, stamp | prediction.to_json() | {"sha256": hashlib.sha256(content).hexdigest()})

    def _append(self, log: Path, line: dict[str, object]) -> None:
        """The file is opened for each line, so that it can be rotated. A full disk does not stop the answers."""
        try:
            with log.open("ab") as stream:
                stream.write(json.dumps(line).encode() + b"\n")
            self._log_fails = False
        except OSError as error:
            if not self._log_fails:
                warn(f"Cannot write {log} ({error.strerror}); predictions go unlogged until that is mended.")
            self._log_fails = True


class Timing:
    """Counts and times every request, also those that are refused before they reach a route."""

    def __init__(self, app: ASGIApp, monitor: Monitor) -> None:
        self.app, self.monitor = app, monitor

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, status = time.perf_counter(), 500

        async def noting(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self.app(scope, receive, noting)
        finally:
            if scope["type"] == "http":
                route = scope["path"] if scope["path"] in _ROUTES else "other"
                self.monitor.requests.labels(route, status).inc()
                self.monitor.seconds.labels(route).observe(time.perf_counter() - began)
