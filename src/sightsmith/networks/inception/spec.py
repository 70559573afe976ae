"""The description of an Inception network, with the paper's ideas as switches, and the code that builds it.

Sections, figures and principles are those of "Rethinking the Inception Architecture" (arXiv:1512.00567).
"""

from bisect import bisect_left
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, Literal, NamedTuple

from torch import nn

from sightsmith.networks.inception.modules import AuxiliaryHead, Branches, ConvUnit, PooledUnit
from sightsmith.networks.inception.plans import PLANS, Conv, InceptionModule, Stage
from sightsmith.networks.network import Head, Network, Spec, StagedTrunk, StateDict
from sightsmith.networks.weights.conversion import convert_inception
from sightsmith.support.errors import SightsmithError, require
from sightsmith.support.quantities import Size

Auxiliary = Literal["none", "plain", "batch-norm"]
_SAFE_SIDE = 128  # Every Inception network runs on pictures with sides of at least this.


@dataclass(frozen=True, kw_only=True)
class InceptionSpec(Spec):
    """The description of an Inception network. The defaults are Inception-v3 as released."""

    family: ClassVar[str] = "inception"
    size: Size = (299, 299)
    plan: Literal["googlenet", "v2", "v3", "mini", "plain"] = "v3"
    batch_norm: bool = True  # false gives each convolution a bias
    five_by_five: Literal["whole", "two-3x3"] = "whole"  # §3.1
    n_by_n: Literal["whole", "asymmetric"] = "asymmetric"  # §3.2, where the paper factorises
    three_by_three: Literal["whole", "asymmetric", "two-2x2"] = "whole"  # §3.2, the modules' other 3×3
    factor_activation: Literal["relu", "linear"] = "relu"  # Figure 2: between the two factors of a kernel
    reduction_activation: Literal["relu", "linear"] = "relu"  # after a 1×1 reduction
    reductions: bool = True  # principle 3: a 1×1 before each larger kernel
    bottleneck: int | None = None  # against principle 1: the stem ends in a 1×1 of this width
    widened_banks: bool = True  # Figure 7: a 1×3 and a 3×1 side by side
    stem: Literal["whole", "factorised"] = "factorised"
    # §5. "parallel-pools" is Figure 10 with a 2×2 max-pool in place of each stride.
    grid_reduction: Literal["pool-first", "widen-first", "parallel", "parallel-pools"] = "parallel"
    auxiliary: Auxiliary = "batch-norm"  # §4
    lower_auxiliary: Auxiliary = "none"
    first_stride: Literal[1, 2] = 2  # §9
    first_pool: bool = True
    width: float = 1.0  # multiplies every width
    depth: float = 1.0  # multiplies each stage's number of modules
    dropout: float = 0.2

    def __post_init__(self) -> None:
        super().__post_init__()
        require(0 < self.width <= 16 and 0 < self.depth <= 16, "'width' and 'depth' must be above 0, up to 16.")
        require(self.bottleneck is None or self.bottleneck >= 1, "'bottleneck' must be at least 1.")
        require(0 <= self.dropout < 1, "'dropout' must be at least 0 and below 1.")

    @property
    def scratch_recipe(self) -> str:
        """The default recipe from scratch. The two small plans have their own, if they have BatchNorm."""
        if self.batch_norm and self.plan == "mini":
            return "quick"
        if self.batch_norm and self.plan == "plain":
            return "growing"
        return "fast-whitened"

    def build(self, num_classes: int) -> Network:
        """Return the network with random weights."""
        return Builder(self).network(num_classes)

    def for_training(self, stochastic_depth: float | None, auxiliary_heads: bool) -> Spec:
        """Return this description, without its auxiliary heads if the recipe does not train them."""
        require(
            not stochastic_depth, "Inception has no residual blocks to drop; take 'stochastic_depth' out of the recipe."
        )
        return self if auxiliary_heads else replace(self, auxiliary="none", lower_auxiliary="none")

    def with_width(self, factor: float) -> Spec:
        """Return this description with the plan's widths multiplied by `factor`."""
        return replace(self, width=factor)

    def check_size(self, network: Network) -> None:
        """Refuse an input that the unpadded layers would shrink to nothing, and name the smallest that works."""
        if min(self.size) < _SAFE_SIDE and not network.runs_at(self.size):
            smallest = bisect_left(range(_SAFE_SIDE), True, lo=1, key=lambda side: network.runs_at((side, side)))
            raise SightsmithError(
                f"{self.size[0]}x{self.size[1]} is too small for this network; "
                f"give --size {smallest} or more, or use inception-mini."
            )

    def align_grids(self, network: Network) -> None:
        """Pad the convolutions and pools that v2 and v3 leave unpadded, each of which trims the grid's border."""
        for layer in network.trunk.modules():
            if isinstance(layer, nn.MaxPool2d) and layer.kernel_size == 3:
                layer.padding = 1
            elif isinstance(layer, nn.Conv2d) and layer.kernel_size != (2, 2):  # A pair of 2×2 keeps the grid as it is.
                layer.padding = (layer.kernel_size[0] // 2, layer.kernel_size[1] // 2)

    def convert_checkpoint(self, state: StateDict, path: Path) -> StateDict:
        """Convert the state dict of timm's or torchvision's Inception-v3."""
        return convert_inception(state)


class Layers(NamedTuple):
    """Layers that run in sequence, and the width of their output."""

    layers: list[nn.Module]
    width: int


class Builder:
    """The builder of a network from a plan, under the switches of an `InceptionSpec`.

    Its methods go from the smallest part to the whole: convolution, module, grid reduction, stage, stem, network.
    """

    def __init__(self, spec: InceptionSpec) -> None:
        self.spec = spec
        self.plan = PLANS[spec.plan]

    def scale_width(self, width: int) -> int:
        """Multiply a width of the plan by the description's `width`."""
        return max(1, round(width * self.spec.width))

    def conv_unit(self, in_width: int, conv: Conv, kernel: Size | None = None, relu: bool = True) -> ConvUnit:
        """Build one convolution with its norm and activation. `kernel` replaces the plan's square one."""
        rows, columns = kernel or (conv.kernel, conv.kernel)
        padding = (rows // 2, columns // 2) if conv.padded else (0, 0)
        has_norm = self.spec.batch_norm and conv.normed
        layer = nn.Conv2d(
            in_width, self.scale_width(conv.width), (rows, columns), conv.stride, padding, bias=not has_norm
        )
        return PooledUnit(layer, relu) if conv.pooled else ConvUnit(layer, relu)

    def factor_kernels(self, conv: Conv) -> tuple[Size, Size] | None:
        """Return the two kernels that replace this one (§3), or None to keep it whole."""
        n = conv.kernel
        if conv.factors and self.spec.n_by_n == "asymmetric":
            return ((n, 1), (1, n)) if conv.factors == "column" else ((1, n), (n, 1))
        if n == 5 and self.spec.five_by_five == "two-3x3":
            return (3, 3), (3, 3)
        if n == 3 and conv.stride == 1 and self.spec.three_by_three != "whole":
            return ((1, 3), (3, 1)) if self.spec.three_by_three == "asymmetric" else ((2, 2), (2, 2))
        return None

    def convolution(self, in_width: int, conv: Conv) -> Layers:
        """Build a module's convolution: whole, as two factors in sequence, or as two side by side."""
        width = self.scale_width(conv.width)
        if conv.factors == "parallel" and self.spec.widened_banks:
            bank = Branches([self.conv_unit(in_width, conv, kernel) for kernel in ((1, 3), (3, 1))])
            return Layers([bank], 2 * width)

        kernels = self.factor_kernels(conv)
        if kernels is None:
            return Layers([self.conv_unit(in_width, conv)], width)

        first_conv = replace(conv, width=conv.inner_width or conv.width, stride=1, padded=True, pooled=False)
        # A padded 2×2 grows the grid by one, and an unpadded one takes that back.
        second_conv = replace(conv, padded=False) if kernels[1] == (2, 2) else conv
        first = self.conv_unit(in_width, first_conv, kernels[0], relu=self.spec.factor_activation == "relu")
        second = self.conv_unit(first.conv.out_channels, second_conv, kernels[1])
        return Layers([first, second], width)

    def branch(self, in_width: int, convs: list[Conv], stride: int) -> Layers:
        """Build one branch of a module. Its last convolution takes the stride, or a pool in place of it."""
        if stride > 1 and self.spec.grid_reduction == "parallel-pools":
            convs = [*convs[:-1], replace(convs[-1], pooled=True)]
        elif stride > 1:
            convs = [*convs[:-1], replace(convs[-1], stride=stride, padded=self.plan.padded)]

        layers: list[nn.Module] = []
        width = in_width
        # A branch of several convolutions begins with a 1×1 reduction, which a switch can leave out.
        if len(convs) > 1:
            reduction, *convs = convs
            if self.spec.reductions:
                layers.append(self.conv_unit(width, reduction, relu=self.spec.reduction_activation == "relu"))
                width = self.scale_width(reduction.width)

        for conv in convs:
            conv_layers, width = self.convolution(width, conv)
            layers += conv_layers
        return Layers(layers, width)

    def module(self, in_width: int, module: InceptionModule, stride: int = 1) -> Layers:
        """Build an Inception module, which is one layer that holds all the branches."""
        branches = [self.branch(in_width, convs, stride) for convs in module.branches]

        pool: nn.Module
        if stride > 1:
            pool = self.halving_pool()
        elif module.pool == "average":
            # The average counts its padding, as the public PyTorch weights need; TensorFlow's does not.
            pool = nn.AvgPool2d(3, 1, 1)
        else:
            pool = nn.MaxPool2d(3, 1, 1)

        if module.pool and module.pool_width is None:
            branches.append(Layers([pool], in_width))
        elif module.pool_width:
            projection = self.conv_unit(in_width, Conv(module.pool_width))
            branches.append(Layers([pool, projection], projection.conv.out_channels))

        layer = Branches([nn.Sequential(*branch.layers) for branch in branches])
        return Layers([layer], sum(branch.width for branch in branches))

    def halving_pool(self) -> nn.Module:
        """Build a max-pool that halves the grid."""
        if self.spec.grid_reduction == "parallel-pools":
            return nn.MaxPool2d(2, ceil_mode=True)
        return nn.MaxPool2d(3, 2, padding=1 if self.plan.padded else 0)

    def grid_reduction(self, in_width: int, module: InceptionModule) -> Layers:
        """Build a module that halves the grid: in one of Figure 9's two orders, or by Figure 10's parallel strides."""
        if self.spec.grid_reduction in ("parallel", "parallel-pools"):
            return self.module(in_width, module, stride=2)

        layers, width = self.module(in_width, module)
        if self.spec.grid_reduction == "pool-first":
            return Layers([self.halving_pool(), *layers], width)
        return Layers([*layers, self.halving_pool()], width)

    def stage(self, in_width: int, stage: Stage) -> Layers:
        """Build a stage: its grid reduction, if it has one, and then as many modules as `depth` asks for."""
        layers: list[nn.Module] = []
        width = in_width
        if stage.reduction:
            layers, width = self.grid_reduction(width, stage.reduction)

        planned_count = len(stage.modules)
        count = max(1, round(planned_count * self.spec.depth)) if planned_count else 0
        for number in range(1, count + 1):
            # The plan's modules repeat or drop out evenly, and the last always stays.
            module = stage.modules[(number * planned_count - 1) // count]
            module_layers, width = self.module(width, module)
            layers += module_layers
        return Layers(layers, width)

    def stem(self) -> Layers:
        """Build the layers before the first module."""
        first, *rest = self.plan.factorised_stem if self.spec.stem == "factorised" else [self.plan.whole_stem]
        steps: list[Conv | str] = [replace(first, stride=self.spec.first_stride), *rest]
        if self.spec.first_pool:
            steps.append("pool")
        steps += self.plan.upper_stem
        if self.spec.bottleneck:
            steps.append(Conv(self.spec.bottleneck))

        layers: list[nn.Module] = []
        width = 3
        for step in steps:
            if isinstance(step, Conv):
                layers.append(self.conv_unit(width, step))
                width = self.scale_width(step.width)
            else:
                layers.append(self.halving_pool())
        return Layers(layers, width)

    def auxiliary_head(self, tap: str, in_width: int, kind: Auxiliary, num_classes: int) -> Head:
        """Build an auxiliary head on the stage `tap`. A plain one has biases in place of BatchNorm."""
        reduced_width, hidden_width = map(self.scale_width, self.plan.auxiliary_widths)
        has_bias = kind == "plain"
        reduce = ConvUnit(nn.Conv2d(in_width, reduced_width, 1, bias=has_bias), relu=True)
        hidden = ConvUnit(nn.Conv2d(reduced_width, hidden_width, self.plan.auxiliary_kernel, bias=has_bias), relu=True)
        return AuxiliaryHead(tap, reduce, hidden, num_classes, self.plan.auxiliary_dropout)

    def network(self, num_classes: int) -> Network:
        """Build the whole network."""
        trunk = StagedTrunk()
        layers, width = self.stem()
        trunk.add_stage("stem", layers, width)
        for stage in self.plan.stages:
            layers, width = self.stage(width, stage)
            trunk.add_stage(stage.name, layers, width)
        trunk.transfer_taps = self.plan.transfer_taps

        auxiliary = {}
        kinds = {"lower": self.spec.lower_auxiliary, "upper": self.spec.auxiliary}
        for (name, kind), tap in zip(kinds.items(), self.plan.auxiliary_taps, strict=True):
            if kind != "none":
                auxiliary[name] = self.auxiliary_head(tap, trunk.widths[tap], kind, num_classes)

        head = Head([self.plan.stages[-1].name], width, num_classes, self.spec.dropout)
        return Network(trunk, head, auxiliary)
