"""How to train: the fields of a recipe, the named recipes, and recipes from TOML files."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from sightsmith.images.augmentation import Augmentation
from sightsmith.images.preprocessing import TINY_SIDE
from sightsmith.networks.network import Spec
from sightsmith.support import schema
from sightsmith.support.errors import SightsmithError, nearest, require


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The defaults are the `scratch` recipe."""

    epochs: int | None = None  # None goes by --time, or else by the amount of data
    steps: int | None = None  # the length in steps, in place of `epochs`
    repeats: int = 1  # passes over the pictures in one epoch, so that few are not validated after every pass
    patience: int | None = None  # stop after this many epochs without a better validation score

    batch_size: int = 64  # pictures in one pass of one process
    total_batch: int | None = None  # pictures in one step, reached by accumulating passes
    min_steps_per_epoch: int = 0  # lowers `total_batch` for data far smaller than the recipe was made for
    min_batch: int | None = None  # it is lowered to a multiple of this for each process; None is `batch_size`

    optimizer: Literal["adamw", "rmsprop", "momentum", "muon"] = "adamw"
    lr: float = 2e-3  # the peak rate
    muon_lr_scale: float = 3.0  # Muon's rate on the hidden matrices, as a multiple of AdamW's `lr` on the rest
    muon_iterations: int = 5  # of Newton–Schulz
    rescale: bool = False  # under Muon, bring filters to a mean square norm of 1 before each step; each needs a norm
    layer_decay: float = 1.0  # each stage learns at this share of the rate of the next
    momentum: float = 0.9  # AdamW's β1
    square_decay: float = 0.99  # AdamW's β2, RMSProp's decay
    epsilon: float = 1e-8
    weight_decay: float = 0.05  # on convolution and linear weights; decoupled in AdamW, else an L2 term
    clip: float | None = 1.0  # the global L2 norm of the gradient

    schedule: Literal["linear", "cosine", "exponential", "constant"] = "linear"
    min_lr: float = 0.0
    decay_rate: float = 0.94  # for "exponential": the factor applied every `decay_epochs`
    decay_epochs: int = 2
    warmup_steps: int = 0
    warmup_epochs: float = 5.0  # the longer of the two counts...
    max_warmup_share: float = 0.1  # ...up to this share of the run

    loss: Literal["softmax", "sigmoid", "squared"] = "softmax"  # --numeric sets "squared"
    label_smoothing: float = 0.1
    smoothing_prior: Literal["uniform", "frequency"] = "uniform"
    balance: bool = False  # weigh every class alike in the loss, and choose the model by balanced accuracy
    auxiliary_weight: float = 0.4  # of each auxiliary head; 0 removes them, and GoogLeNet's paper has 0.3
    mixup: float = 0.0  # α
    stochastic_depth: float | None = None  # None keeps the network's own
    freeze_batch_norm: bool = False  # keep the statistics that came with the weights
    whiten: bool = False  # from scratch, start the first convolution as a whitening of the pictures' patches
    freeze_first_layer: bool = False  # which spares the backward pass its largest maps
    grow: bool = False  # where --time sets the length on a CPU, begin on pictures of half the size
    average_decay: float = 0.0  # of the averaged weights; 0 keeps none
    centre_crop: bool = True  # False shows the network whole, squashed pictures
    augmentation: Augmentation = Augmentation()

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, int | float):
                require(0 <= value < math.inf, f"'{name}' must be finite and not negative, not {value}.")
        counts = ("epochs", "steps", "repeats", "patience", "batch_size", "total_batch", "min_batch", "decay_epochs")
        for name in (*counts, "lr", "muon_lr_scale", "muon_iterations", "epsilon", "clip"):
            require(getattr(self, name) != 0, f"'{name}' must be above 0.")
        for name in ("momentum", "square_decay", "label_smoothing", "average_decay", "stochastic_depth"):
            require((getattr(self, name) or 0) < 1, f"'{name}' must be below 1.")
        require(0 < self.layer_decay <= 1, "'layer_decay' must be above 0, up to 1.")
        require(0 < self.decay_rate <= 1, "'decay_rate' must be above 0, up to 1.")
        require(self.max_warmup_share < 1, "'max_warmup_share' must be below 1.")

    def without_mirroring(self) -> "Recipe":
        return replace(self, augmentation=replace(self.augmentation, flip=False))

    def network(self, spec: Spec) -> Spec:
        """The network with this recipe's stochastic depth, and without auxiliary heads if they get no weight."""
        return spec.for_training(self.stochastic_depth, auxiliary_heads=bool(self.auxiliary_weight))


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

_FAST = Recipe(optimizer="muon", lr=6e-3)
_FAST_SMALL = replace(_FAST, augmentation=Augmentation(crop="shift"))
_QUICK = replace(
    _FAST,
    total_batch=256,
    min_steps_per_epoch=16,
    muon_lr_scale=20.0,
    muon_iterations=3,
    rescale=True,
    momentum=0.6,
    clip=None,
    warmup_epochs=0,
    label_smoothing=0.2,
    whiten=True,
)
_GROWING = replace(
    _QUICK,
    batch_size=256,  # one pass takes a fifth less time than four of 64
    min_batch=64,
    freeze_first_layer=True,
    grow=True,
    augmentation=Augmentation(alternate_flips=True),
)
RECIPES = {
    "growing": _GROWING,
    "growing-small": replace(_GROWING, augmentation=replace(_GROWING.augmentation, crop="shift")),
    "quick": _QUICK,
    "quick-small": replace(_QUICK, augmentation=_FAST_SMALL.augmentation),
    "fast": _FAST,
    "fast-small": _FAST_SMALL,
    "fast-whitened": replace(_FAST, whiten=True),
    "fast-whitened-small": replace(_FAST_SMALL, whiten=True),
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
    "finetune-transformer": Recipe(
        batch_size=16,
        lr=5e-5,
        layer_decay=0.75,
        schedule="cosine",
        augmentation=Augmentation(crop="shift"),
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
BY_MODEL: dict[str, dict[str, dict[str, Any]]] = {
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


def usual_recipe(spec: Spec, pretrained: bool, from_scratch: str | None = None) -> str:
    """`from_scratch` names one recipe for every family, as a study needs."""
    if pretrained:
        return spec.finetuning_recipe
    return (from_scratch or spec.scratch_recipe) + "-small" * (max(spec.size) <= TINY_SIDE)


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
    if model is None or name not in BY_MODEL:
        return RECIPES[name]
    rows = BY_MODEL[name]
    return schema.changed(RECIPES[name], rows.get(model, next(iter(rows.values()))), name)
