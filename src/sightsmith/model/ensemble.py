"""Several models as one."""

from collections.abc import Sequence

import numpy as np

from sightsmith.datasets.reader import DecodeOptions
from sightsmith.images.decoding import PictureSource
from sightsmith.model.prediction import Answer, Outcome
from sightsmith.model.predictor import Model, Predictor
from sightsmith.support.console import warn
from sightsmith.support.errors import UnreadablePicture, require, some


class Ensemble(Predictor):
    """The mean of several models' probabilities. Each reads the pictures at its own size."""

    def __init__(self, members: Sequence[Model]) -> None:
        self.members = members
        self.classes, self.aliases, self.task = members[0].classes, members[0].aliases, members[0].task
        self._columns = []
        for number, member in enumerate(members, 1):
            apart = sorted(set(member.classes) ^ set(self.classes))
            require(
                not apart,
                f"Models 1 and {number} do not share the classes {some(apart)}; "
                "an ensemble needs models trained on the same classes.",
            )
            column = {name: index for index, name in enumerate(member.classes)}
            self._columns.append([column[name] for name in self.classes])
        require(
            len({member.task for member in members}) == 1,
            f"These models give {' or '.join(sorted({m.task.gives for m in members}))}; an ensemble needs one kind.",
        )
        cuts = [m.thresholds[c] for m, c in zip(members, self._columns, strict=True) if m.thresholds is not None]
        self.thresholds = np.mean(cuts, axis=0) if cuts else None
        self.novelty_limit = _mean_if_all([member.novelty_limit for member in members])
        if any(member.review_limit is not None for member in members):
            warn("An error target holds for one model, not for an ensemble, so no answer is marked for review.")

    def expect(self, views: int) -> None:
        for member in self.members:
            member.expect(views)

    def answers(self, sources: Sequence[PictureSource], crops: int, decoding: DecodeOptions) -> list[Outcome]:
        by_member = [member.answers(sources, crops, decoding) for member in self.members]
        return [self._mean(outcomes) for outcomes in zip(*by_member, strict=True)]

    def _mean(self, outcomes: Sequence[Outcome]) -> Outcome:
        answers = []
        for outcome in outcomes:
            if isinstance(outcome, UnreadablePicture):
                return outcome
            answers.append(outcome)
        aligned = [answer.probabilities[columns] for answer, columns in zip(answers, self._columns, strict=True)]
        features = np.hstack([answer.features for answer in answers])
        return Answer(np.mean(aligned, axis=0), features, _mean_if_all([answer.novelty for answer in answers]))


def members_of(model: Predictor) -> Sequence[Model]:
    """An ensemble's models, or the one model."""
    if isinstance(model, Ensemble):
        return model.members
    assert isinstance(model, Model)
    return [model]


def _mean_if_all(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if len(known) == len(values) else None
