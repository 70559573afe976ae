"""What a student learns from its teacher, and the file that keeps it while the run is in progress."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sightsmith.model.config import ModelConfig, config_from_values, config_to_values
from sightsmith.networks.network import Network
from sightsmith.runs import migrations
from sightsmith.support.errors import SightsmithError
from sightsmith.support.files import atomic_write


class TeacherSnapshot(NamedTuple):
    """A teacher's config and weights, from which each process can build it."""

    config: ModelConfig
    weights: dict[str, Tensor]

    def build(self) -> Network:
        """Return the teacher's network, in evaluation mode."""
        network = self.config.build()
        network.load_state_dict(self.weights)
        return network.eval()


@dataclass(frozen=True)
class DistillationTargets:
    """A teacher's outputs for the training pictures, and the means to compute more.

    The outputs for one picture are a row: the teacher's logits, and then the principal components of its features.
    """

    outputs: Tensor  # a row for each training picture, without augmentation; the unlabelled pictures come last
    weight: Tensor  # With `bias`, this is the linear map from the teacher's features to its outputs.
    bias: Tensor
    summary: dict[str, Any]  # what metrics.json says about the teacher
    teacher: TeacherSnapshot | None = None  # set only if the teacher is to run on each augmented batch

    def write(self, file: Path) -> None:
        """Save the targets, so that a resumed run can do without the teacher's folder."""
        stored: dict[str, Any] = {
            "answers": self.outputs,
            "weight": self.weight,
            "bias": self.bias,
            "summary": self.summary,
        }
        if self.teacher is not None:
            stored["card"] = config_to_values(self.teacher.config)
            stored["state"] = self.teacher.weights
        with atomic_write(file) as stream:
            torch.save(stored, stream)

    @classmethod
    def read(cls, file: Path) -> "DistillationTargets":
        """Load the targets that `write` saved, in this release or an earlier one."""
        try:
            stored = torch.load(file, map_location="cpu", weights_only=True)
        except Exception as error:
            raise SightsmithError(f"Cannot read {file}; restore it, or start again with --overwrite.") from error

        teacher = None
        if "card" in stored:
            config = config_from_values(migrations.migrate_model_config(stored["card"]), file)
            teacher = TeacherSnapshot(config, stored["state"])
        return cls(stored["answers"], stored["weight"], stored["bias"], stored["summary"], teacher)
