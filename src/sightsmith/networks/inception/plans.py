"""The layers of each Inception network, as its paper's table gives them.

A plan is only data, and has every kernel whole. The switches of `InceptionSpec` say which kernels are factorised when
it is built. Saved models name their plan, so a plan must never change: another design needs another plan.
"""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Conv:
    """One convolution of a plan. Its kernel is square, and its width is its number of output channels."""

    width: int
    kernel: int = 1
    stride: int = 1
    padded: bool = True
    # How the paper factorises this kernel: 1×n then n×1 ("row"), n×1 then 1×n ("column"), or side by side.
    factors: Literal["row", "column", "parallel"] | None = None
    inner_width: int | None = None  # the width between the factors, where it is not `width`
    pooled: bool = False  # whether a max-pool halves its output
    normed: bool = True  # False gives it a bias, also in a network with BatchNorm


@dataclass(frozen=True)
class InceptionModule:
    """Branches of convolutions, and at most one with a 3×3 pool, whose outputs are concatenated."""

    branches: list[list[Conv]]
    pool: Literal["average", "max"] | None
    pool_width: int | None  # the width of the 1×1 after the pool; None passes the input's channels on


@dataclass(frozen=True)
class Stage:
    """A named run of modules on one grid."""

    name: str
    modules: list[InceptionModule]
    reduction: InceptionModule | None = None  # a module that opens the stage and halves the grid


@dataclass(frozen=True)
class InceptionPlan:
    """A whole Inception network: its stem, its stages and its auxiliary heads."""

    factorised_stem: list[Conv]  # the first layers with §3.1 applied: three 3×3 in the papers
    whole_stem: Conv  # the first layer otherwise: one 7×7 in the papers
    upper_stem: list[Conv | Literal["pool"]]  # the layers of the stem after its first pool
    stages: list[Stage]
    padded: bool  # whether pools and grid reductions pad
    auxiliary_taps: tuple[str, str]  # the stages that the lower and the upper auxiliary head tap
    auxiliary_widths: tuple[int, int] = (128, 768)  # the widths of an auxiliary head's 1×1 and of its hidden layer
    auxiliary_kernel: int = 5  # the side of an auxiliary head's pooled grid
    auxiliary_dropout: float = 0.0
    transfer_taps: tuple[str, ...] = ("fine", "middle", "coarse")  # the stages that a transfer head pools


def figure4(one: int, three: tuple[int, int], five: tuple[int, int], pool: int) -> InceptionModule:
    """Return the original module. The arguments are the widths of its 1×1, 3×3, 5×5 and pool branches.

    A pair holds the widths of a 1×1 reduction and of the kernel after it.
    """
    branches = [[Conv(one)], [Conv(three[0]), Conv(three[1], 3)], [Conv(five[0]), Conv(five[1], 5)]]
    return InceptionModule(branches, "max", pool)


def figure5(one: int, five: tuple[int, int], three: tuple[int, int], pool: int) -> InceptionModule:
    """Return the fine grid's module as released: one 5×5 is always two 3×3, and a switch factorises the other.

    The arguments are the branches' widths, as in `figure4`.
    """
    double = [Conv(three[0]), Conv(three[1], 3), Conv(three[1], 3)]
    return InceptionModule([[Conv(one)], [Conv(five[0]), Conv(five[1], 5)], double], "average", pool)


def figure6(width: int, inner: int, n: int) -> InceptionModule:
    """Return the middle grid's module, with n×n kernels as 1×n and n×1. `inner` is the width within a branch."""
    single = [Conv(inner), Conv(width, n, factors="row", inner_width=inner)]
    double = [
        Conv(inner),
        Conv(inner, n, factors="column"),
        Conv(width, n, factors="column", inner_width=inner),
    ]
    return InceptionModule([[Conv(width)], single, double], "average", width)


def figure7(one: int, bank: int, inner: int, pool: int) -> InceptionModule:
    """Return the coarsest grid's module, whose filter banks are widened by a 1×3 and a 3×1 side by side.

    The arguments are the widths of the 1×1 branch, the banks, the longest branch's reduction, and the pool branch.
    """
    widened = Conv(bank, 3, factors="parallel")
    return InceptionModule([[Conv(one)], [Conv(bank), widened], [Conv(inner), Conv(bank, 3), widened]], "average", pool)


def figure10(short: list[Conv], long: list[Conv]) -> InceptionModule:
    """Return a grid reduction: two branches of convolutions and a pool. The last layer of each gets the stride."""
    return InceptionModule([short, long], "max", None)


