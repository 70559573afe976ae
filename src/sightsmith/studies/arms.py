"""Turning the rows of a study into the arms of an experiment: concrete networks and recipes.

A row is what the TOML file says. Its arm also depends on the pictures, which set the input size and the classes.
"""

from bisect import bisect_left
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, cast

from sightsmith.networks.catalogue import find_spec, spec_from_table
from sightsmith.networks.inspection import describe_model
from sightsmith.networks.network import Spec
from sightsmith.studies.definition import RowSettings, Study, StudyRow, TomlTable
from sightsmith.support.errors import SightsmithError
from sightsmith.support.quantities import Size
from sightsmith.training.loop.recipes import Recipe, default_recipe_name, find_recipe

# The width multipliers among which `equal_cost` chooses: from 1/16 to 5, in steps of 1/64.
_CANDIDATE_WIDTHS = [sixty_fourths / 64 for sixty_fourths in range(4, 321)]


@dataclass(frozen=True)
class TrainingSetup:
    """A network, and the recipe that trains it."""

    spec: Spec
    recipe: Recipe


@dataclass(frozen=True)
class Arm:
    """One row of a study, ready to be trained."""

    row: StudyRow
    settings: RowSettings
    training: TrainingSetup
    pretraining: TrainingSetup | None  # for a first run on --pretrain-data, if the row has one
    cost: dict[str, Any]  # what `describe_model` says of one model on one crop, such as "multiply_adds"


@dataclass(frozen=True)
class FixedChoices:
    """The choices that sightsmith made when a study began, which must not change when it is continued."""

    default_recipe: str  # the recipe for rows that name none
    widths: Mapping[str, float] = field(default_factory=dict)  # the widths that rows have already, by the row's name
    use_recipe_repeats: bool = True  # False for a study begun by release 0.1 or 0.2, which ignored a recipe's `repeats`


def build_arms(study: Study, size: Size | None, class_count: int, choices: FixedChoices) -> list[Arm]:
    """Return an arm for each row. If `size` is None, each network keeps its default input size."""
    arms: list[Arm] = []
    for row, settings in zip(study.rows, study.settings, strict=True):
        with _naming_row_in_errors(study, row):
            usual_spec = find_spec(_row_spec(settings), size)
            scaled_size = [max(1, round(side * settings.size_factor)) for side in usual_spec.size]
            spec = find_spec(usual_spec, scaled_size)

            if study.top_level.equal_cost and arms:
                width = choices.widths.get(row.name) or _width_at_cost(spec, arms[0].cost["multiply_adds"], class_count)
                spec = spec.with_width(width)

            training, pretraining = _training_setups(settings, spec, usual_spec.size, choices)
            arms.append(Arm(row, settings, training, pretraining, describe_model(spec, classes=class_count)))
    return arms


def common_recipe(study: Study) -> str:
    """Return the recipe that `train` would choose for every row, or "fast", which suits any network, if they differ."""
    recipes = set()
    for row, settings in zip(study.rows, study.settings, strict=True):
        with _naming_row_in_errors(study, row):
            recipes.add(_row_spec(settings).scratch_recipe)
    return recipes.pop() if len(recipes) == 1 else "fast"


def passes_per_epoch(share: float) -> int:
    """Return how often a row repeats its share of the pictures, so that its epochs are as long as other rows'."""
    return round(1 / share)


@contextmanager
def _naming_row_in_errors(study: Study, row: StudyRow) -> Iterator[None]:
    """Put the names of the study and the row before the message of any `SightsmithError`."""
    try:
        yield
    except SightsmithError as error:
        raise SightsmithError(f"{study.name}, row '{row.name}': {error}") from None


def _row_spec(settings: RowSettings) -> Spec:
    """Return the network that a row names. `read_study` has already turned a bare name into a table."""
    return spec_from_table(cast(TomlTable, settings.model), "model")


def _training_setups(
    settings: RowSettings, spec: Spec, pretraining_size: Size, choices: FixedChoices
) -> tuple[TrainingSetup, TrainingSetup | None]:
    """Return how a row is trained, and how it is pretrained if it is."""
    pretraining = None
    if settings.pretrain is not None:
        pretraining = _with_recipe(replace(spec, size=pretraining_size), settings.pretrain, choices, pretrained=False)
    training = _with_recipe(spec, settings.recipe, choices, pretrained=pretraining is not None)

    repeats = training.recipe.repeats if choices.use_recipe_repeats else 1
    # A longer run has longer epochs, so that it is validated as often as the others and follows the same schedule.
    repeats *= passes_per_epoch(settings.share) * settings.length_factor
    recipe = replace(training.recipe, repeats=repeats)
    return replace(training, recipe=recipe), pretraining


def _with_recipe(spec: Spec, row_recipe: str | TomlTable, choices: FixedChoices, pretrained: bool) -> TrainingSetup:
    """Pair a network with a row's recipe. A recipe that names no `base` changes the usual one for that network."""
    default_name = default_recipe_name(spec, pretrained, choices.default_recipe)
    family = spec.family if spec.takes_stochastic_depth else None
    recipe = find_recipe(row_recipe, default_name, family)
    return TrainingSetup(recipe.adapt_spec(spec), recipe)


def _width_at_cost(spec: Spec, multiply_adds: int, class_count: int) -> float:
    """Return the width multiplier that brings a network closest to this number of multiply-adds."""

    def excess_cost(width: float) -> int:
        return describe_model(spec.with_width(width), classes=class_count)["multiply_adds"] - multiply_adds

    # The cost grows with the width, so bisection finds the two widths on either side of the target.
    upper = bisect_left(_CANDIDATE_WIDTHS, 0, lo=1, hi=len(_CANDIDATE_WIDTHS) - 1, key=excess_cost)
    neighbours = (_CANDIDATE_WIDTHS[upper - 1], _CANDIDATE_WIDTHS[upper])
    return min(neighbours, key=lambda width: abs(excess_cost(width)))
