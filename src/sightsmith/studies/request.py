"""What a user can ask of `study`."""

import math
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from sightsmith import schema
from sightsmith.data.decoding import MAX_PIXELS
from sightsmith.data.options import DataOptions
from sightsmith.data.sources.sheets import is_table
from sightsmith.errors import require
from sightsmith.studies.measuring import SPLIT_SEED
from sightsmith.training.config import seconds


@dataclass(frozen=True, kw_only=True)
class Request(DataOptions):
    """Each field is a keyword of `sightsmith.study` and a flag of `sightsmith study`."""

    seeds: int = 3
    time: float | str | None = None
    epochs: float | None = None
    scale: str = "small"
    size: int | str | schema.Size | None = None
    pretrain_data: str | None = None
    jobs: int | None = None
    device: str | None = None
    precision: str = "auto"
    max_pixels: int = MAX_PIXELS

    def __post_init__(self) -> None:
        require(1 <= self.seeds <= 100, "--seeds must be from 1 to 100.")
        require(self.jobs is None or 1 <= self.jobs <= 64, "--jobs must be from 1 to 64.")
        require(self.epochs is None or 0 < self.epochs < math.inf, "--epochs must be above 0.")
        require(self.epochs is None or self.time is None, "--time and --epochs both set the length; give one.")
        seconds(self.time or 0)

    def training_options(self, data: Path) -> dict[str, Any]:
        """What every run on `data` is given. The test pictures take no part in a study."""
        reading = self.data_options if is_table(data) or not self.pretrain_data else self.for_paths
        shared = {"split_seed": SPLIT_SEED, "test": False, "precision": self.precision, "max_pixels": self.max_pixels}
        return asdict(reading) | shared
