"""The network, loader and objective with which the ordinary training loop distils a teacher into a student.

The loss has two terms. One is the recipe's loss against the teacher's softened probabilities, blended with the label
where a picture has one. The other is the mean square error with which the student predicts the principal components
of the teacher's features.

The teacher's outputs are either looked up, as they were computed once for each picture without augmentation, or
computed in each step on the same augmented view that the student sees.
"""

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
from sightsmith.model.engines.hardware import autocast, resize_batch, to_device
from sightsmith.networks.network import Network
from sightsmith.support.quantities import Size
from sightsmith.training.distillation.targets import DistillationTargets
from sightsmith.training.loop.loader import Loader
from sightsmith.training.loop.objective import Objective

TEMPERATURE = 2.0  # This softens the teacher's probabilities. Calibration undoes it in the student.
LABEL_SHARE = 0.5  # A labelled picture's target takes this share from its label, and the rest from the teacher.
FEATURE_WEIGHT = 2.0  # the weight of the features' term in the loss


class Student(Network):
    """A network with one more layer, which predicts the teacher's features and is left out of the final model."""

    def __init__(self, network: Network, components: int) -> None:
        """Share the layers of `network`, and add one that predicts this many components of the teacher's features."""
        super().__init__(network.trunk, network.head, dict(network.auxiliary))  # type: ignore[arg-type]
        self.projection = nn.Linear(network.head.linear.in_features, components)
        for parameter in self.projection.parameters():  # Random values would at first damage pretrained features.
            nn.init.zeros_(parameter)

    def forward(self, pictures: Tensor, with_auxiliary: bool = False) -> Any:
        """Return the logits. With `with_auxiliary`, return those of every head, and the predicted components."""
        if not with_auxiliary:
            return super().forward(pictures)

        auxiliary_heads: list[Any] = list(self.auxiliary.values())
        taps = [tap for head in (self.head, *auxiliary_heads) for tap in head.taps]
        maps = self.trunk(pictures, taps)

        features = self.head.features(maps)
        logits = self.head.linear(self.head.dropout(features))
        auxiliary_logits = [head(maps) for head in auxiliary_heads]
        return torch.stack([logits, *auxiliary_logits]), self.projection(features)

    def final_state_dict(self, state: dict[str, Tensor]) -> dict[str, Tensor]:
        """Return the state dict without the extra layer."""
        return {key: value for key, value in state.items() if not key.startswith("projection.")}


@dataclass(frozen=True, kw_only=True)
class DistillationLoader(Loader):
    """A loader that gives each training picture's row in the distillation targets, in place of its label."""

    row_by_example: dict[Example, int]

    @classmethod
    def of(cls, loader: Loader, targets: DistillationTargets, data: TrainingData) -> "DistillationLoader":
        """Return a loader for distillation, with the settings of the same run's ordinary loader."""
        if targets.teacher is not None:  # One view of each picture serves both networks, so it must suit the larger.
            preprocessing = loader.reader.preprocessing
            size = _enlarge_to_cover(preprocessing.size, targets.teacher.config.spec.size)
            view_reader = Reader(replace(preprocessing, size=size), loader.reader.decoding)
            loader = replace(loader, view_reader=view_reader)
        row_by_example = {example: row for row, example in enumerate(data.epoch_pictures.in_order())}
        return cls(**vars(loader), row_by_example=row_by_example)

    def training_targets(self, examples: Sequence[Example]) -> np.ndarray:
        """Return these pictures' rows in the distillation targets."""
        return np.array([self.row_by_example[example] for example in examples])


def _enlarge_to_cover(size: Size, other: Size) -> Size:
    """Return `size`, enlarged in proportion where needed, so that neither side is shorter than that of `other`."""
    height, width = size
    other_height, other_width = other
    factor = max(1, other_height / height, other_width / width)
    return round(height * factor), round(width * factor)


