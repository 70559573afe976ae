"""Every decision of a run, made before it starts and saved as recipe.json."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from sightsmith import schema
from sightsmith.classifier.storage import Card
from sightsmith.engines.runner import Compute
from sightsmith.errors import SightsmithError, require
from sightsmith.files import read_json, write_json
from sightsmith.training.recipe import Batching, Recipe
from sightsmith.training.scaling import Execution
from sightsmith.training.staging import Staging

FORMAT_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class Plan:
    model: Card
    weights: str | None  # where the starting weights came from
    passed_over: list[dict[str, str]]  # by --model auto, with the reasons
    tune: str  # "head", "staged" or "all"
    recipe: Recipe | None  # these two are None where only the head is fitted
    batching: Batching | None
    execution: Execution
    device: str
    seed: int
    seconds: float | None  # the time budget
    options: dict[str, Any]  # as the user gave them
    data: dict[str, str]  # a fingerprint of each split
    head_strength: float | None = None  # the L2 penalty that cross-validation chose
    staging: Staging | None = None
    from_run: bool = False  # whether the starting weights are a run's, which may have learnt these pictures
    finished: bool = False

    @property
    def exact(self) -> bool:
        """A run of set epochs repeats to the bit, so nothing in its model may depend on a timing or a cache."""
        return self.recipe is not None and self.seconds is None

    def repeatably(self, compute: Compute) -> Compute:
        return replace(compute, engine="eager") if self.exact and compute.engine == "auto" else compute

    def write(self, path: Path) -> None:
        write_json(path, {"format_version": FORMAT_VERSION, **asdict(self), "model": self.model.to_values()})

    @classmethod
    def read(cls, path: Path) -> "Plan":
        values = read_json(path)
        version = values.pop("format_version", None) if isinstance(values, dict) else None
        require(version == FORMAT_VERSION, f"{path} is not of format {FORMAT_VERSION}; upgrade sightsmith.")
        try:
            parts = {
                "model": Card.from_values(values["model"], path),
                "recipe": values["recipe"] and schema.parse(Recipe, values["recipe"], path),
                "batching": values["batching"] and Batching(**values["batching"]),
                "execution": Execution(**values["execution"]),
                "staging": values.get("staging") and Staging(**values["staging"]),
            }
            return cls(**{**values, **parts})
        except (KeyError, TypeError) as error:
            raise SightsmithError(f"{path} is damaged ({error}); restore it from a copy.") from None
