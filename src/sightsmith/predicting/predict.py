"""`sightsmith predict`: label pictures and the frames of videos.

The predictions flow through a chain of generators, so each is printed or handed to the caller as soon as it is ready.
They are made, then sorted into folders if that is asked for, and then counted for a summary if a folder was given.
"""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, cast

from PIL import Image

from sightsmith.datasets.reader import DecodeOptions, LenientDecodeOptions
from sightsmith.datasets.sources.memory import Dataset, list_input_pictures
from sightsmith.images.decoding import PictureSource
from sightsmith.images.video import DEFAULT_FRAME_STEP, is_video, read_frames
from sightsmith.model.options import Crops, LoadOptions
from sightsmith.model.prediction import Prediction
from sightsmith.model.predictor import Predictor
from sightsmith.predicting.destinations import check_destinations, folders_among
from sightsmith.predicting.drift import warn_of_drift
from sightsmith.predicting.printing import print_predictions
from sightsmith.predicting.sorting import Sorter
from sightsmith.predicting.summary import PredictionSummary
from sightsmith.runs.loading import ModelSource, ensure_loaded, is_model_argument, load
from sightsmith.support.console import say
from sightsmith.support.errors import UnreadablePicture, require
from sightsmith.support.files import PathLike, make_folder
from sightsmith.support.options import POSITIONAL, Option, above, at_least, public_function
from sightsmith.support.outputs import output_path
from sightsmith.support.parallel import batched
from sightsmith.support.quantities import parse_duration

_DEFAULT_TOP = 5

# Pictures go to the model in chunks of about this many views, but of at least this many pictures.
_CHUNK_VIEWS = 256
_MIN_CHUNK_PICTURES = 4
_CHUNK_FRAMES = 8  # A video's frames come decoded, so only this many are held at a time.

# This is `Predictor.predict` with its options filled in.
_PredictChunk = Callable[[Sequence[PictureSource]], list[Prediction]]


class _PredictionAndFrame(NamedTuple):
    """A prediction, with its picture if that is a frame of a video and so has no file to be sorted."""

    prediction: Prediction
    frame: Image.Image | None = None


class PredictionStream(Iterator[Prediction]):
    """The iterator that `predict` returns. It knows beforehand whether there are videos, as a CSV header must."""

    def __init__(self, predictions: Iterator[Prediction], has_videos: bool) -> None:
        self._predictions = predictions
        self.has_videos = has_videos

    def __next__(self) -> Prediction:
        return next(self._predictions)


@public_function
def predict(
    model: Annotated[ModelSource, Option("A loaded model, a run or an exported file. Several predict as an ensemble.")],
    inputs: Annotated[
        PictureSource | Iterable[PictureSource] | Dataset,
        Option("Files and folders, a DataFrame, or pictures in memory."),
    ],
    *,
    top: Annotated[int, Option("Classes to list for each picture.", check=at_least(1))] = _DEFAULT_TOP,
    crops: Crops = 1,
    sort_into: Annotated[PathLike | None, Option("Copy the pictures into a folder for each label.", "DIR")] = None,
    link: Annotated[bool, Option("With --sort-into: make symbolic links in place of copies.")] = False,
    every: Annotated[
        float, Option("The step between the frames of a video. Default: 1s.", "TIME", above(0), parse_duration)
    ] = DEFAULT_FRAME_STEP,
    loading: LoadOptions,
    decoding: LenientDecodeOptions,
) -> Iterator[Prediction]:
    """Label pictures, and the frames of videos.

    It yields a prediction for each, in order, as it becomes ready.
    """
    if isinstance(inputs, Iterator):
        inputs = list(inputs)  # The inputs are gone through more than once.
    pictures = list_input_pictures(inputs)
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
        check_destinations(sorter.destinations, "--sort-into", predictor, inputs, pictures)
        make_folder(sorter.folder)

    results = _predict_all(predictor, pictures, top, crops, every, decoding)
    predictions = _with_sorting(results, sorter)
    if folders:
        predictions = _with_summary(predictions, predictor, folders[0], decoding)
    return PredictionStream(predictions, has_videos=any(map(is_video, pictures)))


def command_line(
    words: Annotated[list[str], Option("Runs or public models, then files or folders.", "RUN... INPUT..."), POSITIONAL],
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
    return print_predictions(stream, format, top, model.task, stream.has_videos, model.calibration, model.is_tiled)


def _predict_all(
    model: Predictor, sources: Sequence[PictureSource], top: int, crops: int, every: float, decoding: DecodeOptions
) -> Iterator[_PredictionAndFrame]:
    """Yield a prediction for each picture, and for a frame of each video at steps of `every` seconds, in order."""
    predict_chunk = partial(
        model.predict, top=top, crops=crops, max_pixels=decoding.max_pixels, workers=decoding.threads
    )
    chunk_size = max(_MIN_CHUNK_PICTURES, _CHUNK_VIEWS // crops)
    for are_videos, successive_sources in groupby(sources, is_video):
        if are_videos:
            for video in successive_sources:
                yield from _predict_video(predict_chunk, cast(PathLike, video), every, decoding.max_pixels)
        else:
            for chunk in batched(successive_sources, chunk_size):
                for prediction in predict_chunk(chunk):
                    yield _PredictionAndFrame(prediction)


def _predict_video(
    predict_chunk: _PredictChunk, video: PathLike, every: float, max_pixels: int
) -> Iterator[_PredictionAndFrame]:
    """Yield the predictions for a video's frames. A damaged video gives those before the damage, and then an error."""
    path = os.fspath(video)
    error_message = None

    def readable_frames() -> Iterator[tuple[float, Image.Image]]:
        """Yield pairs of a time and a frame. An error is kept for later, so that a half-filled chunk is not lost."""
        nonlocal error_message
        try:
            yield from read_frames(Path(video), every, max_pixels)
        except UnreadablePicture as error:
            error_message = str(error)

    for chunk in batched(readable_frames(), _CHUNK_FRAMES):
        predictions = predict_chunk([frame for _, frame in chunk])
        for (time, frame), prediction in zip(chunk, predictions, strict=True):
            yield _PredictionAndFrame(replace(prediction, path=path, time=time), frame)
    if error_message is not None:
        yield _PredictionAndFrame(Prediction(path, error=error_message))


def _with_sorting(results: Iterable[_PredictionAndFrame], sorter: Sorter | None) -> Iterator[Prediction]:
    """Yield each prediction, after putting its picture into a folder if there is a sorter."""
    for prediction, frame in results:
        if sorter:
            sorter.place(prediction, frame)
        yield prediction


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
