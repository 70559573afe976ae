"""Drawing the heat maps of POST /explain.

A heat map can take dozens of passes of the network. So it is drawn on a thread of its own, which hands one pass at a
time to the model's thread. Predictions run between the passes, and the drawing stops if its client has left.
"""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, NamedTuple

from sightsmith.datasets.thumbnails import to_data_url
from sightsmith.model.evidence import Evidence, examine
from sightsmith.model.locating import located_class
from sightsmith.model.prediction import Prediction
from sightsmith.model.single_model import Model
from sightsmith.serving.batching import Batcher
from sightsmith.serving.wording import label_to_locate
from sightsmith.support.errors import UnreadablePicture

_MAX_PICTURE_SIDE = 640  # The pictures in an answer are shrunk to this many pixels.
_POLL_SECONDS = 0.1  # The time between checks on whether the client is still there.


class ClientDisconnected(Exception):
    """The client has left, so nobody waits for the heat map any more."""


class ExplainedUpload(NamedTuple):
    """An upload's prediction, and the fields that /explain adds to it. A prediction with an `error` has none."""

    prediction: Prediction
    fields: dict[str, Any]


class Explainer:
    """Answers for uploads and draws their heat maps, one at a time. Its predictions list `top` classes."""

    def __init__(self, model: Model, batcher: Batcher, max_pixels: int, top: int) -> None:
        self.model = model
        self.top = top
        self.batcher = batcher
        self.max_pixels = max_pixels
        self._drawing_thread = ThreadPoolExecutor(1)

    async def explain(
        self, content: bytes, for_page: bool, is_disconnected: Callable[[], Awaitable[bool]]
    ) -> ExplainedUpload:
        """Return the prediction for one file's content, with its pictures."""
        disconnected = threading.Event()
        drawing = asyncio.wrap_future(self._drawing_thread.submit(self._draw, content, for_page, disconnected))
        while True:
            await asyncio.wait([drawing], timeout=_POLL_SECONDS)
            if drawing.done():
                return drawing.result()
            if await is_disconnected():
                disconnected.set()

    def _draw(self, content: bytes, for_page: bool, disconnected: threading.Event) -> ExplainedUpload:
        """Answer for a picture and draw its heat map. It raises `ClientDisconnected` soon after the event is set."""

        def schedule(network_pass: Callable[[], Any]) -> Any:
            """Run one pass of the network on the model's thread, unless the client has left."""
            if disconnected.is_set():
                raise ClientDisconnected
            return self.batcher.run_between_batches(network_pass)

        if disconnected.is_set():  # The client left while earlier heat maps were being drawn.
            raise ClientDisconnected
        try:
            examined = examine(self.model, content, self.max_pixels, schedule=schedule)
        except UnreadablePicture as error:
            return ExplainedUpload(Prediction(None, error=str(error)), {})

        inference = self.model.infer_from_examined(examined)
        prediction = self.model.prediction_for(content, inference, self.top)
        if self.model.is_tiled:
            class_number = located_class(self.model, inference.outputs)
        else:
            label = label_to_locate(self.model, prediction) if for_page else prediction.label
            # A model that gives a value has no label, and only one output to explain.
            class_number = 0 if label is None else self.model.classes.index(label)

        evidence = examined.evidence(class_number)
        box = None if evidence.box is None else list(evidence.box)
        return ExplainedUpload(replace(prediction, box=box), _picture_fields(evidence))


def _picture_fields(evidence: Evidence) -> dict[str, Any]:
    """Return the fields that /explain adds to an answer: `picture`, `heat`, `crop` and any `close_up`."""
    fields = {
        "picture": to_data_url(evidence.draw_picture(_MAX_PICTURE_SIDE), _MAX_PICTURE_SIDE),
        "heat": to_data_url(evidence.draw_heat(_MAX_PICTURE_SIDE), _MAX_PICTURE_SIDE),
        "crop": list(evidence.seen),
    }
    if evidence.close_up:
        fields["close_up"] = to_data_url(evidence.close_up, _MAX_PICTURE_SIDE)
    return fields
