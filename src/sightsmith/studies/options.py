"""The options of the `study` command."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from sightsmith.datasets.opening import OpenedData
from sightsmith.datasets.options import DataOptions
from sightsmith.datasets.reader import MaxPixels
from sightsmith.datasets.sources.tables.parsing import is_table
from sightsmith.images.decoding import MAX_PIXELS
from sightsmith.model.options import EngineOptions
from sightsmith.networks.options import InputSize
from sightsmith.studies.definition import MAX_SEEDS
from sightsmith.support.errors import require
from sightsmith.support.options import DryRun, Option, above, as_path, between
from sightsmith.support.quantities import parse_duration

SPLIT_SEED = 0  # Every run of a study splits the pictures with this seed, whatever seed it trains with.


@dataclass(frozen=True, kw_only=True)
class StudyOptions(EngineOptions, DataOptions):
    """The keyword arguments of `study`, including those for the device and for reading the data."""

    title = ""  # The flags below have no section of their own in --help.
    seeds: Annotated[int, Option("Runs of each row. Fix this beforehand.", check=between(1, MAX_SEEDS))] = 3
    time: Annotated[
        float | None,
        Option("The budget, which fixes the steps for all rows. Default: 1h.", "TIME", parse=parse_duration),
    ] = None
    epochs: Annotated[float | None, Option("The length of a run, in place of a time.", check=above(0))] = None
    scale: Annotated[Literal["small", "paper"], Option("The mini networks, or the papers' full-size ones.")] = "small"
    size: InputSize = None
    pretrain_data: Annotated[
        str | None, Option("Pictures to pretrain on, for rows that do.", "DATA", parse=as_path)
    ] = None
    test: Annotated[
        bool, Option("Score the finished runs on the data's test pictures, and not on its validation pictures.")
    ] = False
    jobs: Annotated[
        int | None,
        Option("Runs at a time. Default: one for each GPU, or one.", check=between(1, 64)),
    ] = None
    dry_run: DryRun = False
    max_pixels: MaxPixels = MAX_PIXELS
    # This hides --engine, which chooses how a frozen network runs. No network of a study is frozen.
    engine: Literal["auto"] = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.epochs is None or self.time is None, "--time and --epochs both set the length; give one.")

    def training_options(self, data: OpenedData) -> dict[str, Any]:
        """Return the keyword arguments of `train` that are the same for every run on `data`."""
        data_options = self.subset(DataOptions)
        if self.pretrain_data and isinstance(data, Path) and not is_table(data):
            # The flags for columns may be meant for the other data set, and `train` would refuse them for this one.
            data_options = self.without_table_flags
        return data_options.non_default_values() | {
            "split_seed": SPLIT_SEED,
            "test": False,  # Only the study's own measurement may use the test pictures.
            "precision": self.precision,
            "max_pixels": self.max_pixels,
        }
