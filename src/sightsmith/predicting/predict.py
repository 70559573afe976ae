"""`sightsmith predict`: label pictures and the frames of videos.

The predictions flow through a chain of generators, so each is printed or handed to the caller as soon as it is ready.
They are made, then sorted into folders if that is asked for, and then counted for a summary if a folder was given.
"""

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Annotated, Any, Literal, cast

from sightsmith.datasets.grouping.groups import FindGroups
from sightsmith.datasets.inputs import InputOptions, Inputs, read_inputs
from sightsmith.datasets.reader import DecodeOptions, LenientDecodeOptions
from sightsmith.datasets.sources.input_pictures import InputPicture
from sightsmith.images.video import DEFAULT_FRAME_STEP, is_video
from sightsmith.model.frames import Frame
from sightsmith.model.group_answers import Background, GroupAnswer, PerGroup
from sightsmith.model.options import Crops, LoadOptions
from sightsmith.model.prediction import Prediction, Predictions
from sightsmith.model.predictor import Predicting, Predictor, grouping_for
from sightsmith.predicting.destinations import check_destinations, folders_among
from sightsmith.predicting.drift import warn_of_drift
from sightsmith.predicting.printing import print_predictions
from sightsmith.predicting.sorting import Sorter
from sightsmith.predicting.summary import PredictionSummary
from sightsmith.runs.loading import ModelSource, ensure_loaded, is_model_argument, load
from sightsmith.support.console import say
from sightsmith.support.errors import require
from sightsmith.support.files import PathLike, make_folder
from sightsmith.support.options import POSITIONAL, Option, above, at_least, public_function
from sightsmith.support.outputs import output_path
from sightsmith.support.quantities import parse_duration

_DEFAULT_TOP = 5


class PredictionStream(Iterator[Prediction]):
    """The iterator that `predict` returns. It knows beforehand whether there are videos, as a CSV header must."""

    def __init__(self, predictions: Iterator[Prediction], has_videos: bool) -> None:
        self._predictions = predictions
        self.has_videos = has_videos

    def __next__(self) -> Prediction:
        return next(self._predictions)

    def to_pandas(self) -> Any:
        """Make the remaining predictions, and return them as a DataFrame, as `Predictions.to_pandas` does."""
        return Predictions(self).to_pandas()


@public_function
def predict(
    model: Annotated[ModelSource, Option("A loaded model, a run or an exported file. Several predict as an ensemble.")],
    inputs: Annotated[Inputs, Option("Files, folders and tables, a DataFrame, or pictures in memory.")],
    *,
    top: Annotated[int, Option("Classes to list for each picture.", check=at_least(1))] = _DEFAULT_TOP,
    crops: Crops = 1,
    sort_into: Annotated[PathLike | None, Option("Copy the pictures into a folder for each label.", "DIR")] = None,
    link: Annotated[bool, Option("With --sort-into: make links in place of copies.")] = False,
    every: Annotated[
        float, Option("The step between the frames of a video. Default: 1s.", "TIME", above(0), parse_duration)
    ] = DEFAULT_FRAME_STEP,
    per_group: PerGroup = False,
    background: Background = None,
    find_groups: FindGroups = True,
    loading: LoadOptions,
    reading: InputOptions,
    decoding: LenientDecodeOptions,
) -> Iterator[Prediction]:
    """Label pictures, and the frames of videos.

    It yields a prediction for each, or for each group, in order, as it becomes ready.
    """
    if isinstance(inputs, Iterator):
        inputs = list(inputs)  # The inputs are gone through more than once.
    grouping = grouping_for(per_group, background, find_groups, reading)
    pictures = list(read_inputs(inputs, reading))
    require(pictures, "There are no files to read; give pictures, or folders that hold some.")
    sources = [picture.source for picture in pictures if not picture.error]
    folders = folders_among(inputs)

    predictor = ensure_loaded(model, loading)
    if sort_into:
        predictor.task.check_options(["sort_into"])
    predictor.check_crops(crops)
    predictor.expect(len(pictures) * crops)
    require(sort_into or not link, "--link says how to sort; add --sort-into DIR.")

    sorter = None
    if sort_into:
        sorter = Sorter(output_path(sort_into, "--sort-into", *folders), predictor.classes, link)
        check_destinations(sorter.destinations, "--sort-into", predictor, inputs, sources)
        make_folder(sorter.folder)

    predicting = Predicting(decoding, crops, every)
    if grouping:
        predictions = _sorted_groups(predictor.predict_groups(pictures, predicting, grouping, top), sorter)
    else:
        predictions = _sorted_frames(predictor.frame_stream(predicting)(pictures), predictor, top, sorter)
    if folders:
        judge = predictor.without_targets() if grouping else predictor
        predictions = _with_summary(predictions, judge, folders[0], decoding)
    return PredictionStream(predictions, has_videos=any(map(is_video, sources)))


def command_line(
    words: Annotated[
        list[str], Option("Runs or public models, then files, folders or tables.", "RUN... INPUT..."), POSITIONAL
    ],
    format: Annotated[Literal["table", "csv", "jsonl"], Option("How the predictions are printed.")] = "table",
    **flags: Any,
) -> int:
    """Run `predict` and print its predictions. Return the number of inputs that could not be read."""
    # The first word is always a model. The inputs begin at the first later word that names no model.
    first_input = next((index for index in range(1, len(words)) if not is_model_argument(words[index])), None)
    require(first_input, "Give the pictures after the run: sightsmith predict RUN photo.jpg")

    # The model is loaded here, because the columns depend on its task and its classes.
    load_flags = {name: flags.pop(name, None) for name in LoadOptions.declarations()}
    model = load(words[:first_input], **load_flags)
    top = min(flags.get("top", _DEFAULT_TOP), len(model.classes))
    stream = cast(PredictionStream, predict(model, words[first_input:], **flags))
    has_groups = flags.get("per_group", False)
    calibration = model.without_targets().calibration if has_groups else model.calibration
    return print_predictions(
        stream, format, top, model.task, stream.has_videos, calibration, model.is_tiled, has_groups
    )


def _sorted_frames(frames: Iterable[Frame], model: Predictor, top: int, sorter: Sorter | None) -> Iterator[Prediction]:
    """Yield each frame's prediction, after putting its picture into a folder if there is a sorter."""
    for frame in frames:
        prediction = model.frame_prediction(frame, top)
        if sorter and _is_file(frame.picture):
            sorter.place(prediction, frame.image)
        yield prediction


def _sorted_groups(
    groups: Iterable[tuple[GroupAnswer, list[Prediction]]], sorter: Sorter | None
) -> Iterator[Prediction]:
    """Yield each group's predictions. If there is a sorter, all the group's files first go where its answer says."""
    for answer, predictions in groups:
        if sorter:
            for picture in filter(_is_file, answer.readable):
                sorter.place(replace(predictions[0], path=picture.path))
        yield from predictions


def _is_file(picture: InputPicture) -> bool:
    return isinstance(picture.source, str | os.PathLike)


def _with_summary(
    predictions: Iterable[Prediction], model: Predictor, folder: PathLike, decoding: DecodeOptions
) -> Iterator[Prediction]:
    """Yield the predictions. After the last, print their counts, and warn if the pictures have drifted."""
    summary = PredictionSummary()
    for prediction in predictions:
        summary.add(prediction)
        yield prediction
    say(
        summary.sentence(mention_unknown=model.novelty_limit is not None, mention_review=model.review_limit is not None)
    )
    warn_of_drift(summary, model, folder, decoding)
