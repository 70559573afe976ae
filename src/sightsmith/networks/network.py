"""A network is a trunk of named stages and a head that taps some of them."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, cast

import torch
from torch import Tensor, nn

from sightsmith.networks.pooling import POOLINGS
from sightsmith.support.errors import SightsmithError, WrongArgument, require
from sightsmith.support.schema import Size, parse_size

Maps = Mapping[str, Tensor]  # stage name -> N×C×H×W
State = dict[str, Tensor]


class Trunk(nn.Module, ABC):
    widths: dict[str, int]  # each stage's output channels, in running order
    transfer_taps: tuple[str, ...]  # the later stages, which a transfer head pools

    @property
    def peak_taps(self) -> tuple[str, ...]:
        """Those in which evidence of a few pixels does not drown."""
        return (f"{self.transfer_taps[-1]}:peak",)

    @property
    def head_taps(self) -> tuple[str, ...]:
        """Of a new transfer head: the earlier stages with their spread, the peaks, and the last stage."""
        *earlier, last = self.transfer_taps
        return *(tap for stage in earlier for tap in (stage, f"{stage}:spread")), *self.peak_taps, last

    @abstractmethod
    def forward(self, pictures: Tensor, taps: Collection[str]) -> Maps:
        """The outputs of the stages named in `taps`."""

    def check_taps(self, taps: Collection[str]) -> None:
        """Refuse the name of a stage that this trunk lacks. It reads no tensor, so it adds nothing to a graph."""
        if isinstance(taps, str):
            raise WrongArgument(f"Give the stages as a list, such as ['{taps}'].")
        for tap in taps:
            if tap not in self.widths:
                raise SightsmithError(f"This network has no stage '{tap}'; its stages are {', '.join(self.widths)}.")

    @abstractmethod
    def blocks(self) -> list[nn.Module]:
        """The units that are sharded, or recomputed to save memory."""

    def sequence(self) -> dict[str, nn.Module]:
        """Each stage as a module that takes the one before it; empty if the trunk only runs whole."""
        return {}

    def depths(self) -> dict[int, int]:
        """For layer-wise learning rates: by each parameter's id, how many later stages have parameters."""
        stages = [stage for stage in self.sequence().values() if any(True for _ in stage.parameters())]
        return {id(weight): depth for depth, stage in enumerate(reversed(stages)) for weight in stage.parameters()}

    def adapted(self, key: str, value: Tensor) -> Tensor:
        """A checkpoint's tensor of another shape, fitted to this trunk's input size if that is possible."""
        return value

    def with_positions(self, pictures: Tensor, taps: Collection[str]) -> tuple[Maps, Maps | None]:
        """The taps' outputs, and for heat maps each as a map of positions; None if a tap has no positions."""
        maps = self(pictures, taps)
        return maps, maps


class StagedTrunk(Trunk):
    """Stages run one after another; each is a sequence of blocks."""

    def __init__(self) -> None:
        super().__init__()
        self.stages = nn.ModuleDict()
        self.widths = {}
        self.transfer_taps = ()

    def add_stage(self, name: str, blocks: Sequence[nn.Module], width: int) -> None:
        """Append blocks whose last gives a map of `width` channels."""
        self.stages[name] = nn.Sequential(*blocks)
        self.widths[name] = width
        self.transfer_taps = tuple(self.widths)[1:][-3:] or (name,)

    def forward(self, pictures: Tensor, taps: Collection[str]) -> Maps:
        self.check_taps(taps)
        x, maps = pictures, {}
        for name, stage in self.stages.items():
            x = stage(x)
            if name in taps:
                maps[name] = x
        return maps

    def blocks(self) -> list[nn.Module]:
        return [block for stage in self.stages.values() for block in stage.children()]

    def sequence(self) -> dict[str, nn.Module]:
        return dict(self.stages)


