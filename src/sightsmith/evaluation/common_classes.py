"""The classes in which `compare` judges the answers of several models, whose own classes may differ.

They are the classes of all the models together, so that a picture of a class which one model lacks counts against that
model. Beside a model that only tells good parts from the rest, they are those two.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from sightsmith.datasets.labels import LabelEncoder
from sightsmith.model.single_model import Model
from sightsmith.support.errors import require, short_list
from sightsmith.support.spelling import match_spellings
from sightsmith.tasks.task import Task


@dataclass(frozen=True)
class CommonClasses:
    """The common classes, and the one that each class of each model stands for."""

    encoder: LabelEncoder  # Labelled pictures are read against this.
    class_maps: list[dict[str, str]]  # There is one for each model.

    @classmethod
    def of(cls, names: Sequence[str], models: Sequence[Model]) -> "CommonClasses":
        """Return the common classes of these models, and refuse models whose answers mean different things."""
        for model in models:
            if model.task.reading.has_fixed_classes:
                return _fixed_classes_of(model, names, models)
        for model in models[1:]:
            models[0].task.check_comparable(model.task)
        return _all_classes_of(models)

    @property
    def task(self) -> Task:
        return self.encoder.task

    def lacked_by(self, model_number: int) -> list[str]:
        """Return the common classes that a model cannot give as its answer."""
        known = set(self.class_maps[model_number].values())
        return [name for name in self.encoder.classes if name not in known]

    def translate(self, model_number: int, cell: str) -> str:
        """Return a cell of a model's own table of predictions in the common classes. A number stays as it is."""
        class_map = self.class_maps[model_number]
        if cell in class_map:  # A class's own name may hold a semicolon.
            return class_map[cell]
        return ";".join(sorted(class_map.get(name, name) for name in cell.split(";")))


def _all_classes_of(models: Sequence[Model]) -> CommonClasses:
    """Return every class of any model. One that a later model spells otherwise, or knows by an alias, is the same."""
    class_by_name: dict[str, str] = {}
    class_maps = []
    for model in models:
        numbers = model.encoder.class_numbers
        spellings = match_spellings(numbers, class_by_name)
        class_map = {name: name for name in model.classes}
        for name, number in numbers.items():
            if spellings[name] in class_by_name:
                class_map[model.classes[number]] = class_by_name[spellings[name]]
        for name, number in numbers.items():
            class_by_name.setdefault(spellings[name], class_map[model.classes[number]])
        class_maps.append(class_map)

    classes = list(dict.fromkeys(class_by_name.values()))
    aliases = {name: common for name, common in class_by_name.items() if name != common}
    return CommonClasses(LabelEncoder(classes, models[0].task, aliases), class_maps)


def _fixed_classes_of(judge: Model, names: Sequence[str], models: Sequence[Model]) -> CommonClasses:
    """Return the classes of a model that sorts every label into its own, such as good and not good."""
    good = judge.classes[0]
    labels: set[str] = set()
    class_maps = []
    for name, model in zip(names, models, strict=True):
        judge.task.check_can_judge(model.task, model.classes)
        class_map = judge.task.reading.classes_by_label(model.classes, (), False, name)
        require(
            good in class_map.values(),
            f"{name} has no class '{good}' among {short_list(model.classes)}, so it cannot be compared with a model "
            f"that learnt from '{good}' alone; give runs that name the good class alike.",
        )
        class_maps.append(class_map)
        labels.update(model.task.reading.known_labels(model.classes, scoring=True))
    return CommonClasses(LabelEncoder(judge.classes, judge.task.with_labels(labels)), class_maps)
