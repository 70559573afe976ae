"""Check a network against the design advice of the Inception paper, for `sightsmith models NAME`."""

from torch import nn

from sightsmith.networks.cost import ModuleCall
from sightsmith.networks.inception.modules import Branches, ConvUnit
from sightsmith.networks.network import StagedTrunk

# Halving the grid at the same width shrinks a map four times, as the papers' stem pools do. More is a bottleneck.
_MAX_SHRINK_FACTOR = 4.5
_ASYMMETRIC_GRIDS = range(12, 21)  # the sides of the grids on which the paper found n×1 kernels to work well


def design_notes(trunk: StagedTrunk, calls: list[ModuleCall]) -> list[str]:
    """Return a sentence for each bottleneck, and for each stage that has n×1 kernels on an unsuitable grid."""
    notes = []
    for name, stage in trunk.stages.items():
        blocks = set(stage.children())
        notes += [_bottleneck_note(name, call) for call in calls if call.module in blocks and _is_bottleneck(call)]

        layers = set(stage.modules())
        grids = {call.grid for call in calls if call.module in layers and _is_misplaced_factor(call, stage)}
        if grids:
            height, width = max(grids)
            notes.append(
                f"Stage {name} uses n×1 factors on a {height}×{width} grid; "
                "the paper found that they work well on grids of 12 to 20 (section 3.2)."
            )
    return notes


def _is_bottleneck(call: ModuleCall) -> bool:
    """Return whether a block's output holds far fewer values than its input."""
    _, in_channels, in_height, in_width = call.input_shape
    _, channels, height, width = call.output_shape
    # Unpadded layers also trim a border, which is no bottleneck, so the ratios are rounded to whole strides.
    grid_factor = round(in_height / height) * round(in_width / width)
    return grid_factor * in_channels / channels > _MAX_SHRINK_FACTOR


def _bottleneck_note(stage_name: str, call: ModuleCall) -> str:
    """Return the sentence that tells of a bottleneck."""
    _, in_channels, in_height, in_width = call.input_shape
    _, channels, height, width = call.output_shape
    return (
        f"Stage {stage_name} shrinks the representation abruptly, from {in_height}×{in_width}×{in_channels} "
        f"to {height}×{width}×{channels}; widen it as the grid shrinks (principle 1)."
    )


def _is_misplaced_factor(call: ModuleCall, stage: nn.Module) -> bool:
    """Return whether the call is of an n×1 or 1×n convolution, on a grid that the paper advises against."""
    conv = call.module
    if not isinstance(conv, nn.Conv2d) or conv.kernel_size[0] == conv.kernel_size[1]:
        return False
    return not _is_in_filter_bank(conv, stage) and not all(side in _ASYMMETRIC_GRIDS for side in call.grid)


def _is_in_filter_bank(conv: nn.Conv2d, stage: nn.Module) -> bool:
    """Return whether this is one of a 1×3 and a 3×1 side by side (Figure 7), which are meant for the coarsest grid."""
    banks = (module for module in stage.modules() if isinstance(module, Branches))
    return any(isinstance(unit, ConvUnit) and unit.conv is conv for bank in banks for unit in bank.branches)
