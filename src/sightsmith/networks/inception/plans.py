"""Each Inception network as its table gives it, with every kernel whole. The switches factorise them.

Saved models name their plan, so a plan never changes: another design is another plan.
"""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Conv:
    width: int
    kernel: int = 1
    stride: int = 1
    padded: bool = True
    # How the paper factorises this kernel: 1×n then n×1 ("row"), n×1 then 1×n ("column"), or side by side.
    factors: Literal["row", "column", "parallel"] | None = None
    inner_width: int | None = None  # between the factors, where it is not `width`
    pooled: bool = False  # whether a max-pool halves its output
    normed: bool = True  # False gives it a bias, also in a network with BatchNorm


@dataclass(frozen=True)
class Module:
    """Branches of convolutions beside one 3×3 pool, if any, concatenated."""

    branches: list[list[Conv]]
    pool: Literal["average", "max"] | None
    pool_width: int | None  # of the 1×1 after the pool; None passes its input's channels on


@dataclass(frozen=True)
class Stage:
    name: str
    modules: list[Module]
    reduction: Module | None = None  # opens the stage and halves the grid


@dataclass(frozen=True)
class Plan:
    factorised_stem: list[Conv]  # §3.1 applied to the first layer: three 3×3 in place of...
    whole_stem: Conv  # ...one 7×7
    upper_stem: list[Conv | Literal["pool"]]  # after the first pool
    stages: list[Stage]
    padded: bool  # whether pools and grid reductions pad
    auxiliary_taps: tuple[str, str]  # the lower head's stage and the upper's
    auxiliary_widths: tuple[int, int] = (128, 768)
    auxiliary_kernel: int = 5  # the side of the pooled grid
    auxiliary_dropout: float = 0.0
    transfer_taps: tuple[str, ...] = ("fine", "middle", "coarse")


def figure4(one: int, three: tuple[int, int], five: tuple[int, int], pool: int) -> Module:
    """The original module. Pairs are the widths of a 1×1 reduction and of the kernel after it."""
    branches = [[Conv(one)], [Conv(three[0]), Conv(three[1], 3)], [Conv(five[0]), Conv(five[1], 5)]]
    return Module(branches, "max", pool)


def figure5(one: int, five: tuple[int, int], three: tuple[int, int], pool: int) -> Module:
    """The fine grid's module, with the released widths: one 5×5 is always two 3×3, the other is a switch."""
    double = [Conv(three[0]), Conv(three[1], 3), Conv(three[1], 3)]
    return Module([[Conv(one)], [Conv(five[0]), Conv(five[1], 5)], double], "average", pool)


def figure6(width: int, inner: int, n: int) -> Module:
    """The middle grid's module: n×n kernels as 1×n and n×1."""
    single = [Conv(inner), Conv(width, n, factors="row", inner_width=inner)]
    double = [
        Conv(inner),
        Conv(inner, n, factors="column"),
        Conv(width, n, factors="column", inner_width=inner),
    ]
    return Module([[Conv(width)], single, double], "average", width)


def figure7(one: int, bank: int, inner: int, pool: int) -> Module:
    """The coarsest grid's module: filter banks widened by 1×3 and 3×1 side by side."""
    widened = Conv(bank, 3, factors="parallel")
    return Module([[Conv(one)], [Conv(bank), widened], [Conv(inner), Conv(bank, 3), widened]], "average", pool)


def figure10(short: list[Conv], long: list[Conv]) -> Module:
    """Grid reduction: two convolution branches and a pool, each ending in the stride."""
    return Module([short, long], "max", None)


def _released(upper_stem: list[Conv | Literal["pool"]], pools: list[int], inner_widths: list[int]) -> Plan:
    return Plan(
        factorised_stem=[Conv(32, 3, padded=False), Conv(32, 3, padded=False), Conv(64, 3)],
        whole_stem=Conv(64, 7, padded=False),
        upper_stem=upper_stem,
        stages=[
            Stage("fine", [figure5(64, (48, 64), (64, 96), pool) for pool in pools]),  # 35×35×288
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


V3 = _released([Conv(80), Conv(192, 3, padded=False), "pool"], [32, 64, 64], [128, 160, 160, 192])

# Table 1 gives no branch widths. These are the release's, with a third 160 for the fifth middle module.
V2 = _released(
    [Conv(80, 3, padded=False), Conv(192, 3, stride=2, padded=False), Conv(288, 3)],
    [64, 64, 64],
    [128, 160, 160, 160, 192],
)

# Stage 4 is cut where the auxiliary heads tap it.
GOOGLENET = Plan(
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

# The same modules for small pictures: at 32 px, on grids of 8, 4 and 2.
MINI = Plan(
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


def _doubling(name: str, width: int) -> Stage:
    """Figure 10 with one convolution beside the pool, and then one 3×3 over both."""
    return Stage(name, [Module([[Conv(2 * width, 3)]], None, None)], Module([[Conv(width, 3)]], "max", None))


# Chosen by what it learns in a given time on a CPU, which runs thin branches far below its peak. The width doubles
# as the grid halves, so each layer costs the same. The first layer has no norm, as it is meant to be a whitening.
PLAIN = Plan(
    factorised_stem=[Conv(32, 3, normed=False)],
    whole_stem=Conv(32, 5, normed=False),
    upper_stem=[],
    stages=[_doubling("fine", 32), _doubling("middle", 64), _doubling("coarse", 128)],
    padded=True,
    auxiliary_taps=("fine", "middle"),
    auxiliary_widths=(16, 64),
)

PLANS = {"googlenet": GOOGLENET, "v2": V2, "v3": V3, "mini": MINI, "plain": PLAIN}
