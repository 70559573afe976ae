"""A study's rows as networks and recipes, for one set of pictures."""

from bisect import bisect_left
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, cast

from sightsmith.networks.catalogue import find_spec, spec_from_table
from sightsmith.networks.inspection import describe_model
from sightsmith.networks.network import Spec
from sightsmith.studies.definition import Row, Setting, Study, Table
from sightsmith.support.errors import SightsmithError
from sightsmith.support.schema import Size
from sightsmith.training.loop.recipes import Recipe, find_recipe, usual_recipe

_WIDTHS = [width / 64 for width in range(4, 321)]


@dataclass(frozen=True)
class Training:
    spec: Spec
    recipe: Recipe


@dataclass(frozen=True)
class Arm:
    row: Row
    setting: Setting
    training: Training
    pretraining: Training | None
    cost: dict[str, Any]  # of one model on one crop


@dataclass(frozen=True)
class Choices:
    """What a study has settled when it began, and keeps when it is continued."""

    default_recipe: str  # of rows that name none
    widths: Mapping[str, float] = field(default_factory=dict)  # that `equal_cost` has given some rows already
    own_repeats: bool = True  # whether a recipe's `repeats` counts


def arms_of(study: Study, size: Size | None, classes: int, choices: Choices) -> list[Arm]:
    """Without `size`, each network takes its own."""
    arms: list[Arm] = []
    for row, setting in zip(study.rows, study.settings, strict=True):
        with _naming(study, row):
            usual = find_spec(spec_from_table(cast(Table, setting.model), "model"), size)
            spec = find_spec(usual, [max(1, round(side * setting.size_factor)) for side in usual.size])
            if arms and study.heading.equal_cost:
                kept = choices.widths.get(row.name)
                spec = spec.with_width(kept) if kept else _at_cost(spec, arms[0].cost["multiply_adds"], classes)
            arms.append(_arm(row, setting, spec, usual.size, classes, choices))
    return arms


def common_recipe(study: Study) -> str:
    """The recipe that `train` would give every row, or else one that suits any network."""
    recipes = set()
    for row, setting in zip(study.rows, study.settings, strict=True):
        with _naming(study, row):
            recipes.add(spec_from_table(cast(Table, setting.model), "model").scratch_recipe)
    return recipes.pop() if len(recipes) == 1 else "fast"


def rounds(share: float) -> int:
    """A share of the pictures is gone through so many times, so that its epochs are as long as the others'."""
    return round(1 / share)


@contextmanager
def _naming(study: Study, row: Row) -> Iterator[None]:
    try:
        yield
    except SightsmithError as error:
        raise SightsmithError(f"{study.name}, row '{row.name}': {error}") from None


def _arm(row: Row, setting: Setting, spec: Spec, usual_size: Size, classes: int, choices: Choices) -> Arm:
    default = choices.default_recipe
    first = (
        None
        if setting.pretrain is None
        else _training(replace(spec, size=usual_size), setting.pretrain, False, default)
    )
    training = _training(spec, setting.recipe, first is not None, default)
    repeats = training.recipe.repeats if choices.own_repeats else 1
    recipe = replace(training.recipe, repeats=repeats * rounds(setting.share))
    return Arm(row, setting, replace(training, recipe=recipe), first, describe_model(spec, classes=classes))


def _training(spec: Spec, changes: str | Table, pretrained: bool, default: str) -> Training:
    takes_depth = spec.takes_stochastic_depth
    recipe = find_recipe(changes, usual_recipe(spec, pretrained, default), spec.family if takes_depth else None)
    return Training(recipe.network(spec), recipe)


def _at_cost(spec: Spec, multiply_adds: int, classes: int) -> Spec:
    def excess(width: float) -> int:
        return describe_model(spec.with_width(width), classes=classes)["multiply_adds"] - multiply_adds

    above = bisect_left(_WIDTHS, 0, 1, len(_WIDTHS) - 1, key=excess)
    return spec.with_width(min(_WIDTHS[above - 1 : above + 1], key=lambda width: abs(excess(width))))
