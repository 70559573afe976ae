"""What `sightsmith models` shows. Our networks are built on the meta device, so they take no memory."""

from typing import Any, cast

import torch

from sightsmith.networks.catalogue import CATALOGUE, find_spec, spec_to_values
from sightsmith.networks.cost import RememberedShapes, multiply_adds, parameters, recording
from sightsmith.networks.creation import build
from sightsmith.networks.network import Spec, StagedTrunk
from sightsmith.networks.principles import design_notes
from sightsmith.networks.weights.public import checkpoint_name
from sightsmith.support.files import PathLike
from sightsmith.support.options import public
from sightsmith.support.schema import Size

_SHAPES = RememberedShapes()


@public
def describe_model(name: PathLike | Spec, size: int | str | Size | None = None, classes: int = 1000) -> dict[str, Any]:
    """A network's cost, stage by stage, without auxiliary heads, as `sightsmith models NAME --json` prints it.

    Args:
        name: A catalogue name, `timm:NAME`, a TOML file or a description.
        size: The input size: one side, or (height, width).
        classes: The number of outputs to count.
    """
    spec = find_spec(name, size)
    entry = CATALOGUE.get(str(name).lower())
    cost = (_own_cost if spec.is_built_in() and not spec.timm_name else _guest_cost)(spec, classes)
    return {
        "name": spec.family if isinstance(name, Spec) else str(name),
        "size": spec.size[0] if spec.size[0] == spec.size[1] else list(spec.size),
        **cost,
        "paper_top1": entry and entry.paper_top1,
        "paper_note": entry.paper_note if entry else "",
        "public_weights": checkpoint_name(spec),
        "description": spec_to_values(spec),
    }


@public
def list_models(size: int | str | Size | None = None) -> list[dict[str, Any]]:
    """`describe_model` for every network of the catalogue, at its own input size or at `size`."""
    return [describe_model(name, size) for name in CATALOGUE]


def _own_cost(spec: Spec, classes: int) -> dict[str, Any]:
    with torch.device("meta"), _SHAPES:
        network = build(spec, classes).eval()
        with recording(network) as calls:
            network(torch.zeros(1, 3, *spec.size))
    trunk = cast(StagedTrunk, network.trunk)
    grids = {call.module: call for call in calls}
    total = multiply_adds(calls, network)
    parts = [(name, stage, grids[stage].grid, trunk.widths[name]) for name, stage in trunk.stages.items()]
    stages = [
        {
            "name": name,
            "grid": list(grid),
            "width": width,
            "parameters": parameters(module),
            "multiply_adds": (cost := multiply_adds(calls, module)),
            "share": cost / total,
        }
        for name, module, grid, width in [*parts, ("head", network.head, (1, 1), classes)]
    ]
    notes = design_notes(trunk, calls)
    return {"parameters": parameters(trunk, network.head), "multiply_adds": total, "stages": stages, "notes": notes}


def _guest_cost(spec: Spec, classes: int) -> dict[str, Any]:
    """A guest or a user's family may use any module, so its cost is counted by operator and only in total."""
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.utils.flop_counter import FlopCounterMode

    # Really built, because some timm models read their own tensors' values as they run.
    network, picture = build(spec, classes).eval(), torch.zeros(1, 3, *spec.size)
    with torch.no_grad():
        maps = network.trunk(picture, [name for name in network.trunk.widths if "." not in name])
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        network(picture)
    unknown = dict.fromkeys(("parameters", "multiply_adds", "share"))
    stages = [{"name": name, "grid": list(x.shape[2:]), "width": x.shape[1], **unknown} for name, x in maps.items()]
    total = counter.get_total_flops() // 2
    return {"parameters": parameters(network), "multiply_adds": total, "stages": stages, "notes": []}
