"""The interface that every network shares, and `Spec`, the description that a network is built from.

A network is a trunk and a head. The trunk runs named stages, and each stage gives a feature map. The head "taps" some
of the stages: it pools their maps, and gives the result to one linear layer. A network starts with the head that its
paper describes. For transfer learning, that is replaced by a "transfer head", which taps several stages.
"""

import sys
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, cast

import torch
from torch import Tensor, fx, nn

from sightsmith.networks.attention import record_attention_maps
from sightsmith.networks.pooling import POOLINGS, parse_tap
from sightsmith.support.errors import SightsmithError, WrongArgument, require
from sightsmith.support.quantities import Size, parse_size

FeatureMaps = Mapping[str, Tensor]  # an N×C×H×W map for each stage, by its name
StateDict = dict[str, Tensor]  # a state dict


class HeatMapInputs(NamedTuple):
    """The outputs of a trunk that a heat map is made from."""

    maps: FeatureMaps  # as `forward` gives them
    # The same, with a map of positions in place of any stage that is already pooled. None if there is no such map.
    unpooled_maps: FeatureMaps | None


class Trunk(nn.Module, ABC):
    """The part of a network that turns pictures into the feature maps of named stages."""

    widths: dict[str, int]  # the number of output channels of each stage, in running order
    transfer_taps: tuple[str, ...]  # the later stages, which a transfer head pools

    @property
    def peak_taps(self) -> tuple[str, ...]:
        """The taps that pool by the extreme value, so that evidence of a few pixels is not averaged away."""
        return (f"{self.transfer_taps[-1]}:peak",)

    @property
    def head_taps(self) -> tuple[str, ...]:
        """The taps of a new transfer head: the earlier stages' mean and spread, the peaks, and the last stage."""
        *earlier_stages, last_stage = self.transfer_taps
        taps = []
        for stage in earlier_stages:
            taps += [stage, f"{stage}:spread"]
        return *taps, *self.peak_taps, last_stage

    @abstractmethod
    def forward(self, pictures: Tensor, taps: Collection[str]) -> FeatureMaps:
        """Return the outputs of the stages named in `taps`."""

    def check_taps(self, taps: Collection[str]) -> None:
        """Refuse the name of a stage that this trunk lacks. It reads no tensor, so it adds nothing to a graph."""
        if isinstance(taps, str):
            raise WrongArgument(f"Give the stages as a list, such as ['{taps}'].")
        for tap in taps:
            if tap not in self.widths:
                raise SightsmithError(f"This network has no stage '{tap}'; its stages are {', '.join(self.widths)}.")

    @abstractmethod
    def blocks(self) -> list[nn.Module]:
        """Return the modules that are sharded across devices, or recomputed to save memory, one at a time."""

    def stage_modules(self) -> dict[str, nn.Module]:
        """Return each stage as a module that takes the previous stage's output, or {} if the trunk cannot be split."""
        return {}

    def parameter_depths(self) -> dict[int, int]:
        """Map the `id` of each parameter to the number of later stages that have parameters.

        Layer-wise learning rates decay with that number.
        """
        stages = [stage for stage in self.stage_modules().values() if list(stage.parameters())]
        depths = {}
        for depth, stage in enumerate(reversed(stages)):
            for parameter in stage.parameters():
                depths[id(parameter)] = depth
        return depths

    def resize_weight(self, key: str, value: Tensor) -> Tensor:
        """Fit a checkpoint's tensor of another shape to this trunk's input size, or else return it unchanged."""
        return value

    def heat_map_inputs(self, pictures: Tensor, taps: Collection[str]) -> HeatMapInputs:
        """Run the trunk, and return both the maps that the head pools and those that a heat map is drawn from."""
        maps = self(pictures, taps)
        return HeatMapInputs(maps, maps)


class StagedTrunk(Trunk):
    """A trunk whose stages run one after another. Each stage is a sequence of blocks."""

    def __init__(self) -> None:
        super().__init__()
        self.stages = nn.ModuleDict()
        self.widths = {}
        self.transfer_taps = ()

    def add_stage(self, name: str, blocks: Sequence[nn.Module], width: int) -> None:
        """Append a stage of these blocks, the last of which gives a map of `width` channels."""
        self.stages[name] = nn.Sequential(*blocks)
        self.widths[name] = width

        # A transfer head pools the last three stages, and the stem only if there is no other stage.
        after_stem = tuple(self.widths)[1:]
        self.transfer_taps = after_stem[-3:] or (name,)

    def forward(self, pictures: Tensor, taps: Collection[str]) -> FeatureMaps:
        self.check_taps(taps)
        x = pictures
        maps = {}
        for name, stage in self.stages.items():
            x = stage(x)
            if name in taps:
                maps[name] = x
        return maps

    def blocks(self) -> list[nn.Module]:
        """Return the blocks of all the stages."""
        return [block for stage in self.stages.values() for block in stage.children()]

    def stage_modules(self) -> dict[str, nn.Module]:
        """Return the stages by name."""
        return dict(self.stages)


