"""Recording what the server has done: metrics for Prometheus, and a log with a line for each prediction."""

import hashlib
import json
import time
from datetime import UTC, datetime
from pathlib import Path

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sightsmith.model.prediction import Prediction
from sightsmith.support.console import printable, warn

# All other paths are counted together, as a client could otherwise add time series without end.
_COUNTED_ROUTES = ("/predict", "/explain", "/health", "/metrics")


class Monitor:
    """The metrics and the log of one server. /metrics shows its `registry`."""

    def __init__(self, log_file: Path | None) -> None:
        self._log = PredictionLog(log_file) if log_file else None

        registry = CollectorRegistry()
        self.registry = registry
        ProcessCollector(registry=registry)  # It adds the process's own metrics, such as its memory and CPU time.
        self._requests = Counter("sightsmith_requests", "Requests answered.", ["route", "status"], registry=registry)
        self._seconds = Histogram("sightsmith_request_seconds", "The time to answer.", ["route"], registry=registry)
        self._predictions = Counter("sightsmith_predictions", "Pictures answered.", registry=registry)
        self._by_label = Counter(
            "sightsmith_labels", "Labels given to pictures that are not unknown.", ["label"], registry=registry
        )
        self._unknown = Counter("sightsmith_unknown", "Pictures unlike the training ones.", registry=registry)
        self._needs_review = Counter("sightsmith_needs_review", "Answers marked for review.", registry=registry)

    def record_request(self, path: str, status: int, seconds: float) -> None:
        """Count a request and its duration."""
        route = path if path in _COUNTED_ROUTES else "other"
        self._requests.labels(route, status).inc()
        self._seconds.labels(route).observe(seconds)

    def record_prediction(self, prediction: Prediction, content: bytes) -> None:
        """Count a prediction, and log it if there is a log. `content` is the uploaded file."""
        self._predictions.inc()
        if prediction.needs_review:
            self._needs_review.inc()
        if prediction.unknown:
            self._unknown.inc()
        else:  # The nearest class of an out-of-distribution picture is no answer, so only other labels are counted.
            labels = [prediction.label] if prediction.labels is None else prediction.labels
            for label in labels:
                if label:
                    self._by_label.labels(printable(label)).inc()

        if self._log:
            self._log.append(prediction, content)


class PredictionLog:
    """The file of `--log`, with a line of JSON for each prediction.

    The file is opened anew for each line, so that it can be rotated. A full disk does not stop the server's answers.
    """

    def __init__(self, file: Path) -> None:
        self.file = file
        self._last_write_failed = False

    def append(self, prediction: Prediction, content: bytes) -> None:
        """Add a line with the time, the prediction and the file's digest. Warn once when writing begins to fail."""
        entry = {
            "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
            **prediction.to_json(),
            "sha256": hashlib.sha256(content).hexdigest(),
        }
        try:
            with self.file.open("ab") as stream:
                stream.write(json.dumps(entry).encode() + b"\n")
            self._last_write_failed = False
        except OSError as error:
            if not self._last_write_failed:
                warn(f"Cannot write {self.file} ({error.strerror}); predictions go unlogged until that is mended.")
            self._last_write_failed = True


class RequestTimer:
    """ASGI middleware that counts and times every request, also those that are refused before they reach a route."""

    def __init__(self, app: ASGIApp, monitor: Monitor) -> None:
        self.app = app
        self.monitor = monitor

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start = time.perf_counter()
        status = 500  # It stays so if the app raises an error before it has sent a response.

        async def send_and_note_status(message: Message) -> None:
            """Pass an ASGI message on. The first one of a response holds its status."""
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await self.app(scope, receive, send_and_note_status)
        finally:
            if scope["type"] == "http":
                self.monitor.record_request(scope["path"], status, time.perf_counter() - start)
