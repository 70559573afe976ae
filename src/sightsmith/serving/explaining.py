"""Heat maps for the server. They take turns with predictions, and stop when their client has left."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from sightsmith.datasets.thumbnails import to_data_url
from sightsmith.model.heat import draw_heat, picture_heat_map
from sightsmith.model.predictor import Model
from sightsmith.serving.batching import Batcher

_SIDE = 640
_POLL_SECONDS = 0.1


class Abandoned(Exception):
    """Nobody waits for the result any more."""


class Explainer:
    def __init__(self, model: Model, batcher: Batcher, max_pixels: int) -> None:
        self.model, self.batcher, self.max_pixels = model, batcher, max_pixels
        self._thread = ThreadPoolExecutor(1)

    async def pictures(self, content: bytes, label: str, has_left: Callable[[], Awaitable[bool]]) -> dict[str, Any]:
        left = threading.Event()
        work = asyncio.wrap_future(self._thread.submit(self._draw, content, label, left))
        while (await asyncio.wait([work], timeout=_POLL_SECONDS))[1]:
            if await has_left():
                left.set()
        return work.result()

    def _draw(self, content: bytes, label: str, left: threading.Event) -> dict[str, Any]:
        def turn(work: Callable[[], Any]) -> Any:
            if left.is_set():
                raise Abandoned
            return self.batcher.between_batches(work)

        if left.is_set():
            raise Abandoned
        preprocessing = self.model.config.preprocessing
        picture = preprocessing.read(content, self.max_pixels)
        heat = picture_heat_map(self.model, picture, self.model.classes.index(label), turn)
        crop = [edge / side for edge, side in zip(preprocessing.region(picture), 2 * picture.size, strict=True)]
        return {
            "picture": to_data_url(picture, _SIDE),
            "heat": to_data_url(draw_heat(picture, heat), _SIDE),
            "crop": crop,
        }
