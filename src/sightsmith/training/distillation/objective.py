"""Learning a teacher's probabilities and features. It is an objective of the one training loop."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sightsmith.datasets.examples import Example
from sightsmith.datasets.reader import Reader
from sightsmith.datasets.training_data import TrainingData
from sightsmith.images.preprocessing import Preprocessing
from sightsmith.model.engines.hardware import autocast, resized, to_device
from sightsmith.networks.network import Network
from sightsmith.training.distillation.targets import DistillationTargets
from sightsmith.training.loop.loader import Loader
from sightsmith.training.loop.objective import Objective

TEMPERATURE = 2.0  # softens the teacher's probabilities; calibration undoes it in the student
LABEL_SHARE = 0.5  # of a labelled picture's target that is its label
FEATURE_WEIGHT = 2.0


class Student(Network):
    """A network with one more layer, which predicts the teacher's features and is left out of the delivered model."""

    def __init__(self, network: Network, components: int) -> None:
        super().__init__(network.trunk, network.head, dict(network.auxiliary))  # type: ignore[arg-type]
        self.projection = nn.Linear(network.head.linear.in_features, components)
        for tensor in self.projection.parameters():  # random values would at first damage pretrained features
            nn.init.zeros_(tensor)

    def forward(self, pictures: Tensor, with_auxiliary: bool = False) -> Any:
        if not with_auxiliary:
            return super().forward(pictures)
        heads: list[Any] = list(self.auxiliary.values())
        maps = self.trunk(pictures, [tap for head in (self.head, *heads) for tap in head.taps])
        features = self.head.features(maps)
        logits = [self.head.linear(self.head.dropout(features)), *(head(maps) for head in heads)]
        return torch.stack(logits), self.projection(features)

    def lasting(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        return {key: value for key, value in state.items() if not key.startswith("projection.")}


@dataclass(frozen=True, kw_only=True)
class LessonLoader(Loader):
    """Gives each training picture's place in the lesson, where other loaders give its label."""

    places: dict[Example, int]

    @classmethod
    def of(cls, loader: Loader, lesson: DistillationTargets, data: TrainingData) -> "LessonLoader":
        if lesson.teacher:  # one view is made, large enough for both
            own, theirs = loader.reader.preprocessing, lesson.teacher[0].spec.size
            factor = max(1, *(their / side for their, side in zip(theirs, own.size, strict=True)))
            larger = replace(own, size=(round(own.size[0] * factor), round(own.size[1] * factor)))
            loader = replace(loader, view_reader=Reader(larger, loader.reader.decoding))
        return cls(**vars(loader), places={example: place for place, example in enumerate(data.taught.in_order())})

    def training_targets(self, examples: Sequence[Example]) -> np.ndarray:
        return np.array([self.places[example] for example in examples])


class Distillation(Objective):
    def __init__(
        self, plain: Objective, lesson: DistillationTargets, data: TrainingData, student: Preprocessing, precision: str
    ) -> None:
        vars(self).update(vars(plain))  # its recipe, task and class weights
        device, self.student, self.precision = self.prior.device, student, precision
        self.answers, self.weight, self.bias = (t.to(device) for t in (lesson.answers, lesson.weight, lesson.bias))
        self.labels = torch.from_numpy(data.labels.encode(list(data.train.in_order()))).to(device)
        self.teacher = lesson.teacher and (lesson.teacher[0].preprocessing, to_device(lesson.network(), device))

    def __call__(self, forward: Callable[[Tensor], Any], pictures: Tensor, places: Tensor, random: Random) -> Tensor:
        labelled = (places < len(self.labels))[:, None]  # the unlabelled pictures come last
        labels = self.task.smoothed(self.labels[places.clamp(max=len(self.labels) - 1)], self.prior, 0.0)
        parts = [labels * labelled, labelled.float(), *([] if self.teacher else self._targets(self.answers[places]))]
        pictures, mixed = self.mixed(pictures, torch.cat(parts, 1), random)
        labels, labelled, *stored = mixed.split([part.shape[1] for part in parts], 1)
        probabilities, components = stored or self._targets(self._answer(pictures))
        targets = LABEL_SHARE * labels + (1 - LABEL_SHARE * labelled) * probabilities
        weights = targets @ self.class_weights / targets.sum(1) if self.recipe.balance else None
        logits, predicted = forward(resized(pictures, self.student.size))
        return self.loss(logits, targets, weights) + FEATURE_WEIGHT * F.mse_loss(predicted.float(), components)

    def _targets(self, answers: Tensor) -> list[Tensor]:
        logits, components = answers.float().tensor_split([len(self.prior)], 1)
        return [self.task.soft_targets(logits / TEMPERATURE), components]

    @torch.no_grad()
    def _answer(self, pictures: Tensor) -> Tensor:
        assert self.teacher
        preprocessing, network = self.teacher
        (mean, std), (their_mean, their_std) = (p.statistics(pictures.device) for p in (self.student, preprocessing))
        pixels = resized(pictures, preprocessing.size).permute(0, 2, 3, 1) * std + mean
        with autocast(self.precision, pictures.device):
            features = network.features(((pixels - their_mean) / their_std).permute(0, 3, 1, 2))
        return F.linear(features.float(), self.weight, self.bias)
