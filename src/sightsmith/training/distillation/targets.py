"""What a student gets from its teacher, and how that is kept while the run is in progress."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from sightsmith.model.config import ModelConfig, config_from_values, config_to_values
from sightsmith.networks.network import Network, State
from sightsmith.runs import migrations
from sightsmith.support.errors import SightsmithError
from sightsmith.support.files import replacing

COMPONENTS = 64  # of the teacher's features, for the student to predict


@dataclass(frozen=True)
class DistillationTargets:
    """A teacher's answer for a picture is its logits, and then the principal components of its features."""

    answers: Tensor  # a row for each picture of `TrainingData.taught`, as prediction sees it
    weight: Tensor  # these two give an answer from the teacher's features
    bias: Tensor
    summary: dict[str, Any]  # for metrics.json
    teacher: tuple[ModelConfig, State] | None = None  # only where it is to see each view that the student sees

    def network(self) -> Network:
        assert self.teacher
        network = self.teacher[0].build()
        network.load_state_dict(self.teacher[1])
        return network.eval()

    def write(self, file: Path) -> None:
        stored = {"answers": self.answers, "weight": self.weight, "bias": self.bias, "summary": self.summary}
        if self.teacher:
            stored |= {"card": config_to_values(self.teacher[0]), "state": self.teacher[1]}
        with replacing(file) as stream:
            torch.save(stored, stream)

    @classmethod
    def read(cls, file: Path) -> "DistillationTargets":
        try:
            stored = torch.load(file, map_location="cpu", weights_only=True)
        except Exception as error:
            raise SightsmithError(f"Cannot read {file}; restore it, or start again with --overwrite.") from error
        lesson = cls(stored["answers"], stored["weight"], stored["bias"], stored["summary"])
        return (
            replace(
                lesson, teacher=(config_from_values(migrations.model_config(stored["card"]), file), stored["state"])
            )
            if "card" in stored
            else lesson
        )
