"""Recipes, which say how to train: their fields, the named ones, and those that users write as TOML files."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from sightsmith.images.augmentation import Augmentation
from sightsmith.images.preprocessing import TINY_SIDE
from sightsmith.networks.network import Spec
from sightsmith.support import schema
from sightsmith.support.errors import SightsmithError, closest_match, require

_FIELDS_ABOVE_ZERO = (
    "epochs",
    "steps",
    "repeats",
    "patience",
    "batch_size",
    "total_batch",
    "min_batch",
    "decay_epochs",
    "lr",
    "muon_lr_scale",
    "muon_iterations",
    "epsilon",
    "clip",
)
_FIELDS_BELOW_ONE = ("momentum", "square_decay", "label_smoothing", "average_decay", "stochastic_depth")


# The manual shows the source of these fields with their comments, so the comments are written for users.
@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The settings of training. The defaults are those of the `scratch` recipe, apart from `lr`."""

    epochs: int | None = None  # None takes the length from --time, or else from the amount of data
    steps: int | None = None  # the length in steps, in place of `epochs`
    repeats: int = 1  # how often an epoch shows each picture; more makes validation rarer on a small data set
    patience: int | None = None  # stop after this many epochs without a better validation score

    batch_size: int = 64  # pictures in one forward and backward pass of one process
    total_batch: int | None = None  # pictures in one step, reached by accumulating gradients over passes
    min_steps_per_epoch: int = 0  # on a small data set, lower `total_batch` until an epoch has this many steps
    min_batch: int | None = None  # a lowered batch is a multiple of this for each process; None takes `batch_size`

    optimizer: Literal["adamw", "rmsprop", "momentum", "muon"] = "adamw"
    lr: float = 2e-3  # the peak learning rate
    muon_lr_scale: float = 3.0  # Muon's rate on the hidden matrices, as a multiple of AdamW's `lr` on the rest
    muon_iterations: int = 5  # the Newton–Schulz iterations that make each of Muon's updates orthogonal
    rescale: bool = False  # under Muon, keep filters at a mean square norm of 1; a normalisation must follow each
    layer_decay: float = 1.0  # each stage learns at this share of the rate of the next
    momentum: float = 0.9  # the optimiser's momentum, which is β1 in AdamW
    square_decay: float = 0.99  # the decay of the mean square gradient in RMSProp, which is β2 in AdamW
    epsilon: float = 1e-8
    weight_decay: float = 0.05  # on convolution and linear weights; decoupled in AdamW and Muon, else an L2 term
    clip: float | None = 1.0  # clip the gradient to this global L2 norm

    schedule: Literal["linear", "cosine", "exponential", "constant"] = "linear"
    min_lr: float = 0.0
    decay_rate: float = 0.94  # for "exponential": the factor applied every `decay_epochs`
    decay_epochs: int = 2
    warmup_steps: int = 0
    warmup_epochs: float = 5.0  # the warm-up lasts for the longer of this and `warmup_steps`
    max_warmup_share: float = 0.1  # the warm-up takes at most this share of the run

    loss: Literal["softmax", "sigmoid", "squared"] = "softmax"  # --numeric sets "squared"
    label_smoothing: float = 0.1
    smoothing_prior: Literal["uniform", "frequency"] = "uniform"  # what the labels are smoothed towards
    balance: bool = False  # weigh every class alike in the loss, and choose the model by balanced accuracy
    auxiliary_weight: float = 0.4  # the weight of each auxiliary head's loss; 0 removes them; GoogLeNet's paper has 0.3
    mixup: float = 0.0  # Mixup's α; 0 turns it off
    stochastic_depth: float | None = None  # None keeps the network's own
    freeze_batch_norm: bool = False  # keep the statistics that came with the weights
    whiten: bool = False  # from scratch, start the first convolution as a whitening of the pictures' patches
    freeze_first_layer: bool = False  # do not train the first convolution; the backward pass skips its largest maps
    grow: bool = False  # where --time sets the length on a CPU, begin on pictures of half the size
    average_decay: float = 0.0  # the decay of a moving average of the weights; 0 keeps no average
    centre_crop: bool = True  # False shows the network whole, squashed pictures
    augmentation: Augmentation = Augmentation()

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, int | float):
                require(0 <= value < math.inf, f"'{name}' must be finite and not negative, not {value}.")
        for name in _FIELDS_ABOVE_ZERO:
            require(getattr(self, name) != 0, f"'{name}' must be above 0.")
        for name in _FIELDS_BELOW_ONE:
            require((getattr(self, name) or 0) < 1, f"'{name}' must be below 1.")
        require(0 < self.layer_decay <= 1, "'layer_decay' must be above 0, up to 1.")
        require(0 < self.decay_rate <= 1, "'decay_rate' must be above 0, up to 1.")
        require(self.max_warmup_share < 1, "'max_warmup_share' must be below 1.")

    def without_mirroring(self) -> "Recipe":
        return replace(self, augmentation=replace(self.augmentation, flip=False))

    def adapt_spec(self, spec: Spec) -> Spec:
        """Return the spec with this recipe's stochastic depth, and without auxiliary heads if they get no weight."""
        return spec.for_training(self.stochastic_depth, auxiliary_heads=bool(self.auxiliary_weight))


# The papers' batches are lowered where they would leave fewer steps in an epoch than this. On ImageNet the largest
# leaves 312, so the papers' own runs are not changed.
_PAPER_MIN_STEPS = 300

