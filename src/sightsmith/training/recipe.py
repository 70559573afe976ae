"""How to train, as a value."""

import math
from dataclasses import dataclass
from typing import Literal

from sightsmith.data.augmentation import Augmentation
from sightsmith.errors import require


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

    optimizer: Literal["adamw", "rmsprop", "momentum"] = "adamw"
    lr: float = 2e-3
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

    loss: Literal["softmax", "sigmoid"] = "softmax"
    label_smoothing: float = 0.1
    smoothing_prior: Literal["uniform", "frequency"] = "uniform"
    balance: bool = False  # weigh every class alike in the loss, and choose the model by balanced accuracy
    auxiliary_weight: float = 0.4
    mixup: float = 0.0  # α
    stochastic_depth: float | None = None  # None keeps the network's own
    freeze_batch_norm: bool = False  # keep the statistics that came with the weights
    average_decay: float = 0.0  # of the averaged weights; 0 keeps none
    centre_crop: bool = True  # False shows the network whole, squashed pictures
    augmentation: Augmentation = Augmentation()

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, int | float):
                require(0 <= value < math.inf, f"'{name}' must be finite and not negative, not {value}.")
        counts = ("epochs", "steps", "repeats", "patience", "batch_size", "total_batch", "decay_epochs")
        for name in (*counts, "lr", "epsilon", "clip"):
            require(getattr(self, name) != 0, f"'{name}' must be above 0.")
        for name in ("momentum", "square_decay", "label_smoothing", "average_decay", "stochastic_depth"):
            require((getattr(self, name) or 0) < 1, f"'{name}' must be below 1.")
        require(0 < self.decay_rate <= 1, "'decay_rate' must be above 0, up to 1.")
        require(self.max_warmup_share < 1, "'max_warmup_share' must be below 1.")


@dataclass(frozen=True)
class Batching:
    """How an epoch divides into steps. The few pictures left over differ from epoch to epoch."""

    batch_size: int
    passes: int
    processes: int
    steps_per_epoch: int
    repeats: int = 1

    @property
    def total_batch(self) -> int:
        return self.batch_size * self.passes * self.processes

    @classmethod
    def of(cls, recipe: Recipe, pictures: int, processes: int) -> "Batching":
        require(
            pictures >= processes,
            f"{pictures} training pictures cannot feed {processes} processes; use fewer.",
        )
        pictures = pictures // processes * processes * recipe.repeats
        one_pass = recipe.batch_size * processes
        total = recipe.total_batch or one_pass
        if recipe.min_steps_per_epoch:
            total = min(total, max(1, pictures // recipe.min_steps_per_epoch // one_pass) * one_pass)
        total = max(processes, min(total, pictures))
        passes = math.ceil(total / one_pass)
        batch_size = max(1, total // (passes * processes))
        passes = min(passes, total // (batch_size * processes))
        return cls(batch_size, passes, processes, pictures // (batch_size * passes * processes), recipe.repeats)
