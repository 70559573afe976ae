"""A design checked against the Inception paper's advice."""

from torch import nn

from sightsmith.networks.cost import Call
from sightsmith.networks.inception.modules import Branches, ConvUnit
from sightsmith.networks.network import StagedTrunk

# Halving the grid at the same width keeps a quarter, as the papers' stem pools do. Less is a bottleneck.
_ABRUPT = 4.5
_ASYMMETRIC_GRIDS = range(12, 21)


def design_notes(trunk: StagedTrunk, calls: list[Call]) -> list[str]:
    notes = []
    for name, stage in trunk.stages.items():
        blocks, members = set(stage.children()), set(stage.modules())
        notes += [_bottleneck(name, call) for call in calls if call.module in blocks and _is_abrupt(call)]
        grids = {call.grid for call in calls if call.module in members and _is_misplaced_factor(call, stage)}
        if grids:
            height, width = max(grids)
            notes.append(
                f"Stage {name} uses n×1 factors on a {height}×{width} grid; "
                "the paper found that they work well on grids of 12 to 20 (section 3.2)."
            )
    return notes


def _is_abrupt(call: Call) -> bool:
    # Unpadded layers also trim a border, which is no bottleneck: so the grid counts by its whole stride.
    strides = [round(before / after) for before, after in zip(call.shape_in[2:], call.grid, strict=True)]
    return strides[0] * strides[1] * call.shape_in[1] / call.shape_out[1] > _ABRUPT


def _bottleneck(stage: str, call: Call) -> str:
    before, after = ("×".join(map(str, (*shape[2:], shape[1]))) for shape in (call.shape_in, call.shape_out))
    return (
        f"Stage {stage} shrinks the representation abruptly, from {before} to {after}; "
        "widen it as the grid shrinks (principle 1)."
    )


def _is_misplaced_factor(call: Call, stage: nn.Module) -> bool:
    """Side-by-side 1×3 and 3×1 widen a filter bank (Figure 7), which is meant for the coarsest grid."""
    conv = call.module
    if not isinstance(conv, nn.Conv2d) or conv.kernel_size[0] == conv.kernel_size[1]:
        return False
    banks = (module for module in stage.modules() if isinstance(module, Branches))
    in_bank = any(isinstance(unit, ConvUnit) and unit.conv is conv for bank in banks for unit in bank.branches)
    return not in_bank and not all(side in _ASYMMETRIC_GRIDS for side in call.grid)