def _released_plan(
    upper_stem: list[Conv | Literal["pool"]], pool_widths: list[int], inner_widths: list[int]
) -> InceptionPlan:
    """Return a plan with the released Inception-v3's modules.

    It has one fine module for each of `pool_widths`, and one middle module for each of `inner_widths`.
    """
    return InceptionPlan(
        factorised_stem=[Conv(32, 3, padded=False), Conv(32, 3, padded=False), Conv(64, 3)],
        whole_stem=Conv(64, 7, padded=False),
        upper_stem=upper_stem,
        stages=[
            Stage("fine", [figure5(64, (48, 64), (64, 96), pool) for pool in pool_widths]),  # 35×35×288
            Stage(  # 17×17×768
                "middle",
                [figure6(192, inner, 7) for inner in inner_widths],
                figure10([Conv(384, 3)], [Conv(64), Conv(96, 3), Conv(96, 3)]),
            ),
            Stage(  # 8×8×1280, then 2048
                "coarse",
                [figure7(320, 384, 448, 192)] * 2,
                figure10([Conv(192), Conv(320, 3)], [Conv(192), Conv(192, 7, factors="row"), Conv(192, 3)]),
            ),
        ],
        padded=False,
        auxiliary_taps=("fine", "middle"),
    )


V3 = _released_plan(
    upper_stem=[Conv(80), Conv(192, 3, padded=False), "pool"],
    pool_widths=[32, 64, 64],
    inner_widths=[128, 160, 160, 192],
)

# Table 1 gives no branch widths. These are the release's, with a third 160 for the fifth middle module.
V2 = _released_plan(
    upper_stem=[Conv(80, 3, padded=False), Conv(192, 3, stride=2, padded=False), Conv(288, 3)],
    pool_widths=[64, 64, 64],
    inner_widths=[128, 160, 160, 160, 192],
)

# Stage 4 is cut where the auxiliary heads tap it.
GOOGLENET = InceptionPlan(
    factorised_stem=[Conv(32, 3), Conv(32, 3), Conv(64, 3)],
    whole_stem=Conv(64, 7),
    upper_stem=[Conv(64), Conv(192, 3), "pool"],
    stages=[
        Stage("3", [figure4(64, (96, 128), (16, 32), 32), figure4(128, (128, 192), (32, 96), 64)]),
        Stage("4a", [], figure4(192, (96, 208), (16, 48), 64)),
        Stage(
            "4b-d",
            [
                figure4(160, (112, 224), (24, 64), 64),
                figure4(128, (128, 256), (24, 64), 64),
                figure4(112, (144, 288), (32, 64), 64),
            ],
        ),
        Stage("4e", [figure4(256, (160, 320), (32, 128), 128)]),
        Stage("5", [figure4(384, (192, 384), (48, 128), 128)], figure4(256, (160, 320), (32, 128), 128)),
    ],
    padded=True,
    auxiliary_taps=("4a", "4b-d"),
    auxiliary_widths=(128, 1024),
    auxiliary_kernel=4,
    auxiliary_dropout=0.7,
    transfer_taps=("3", "4e", "5"),
)

# This has Inception-v3's modules for small pictures. At 32 px, its grids have sides of 8, 4 and 2.
MINI = InceptionPlan(
    factorised_stem=[Conv(32, 3), Conv(32, 3), Conv(64, 3)],
    whole_stem=Conv(64, 7),
    upper_stem=[],
    stages=[
        Stage("fine", [figure5(32, (32, 32), (32, 32), 32)]),
        Stage("middle", [figure6(64, 48, 3)], figure10([Conv(96, 3)], [Conv(32), Conv(48, 3), Conv(48, 3)])),
        Stage(
            "coarse",
            [figure7(128, 96, 128, 64)],
            figure10([Conv(64), Conv(128, 3)], [Conv(64), Conv(64, 3, factors="row"), Conv(64, 3)]),
        ),
    ],
    padded=True,
    auxiliary_taps=("fine", "middle"),
    auxiliary_widths=(16, 64),
)


def _doubling_stage(name: str, width: int) -> Stage:
    """Return a stage that doubles the width: Figure 10 with one convolution beside the pool, then a 3×3 over both."""
    reduction = InceptionModule([[Conv(width, 3)]], pool="max", pool_width=None)
    convolution = InceptionModule([[Conv(2 * width, 3)]], pool=None, pool_width=None)
    return Stage(name, [convolution], reduction)


# This plan was chosen by what it learns in a given time on a CPU, which runs thin branches far below its peak speed.
# The width doubles as the grid halves, so each layer costs the same. The first layer has no norm, because it is meant
# to whiten the input.
PLAIN = InceptionPlan(
    factorised_stem=[Conv(32, 3, normed=False)],
    whole_stem=Conv(32, 5, normed=False),
    upper_stem=[],
    stages=[_doubling_stage("fine", 32), _doubling_stage("middle", 64), _doubling_stage("coarse", 128)],
    padded=True,
    auxiliary_taps=("fine", "middle"),
    auxiliary_widths=(16, 64),
)

PLANS = {"googlenet": GOOGLENET, "v2": V2, "v3": V3, "mini": MINI, "plain": PLAIN}