class Head(nn.Module):
    """Global pooling of the tapped stages, then one linear layer."""

    def __init__(self, taps: Sequence[str], width: int, num_classes: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.taps, _, self.poolings = zip(*(tap.partition(":") for tap in taps), strict=True)
        self.dropout = nn.Dropout(dropout)
        self.linear = nn.Linear(width, num_classes)

    def features(self, maps: Maps) -> Tensor:
        return torch.cat(
            [POOLINGS[how].pooled(maps[tap]) for tap, how in zip(self.taps, self.poolings, strict=True)], 1
        )

    def by_position(self, maps: Maps) -> list[Tensor]:
        """N×H×W×C for each tap: the features that each position of its map would give alone."""
        pairs = zip(self.taps, self.poolings, strict=True)
        parts = [POOLINGS[how].shares(maps[tap]).permute(0, 2, 3, 1) for tap, how in pairs]
        if type(self) is Head:
            return parts
        [cells] = parts
        return [self.features({self.taps[0]: cells.flatten(0, 2)[:, :, None, None]}).reshape(*cells.shape[:3], -1)]

    def forward(self, maps: Maps) -> Tensor:
        return self.linear(self.dropout(self.features(maps)))


class Network(nn.Module):
    """A trunk and its head, and any auxiliary heads for training."""

    def __init__(self, trunk: Trunk, head: Head, auxiliary: Mapping[str, Head] | None = None) -> None:
        super().__init__()
        self.trunk = trunk
        self.head = head
        self.auxiliary = nn.ModuleDict(auxiliary)

    def forward(self, pictures: Tensor, with_auxiliary: bool = False) -> Tensor:
        """N×K logits; `with_auxiliary`, every head's logits stacked, the main head's first."""
        if with_auxiliary not in (True, False):
            raise WrongArgument(f"'with_auxiliary' takes True or False, not {with_auxiliary!r}.")
        if not with_auxiliary:
            return self.head(self.trunk(pictures, self.head.taps))
        heads = [self.head, *cast(Collection[Head], self.auxiliary.values())]
        maps = self.trunk(pictures, [tap for head in heads for tap in head.taps])
        return torch.stack([head(maps) for head in heads])

    def features(self, pictures: Tensor) -> Tensor:
        """What the head's linear layer sees."""
        return self.head.features(self.trunk(pictures, self.head.taps))

    def attention_maps(self, pictures: Tensor) -> dict[str, Tensor]:
        """The attention weights of each block of a CoAtNet or a MaxViT, by the block's name.

        Each is N×heads×H×W×h×w. For the query at each position of the H×W grid, it holds weights that sum to 1
        over h×w keys: the whole grid in CoAtNet, and the query's own window or grid group in MaxViT.
        """
        from sightsmith.networks.attention import attention_maps  # that module builds on this one

        return attention_maps(self.trunk, lambda: self.trunk(pictures, ()))

    @torch.no_grad()
    def runs_at(self, size: Size) -> bool:
        """Whether it takes pictures of this size."""
        training = self.training
        try:
            self.eval()(torch.zeros(1, 3, *size))
        except (RuntimeError, AssertionError):  # timm asserts the size of a transformer's input
            return False
        finally:
            self.train(training)
        return True

    def lasting(self, state: State) -> State:
        """The tensors of a state dict that belong to the delivered model."""
        return state

    def use_transfer_head(self, taps: Sequence[str], num_classes: int) -> None:
        parts, widths = [tap.partition(":") for tap in taps], self.trunk.widths
        known = parts and all(stage in widths and how in POOLINGS for stage, _, how in parts)
        require(known, "The head taps stages that the network lacks; restore model.json, or upgrade sightsmith.")
        self.head = Head(taps, sum(widths[stage] for stage, _, _ in parts), num_classes)


@dataclass(frozen=True, kw_only=True)
class Spec(ABC):
    """The description of a network. Named models and users' TOML files are values of its subclasses.

    A subclass is a frozen dataclass of plain values, with a `build` method. It is stored by its `family`, which is the
    name of the class unless it sets another.
    """

    family: ClassVar[str]
    home: ClassVar[str]  # the module that another program would import, also if it now runs as a script
    size: Size = (224, 224)  # the input it is built for; it runs at others too

    def __init_subclass__(cls) -> None:
        cls.family = vars(cls).get("family", cls.__name__)  # an inherited one would load as the parent's network
        script = cls.__module__ == "__main__" and getattr(sys.modules["__main__"], "__file__", None)
        cls.home = Path(script).stem if script else cls.__module__

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", parse_size(self.size))

    @classmethod
    def is_built_in(cls) -> bool:
        return cls.__module__.startswith("sightsmith.")

    @classmethod
    def descendants(cls) -> Iterator[type["Spec"]]:
        """Every family that has been imported."""
        for kind in cls.__subclasses__():
            yield kind
            yield from kind.descendants()

    @abstractmethod
    def build(self, num_classes: int) -> Network:
        """A network with fresh weights."""

    def for_training(self, stochastic_depth: float | None, auxiliary_heads: bool) -> "Spec":
        """This network as a recipe wants it. None keeps the network's own stochastic depth."""
        drops = hasattr(self, "stochastic_depth")
        require(drops or not stochastic_depth, f"{self.family} has no 'stochastic_depth'; take it out of the recipe.")
        changes: dict[str, Any] = (
            {"stochastic_depth": stochastic_depth} if drops and stochastic_depth is not None else {}
        )
        return replace(self, **changes)

    @property
    def takes_stochastic_depth(self) -> bool:
        """Whether it has residual blocks, and leaves their drop rate to the recipe."""
        return getattr(self, "stochastic_depth", None) == 0

    @property
    def timm_name(self) -> str | None:
        """The name of a guest in timm."""
        return None

    @property
    def scratch_recipe(self) -> str:
        return "fast"

    @property
    def finetuning_recipe(self) -> str:
        return "finetune"

    def with_width(self, factor: float) -> "Spec":
        """This network with every width multiplied."""
        raise SightsmithError("'equal_cost' sets 'width', which only Inception has; take it out.")

    def check_size(self, network: Network) -> None:  # noqa: B027 (most families run at any size)
        """Refuse an input size that the built network cannot run at."""

    def keeping_head(self, state: State, path: Path, num_classes: int) -> "Spec":
        """This network as it must be built to keep a checkpoint's whole head, if that has `num_classes` outputs."""
        return self

    def translate(self, state: State, path: Path) -> State:
        """A checkpoint from timm or torchvision, in this network's own names and layouts."""
        return state