class DistillationObjective(Objective):
    """The loss of a `Student` against its teacher and the labels."""

    def __init__(
        self,
        base: Objective,
        targets: DistillationTargets,
        data: TrainingData,
        student_preprocessing: Preprocessing,
        precision: str,
    ) -> None:
        """Take the recipe, the task and the class counts from `base`, the ordinary objective of the same run."""
        device = base.device
        super().__init__(base.recipe, base.task, base.class_counts, device)
        self.student_preprocessing = student_preprocessing
        self.precision = precision
        labels = data.encoder.encode(list(data.train.in_order()))
        self.labels = torch.from_numpy(labels).to(device)

        self.stored_outputs = targets.outputs.to(device)
        self.output_weight = targets.weight.to(device)
        self.output_bias = targets.bias.to(device)
        self.teacher: Network | None = None  # None if the stored outputs are used
        if targets.teacher is not None:
            self.teacher = to_device(targets.teacher.build(), device)
            self.teacher_preprocessing = targets.teacher.config.preprocessing

    def __call__(self, forward: Callable[[Tensor], Any], pictures: Tensor, rows: Tensor, random: Random) -> Tensor:
        """Return the loss of a batch. `rows` gives each picture's row in the distillation targets."""
        labels, has_label = self._look_up_labels(rows)
        if self.teacher is None:
            probabilities, components = self._split_outputs(self.stored_outputs[rows])
            pictures, labels, has_label, probabilities, components = self._mix_up_together(
                pictures, [labels, has_label, probabilities, components], random
            )
        else:
            pictures, labels, has_label = self._mix_up_together(pictures, [labels, has_label], random)
            probabilities, components = self._split_outputs(self._run_teacher(pictures))

        # An unlabelled picture's label is all zeros, so it takes its whole target from the teacher.
        targets = LABEL_SHARE * labels + (1 - LABEL_SHARE * has_label) * probabilities
        weights = None
        if self.recipe.balance:  # A picture weighs the mean of the class weights, each counted by its target.
            weights = targets @ self.class_weights / targets.sum(1)

        logits, predicted_components = forward(resize_batch(pictures, self.student_preprocessing.size))
        class_loss = self.loss(logits, targets, weights)
        feature_loss = F.mse_loss(predicted_components.float(), components)
        return class_loss + FEATURE_WEIGHT * feature_loss

    def _look_up_labels(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return the labels as N×K targets, all zero for an unlabelled picture, and an N×1 mask of the labelled."""
        has_label = (rows < len(self.labels))[:, None]  # The unlabelled pictures come last.
        labels = self.labels[rows.clamp(max=len(self.labels) - 1)]
        targets = self.task.training.smoothed_targets(labels, self.prior, 0.0)
        return targets * has_label, has_label.float()

    def _mix_up_together(self, pictures: Tensor, targets: list[Tensor], random: Random) -> list[Tensor]:
        """Apply the recipe's Mixup alike to the pictures and to several targets. Return all, in that order."""
        pictures, joined_targets = self.mix_up(pictures, torch.cat(targets, 1), random)
        widths = [target.shape[1] for target in targets]
        return [pictures, *joined_targets.split(widths, 1)]

    def _split_outputs(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """Turn the teacher's outputs into its softened probabilities and the components of its features."""
        classes = len(self.prior)
        logits, components = outputs.float().tensor_split([classes], 1)
        return self.task.training.soft_targets(logits / TEMPERATURE), components

    @torch.no_grad()
    def _run_teacher(self, pictures: Tensor) -> Tensor:
        """Return the teacher's outputs for pictures that were normalised for the student."""
        assert self.teacher is not None
        student_mean, student_std = self.student_preprocessing.mean_and_std(pictures.device)
        teacher_mean, teacher_std = self.teacher_preprocessing.mean_and_std(pictures.device)

        pictures = resize_batch(pictures, self.teacher_preprocessing.size)
        pixels = pictures.permute(0, 2, 3, 1) * student_std + student_mean  # N×H×W×3, from 0 to 255
        pictures = ((pixels - teacher_mean) / teacher_std).permute(0, 3, 1, 2)
        with autocast(self.precision, pictures.device):
            features = self.teacher.features(pictures)
        return F.linear(features.float(), self.output_weight, self.output_bias)
