"""`sightsmith predict`."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from sightsmith.classifier.loading import load
from sightsmith.classifier.predictor import Prediction, Predictor
from sightsmith.data.decoding import MAX_PIXELS
from sightsmith.data.folders import files_under
from sightsmith.data.parallel import batched
from sightsmith.data.reader import Reading
from sightsmith.errors import require, some
from sightsmith.files import PathLike


def predict(
    model: Predictor | PathLike | Sequence[PathLike],
    inputs: PathLike | Sequence[PathLike],
    *,
    top: int = 5,
    crops: int = 1,
    max_pixels: int = MAX_PIXELS,
    workers: int | None = None,
) -> Iterator[Prediction]:
    """Predictions for files and folders, in order, as they become ready."""
    reading = Reading(max_pixels=max_pixels, workers=workers)
    given = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    files = [file for path in given for file in (files_under(Path(path)) if Path(path).is_dir() else [path])]
    require(files, f"There are no files in {some(given)}; give pictures, or folders that hold some.")
    predictor = model if isinstance(model, Predictor) else load(model)
    predictor.predict([], top=top, crops=crops)  # bad arguments are refused now, not at the first result
    predictor.expect(len(files) * crops)
    return (
        prediction
        for chunk in batched(files, max(4, 256 // crops))
        for prediction in predictor.predict(chunk, top=top, crops=crops, max_pixels=max_pixels, workers=reading.threads)
    )
