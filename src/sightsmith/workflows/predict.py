"""`sightsmith predict`."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from sightsmith.arguments import public
from sightsmith.classifier.ensemble import members_of
from sightsmith.classifier.loading import load
from sightsmith.classifier.predictor import Prediction, Predictor
from sightsmith.console import command, say, warn
from sightsmith.data.decoding import MAX_PIXELS, Source
from sightsmith.data.parallel import batched
from sightsmith.data.reader import DecodeOptions
from sightsmith.data.sources.memory import Dataset, input_pictures
from sightsmith.evaluation.change import Summary
from sightsmith.evaluation.intervals import effective_count
from sightsmith.files import PathLike, make_folder, read_json
from sightsmith.outputs import output_path
from sightsmith.training.run_dir import RunDir
from sightsmith.workflows.picture_folders import check_places, named_folders
from sightsmith.workflows.sorting import Sorter

_USUAL_HELD_OUT = 200  # pictures, for a model that does not say how many calibrated it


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
    inputs = list(inputs) if isinstance(inputs, Iterator) else inputs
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
    placed: Iterator[Prediction] = predictions
    folders = named_folders(inputs)
    if sort_into:
        sorter = Sorter(output_path(sort_into, "--sort-into", *folders), predictor.classes)
        check_places(sorter.places, "--sort-into", predictor, inputs, files)
        make_folder(sorter.folder)
        placed = map(sorter.place, predictions)
    return _summed_up(placed, predictor, folders[0]) if folders else placed


def _summed_up(predictions: Iterator[Prediction], model: Predictor, folder: PathLike) -> Iterator[Prediction]:
    summary = Summary()
    yield from map(summary.add, predictions)
    say(summary.sentence(model.novelty_limit is not None, model.review_limit is not None))
    expected = float(np.mean([member.card.calibration.refuse for member in members_of(model)]))
    if summary.unknown <= expected * summary.count:
        return
    if summary.has_changed(expected, effective_count(row["group"] for row in model.held_out) or _USUAL_HELD_OUT):
        split = model.folder and RunDir(model.folder).split
        data = (read_json(split).get("source") if split and split.exists() else None) or "TRAINING_DATA"
        warn(
            f"{summary.unknown / summary.count:.0%} of these pictures are unknown, where the model expects "
            f"{expected:.0%}, so something has changed or there is a new class. Look at them, and label some: "
            + command("review", data, "--unlabelled", folder, "--out", "new-labels.csv")
        )