# The recipes of the Inception and CoAtNet papers.
_INCEPTION = Recipe(
    epochs=100,
    batch_size=32,
    total_batch=1600,
    min_steps_per_epoch=_PAPER_MIN_STEPS,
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
    min_steps_per_epoch=_PAPER_MIN_STEPS,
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
_COATNET_PRETRAIN = replace(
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

# Our own recipes for training from scratch. `fast` trains with Muon, `quick` adapts that to the small Inceptions,
# and `growing` adds progressive resizing.
_SHIFT = Augmentation(crop="shift")
_FAST = Recipe(optimizer="muon", lr=6e-3)
_FAST_SMALL = replace(_FAST, augmentation=_SHIFT)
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
    batch_size=256,  # One such pass takes a fifth less time than four of 64.
    min_batch=64,
    freeze_first_layer=True,
    grow=True,
    augmentation=Augmentation(alternate_flips=True),
)

# The recipes that --recipe can name. A `-small` form is for tiny pictures, which it shifts rather than crops.
RECIPES = {
    "growing": _GROWING,
    "growing-small": replace(_GROWING, augmentation=replace(_GROWING.augmentation, crop="shift")),
    "quick": _QUICK,
    "quick-small": replace(_QUICK, augmentation=_SHIFT),
    "fast": _FAST,
    "fast-small": _FAST_SMALL,
    "fast-whitened": replace(_FAST, whiten=True),
    "fast-whitened-small": replace(_FAST_SMALL, whiten=True),
    "scratch": Recipe(lr=1e-3),
    "scratch-small": Recipe(augmentation=_SHIFT),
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
        augmentation=_SHIFT,
    ),
    "inception": _INCEPTION,
    "inception-momentum": replace(_INCEPTION, optimizer="momentum"),
    "coatnet": _COATNET,
    "coatnet-pretrain": _COATNET_PRETRAIN,
    "coatnet-pretrain-jft": replace(
        _COATNET_PRETRAIN, epochs=14, warmup_steps=20_000, warmup_epochs=0, augmentation=_LIGHT_RANDAUGMENT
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


# For each of its recipes, the fields that the CoAtNet paper sets model by model. Any other network that has
# stochastic depth takes the recipe's first row.
CHANGES_BY_MODEL: dict[str, dict[str, dict[str, Any]]] = {
    "coatnet": {
        "coatnet-0": {"stochastic_depth": 0.2},
        "coatnet-1": {"stochastic_depth": 0.3},
        "coatnet-2": {"stochastic_depth": 0.5},
        "coatnet-3": {"stochastic_depth": 0.7},
    },
    "coatnet-pretrain": {
        "coatnet-0": {"stochastic_depth": 0.2},
        "coatnet-2": {"stochastic_depth": 0.3},
        "coatnet-3": {"stochastic_depth": 0.5},
        "coatnet-4": {"stochastic_depth": 0.7},
    },
    "coatnet-pretrain-jft": {
        "coatnet-3": {"stochastic_depth": 0.0},
        "coatnet-4": {"stochastic_depth": 0.1, "lr": 5e-4},
        "coatnet-5": {"stochastic_depth": 0.0, "lr": 5e-4},
    },
    "coatnet-finetune": {
        "coatnet-0": {"stochastic_depth": 0.2},
        "coatnet-1": {"stochastic_depth": 0.3},
        "coatnet-2": {"stochastic_depth": 0.5},
        "coatnet-3": {"stochastic_depth": 0.7, "augmentation": {"randaugment_magnitude": 20}},
        "coatnet-4": {"stochastic_depth": 0.7},
        "coatnet-5": {"stochastic_depth": 0.2},
    },
}


def default_recipe_name(spec: Spec, pretrained: bool, from_scratch: str | None = None) -> str:
    """Return the name of the recipe that this network gets unless the user gives one.

    `from_scratch` takes the place of the family's recipe for training from scratch, so that a study can train every
    family alike.
    """
    if pretrained:
        return spec.finetuning_recipe
    name = from_scratch or spec.scratch_recipe
    return f"{name}-small" if max(spec.size) <= TINY_SIDE else name


def find_recipe(recipe: str | dict[str, Any], default: str, model: str | None = None) -> Recipe:
    """Return the recipe that the user gave as a name, a dict of fields, or the path of a TOML file.

    A dict or a file changes the recipe that its `base` names, or else the one that `default` names.
    `model` is the network's name, given if the network is to take its stochastic depth from the recipe.
    """
    if isinstance(recipe, dict):
        changes = dict(recipe)
        source = "recipe"
    elif recipe.lower().endswith(".toml"):
        changes = schema.read_toml(Path(recipe))
        source = recipe
    else:
        return _named_recipe(recipe, model)

    base_name = str(changes.pop("base", default))
    return with_changes(_named_recipe(base_name, model), changes, source)


def with_changes(recipe: Recipe, changes: dict[str, Any], source: object) -> Recipe:
    """Return the recipe with the user's changes to its fields. An error names `source` as where they came from."""
    if "total_batch" in changes:  # A total batch that the user sets is not lowered, however little data there is.
        changes = {"min_steps_per_epoch": 0, **changes}
    return schema.with_changes(recipe, changes, source)


def _named_recipe(name: str, model: str | None) -> Recipe:
    """Return one of `RECIPES`, with any fields that the paper sets for this model."""
    name = name.strip().lower()
    if name not in RECIPES:
        raise SightsmithError(
            f"There is no recipe '{name}'; did you mean '{closest_match(name, RECIPES)}'? (A file must end in .toml.)"
        )
    if model is None or name not in CHANGES_BY_MODEL:
        return RECIPES[name]

    rows = CHANGES_BY_MODEL[name]
    first_row = next(iter(rows.values()))
    return schema.with_changes(RECIPES[name], rows.get(model, first_row), name)
