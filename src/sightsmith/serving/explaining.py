"""Drawing the heat maps of POST /explain.

A heat map can take dozens of passes of the network. So it is drawn on a thread of its own, which hands one pass at a
time to the model's thread. Predictions run between the passes, and the drawing stops if its client has left.
"""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from sightsmith.datasets.thumbnails import to_data_url
from sightsmith.model.heat import draw_heat, picture_heat_map
from sightsmith.model.predictor import Model
from sightsmith.serving.batching import Batcher

_MAX_PICTURE_SIDE = 640  # The pictures in an answer are shrunk to this many pixels.
_POLL_SECONDS = 0.1  # The time between checks on whether the client is still there.


class ClientDisconnected(Exception):
    """The client has left, so nobody waits for the heat map any more."""


class Explainer:
    """Draws heat maps for the server, one at a time."""

    def __init__(self, model: Model, batcher: Batcher, max_pixels: int) -> None:
        self.model = model
        self.batcher = batcher
        self.max_pixels = max_pixels
        self._drawing_thread = ThreadPoolExecutor(1)

    async def heat_map_fields(
        self, content: bytes, class_number: int, is_disconnected: Callable[[], Awaitable[bool]]
    ) -> dict[str, Any]:
        """Return the fields that /explain adds to an answer: `picture`, `heat` and `crop`."""
        disconnected = threading.Event()
        drawing = asyncio.wrap_future(self._drawing_thread.submit(self._draw, content, class_number, disconnected))
        while True:
            await asyncio.wait([drawing], timeout=_POLL_SECONDS)
            if drawing.done():
                return drawing.result()
            if await is_disconnected():
                disconnected.set()

    def _draw(self, content: bytes, class_number: int, disconnected: threading.Event) -> dict[str, Any]:
        """Decode a picture and draw its heat map. It raises `ClientDisconnected` soon after the event is set."""

        def schedule(network_pass: Callable[[], Any]) -> Any:
            """Run one pass of the network on the model's thread, unless the client has left."""
            if disconnected.is_set():
                raise ClientDisconnected
            return self.batcher.run_between_batches(network_pass)

        if disconnected.is_set():  # The client left while earlier heat maps were being drawn.
            raise ClientDisconnected
        preprocessing = self.model.config.preprocessing
        picture = preprocessing.read(content, self.max_pixels)
        heat = picture_heat_map(self.model, picture, class_number, schedule)

        left, top, right, bottom = preprocessing.view_box(picture)
        width, height = picture.size
        return {
            "picture": to_data_url(picture, _MAX_PICTURE_SIDE),
            "heat": to_data_url(draw_heat(picture, heat), _MAX_PICTURE_SIDE),
            "crop": [left / width, top / height, right / width, bottom / height],
        }
