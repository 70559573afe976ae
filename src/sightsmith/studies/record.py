"""study.json: what must stay the same when a study is continued, so that its runs can be compared."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from sightsmith.datasets.training_data import TrainingData
from sightsmith.runs import migrations
from sightsmith.studies.arms import Arm
from sightsmith.support import schema
from sightsmith.support.errors import require
from sightsmith.support.files import read_json, write_json
from sightsmith.support.schema import agrees

FORMAT_VERSION = 1
RECORD_FILE = "study.json"


def default_recipe(folder: Path) -> str:
    """A study goes on with the recipe that was the default when it began."""
    earlier = migrations.study(read_json(folder / RECORD_FILE)) if (folder / RECORD_FILE).exists() else None
    return earlier["default_recipe"] if isinstance(earlier, dict) else "fast"


class Record:
    def __init__(self, folder: Path, arms: Sequence[Arm], sets: Sequence[TrainingData]) -> None:
        self.file = folder / RECORD_FILE
        self.rows = [
            [arm.row.name, arm.setting.share, arm.setting.crops, arm.setting.ensemble]
            + [[schema.plain(t.spec), schema.plain(t.recipe)] for t in (arm.training, arm.pretraining) if t]
            for arm in arms
        ]
        self.pictures = hashlib.sha256(repr([data.fingerprints for data in sets]).encode()).hexdigest()

    def write(self, steps: int) -> None:
        values = {"format_version": FORMAT_VERSION, "steps": steps, "pictures": self.pictures, "rows": self.rows}
        write_json(self.file, values | {"default_recipe": default_recipe(self.file.parent)})

    def earlier_steps(self, asked: int | None) -> int | None:
        """Those of the study that is here already, if it is this one."""
        if not self.file.exists():
            return None
        earlier, folder = read_json(self.file), self.file.parent
        known = isinstance(earlier, dict) and earlier.get("format_version") == FORMAT_VERSION
        require(known, f"{self.file} is not of format {FORMAT_VERSION}; upgrade sightsmith, or give another --out.")
        require(
            agrees(earlier["rows"], self.rows),
            f"{folder} holds another study, or this one at another --scale or --size; give another --out.",
        )
        require(
            earlier["pictures"] == self.pictures,
            f"The pictures have changed since the study in {folder} began; restore them, or give another --out.",
        )
        require(
            asked in (None, earlier["steps"]),
            f"The study in {folder} has runs of {earlier['steps']:,} steps; drop --epochs, or give another --out.",
        )
        return earlier["steps"]
