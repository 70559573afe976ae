"""Concurrent requests, gathered into batches for the one thread that runs the model."""

import asyncio
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from sightsmith.model.prediction import Prediction

T = TypeVar("T")

LARGEST_BATCH = 16

Waiting = tuple[bytes, Future[Prediction]]


class Batcher:
    """A batch is whatever arrived while the last one ran, so a lone request waits for nothing."""

    def __init__(self, predict: Callable[[list[bytes]], list[Prediction]]) -> None:
        self._predict = predict
        self._waiting: deque[Waiting] = deque()
        self._thread = ThreadPoolExecutor(1)

    async def predict(self, content: bytes) -> Prediction:
        answer = Future[Prediction]()
        answer.set_running_or_notify_cancel()  # from here on, a client that leaves cannot cancel it
        self._waiting.append((content, answer))
        self._thread.submit(self._next_batch)
        return await asyncio.wrap_future(answer)

    def between_batches(self, work: Callable[[], T]) -> T:
        """Other work with the model, from another thread. It waits behind the predictions that have arrived."""
        return self._thread.submit(work).result()

    def _next_batch(self) -> None:
        if batch := [self._waiting.popleft() for _ in range(min(LARGEST_BATCH, len(self._waiting)))]:
            self._answer(batch)

    def _answer(self, batch: list[Waiting]) -> None:
        try:
            predictions = self._predict([content for content, _ in batch])
        except Exception as error:  # an unreadable picture is an answer; this is anything else that one may cause
            if len(batch) == 1:
                batch[0][1].set_exception(error)
            else:
                for waiting in batch:
                    self._answer([waiting])
        else:
            for (_, answer), prediction in zip(batch, predictions, strict=True):
                answer.set_result(prediction)
