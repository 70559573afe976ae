"""`sightsmith predict`."""

from collections.abc import Iterable, Iterator
from typing import Annotated, Any, Literal

import numpy as np

from sightsmith.datasets.decoding import Source
from sightsmith.datasets.reader import DecodeOptions, Decoding
from sightsmith.datasets.sources.memory import Dataset, input_pictures
from sightsmith.model.ensemble import members_of
from sightsmith.model.options import Crops, LoadOptions
from sightsmith.model.prediction import Prediction
from sightsmith.model.predictor import Model, Predictor
from sightsmith.predicting.change import Summary
from sightsmith.predicting.picture_folders import check_places, named_folders
from sightsmith.predicting.printing import print_predictions
from sightsmith.predicting.sorting import Sorter
from sightsmith.runs.folder import RunDir
from sightsmith.runs.loading import Models, load, loaded, names_model
from sightsmith.support.console import command, say, warn
from sightsmith.support.errors import require
from sightsmith.support.files import PathLike, make_folder
from sightsmith.support.intervals import effective_count
from sightsmith.support.options import ARGUMENT, Option, at_least, public
from sightsmith.support.outputs import output_path
from sightsmith.support.parallel import batched

_TOP = 5


@public
def predict(
    model: Annotated[Models, Option("A loaded model, a run or an exported file. Several predict as an ensemble.")],
    inputs: Annotated[Source | Iterable[Source] | Dataset, Option("Files and folders, or pictures in memory.")],
    *,
    top: Annotated[int, Option("Classes to list for each picture.", check=at_least(1))] = _TOP,
    crops: Crops = 1,
    sort_into: Annotated[PathLike | None, Option("Copy the pictures into a folder for each label.", "DIR")] = None,
    loading: LoadOptions,
    decoding: Decoding,
) -> Iterator[Prediction]:
    """Label pictures.

    It yields a prediction for each, in order, as it becomes ready.
    """
    inputs = list(inputs) if isinstance(inputs, Iterator) else inputs
    files = input_pictures(inputs)
    predictor = loaded(model, loading)
    predictor.task.check(["sort_into"] * bool(sort_into))
    predictor.expect(len(files) * crops)
    predictions = (
        prediction
        for chunk in batched(files, max(4, 256 // crops))
        for prediction in predictor.predict(
            chunk, top=top, crops=crops, max_pixels=decoding.max_pixels, workers=decoding.threads
        )
    )
    placed: Iterator[Prediction] = predictions
    folders = named_folders(inputs)
    if sort_into:
        sorter = Sorter(output_path(sort_into, "--sort-into", *folders), predictor.classes)
        check_places(sorter.places, "--sort-into", predictor, inputs, files)
        make_folder(sorter.folder)
        placed = map(sorter.place, predictions)
    return _summed_up(placed, predictor, folders[0], decoding) if folders else placed


def command_line(
    words: Annotated[list[str], Option("Runs or public models, then files or folders.", "RUN... INPUT..."), ARGUMENT],
    format: Annotated[Literal["table", "csv", "jsonl"], Option("How the predictions are printed.")] = "table",
    **flags: Any,
) -> int:
    first_input = next((index for index in range(1, len(words)) if not names_model(words[index])), None)
    require(first_input, "Give the pictures after the run: sightsmith predict RUN photo.jpg")
    model = load(words[:first_input], **{name: flags.pop(name, None) for name in LoadOptions.declared()})
    top = min(flags.get("top", _TOP), len(model.classes))
    return print_predictions(predict(model, words[first_input:], **flags), format, top, model.task)


def _summed_up(
    predictions: Iterator[Prediction], model: Predictor, folder: PathLike, decoding: DecodeOptions
) -> Iterator[Prediction]:
    summary = Summary()
    yield from map(summary.add, predictions)
    say(summary.sentence(model.novelty_limit is not None, model.review_limit is not None))
    expected = float(np.mean([member.card.calibration.refuse for member in members_of(model)]))
    if summary.unknown <= expected * summary.count:
        return
    stored = min(member.card.calibration.independent or _fewest_pictures(member) for member in members_of(model))
    if summary.has_changed(expected, stored, decoding):
        data = (model.folder and RunDir(model.folder).read_split().get("source")) or "TRAINING_DATA"
        warn(
            f"{summary.unknown / summary.count:.0%} of these pictures are unknown, where the model expects "
            f"{expected:.0%}, so something has changed or there is a new class. Look at them, and label some: "
            + command("review", data, "--unlabelled", folder, "--out", "new-labels.csv")
        )


def _fewest_pictures(model: Model) -> float:
    """That calibrated a model whose card does not count them. Of few, the last percentiles are all the greatest."""
    if rows := model.held_out:
        return effective_count(row["group"] for row in rows)
    percentiles = model.card.calibration.novelty_percentiles
    return 100 / percentiles.count(percentiles[-1]) - 1 if percentiles else 100
