"""What every model offers, whether it is a single one or an ensemble."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from pathlib import Path
from types import MappingProxyType
from typing import Any

import numpy as np
from PIL import Image

from sightsmith.datasets.grouping.events import find_events
from sightsmith.datasets.inputs import Inputs, read_inputs
from sightsmith.datasets.labels import LabelEncoder
from sightsmith.datasets.options import DataOptions
from sightsmith.datasets.reader import DecodeOptions
from sightsmith.datasets.sources.dataframes import as_in_memory_table, is_in_memory_table
from sightsmith.datasets.sources.input_pictures import InputPicture
from sightsmith.images.crops import check_crops
from sightsmith.images.decoding import MAX_PIXELS, PictureSource
from sightsmith.images.video import DEFAULT_FRAME_STEP, is_video
from sightsmith.model.calibration import Calibration
from sightsmith.model.decision import Watch, mark_answers, mark_watched
from sightsmith.model.frames import Frame, FrameStream
from sightsmith.model.group_answers import GroupAnswer, GroupRule, answer_events, find_background, named_background
from sightsmith.model.inference import Inference, InferenceOrError
from sightsmith.model.prediction import Guess, Prediction, Predictions
from sightsmith.model.prediction_columns import RowDetails
from sightsmith.model.prediction_table import PredictionTable
from sightsmith.support.console import say, warn
from sightsmith.support.errors import UnreadablePicture, require
from sightsmith.support.files import PathLike
from sightsmith.support.parallel import batched
from sightsmith.support.quantities import parse_duration
from sightsmith.tasks.operators import Operate, in_numpy
from sightsmith.tasks.parts.deciding import Decision
from sightsmith.tasks.parts.pools import Pool
from sightsmith.tasks.task import Task

Sources = PictureSource | Iterable[PictureSource]

# Pictures go to a model in chunks of about this many views. A chunk of tiled pictures is the smallest, since each takes
# seconds, and no answer comes before its chunk is done.
_CHUNK_VIEWS = 256
_MIN_CHUNK_PICTURES = 4


@dataclass(frozen=True)
class Predicting:
    """How the pictures and videos of one call are read and seen."""

    decoding: DecodeOptions
    crops: int = 1
    every: float = DEFAULT_FRAME_STEP  # The seconds between the frames that are taken from a video.
    locate: bool = True  # Whether a tiled model finds each picture's box.


@dataclass(frozen=True)
class Grouping:
    """How `--per-group` finds and answers the groups."""

    background: str | None = None  # This is the value of `--background`.
    search: bool = True  # Whether bursts and the subjects in paths are looked for.


def grouping_for(per_group: bool, background: str | None, search: bool, reading: DataOptions | None) -> Grouping | None:
    """Return the grouping that a call asks for, if any. Flags in `reading` that only groups use are checked too."""
    if per_group:
        return Grouping(background, search)
    require(background is None, "--background says how to answer a group; add --per-group.")
    require(
        reading is None or not (reading.group_from or reading.group_column),
        "--group-from and --group-column say which pictures get one answer; add --per-group.",
    )
    return None


class Predictor(ABC):
    """Anything that answers for pictures: one model, or an ensemble."""

    classes: list[str]
    task: Task
    aliases: Mapping[str, str]  # A data set may call the classes by these other names.
    thresholds: np.ndarray | None  # The task's decision takes these.
    novelty_limit: float | None  # A picture with a greater novelty is unknown.
    review_limit: float | None = None  # An answer with less confidence needs review.
    max_error: float | None = None
    calibration: Calibration = Calibration()
    catch_targets: Mapping[Pool, float] = MappingProxyType({})  # The share to catch, for each class or pool.
    watches: Sequence[Watch] = ()
    reasons: Sequence[str | None] = ()  # The words for each number that a decision can have as its `reason`.
    folder: Path | None = None  # The run that it was loaded from, if any.

    @property
    def encoder(self) -> LabelEncoder:
        """The encoder of labels for this model's classes and task."""
        return LabelEncoder(self.classes, self.task, self.aliases)

    @property
    def defects(self) -> Pool | None:
        """All the classes that must not be missed, or None if the model does not tell those from good parts."""
        return self.task.calibrating.defects(self.catch_targets, self.classes)

    def held_out_table(self) -> PredictionTable:
        """Return the held-out predictions. The table is empty unless the model is a run."""
        return PredictionTable.empty(self.encoder)

    @property
    def held_out(self) -> list[dict[str, Any]]:
        """The rows of held_out.csv: each picture's answer from a model that had seen neither it nor its group."""
        return self.held_out_table().rows()

    @abstractmethod
    def infer(
        self, sources: Sequence[PictureSource], crops: int, decoding: DecodeOptions, locate: bool = True
    ) -> list[InferenceOrError]:
        """Return the model's numbers for each picture, or the reason why the picture cannot be read.

        Without `locate`, a tiled model spares itself the work of finding each picture's box.
        """

    @property
    @abstractmethod
    def is_tiled(self) -> bool:
        """Whether pictures are seen in tiles, so that a prediction has a box."""

    def check_crops(self, crops: int) -> None:
        """Refuse a number of views that this model cannot average."""
        check_crops(crops)
        self.task.check_crops(crops)
        require(crops == 1 or not self.is_tiled, "This model sees each picture in tiles; leave out --crops.")

    @abstractmethod
    def expect(self, views: int) -> None:
        """Say how much work is coming, so that a compiled engine is used if it repays its cost."""

    @property
    @abstractmethod
    def region(self) -> str | None:
        """The region of each picture that is seen, in which frames are compared too. None stands for the whole."""

    @abstractmethod
    def class_sizes(self) -> dict[str, int]:
        """Return the number of held-out pictures of each class, as far as that is known."""

    def predict(
        self,
        sources: Inputs,
        *,
        top: int = 5,
        crops: int = 1,
        every: float | str = DEFAULT_FRAME_STEP,
        per_group: bool = False,
        background: str | None = None,
        find_groups: bool = True,
        group_from: str | None = None,
        group_column: str | int | None = None,
        path_column: str | int | None = None,
        pictures: PathLike | None = None,
        max_pixels: int = MAX_PIXELS,
        workers: int | None = None,
    ) -> Predictions:
        """Return a prediction for each picture and each frame of a video, in order, or one for each group.

        Args:
            sources: A file, folder, table or DataFrame; bytes, a PIL image, an array or a tensor; or a list.
            top: The number of classes to list for each picture.
            crops: The number of views to average: 1, 2, 12 or 144.
            every: The step between the frames of a video, in seconds or as a text such as "0.5s".
            per_group: Give one answer for each video, burst or given group.
            background: With `per_group`, the class that means that nothing is there, or "none". By default it is found.
            find_groups: With `per_group`, whether bursts and the subjects that paths name are looked for.
            group_from: With `per_group`, a pattern whose first parentheses match a picture's group in its path.
            group_column: With `per_group`, a table's column of groups.
            path_column: A table's column of paths.
            pictures: The folder that holds a table's pictures.
            max_pixels: Refuse pictures with more pixels than this.
            workers: The number of threads that decode pictures.
        """
        require(top >= 1, f"--top must be at least 1, not {top}.")
        self.check_crops(crops)
        step = parse_duration(every)
        require(step > 0, f"--every must be above 0, not {every}.")
        predicting = Predicting(DecodeOptions(max_pixels=max_pixels, workers=workers), crops, step)
        flags = {"group_from": group_from, "group_column": group_column, "path_column": path_column}
        reading = DataOptions.parse(flags | {"pictures": pictures}, "predict")
        grouping = grouping_for(per_group, background, find_groups, reading)

        inputs: Iterable[InputPicture] = read_inputs(sources, reading)
        if grouping:
            answers = self.predict_groups(list(inputs), predicting, grouping, top)
            return Predictions(prediction for _, predictions in answers for prediction in predictions)
        if isinstance(sources, str | os.PathLike | list | tuple):
            inputs = list(inputs)
            self.expect(len(inputs) * crops)
        elif isinstance(sources, Sized):  # A Dataset may make its pictures one by one, so it is not listed.
            self.expect(len(sources) * crops)
        return Predictions(self.frame_prediction(frame, top) for frame in self.frame_stream(predicting)(inputs))

    def frame_stream(self, predicting: Predicting) -> FrameStream:
        """Return a function that yields this model's results for pictures and videos."""
        infer = partial(self.infer, crops=predicting.crops, decoding=predicting.decoding, locate=predicting.locate)
        return FrameStream(infer, self._chunk_size(predicting.crops), predicting.every, predicting.decoding.max_pixels)

    def _chunk_size(self, crops: int) -> int:
        return _MIN_CHUNK_PICTURES if self.is_tiled else max(_MIN_CHUNK_PICTURES, _CHUNK_VIEWS // crops)

    def background(self, names: str | None) -> list[int]:
        """Return the numbers of the classes that mean that nothing is there: those named, or else those found."""
        if names is not None:
            return named_background(names, self.task, self.classes)
        return find_background(self.task, self.classes, self.defects, self.class_sizes())

    def answer_groups(
        self, pictures: Sequence[InputPicture], predicting: Predicting, search: bool, background: Sequence[int]
    ) -> Iterator[GroupAnswer]:
        """Find the groups among some pictures, and return an iterator over their answers."""
        if self.review_limit is not None:
            warn("The model's targets hold for single pictures, not for groups, so none is marked for review.")
        if self.novelty_limit is not None or self.task.calibrating.catch_sets_novelty_limit:
            say("The limit for novelty was set for single pictures, so another share of the groups may lie above it.")
        events = find_events(pictures, predicting.decoding, self.region, search)
        if len(events) == len(pictures) > 1 and not any(is_video(picture.source) for picture in pictures):
            warn("No burst or group was found, so each picture is its own; give --group-from, or a table's groups.")
        self.expect(len(pictures) * predicting.crops)
        rule = GroupRule(self.task, self.classes, background, self.novelty_limit)
        return answer_events(events, self.frame_stream(predicting), rule)

    def predict_groups(
        self, pictures: Sequence[InputPicture], predicting: Predicting, grouping: Grouping, top: int
    ) -> Iterator[tuple[GroupAnswer, list[Prediction]]]:
        """Return an iterator over the groups, each with its prediction and then one for each file's error."""
        answers = self.answer_groups(pictures, predicting, grouping.search, self.background(grouping.background))
        judge = self.without_targets()

        def predictions_of(answer: GroupAnswer) -> list[Prediction]:
            name = answer.event.name
            errors = [judge.frame_prediction(frame, top, group=name) for frame in answer.unreadable]
            if answer.best is None:
                return errors
            prediction = judge.frame_prediction(answer.best, top, group=name, count=answer.frame_count)
            prediction.remember_origin(self, answer.best.picture.source)
            return [prediction, *errors]

        return ((answer, predictions_of(answer)) for answer in answers)

    def without_targets(self) -> "Predictor":
        """Return a view of this model that gives the same labels, and neither marks nor promises anything."""
        view = object.__new__(type(self))  # `copy` would go through the state that is pickled, and reload the network.
        vars(view).update(vars(self))
        view.calibration = replace(self.calibration, max_error=None, catch=(), expect=())
        view.review_limit = None
        view.max_error = None
        view.watches = ()
        return view

    def embed(self, sources: Sources, *, max_pixels: int = MAX_PIXELS) -> np.ndarray:
        """Return a row of features for each picture, which is what the last linear layer sees."""
        rows: list[np.ndarray] = []
        for source, result in self._infer_all(sources, 1, DecodeOptions(max_pixels=max_pixels), locate=False):
            if isinstance(result, UnreadablePicture):
                name = source if isinstance(source, str | os.PathLike) else f"picture {len(rows)}"
                raise UnreadablePicture(f"Cannot read {name} ({result}); mend it, or leave it out.")
            rows.append(result.features)
        return np.stack(rows) if rows else np.zeros((0, self.feature_count), np.float32)

    @property
    @abstractmethod
    def feature_count(self) -> int:
        """The length of a picture's row of features."""

    def decide(self, operate: Operate, outputs: Any, novelties: Any) -> Decision:
        """Return the whole decision for pictures with these outputs and novelties: the marks, and the task's parts."""
        decision = self.task.deciding.decide(operate, outputs, self.thresholds)
        confidences = decision.pop("confidence")
        marks = mark_answers(operate, confidences, novelties, self.novelty_limit, self.review_limit)
        if self.watches:
            marks = mark_watched(operate, marks, outputs, decision.get("present"), self.watches)
        return marks | decision

    def _infer_all(
        self, sources: Any, crops: int, decoding: DecodeOptions, locate: bool = True
    ) -> Iterator[tuple[PictureSource, InferenceOrError]]:
        """Yield each of the pictures that a user has given, with its result."""
        pictures = _as_pictures(sources)
        if hasattr(pictures, "__len__"):
            self.expect(len(pictures) * crops)
        for chunk in batched(pictures, self._chunk_size(crops)):
            yield from zip(chunk, self.infer(chunk, crops, decoding, locate), strict=True)

    def prediction_for(self, source: PictureSource, result: InferenceOrError, top: int) -> Prediction:
        """Return the prediction that follows from one picture's result."""
        path = os.fspath(source) if isinstance(source, str | os.PathLike) else None
        return self.frame_prediction(Frame(InputPicture(source, path), result), top)

    def frame_prediction(self, frame: Frame, top: int, **group_fields: Any) -> Prediction:
        """Return the prediction that follows from a frame's result."""
        picture = frame.picture
        result = frame.result
        details = RowDetails(index=picture.index, position=picture.position)
        if isinstance(result, UnreadablePicture):
            error = f"{result} ({picture.row})" if picture.row else str(result)
            prediction = Prediction(picture.path, error=error, time=frame.time, **group_fields)
        else:
            prediction = Prediction(picture.path, time=frame.time, **self._answer_fields(result, top), **group_fields)
            prediction.remember_origin(self, picture.source if frame.image is None else frame.image)
            if prediction.top:
                details = details._replace(classes=self.classes, probabilities=result.outputs)
        prediction.remember_details(details)
        return prediction

    def _answer_fields(self, result: Inference, top: int) -> dict[str, Any]:
        """Return the fields of a prediction that the model decides."""
        novelties = None if result.novelty is None else np.array([result.novelty])
        decision = self.decide(in_numpy, result.outputs[None], novelties)
        fields = self.task.deciding.prediction_fields(result.outputs, decision, self.classes)
        fields["top"] = [Guess(label, probability) for label, probability in islice(fields.get("top", ()), top)]
        for mark in ("unknown", "needs_review"):
            if mark in decision:
                fields[mark] = bool(decision[mark][0])
        if "reason" in decision:
            fields["reason"] = self.reasons[decision["reason"][0]]

        limit = self.task.telling.shown_limit(self.calibration.novelty_limit)
        box = None if result.box is None else list(result.box)
        return fields | {"novelty": result.novelty, "limit": limit, "box": box}


def _as_pictures(sources: Any) -> Any:
    """Return something to iterate over for pictures. One picture stands for a list of one."""
    if is_in_memory_table(sources):
        return as_in_memory_table(sources).pictures()
    is_one_array = getattr(sources, "ndim", None) in (2, 3)  # An array of four dimensions is a batch.
    if is_one_array or isinstance(sources, str | bytes | os.PathLike | Image.Image):
        return [sources]
    require(isinstance(sources, Iterable), f"Give a picture or a list of pictures, not a {type(sources).__name__}.")
    return sources