class Head(nn.Module):
    """A classifier that pools the maps of the tapped stages, and applies one linear layer."""

    def __init__(self, taps: Sequence[str], width: int, num_classes: int, dropout: float = 0.0) -> None:
        super().__init__()
        parsed_taps = [parse_tap(tap) for tap in taps]
        self.taps = tuple(tap.stage for tap in parsed_taps)  # only the stages' names, as a trunk takes them
        self.poolings = tuple(tap.pooling for tap in parsed_taps)
        self.width = width
        self.dropout = nn.Dropout(dropout)
        self.linear = nn.Linear(width, num_classes)

    def features(self, maps: FeatureMaps) -> Tensor:
        """Return the input of the linear layer: the pooled maps, concatenated."""
        taps = zip(self.taps, self.poolings, strict=True)
        return torch.cat([POOLINGS[pooling].pool(maps[stage]) for stage, pooling in taps], 1)

    def by_position(self, maps: FeatureMaps) -> list[Tensor]:
        """Return, for each tap, the N×H×W×C features that each position of its map would give alone."""
        taps = zip(self.taps, self.poolings, strict=True)
        contributions = [POOLINGS[pooling].contributions(maps[stage]).permute(0, 2, 3, 1) for stage, pooling in taps]
        if type(self) is Head:
            return contributions

        # A subclass has layers of its own before the linear one, so each position goes through them as a 1×1 map.
        [positions] = contributions
        single_positions = positions.flatten(0, 2)[:, :, None, None]
        features = self.features({self.taps[0]: single_positions})
        return [features.reshape(*positions.shape[:3], -1)]

    def forward(self, maps: FeatureMaps) -> Tensor:
        return self.linear(self.dropout(self.features(maps)))


class Network(nn.Module):
    """A trunk and its head, and any auxiliary heads for training.

    One from `create_model` also tells what input it needs, in the attributes that `conventions/inputs.py` sets.
    """

    def __init__(self, trunk: Trunk, head: Head, auxiliary: Mapping[str, Head] | None = None) -> None:
        super().__init__()
        self.trunk = trunk
        self.head = head
        self.auxiliary = nn.ModuleDict(auxiliary)

    def forward(self, pictures: Tensor, with_auxiliary: bool = False) -> Tensor:
        """Return N×K logits, or with `with_auxiliary` every head's logits stacked, the main head's first."""
        if isinstance(with_auxiliary, fx.Proxy):
            # FX hides the value while it traces, so the graph has the main head only, and checks for that as it runs.
            torch._assert(with_auxiliary == 0, "A traced network has no auxiliary heads; leave out 'with_auxiliary'.")
            with_auxiliary = False
        if with_auxiliary not in (True, False):
            raise WrongArgument(f"'with_auxiliary' takes True or False, not {with_auxiliary!r}.")
        if not with_auxiliary:
            return self.head(self.trunk(pictures, self.head.taps))

        heads = [self.head, *cast(Collection[Head], self.auxiliary.values())]
        maps = self.trunk(pictures, [tap for head in heads for tap in head.taps])
        return torch.stack([head(maps) for head in heads])

    @property
    def num_features(self) -> int:
        """The width of what `features` gives."""
        return self.head.width

    def features(self, pictures: Tensor) -> Tensor:
        """Return the input of the head's linear layer."""
        return self.head.features(self.trunk(pictures, self.head.taps))

    def attention_maps(self, pictures: Tensor) -> dict[str, Tensor]:
        """Return the attention weights of each block of a CoAtNet or a MaxViT, by the block's name.

        Each is N×heads×H×W×h×w. For the query at each position of the H×W grid, it holds weights that sum to 1
        over h×w keys: the whole grid in CoAtNet, and the query's own window or grid group in MaxViT.
        """
        with torch.no_grad(), record_attention_maps(self.trunk) as maps:
            self.trunk(pictures, ())
        require(maps, "This network has no relative attention; use a CoAtNet or a MaxViT of ours.")
        return maps

    @torch.no_grad()
    def runs_at(self, size: Size) -> bool:
        """Return whether the network takes pictures of this size."""
        was_training = self.training
        self.eval()
        try:
            self(torch.zeros(1, 3, *size))
        except (RuntimeError, AssertionError):  # timm asserts the size of a transformer's input.
            return False
        finally:
            self.train(was_training)
        return True

    def final_state_dict(self, state: StateDict) -> StateDict:
        """Return the tensors of a state dict that the final model keeps. A subclass may have some only for training."""
        return state

    def use_transfer_head(self, taps: Sequence[str], num_classes: int) -> None:
        """Replace the head by a new linear one over these taps."""
        parsed_taps = [parse_tap(tap) for tap in taps]
        widths = self.trunk.widths
        require(
            parsed_taps and all(tap.stage in widths and tap.pooling in POOLINGS for tap in parsed_taps),
            "The head taps stages that the network lacks; restore model.json, or upgrade sightsmith.",
        )
        self.head = Head(taps, sum(widths[tap.stage] for tap in parsed_taps), num_classes)


