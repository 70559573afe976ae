"""Describe networks and their cost, for `sightsmith models` and for studies."""

from typing import Any, cast

import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from sightsmith.networks.catalogue import CATALOGUE, find_spec, spec_to_values
from sightsmith.networks.cost import MetaResultCache, count_multiply_adds, count_parameters, record_calls
from sightsmith.networks.creation import build_network
from sightsmith.networks.network import Spec, StagedTrunk
from sightsmith.networks.principles import design_notes
from sightsmith.networks.weights.public import public_checkpoint_name
from sightsmith.support.files import PathLike
from sightsmith.support.options import public_function
from sightsmith.support.quantities import Size

_META_RESULTS = MetaResultCache()  # One cache serves every network, since they have many calls in common.


@public_function
def describe_model(name: PathLike | Spec, size: int | str | Size | None = None, classes: int = 1000) -> dict[str, Any]:
    """Return a network's cost, stage by stage, without auxiliary heads, as `sightsmith models NAME --json` prints it.

    Args:
        name: A catalogue name, `timm:NAME`, a TOML file or a description.
        size: The input size: one side, or (height, width).
        classes: The number of outputs to count.
    """
    spec = find_spec(name, size)
    is_our_network = spec.is_built_in() and not spec.timm_name
    cost = _cost_by_stage(spec, classes) if is_our_network else _total_cost(spec, classes)

    entry = CATALOGUE.get(str(name).lower())
    height, width = spec.size
    return {
        "name": spec.family if isinstance(name, Spec) else str(name),
        "size": height if height == width else [height, width],
        **cost,
        "paper_top1": entry.paper_top1 if entry else None,
        "paper_note": entry.paper_note if entry else "",
        "public_weights": public_checkpoint_name(spec),
        "description": spec_to_values(spec),
    }


@public_function
def list_models(size: int | str | Size | None = None) -> list[dict[str, Any]]:
    """Return `describe_model` for every network of the catalogue, at its own input size or at `size`."""
    return [describe_model(name, size) for name in CATALOGUE]


def _cost_by_stage(spec: Spec, classes: int) -> dict[str, Any]:
    """Count the cost of one of our own networks. It is built on the meta device, so it takes no memory."""
    with torch.device("meta"), _META_RESULTS:
        network = build_network(spec, classes).eval()
        with record_calls(network) as calls:
            network(torch.zeros(1, 3, *spec.size))
    total = count_multiply_adds(calls, network)

    def describe_stage(name: str, module: nn.Module, grid: Size, width: int) -> dict[str, Any]:
        multiply_adds = count_multiply_adds(calls, module)
        return {
            "name": name,
            "grid": list(grid),
            "width": width,
            "parameters": count_parameters(module),
            "multiply_adds": multiply_adds,
            "share": multiply_adds / total,
        }

    trunk = cast(StagedTrunk, network.trunk)
    call_of = {call.module: call for call in calls}
    stages = [
        describe_stage(name, stage, call_of[stage].grid, trunk.widths[name]) for name, stage in trunk.stages.items()
    ]
    stages.append(describe_stage("head", network.head, (1, 1), classes))
    return {
        "parameters": count_parameters(trunk, network.head),
        "multiply_adds": total,
        "stages": stages,
        "notes": design_notes(trunk, calls),
    }


def _total_cost(spec: Spec, classes: int) -> dict[str, Any]:
    """Count the cost of a timm model or a user's family by operator, and only in total, as it may use any module."""
    from torch.utils.flop_counter import FlopCounterMode  # It imports Triton, which is slow.

    # The meta device will not do here, because some timm models read their own tensors' values as they run.
    network = build_network(spec, classes).eval()
    picture = torch.zeros(1, 3, *spec.size)

    # A name with a dot, such as "s3.class", is another view of a vision transformer's stage.
    stage_names = [name for name in network.trunk.widths if "." not in name]
    with torch.no_grad():
        maps = network.trunk(picture, stage_names)
    unknown_cost = {"parameters": None, "multiply_adds": None, "share": None}
    stages = [
        {"name": name, "grid": list(x.shape[2:]), "width": x.shape[1], **unknown_cost} for name, x in maps.items()
    ]

    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        network(picture)
    multiply_adds = counter.get_total_flops() // 2  # PyTorch counts the multiplication and the addition apart.
    return {"parameters": count_parameters(network), "multiply_adds": multiply_adds, "stages": stages, "notes": []}
