"""What `sightsmith models` shows. Our networks are built on the meta device, so they take no memory."""

from typing import Any

import torch

from sightsmith.files import PathLike
from sightsmith.networks.catalogue import CATALOGUE, find_spec, spec_to_values
from sightsmith.networks.cost import multiply_adds, parameters, recording
from sightsmith.networks.creation import build
from sightsmith.networks.guest import GuestSpec
from sightsmith.networks.network import Network, Spec, StagedTrunk
from sightsmith.networks.principles import design_notes
from sightsmith.networks.public import checkpoint_name
from sightsmith.schema import Size


def describe_model(name: PathLike | Spec, size: int | str | Size | None = None) -> dict[str, Any]:
    """A network's cost, stage by stage, with 1,000 classes and no auxiliary head."""
    spec = find_spec(name, size)
    entry = CATALOGUE.get(str(name))
    # Some timm models read their own tensors' values as they run.
    with torch.device("cpu" if isinstance(spec, GuestSpec) else "meta"):
        network = build(spec, 1000).eval()
        picture = torch.zeros(1, 3, *spec.size)
    trunk = network.trunk
    cost = _own_cost(network, trunk, picture) if isinstance(trunk, StagedTrunk) else _guest_cost(network, picture)
    return {
        "name": spec.family if isinstance(name, Spec) else str(name),
        "parameters": parameters(trunk, network.head),
        "size": spec.size[0] if spec.size[0] == spec.size[1] else list(spec.size),
        **cost,
        "paper_top1": entry and entry.paper_top1,
        "paper_note": entry.paper_note if entry else "",
        "public_weights": checkpoint_name(spec),
        "description": spec_to_values(spec),
    }


def list_models(size: int | str | Size | None = None) -> list[dict[str, Any]]:
    return [describe_model(name, size) for name in CATALOGUE]


def _own_cost(network: Network, trunk: StagedTrunk, picture: torch.Tensor) -> dict[str, Any]:
    with recording(network) as calls:
        network(picture)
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
        for name, module, grid, width in [*parts, ("head", network.head, (1, 1), 1000)]
    ]
    return {"multiply_adds": total, "stages": stages, "notes": design_notes(trunk, calls)}


def _guest_cost(network: Network, picture: torch.Tensor) -> dict[str, Any]:
    """A guest's modules are not ours to know, so its cost is counted by operator and only in total."""
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.utils.flop_counter import FlopCounterMode

    with torch.no_grad():
        maps = network.trunk(picture, network.trunk.widths)
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        network(picture)
    unknown = dict.fromkeys(("parameters", "multiply_adds", "share"))
    stages = [{"name": name, "grid": list(x.shape[2:]), "width": x.shape[1], **unknown} for name, x in maps.items()]
    return {"multiply_adds": counter.get_total_flops() // 2, "stages": stages, "notes": []}
