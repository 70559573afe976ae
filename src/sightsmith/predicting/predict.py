"""`sightsmith predict`."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Annotated, Any, Literal, cast

import numpy as np
from PIL import Image

from sightsmith.datasets.reader import DecodeOptions, LenientDecodeOptions
from sightsmith.datasets.sources.memory import Dataset, list_input_pictures
from sightsmith.images.decoding import PictureSource
from sightsmith.images.video import DEFAULT_FRAME_STEP, is_video, read_frames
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
from sightsmith.support.console import say, warn
from sightsmith.support.errors import UnreadablePicture, require
from sightsmith.support.files import PathLike, make_folder
from sightsmith.support.formatting import command_text
from sightsmith.support.intervals import effective_count
from sightsmith.support.options import POSITIONAL, Option, above, at_least, public_function
from sightsmith.support.outputs import output_path
from sightsmith.support.parallel import batched
from sightsmith.support.quantities import parse_duration

_TOP = 5
_FRAMES = 8


@public_function
def predict(
    model: Annotated[Models, Option("A loaded model, a run or an exported file. Several predict as an ensemble.")],
    inputs: Annotated[
        PictureSource | Iterable[PictureSource] | Dataset,
        Option("Files and folders, a DataFrame, or pictures in memory."),
    ],
    *,
    top: Annotated[int, Option("Classes to list for each picture.", check=at_least(1))] = _TOP,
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
    inputs = list(inputs) if isinstance(inputs, Iterator) else inputs
    files = list_input_pictures(inputs)
    predictor = loaded(model, loading)
    predictor.task.check_options(["sort_into"] * bool(sort_into))
    predictor.task.check_crops(crops)
    predictor.expect(len(files) * crops)
    require(sort_into or not link, "--link says how to sort; add --sort-into DIR.")
    folders, sorter = named_folders(inputs), None
    if sort_into:
        sorter = Sorter(output_path(sort_into, "--sort-into", *folders), predictor.classes, link)
        check_places(sorter.places, "--sort-into", predictor, inputs, files)
        make_folder(sorter.folder)
    answer = partial(predictor.predict, top=top, crops=crops, max_pixels=decoding.max_pixels, workers=decoding.threads)

    def answered() -> Iterator[tuple[Prediction, Image.Image | None]]:
        for moving, some in groupby(files, is_video):
            for chunk in batched(some, 1 if moving else max(4, 256 // crops)):
                if moving:
                    yield from _of_video(answer, cast(PathLike, chunk[0]), every, decoding.max_pixels)
                else:
                    yield from ((prediction, None) for prediction in answer(chunk))

    placed = (sorter.place(prediction, frame) if sorter else prediction for prediction, frame in answered())
    return Stream(_summed_up(placed, predictor, folders[0], decoding) if folders else placed, any(map(is_video, files)))


class Stream(Iterator[Prediction]):
    def __init__(self, predictions: Iterator[Prediction], has_videos: bool) -> None:
        self._predictions, self.has_videos = predictions, has_videos

    def __next__(self) -> Prediction:
        return next(self._predictions)


def _of_video(
    answer: Callable[..., list[Prediction]], video: PathLike, every: float, max_pixels: int
) -> Iterator[tuple[Prediction, Image.Image | None]]:
    """Only a few frames are held at a time. Those before a fault are answered too."""
    path, faults = os.fspath(video), []

    def readable() -> Iterator[tuple[float, Image.Image]]:
        try:
            yield from read_frames(Path(video), every, max_pixels)
        except UnreadablePicture as error:
            faults.append(str(error))

    for chunk in batched(readable(), _FRAMES):
        for (time, frame), prediction in zip(chunk, answer([frame for _, frame in chunk]), strict=True):
            yield replace(prediction, path=path, time=time), frame
    yield from ((Prediction(path, error=fault), None) for fault in faults)


def command_line(
    words: Annotated[list[str], Option("Runs or public models, then files or folders.", "RUN... INPUT..."), POSITIONAL],
    format: Annotated[Literal["table", "csv", "jsonl"], Option("How the predictions are printed.")] = "table",
    **flags: Any,
) -> int:
    first_input = next((index for index in range(1, len(words)) if not names_model(words[index])), None)
    require(first_input, "Give the pictures after the run: sightsmith predict RUN photo.jpg")
    model = load(words[:first_input], **{name: flags.pop(name, None) for name in LoadOptions.declarations()})
    top = min(flags.get("top", _TOP), len(model.classes))
    stream = cast(Stream, predict(model, words[first_input:], **flags))
    return print_predictions(stream, format, top, model.task, stream.has_videos)


def _summed_up(
    predictions: Iterator[Prediction], model: Predictor, folder: PathLike, decoding: DecodeOptions
) -> Iterator[Prediction]:
    summary = Summary()
    yield from map(summary.add, predictions)
    say(summary.sentence(model.novelty_limit is not None, model.review_limit is not None))
    expected = float(np.mean([member.config.calibration.refuse for member in members_of(model)]))
    if summary.unknown <= expected * summary.count or summary.frames:  # frames are not independent
        return
    stored = min(member.config.calibration.independent or _fewest_pictures(member) for member in members_of(model))
    if summary.has_changed(expected, stored, decoding):
        data = (model.folder and RunDir(model.folder).read_split().get("source")) or "TRAINING_DATA"
        warn(
            f"{summary.unknown / summary.count:.0%} of these pictures are unknown, where the model expects "
            f"{expected:.0%}, so something has changed or there is a new class. Look at them, and label some: "
            + command_text("review", data, "--unlabelled", folder, "--out", "new-labels.csv")
        )


def _fewest_pictures(model: Model) -> float:
    """That calibrated a model whose card does not count them. Of few, the last percentiles are all the greatest."""
    if table := model.held_out_table():
        return effective_count(table.groups)
    percentiles = model.config.calibration.novelty_percentiles
    return 100 / percentiles.count(percentiles[-1]) - 1 if percentiles else 100
