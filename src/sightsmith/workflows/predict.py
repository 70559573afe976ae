"""`sightsmith predict`."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from sightsmith.classifier.loading import load
from sightsmith.classifier.predictor import Prediction, Predictor
from sightsmith.data.decoding import MAX_PIXELS
from sightsmith.data.folders import input_files
from sightsmith.data.parallel import batched
from sightsmith.data.reader import Reading
from sightsmith.files import PathLike
from sightsmith.workflows.sorting import Sorter


def predict(
    model: Predictor | PathLike | Sequence[PathLike],
    inputs: PathLike | Sequence[PathLike],
    *,
    top: int = 5,
    crops: int = 1,
    sort_into: PathLike | None = None,
    max_pixels: int = MAX_PIXELS,
    workers: int | None = None,
) -> Iterator[Prediction]:
    """Predictions for files and folders, in order, as they become ready; `sort_into` copies each then."""
    reading = Reading(max_pixels=max_pixels, workers=workers)
    files = input_files(inputs)
    predictor = model if isinstance(model, Predictor) else load(model)
    predictor.predict([], top=top, crops=crops)  # bad arguments are refused now, not at the first result
    predictor.expect(len(files) * crops)
    predictions = (
        prediction
        for chunk in batched(files, max(4, 256 // crops))
        for prediction in predictor.predict(chunk, top=top, crops=crops, max_pixels=max_pixels, workers=reading.threads)
    )
    return map(Sorter(Path(sort_into).expanduser(), predictor.classes).place, predictions) if sort_into else predictions
