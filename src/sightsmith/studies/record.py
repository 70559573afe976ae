"""The file study.json, which holds what must stay the same when a study is continued, so that its runs compare fairly.

It has the number of steps, a digest of the pictures, and the rows. A row is stored as the list
`[name, share, crops, ensemble, [network, recipe]]`, followed by a second `[network, recipe]` if the row pretrains, and
by its `length_factor` unless that is 1.
"""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sightsmith.datasets.training_data import TrainingData
from sightsmith.runs import migrations
from sightsmith.studies.arms import Arm, FixedChoices
from sightsmith.support import schema
from sightsmith.support.errors import require, short_list
from sightsmith.support.files import read_json, write_json

FORMAT_VERSION = 1
RECORD_FILE = "study.json"


class StudyRecord:
    """The study.json of one folder, which does not exist yet if the study is new."""

    def __init__(self, folder: Path, default_recipe: str) -> None:
        """Read the file if there is one. `default_recipe` is used only for a new study."""
        self._folder = folder
        self._stored = _read_record(folder / RECORD_FILE)
        self._stored_rows = {row[0]: row for row in self._stored.get("rows", [])}  # by name

        widths = {}
        for name, _share, _crops, _ensemble, (network, _recipe), *_rest in self._stored_rows.values():
            if "width" in network:
                widths[name] = network["width"]
        self.choices = FixedChoices(
            default_recipe=self._stored.get("default_recipe", default_recipe),
            widths=widths,
            use_recipe_repeats=self._stored.get("own_repeats", True),
        )

    def in_stored_order(self, arms: Sequence[Arm]) -> list[Arm]:
        """Return the arms with the stored rows first, and then any new ones. Refuse a changed or missing row.

        A row's folders and files are named by its position, so it must keep the position that it first had.
        """
        arms_by_name = {arm.row.name: arm for arm in arms}
        changed_names = []
        for name, stored_row in self._stored_rows.items():
            if name not in arms_by_name or not schema.matches_stored(stored_row, _stored_form(arms_by_name[name])):
                changed_names.append(name)
        require(
            not changed_names,
            f"{self._folder} holds another study, or this one at another --scale or --size (the rows "
            f"{short_list(changed_names, 3)} differ, and rows can only be added); give another --out.",
        )

        new_names = [name for name in arms_by_name if name not in self._stored_rows]
        return [arms_by_name[name] for name in (*self._stored_rows, *new_names)]

    def stored_steps(self, requested_steps: int | None, data_sets: Sequence[TrainingData]) -> int | None:
        """Return the steps of each run, or None for a new study. Refuse other pictures or other steps."""
        if not self._stored:
            return None
        require(
            self._stored["pictures"] == _pictures_digest(data_sets),
            f"The pictures have changed since the study in {self._folder} began; restore them, or give another --out.",
        )
        steps = self._stored["steps"]
        require(
            requested_steps in (None, steps),
            f"The study in {self._folder} has runs of {steps:,} steps; drop --epochs, or give another --out.",
        )
        return steps

    def write(self, steps: int, arms: Sequence[Arm], data_sets: Sequence[TrainingData]) -> None:
        """Write study.json. The arms must be in the order that `in_stored_order` gave."""
        values = {
            "format_version": FORMAT_VERSION,
            "steps": steps,
            "pictures": _pictures_digest(data_sets),
            "rows": [_stored_form(arm) for arm in arms],
            "default_recipe": self.choices.default_recipe,
            "own_repeats": self.choices.use_recipe_repeats,
        }
        write_json(self._folder / RECORD_FILE, values)


def _read_record(file: Path) -> dict[str, Any]:
    """Return the values in study.json, brought up to date, or none if the file does not exist."""
    if not file.exists():
        return {}
    values = migrations.migrate_study(read_json(file))
    require(
        isinstance(values, dict) and values.get("format_version") == FORMAT_VERSION,
        f"{file} is not of format {FORMAT_VERSION}; upgrade sightsmith, or give another --out.",
    )
    return values


def _stored_form(arm: Arm) -> list[Any]:
    """Return an arm as a row of study.json."""
    network = schema.to_plain_values(arm.training.spec) | {"family": arm.training.spec.family}
    training = [network, schema.to_plain_values(arm.training.recipe)]
    row = [arm.row.name, arm.settings.share, arm.settings.crops, arm.settings.ensemble, training]
    if arm.pretraining:
        row.append([schema.to_plain_values(arm.pretraining.spec), schema.to_plain_values(arm.pretraining.recipe)])
    if arm.settings.length_factor != 1:
        row.append(arm.settings.length_factor)
    return row


def _pictures_digest(data_sets: Sequence[TrainingData]) -> str:
    """Return one digest of all the study's pictures, including any that it pretrains on."""
    fingerprints = [data.fingerprints for data in data_sets]
    return hashlib.sha256(repr(fingerprints).encode()).hexdigest()
