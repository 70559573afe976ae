"""Gathering concurrent requests into batches, for the one thread that runs the model.

A batch is whatever arrived while the last one ran. So a busy server runs large batches, and a lone request waits for
nothing.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple, TypeVar

from sightsmith.model.prediction import Prediction

T = TypeVar("T")

_MAX_BATCH_SIZE = 16


class _PendingUpload(NamedTuple):
    """An uploaded file's content, and the future on which its request waits."""

    content: bytes
    future: Future[Prediction]


class Batcher:
    """The queue of uploads, and the thread that predicts them. All use of the model goes through it."""

    def __init__(self, predict_batch: Callable[[list[bytes]], list[Prediction]]) -> None:
        self._predict_batch = predict_batch
        self._queue: deque[_PendingUpload] = deque()
        self._model_thread = ThreadPoolExecutor(1)

    async def predict(self, content: bytes) -> Prediction:
        """Return the prediction for one file's content, once its batch has run."""
        future = Future[Prediction]()
        future.set_running_or_notify_cancel()  # From here on, a client that leaves cannot cancel it.
        self._queue.append(_PendingUpload(content, future))
        self._model_thread.submit(self._run_next_batch)
        return await asyncio.wrap_future(future)

    def run_between_batches(self, work: Callable[[], T]) -> T:
        """Run other work on the model's thread, after the uploads that have arrived, and return its result.

        It blocks, so it is for calling from another thread and not from the event loop.
        """
        return self._model_thread.submit(work).result()

    def _run_next_batch(self) -> None:
        """Predict the uploads at the front of the queue. There may be none, if an earlier batch has taken them."""
        size = min(_MAX_BATCH_SIZE, len(self._queue))
        batch = [self._queue.popleft() for _ in range(size)]
        if batch:
            self._run_batch(batch)

    def _run_batch(self, batch: list[_PendingUpload]) -> None:
        """Give each upload its prediction. If the batch fails, each is tried alone, so that one cannot fail others."""
        try:
            predictions = self._predict_batch([upload.content for upload in batch])
        except Exception as error:  # An unreadable picture raises nothing, but gets a prediction with an `error`.
            if len(batch) == 1:
                batch[0].future.set_exception(error)
            else:
                for upload in batch:
                    self._run_batch([upload])
        else:
            for upload, prediction in zip(batch, predictions, strict=True):
                upload.future.set_result(prediction)
