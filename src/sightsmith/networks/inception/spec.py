"""The paper's ideas as switches, and the network that a plan becomes under them."""

from bisect import bisect_left
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar, Literal

from torch import nn

from sightsmith.networks.inception.modules import AuxiliaryHead, Branches, ConvUnit, PooledUnit
from sightsmith.networks.inception.plans import PLANS, Conv, Module, Stage
from sightsmith.networks.network import Head, Network, Spec, StagedTrunk, State
from sightsmith.networks.weights.conversion import inception_state
from sightsmith.support.errors import SightsmithError, require
from sightsmith.support.schema import Size

Auxiliary = Literal["none", "plain", "batch-norm"]
_ALWAYS_ENOUGH = 128  # every Inception network runs at this size
Built = tuple[list[nn.Module], int]  # layers in sequence, and the width that leaves them


@dataclass(frozen=True, kw_only=True)
class InceptionSpec(Spec):
    """The defaults are Inception-v3 as released."""

    family: ClassVar[str] = "inception"
    size: Size = (299, 299)
    plan: Literal["googlenet", "v2", "v3", "mini", "plain"] = "v3"
    batch_norm: bool = True  # false gives each convolution a bias
    five_by_five: Literal["whole", "two-3x3"] = "whole"  # §3.1
    n_by_n: Literal["whole", "asymmetric"] = "asymmetric"  # §3.2, where the paper factorises
    three_by_three: Literal["whole", "asymmetric", "two-2x2"] = "whole"  # §3.2, the modules' other 3×3
    factor_activation: Literal["relu", "linear"] = "relu"  # Figure 2
    reduction_activation: Literal["relu", "linear"] = "relu"  # after a 1×1 reduction
    reductions: bool = True  # principle 3: a 1×1 before each larger kernel
    bottleneck: int | None = None  # against principle 1: the stem ends in a 1×1 of this width
    widened_banks: bool = True  # Figure 7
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
        small = {"mini": "quick", "plain": "growing"}
        return small[self.plan] if self.batch_norm and self.plan in small else "fast-whitened"

    def build(self, num_classes: int) -> Network:
        return Builder(self).network(num_classes)

    def for_training(self, stochastic_depth: float | None, auxiliary_heads: bool) -> Spec:
        require(
            not stochastic_depth, "Inception has no residual blocks to drop; take 'stochastic_depth' out of the recipe."
        )
        return self if auxiliary_heads else replace(self, auxiliary="none", lower_auxiliary="none")

    def with_width(self, factor: float) -> Spec:
        return replace(self, width=factor)

    def check_size(self, network: Network) -> None:
        """Unpadded layers can shrink a small input to nothing."""
        if min(self.size) < _ALWAYS_ENOUGH and not network.runs_at(self.size):
            smallest = bisect_left(range(_ALWAYS_ENOUGH), True, 1, key=lambda side: network.runs_at((side, side)))
            raise SightsmithError(
                f"{self.size[0]}x{self.size[1]} is too small for this network; "
                f"give --size {smallest} or more, or use inception-mini."
            )

    def translate(self, state: State, path: Path) -> State:
        return inception_state(state)


