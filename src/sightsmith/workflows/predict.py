"""`sightsmith predict`."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from sightsmith.arguments import public
from sightsmith.classifier.loading import load
from sightsmith.classifier.predictor import Prediction, Predictor
from sightsmith.data.decoding import MAX_PIXELS, Source
from sightsmith.data.parallel import batched
from sightsmith.data.reader import DecodeOptions
from sightsmith.data.sources.memory import Dataset, input_pictures
from sightsmith.files import PathLike
from sightsmith.workflows.sorting import Sorter


@public
def predict(
    model: Predictor | PathLike | Sequence[PathLike],
    inputs: Source | Iterable[Source] | Dataset,
    *,
    top: int = 5,
    crops: int = 1,
    sort_into: PathLike | None = None,
    max_pixels: int = MAX_PIXELS,
    workers: int | None = None,
) -> Iterator[Prediction]:
    """A prediction for each picture, in order, as it becomes ready.

    Args:
        model: A loaded model, a run or an exported file. Several predict as an ensemble.
        inputs: Files and folders, or pictures in memory.
        top: The number of classes to list for each picture.
        crops: The number of views to average for each picture: 1, 2, 12 or 144.
        sort_into: A folder to copy the files into, with a folder for each label.
        max_pixels: Refuse pictures with more pixels than this.
        workers: The number of threads that decode pictures.
    """
    decoding = DecodeOptions(max_pixels=max_pixels, workers=workers)
    files = input_pictures(inputs)
    predictor = model if isinstance(model, Predictor) else load(model)
    predictor.predict([], top=top, crops=crops)  # bad arguments are refused now, not at the first result
    predictor.expect(len(files) * crops)
    predictions = (
        prediction
        for chunk in batched(files, max(4, 256 // crops))
        for prediction in predictor.predict(
            chunk, top=top, crops=crops, max_pixels=max_pixels, workers=decoding.threads
        )
    )
    return map(Sorter(Path(sort_into).expanduser(), predictor.classes).place, predictions) if sort_into else predictions
