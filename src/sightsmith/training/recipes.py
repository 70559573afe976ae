"""The named recipes, and recipes from TOML files."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from sightsmith import schema
from sightsmith.data.augmentation import Augmentation
from sightsmith.data.preprocessing import TINY_SIDE
from sightsmith.errors import SightsmithError, nearest
from sightsmith.training.recipe import Recipe

# ImageNet gives the papers' largest batch 312 steps an epoch, so this never changes their own runs.
_PAPER_STEPS = 300
_INCEPTION = Recipe(
    epochs=100,
    batch_size=32,
    total_batch=1600,
    min_steps_per_epoch=_PAPER_STEPS,
    optimizer="rmsprop",
    lr=0.045,
    square_decay=0.9,
    epsilon=1.0,
    weight_decay=4e-5,
    clip=2.0,
    schedule="exponential",
    warmup_epochs=0,
    average_decay=0.9999,
    augmentation=Augmentation(min_area=0.08, colour=0.4),
)
_COATNET = Recipe(
    epochs=300,
    total_batch=4096,
    min_steps_per_epoch=_PAPER_STEPS,
    lr=1e-3,
    min_lr=1e-5,
    square_decay=0.999,
    schedule="cosine",
    warmup_steps=10_000,
    warmup_epochs=0,
    max_warmup_share=0.11,  # the paper's 10,000 of 93,600 steps
    mixup=0.8,
    augmentation=Augmentation(min_area=0.08, randaugment_layers=2, randaugment_magnitude=15),
)
_PRETRAIN = replace(
    _COATNET,
    epochs=90,
    schedule="linear",
    warmup_steps=0,
    warmup_epochs=5,
    weight_decay=0.01,
    loss="sigmoid",
    label_smoothing=1e-4,
    mixup=0.0,
    augmentation=Augmentation(min_area=0.08),
)
_LIGHT_RANDAUGMENT = Augmentation(min_area=0.08, randaugment_layers=2, randaugment_magnitude=5)

RECIPES = {
    "scratch": Recipe(lr=1e-3),
    "scratch-small": Recipe(augmentation=Augmentation(crop="shift")),
    "finetune": Recipe(
        batch_size=32,
        lr=3e-4,
        weight_decay=0.01,
        schedule="cosine",
        auxiliary_weight=0,
        freeze_batch_norm=True,
    ),
    "inception": _INCEPTION,
    "inception-momentum": replace(_INCEPTION, optimizer="momentum"),
    "coatnet": _COATNET,
    "coatnet-pretrain": _PRETRAIN,
    "coatnet-pretrain-jft": replace(
        _PRETRAIN, epochs=14, warmup_steps=20_000, warmup_epochs=0, augmentation=_LIGHT_RANDAUGMENT
    ),
    "coatnet-finetune": replace(
        _COATNET,
        epochs=30,
        batch_size=32,
        total_batch=512,
        lr=5e-5,
        schedule="constant",
        warmup_steps=0,
        weight_decay=1e-8,
        mixup=0.0,
        average_decay=0.9999,
        centre_crop=False,
    ),
}


def _depth(rates: dict[int, float]) -> dict[str, dict[str, Any]]:
    return {f"coatnet-{model}": {"stochastic_depth": rate} for model, rate in rates.items()}


# What the paper sets model by model. Other networks with residual blocks take the first row.
_IMAGENET = _depth({0: 0.2, 1: 0.3, 2: 0.5, 3: 0.7})
_BY_MODEL: dict[str, dict[str, dict[str, Any]]] = {
    "coatnet": _IMAGENET,
    "coatnet-pretrain": _depth({0: 0.2, 2: 0.3, 3: 0.5, 4: 0.7}),
    "coatnet-pretrain-jft": {
        "coatnet-3": {"stochastic_depth": 0.0},
        "coatnet-4": {"stochastic_depth": 0.1, "lr": 5e-4},
        "coatnet-5": {"stochastic_depth": 0.0, "lr": 5e-4},
    },
    "coatnet-finetune": {
        **_IMAGENET,
        **_depth({4: 0.7, 5: 0.2}),
        "coatnet-3": {"stochastic_depth": 0.7, "augmentation": {"randaugment_magnitude": 20}},
    },
}


def usual_recipe(size: schema.Size, pretrained: bool) -> str:
    return "finetune" if pretrained else "scratch-small" if max(size) <= TINY_SIDE else "scratch"


def find_recipe(recipe: str | dict[str, Any], default: str, model: str | None = None) -> Recipe:
    """A name, or a table or TOML file that changes the fields of its `base` (or of `default`).

    `model` names the network, if it takes its stochastic depth from the recipe.
    """
    if isinstance(recipe, dict):
        values, source = dict(recipe), "recipe"
    elif recipe.lower().endswith(".toml"):
        values, source = schema.read_toml(Path(recipe)), recipe
    else:
        return _named(recipe, model)
    return with_changes(_named(str(values.pop("base", default)), model), values, source)


def with_changes(recipe: Recipe, changes: dict[str, Any], source: object) -> Recipe:
    """A total batch that the user sets is kept, however little data there is."""
    return schema.changed(
        recipe, {"min_steps_per_epoch": 0, **changes} if "total_batch" in changes else changes, source
    )


def _named(name: str, model: str | None) -> Recipe:
    name = name.strip().lower()
    if name not in RECIPES:
        raise SightsmithError(
            f"There is no recipe '{name}'; did you mean '{nearest(name, RECIPES)}'? (A file must end in .toml.)"
        )
    if model is None or name not in _BY_MODEL:
        return RECIPES[name]
    rows = _BY_MODEL[name]
    return schema.changed(RECIPES[name], rows.get(model, next(iter(rows.values()))), name)
