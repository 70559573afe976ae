"""Several models as one."""

from collections.abc import Sequence

import numpy as np

from sightsmith.classifier.classifier import Model
from sightsmith.classifier.predictor import Answer, Outcome, Predictor
from sightsmith.data.decoding import Source
from sightsmith.data.reader import Reading
from sightsmith.errors import UnreadablePicture, require, some


class Ensemble(Predictor):
    """The mean of several models' probabilities. Each reads the pictures at its own size."""

    def __init__(self, members: Sequence[Model]) -> None:
        self.members = members
        self.classes, self.aliases = members[0].classes, members[0].aliases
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

    def expect(self, views: int) -> None:
        for member in self.members:
            member.expect(views)

    def answers(self, sources: Sequence[Source], crops: int, reading: Reading) -> list[Outcome]:
        by_member = [member.answers(sources, crops, reading) for member in self.members]
        return [self._mean(outcomes) for outcomes in zip(*by_member, strict=True)]

    def _mean(self, outcomes: Sequence[Outcome]) -> Outcome:
        answers = []
        for outcome in outcomes:
            if isinstance(outcome, UnreadablePicture):
                return outcome
            answers.append(outcome)
        aligned = [answer.probabilities[columns] for answer, columns in zip(answers, self._columns, strict=True)]
        return Answer(np.mean(aligned, axis=0), np.hstack([answer.features for answer in answers]))