class Builder:
    """Reads from the smallest part to the whole: convolution, module, grid reduction, stem, network."""

    def __init__(self, spec: InceptionSpec) -> None:
        self.spec = spec
        self.plan = PLANS[spec.plan]

    def scaled(self, width: int) -> int:
        return max(1, round(width * self.spec.width))

    def unit(self, in_width: int, conv: Conv, kernel: Size | None = None, relu: bool = True) -> ConvUnit:
        """One convolution, with `kernel` in place of the plan's square one."""
        rows, columns = kernel or (conv.kernel, conv.kernel)
        padding = (rows // 2, columns // 2) if conv.padded else (0, 0)
        width, bias = self.scaled(conv.width), not (self.spec.batch_norm and conv.normed)
        layer = nn.Conv2d(in_width, width, (rows, columns), conv.stride, padding, bias=bias)
        return (PooledUnit if conv.pooled else ConvUnit)(layer, relu)

    def factor_kernels(self, conv: Conv) -> tuple[Size, Size] | None:
        """§3: the two kernels that stand for this one, or None to keep it whole."""
        n, spec = conv.kernel, self.spec
        if conv.factors and spec.n_by_n == "asymmetric":
            return ((n, 1), (1, n)) if conv.factors == "column" else ((1, n), (n, 1))
        if n == 5 and spec.five_by_five == "two-3x3":
            return (3, 3), (3, 3)
        if n == 3 and conv.stride == 1 and spec.three_by_three != "whole":
            return ((1, 3), (3, 1)) if spec.three_by_three == "asymmetric" else ((2, 2), (2, 2))
        return None

    def convolution(self, in_width: int, conv: Conv) -> Built:
        """A module's convolution: whole, as two factors in sequence, or as two side by side."""
        width = self.scaled(conv.width)
        if conv.factors == "parallel" and self.spec.widened_banks:
            return [Branches([self.unit(in_width, conv, kernel) for kernel in ((1, 3), (3, 1))])], 2 * width
        kernels = self.factor_kernels(conv)
        if kernels is None:
            return [self.unit(in_width, conv)], width
        inner = replace(conv, width=conv.inner_width or conv.width, stride=1, padded=True, pooled=False)
        first = self.unit(in_width, inner, kernels[0], relu=self.spec.factor_activation == "relu")
        # A padded 2×2 grows the grid by one, and an unpadded one takes that back.
        outer = replace(conv, padded=False) if kernels[1] == (2, 2) else conv
        return [first, self.unit(first.conv.out_channels, outer, kernels[1])], width

    def branch(self, width: int, convs: list[Conv], stride: int) -> Built:
        if stride > 1 and self.spec.grid_reduction == "parallel-pools":
            convs = [*convs[:-1], replace(convs[-1], pooled=True)]
        elif stride > 1:
            convs = [*convs[:-1], replace(convs[-1], stride=stride, padded=self.plan.padded)]
        layers: list[nn.Module] = []
        if len(convs) > 1 and not self.spec.reductions:
            convs = convs[1:]
        elif len(convs) > 1:  # the 1×1 reduction
            layers.append(self.unit(width, convs[0], relu=self.spec.reduction_activation == "relu"))
            width, convs = self.scaled(convs[0].width), convs[1:]
        for conv in convs:
            more, width = self.convolution(width, conv)
            layers += more
        return layers, width

    def module(self, in_width: int, module: Module, stride: int = 1) -> tuple[nn.Module, int]:
        branches = [self.branch(in_width, convs, stride) for convs in module.branches]
        # The average counts its padding, as the public PyTorch weights need; TensorFlow's does not.
        pool = nn.AvgPool2d(3, 1, 1) if module.pool == "average" else nn.MaxPool2d(3, 1, 1)
        pooled: list[nn.Module] = [pool if stride == 1 else self.halving_pool()]
        if module.pool and module.pool_width is None:
            branches.append((pooled, in_width))
        elif module.pool_width:
            projection = self.unit(in_width, Conv(module.pool_width))
            branches.append(([*pooled, projection], projection.conv.out_channels))
        return Branches([nn.Sequential(*layers) for layers, _ in branches]), sum(width for _, width in branches)

    def halving_pool(self) -> nn.Module:
        if self.spec.grid_reduction == "parallel-pools":
            return nn.MaxPool2d(2, ceil_mode=True)
        return nn.MaxPool2d(3, 2, padding=1 if self.plan.padded else 0)

    def grid_reduction(self, in_width: int, plan: Module) -> Built:
        """Figure 9's two orders, or Figure 10's parallel strides, over the same filters."""
        order = self.spec.grid_reduction
        parallel = order in ("parallel", "parallel-pools")
        module, width = self.module(in_width, plan, stride=2 if parallel else 1)
        if parallel:
            return [module], width
        pool = self.halving_pool()
        return [pool, module] if order == "pool-first" else [module, pool], width

    def stage(self, width: int, stage: Stage) -> Built:
        layers: list[nn.Module] = []
        if stage.reduction:
            layers, width = self.grid_reduction(width, stage.reduction)
        planned = len(stage.modules)
        count = max(1, round(planned * self.spec.depth)) if planned else 0
        for index in range(1, count + 1):  # modules repeat or drop out evenly, and the last always stays
            module, width = self.module(width, stage.modules[(index * planned - 1) // count])
            layers.append(module)
        return layers, width

    def stem(self) -> Built:
        first, *rest = self.plan.factorised_stem if self.spec.stem == "factorised" else [self.plan.whole_stem]
        steps: list[Conv | str] = [replace(first, stride=self.spec.first_stride), *rest]
        steps += ["pool"] * self.spec.first_pool + [*self.plan.upper_stem]
        steps += [Conv(self.spec.bottleneck)] if self.spec.bottleneck else []
        layers: list[nn.Module] = []
        width = 3
        for step in steps:
            if isinstance(step, Conv):
                layers.append(self.unit(width, step))
                width = self.scaled(step.width)
            else:
                layers.append(self.halving_pool())
        return layers, width

    def auxiliary_head(self, tap: str, in_width: int, kind: Auxiliary, num_classes: int) -> Head:
        reduced, hidden = map(self.scaled, self.plan.auxiliary_widths)
        return AuxiliaryHead(
            tap,
            ConvUnit(nn.Conv2d(in_width, reduced, 1, bias=kind == "plain"), relu=True),
            ConvUnit(nn.Conv2d(reduced, hidden, self.plan.auxiliary_kernel, bias=kind == "plain"), relu=True),
            num_classes,
            self.plan.auxiliary_dropout,
        )

    def network(self, num_classes: int) -> Network:
        trunk = StagedTrunk()
        layers, width = self.stem()
        trunk.add_stage("stem", layers, width)
        for stage in self.plan.stages:
            layers, width = self.stage(width, stage)
            trunk.add_stage(stage.name, layers, width)
        trunk.transfer_taps = self.plan.transfer_taps

        kinds = {"lower": self.spec.lower_auxiliary, "upper": self.spec.auxiliary}
        auxiliary = {
            name: self.auxiliary_head(tap, trunk.widths[tap], kind, num_classes)
            for (name, kind), tap in zip(kinds.items(), self.plan.auxiliary_taps, strict=True)
            if kind != "none"
        }
        return Network(trunk, Head([self.plan.stages[-1].name], width, num_classes, self.spec.dropout), auxiliary)
