"""study.json: what must stay the same when a study is continued, so that its runs can be compared."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sightsmith.datasets.training_data import TrainingData
from sightsmith.runs import migrations
from sightsmith.studies.arms import Arm, Choices
from sightsmith.support import schema
from sightsmith.support.errors import require, some
from sightsmith.support.files import read_json, write_json
from sightsmith.support.schema import agrees

FORMAT_VERSION = 1
RECORD_FILE = "study.json"


class StudyRecord:
    """Each row keeps the number that it first had, which its folders and files are named by."""

    def __init__(self, folder: Path, default_recipe: str) -> None:
        self.file = folder / RECORD_FILE
        self.earlier = migrations.study(read_json(self.file)) if self.file.exists() else {}
        known = isinstance(self.earlier, dict) and self.earlier.get("format_version") == FORMAT_VERSION
        require(
            known or not self.file.exists(),
            f"{self.file} is not of format {FORMAT_VERSION}; upgrade sightsmith, or give another --out.",
        )
        self.rows = {row[0]: row for row in self.earlier.get("rows", [])}
        self.choices = Choices(
            self.earlier.get("default_recipe", default_recipe),
            {name: row[4][0]["width"] for name, row in self.rows.items() if "width" in row[4][0]},
            self.earlier.get("own_repeats", True),
        )

    def in_order(self, arms: Sequence[Arm]) -> list[Arm]:
        """The rows that the study had, and then the new ones."""
        named, folder = {arm.row.name: arm for arm in arms}, self.file.parent
        changed = [name for name, row in self.rows.items() if name not in named or not agrees(row, _row(named[name]))]
        require(
            not changed,
            f"{folder} holds another study, or this one at another --scale or --size (the rows {some(changed, 3)} "
            "differ, and rows can only be added); give another --out.",
        )
        return [named[name] for name in self.rows | named]

    def earlier_steps(self, asked: int | None, sets: Sequence[TrainingData]) -> int | None:
        """Those of the study that is here already."""
        if not self.earlier:
            return None
        folder, steps = self.file.parent, self.earlier["steps"]
        require(
            self.earlier["pictures"] == _digest(sets),
            f"The pictures have changed since the study in {folder} began; restore them, or give another --out.",
        )
        require(
            asked in (None, steps),
            f"The study in {folder} has runs of {steps:,} steps; drop --epochs, or give another --out.",
        )
        return steps

    def write(self, steps: int, arms: Sequence[Arm], sets: Sequence[TrainingData]) -> None:
        values = {"format_version": FORMAT_VERSION, "steps": steps, "pictures": _digest(sets)}
        chosen = {"default_recipe": self.choices.default_recipe, "own_repeats": self.choices.own_repeats}
        write_json(self.file, values | {"rows": list(map(_row, arms))} | chosen)


def _row(arm: Arm) -> list[Any]:
    trainings = [[schema.plain(t.spec), schema.plain(t.recipe)] for t in (arm.training, arm.pretraining) if t]
    trainings[0][0]["family"] = arm.training.spec.family
    return [arm.row.name, arm.setting.share, arm.setting.crops, arm.setting.ensemble, *trainings]


def _digest(sets: Sequence[TrainingData]) -> str:
    return hashlib.sha256(repr([data.fingerprints for data in sets]).encode()).hexdigest()
