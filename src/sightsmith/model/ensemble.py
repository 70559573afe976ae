"""Several models that answer as one."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from sightsmith.datasets.reader import DecodeOptions
from sightsmith.images.decoding import PictureSource
from sightsmith.model.predictor import Inference, InferenceOrError, Predictor
from sightsmith.model.single_model import Model
from sightsmith.support.console import warn
from sightsmith.support.errors import UnreadablePicture, require, short_list


class Ensemble(Predictor):
    """A predictor whose outputs are the mean of its members' outputs. Each reads the pictures at its own size."""

    def __init__(self, members: Sequence[Model]) -> None:
        _check_members(members)
        first = members[0]
        self.members = members
        self.classes = first.classes
        self.aliases = first.aliases
        self.task = first.task

        # Members may list the classes in different orders. These indices bring each one's into the first one's order.
        self._columns = []
        for member in members:
            column_of = {name: column for column, name in enumerate(member.classes)}
            self._columns.append([column_of[name] for name in self.classes])

        thresholds = [
            member.thresholds[columns]
            for member, columns in zip(members, self._columns, strict=True)
            if member.thresholds is not None
        ]
        self.thresholds = np.mean(thresholds, axis=0) if thresholds else None
        self.novelty_limit = _mean_if_all([member.novelty_limit for member in members])
        if any(member.review_limit is not None for member in members):
            warn("An error target holds for one model, not for an ensemble, so no answer is marked for review.")

    def expect(self, views: int) -> None:
        for member in self.members:
            member.expect(views)

    @property
    def is_tiled(self) -> bool:
        return any(member.is_tiled for member in self.members)

    @property
    def region(self) -> str | None:
        return next(filter(None, (member.region for member in self.members)), None)

    def class_sizes(self) -> dict[str, int]:
        return self.members[0].class_sizes()

    @property
    def feature_count(self) -> int:
        return sum(member.feature_count for member in self.members)

    def infer(
        self, sources: Sequence[PictureSource], crops: int, decoding: DecodeOptions, locate: bool = True
    ) -> list[InferenceOrError]:
        by_member = [member.infer(sources, crops, decoding, locate) for member in self.members]
        return [self._combine(results) for results in zip(*by_member, strict=True)]

    def _combine(self, results: Sequence[InferenceOrError]) -> InferenceOrError:
        """Return the mean of the members' inferences for one picture, with their features side by side."""
        inferences = []
        for result in results:
            if isinstance(result, UnreadablePicture):
                return result
            inferences.append(result)
        outputs = [inference.outputs[columns] for inference, columns in zip(inferences, self._columns, strict=True)]
        features = np.hstack([inference.features for inference in inferences])
        novelty = _mean_if_all([inference.novelty for inference in inferences])
        box = next((inference.box for inference in inferences if inference.box), None)  # the first tiled member's
        return Inference(np.mean(outputs, axis=0), features, novelty, box)


def members_of(model: Predictor) -> Sequence[Model]:
    """Return an ensemble's members, or a single model as a list of one."""
    if isinstance(model, Ensemble):
        return model.members
    assert isinstance(model, Model)
    return [model]


def _check_members(members: Sequence[Model]) -> None:
    """Refuse models that differ in their classes or in their task."""
    for number, member in enumerate(members, 1):
        unshared = sorted(set(member.classes) ^ set(members[0].classes))
        require(
            not unshared,
            f"Models 1 and {number} do not share the classes {short_list(unshared)}; "
            "an ensemble needs models trained on the same classes.",
        )
    tasks = {member.task for member in members}
    kinds = " or ".join(sorted(task.telling.answer_kind for task in tasks))
    require(len(tasks) == 1, f"These models give {kinds}; an ensemble needs one kind.")
    for member, other in combinations(members, 2):
        member.task.check_same_unit(other.task)


def _mean_if_all(values: Sequence[float | None]) -> float | None:
    """Return the mean of the values, or None if any of them is None."""
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if len(known) == len(values) else None