@dataclass(frozen=True, kw_only=True)
class Spec(ABC):
    """The description of a network. Named models and users' TOML files are values of its subclasses.

    A subclass is a frozen dataclass of plain values, with a `build` method. It is stored by its `family`, which is the
    name of the class unless it sets another.
    """

    family: ClassVar[str]
    # The module that another program would import to get the subclass, also if that module now runs as a script.
    defining_module: ClassVar[str]
    size: Size = (224, 224)  # the input size that the network is built for; it runs at others too

    def __init_subclass__(cls) -> None:
        # A family is never inherited, or the stored network would load as its parent class.
        cls.family = vars(cls).get("family", cls.__name__)
        cls.defining_module = _importable_name(cls.__module__)

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", parse_size(self.size))

    @classmethod
    def is_built_in(cls) -> bool:
        """Return whether this family is sightsmith's own rather than a user's."""
        return cls.__module__.startswith("sightsmith.")

    @classmethod
    def descendants(cls) -> Iterator[type["Spec"]]:
        """Yield every subclass that has been imported, however indirect."""
        for subclass in cls.__subclasses__():
            yield subclass
            yield from subclass.descendants()

    @abstractmethod
    def build(self, num_classes: int) -> Network:
        """Return a network with random weights."""

    def for_training(self, stochastic_depth: float | None, auxiliary_heads: bool) -> "Spec":
        """Return this description with a recipe's settings. None keeps the network's own stochastic depth."""
        changes: dict[str, Any] = {}
        if not hasattr(self, "stochastic_depth"):
            require(not stochastic_depth, f"{self.family} has no 'stochastic_depth'; take it out of the recipe.")
        elif stochastic_depth is not None:
            changes["stochastic_depth"] = stochastic_depth
        return replace(self, **changes)

    @property
    def takes_stochastic_depth(self) -> bool:
        """Whether the network has residual blocks, and leaves their drop rate to the recipe."""
        return getattr(self, "stochastic_depth", None) == 0

    @property
    def timm_name(self) -> str | None:
        """The model's name in timm, or None if it is not a timm model."""
        return None

    @property
    def scratch_recipe(self) -> str:
        """The name of the default recipe for training from random weights."""
        return "fast"

    @property
    def finetuning_recipe(self) -> str:
        """The name of the default recipe for training from pretrained weights."""
        return "finetune"

    def with_width(self, factor: float) -> "Spec":
        """Return this description with every width multiplied by `factor`."""
        raise SightsmithError("'equal_cost' sets 'width', which only Inception has; take it out.")

    def check_size(self, network: Network) -> None:  # noqa: B027 (most families run at any size)
        """Refuse an input size that the built network cannot run at."""

    def align_grids(self, network: Network) -> None:  # noqa: B027 (most families pad already)
        """Pad the built network's layers in place, so that each map's side is the picture's over its stride."""

    def with_checkpoint_head(self, state: StateDict, path: Path, num_classes: int) -> "Spec":
        """Return the description that can hold the checkpoint's whole head, if that has `num_classes` outputs."""
        return self

    def convert_checkpoint(self, state: StateDict, path: Path) -> StateDict:
        """Convert a state dict from timm or torchvision to this network's names and tensor layouts."""
        return state


def _importable_name(module_name: str) -> str:
    """Return a module's name, with the name of the running script in place of "__main__"."""
    if module_name != "__main__":
        return module_name
    script = getattr(sys.modules["__main__"], "__file__", None)
    return Path(script).stem if script else module_name
