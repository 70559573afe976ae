"""Making a network fit and go faster: recomputed activations, compilation, DDP and FSDP2."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

from sightsmith.model.engines.hardware import to_device
from sightsmith.model.engines.layouts import safe_layouts
from sightsmith.networks.network import Network
from sightsmith.training.config import ProcessOptions
from sightsmith.training.distributed.process_group import ProcessGroup


class ParallelNetwork:
    """The main process's network on every process. The network's own names and state dict stay as they are."""

    def __init__(self, network: Network, config: ProcessOptions, group: ProcessGroup) -> None:
        self.network = network
        self.sharded = config.shard
        for layer in network.modules() if group.device.type == "cpu" else ():
            _stride_by_slicing(layer)
        if config.checkpoint_activations:
            for block in network.trunk.blocks():
                _recompute(block, group.device.type)
        self._parallel: Any = network
        if self.sharded:
            _shard(network, group)
        else:
            to_device(network, group.device)
            if group.size > 1:  # buffers are aligned when they are needed: for validation and checkpoints
                self._parallel = DistributedDataParallel(network, **_no_buffer_sync())
                group.copy_from_main(network.buffers())
        self.forward: Callable[..., Tensor] = (
            torch.compile(self._parallel) if config.compile else _guarded(self._parallel, group.device.type)
        )

    @contextmanager
    def gradient_sync(self, on: bool) -> Iterator[None]:
        """Off for all but the last pass of a step. Sharded gradients always sync: whole ones would not fit."""
        quiet = not on and isinstance(self._parallel, DistributedDataParallel)
        with self._parallel.no_sync() if quiet else nullcontext():
            yield

    def release(self) -> None:
        """After inference, FSDP leaves the root's weights gathered."""
        if self.sharded:
            self._parallel.reshard()

    def whole_state(self) -> dict[str, Any]:
        """Every process must call this; the main process gets the tensors."""
        if not self.sharded:
            return self.network.state_dict()
        from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict

        return get_model_state_dict(self.network, options=StateDictOptions(full_state_dict=True, cpu_offload=True))


def _no_buffer_sync() -> dict[str, Any]:
    """torch 2.13 renamed the setting."""
    renamed = "forward_sync_buffers" in inspect.signature(DistributedDataParallel.__init__).parameters
    return {"forward_sync_buffers" if renamed else "broadcast_buffers": False}


def _guarded(forward: Callable[..., Any], device: str) -> Callable[..., Any]:
    """A compiled network needs no guard, as it has kernels of its own."""

    def guarded(*inputs: Any, **options: Any) -> Any:
        with safe_layouts(device):
            return forward(*inputs, **options)

    return guarded


def _stride_by_slicing(layer: nn.Module) -> None:
    """For a strided 1×1 on few channels, oneDNN's weight gradient overruns its buffer, and may crash."""
    if not (isinstance(layer, nn.Conv2d) and layer.kernel_size == (1, 1) and layer.padding == (0, 0)):
        return
    if layer.stride != (1, 1) and layer.in_channels // layer.groups < 16:
        (down, across), layer.stride = layer.stride, (1, 1)
        layer.register_forward_pre_hook(lambda _, inputs: inputs[0][:, :, ::down, ::across])


def _shard(network: Network, group: ProcessGroup) -> None:
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    for tensor in [*network.parameters(), *network.buffers()]:  # one at a time: together they may not fit
        moved = tensor.detach().to(group.device).contiguous()
        group.copy_from_main([moved])
        tensor.data = moved.cpu()
    mesh = init_device_mesh(group.device.type, (group.size,))
    for block in network.trunk.blocks():
        if any(True for _ in block.parameters()):
            fully_shard(block, mesh=mesh)
    fully_shard(network, mesh=mesh)


def _recompute(block: nn.Module, device: str) -> None:
    forward = block.forward
    contexts = partial(_recompute_contexts, block)

    guarded = _guarded(forward, device)  # the second run comes in the backward pass, outside the network's guard

    def recomputed(*inputs: Any, **options: Any) -> Any:
        if not torch.is_grad_enabled() or not any(True for _ in block.parameters()):
            return forward(*inputs, **options)
        if torch.compiler.is_compiling():  # a compiled graph updates BatchNorm once by itself
            return checkpoint(forward, *inputs, use_reentrant=False, **options)
        return checkpoint(guarded, *inputs, use_reentrant=False, context_fn=contexts, **options)

    block.forward = recomputed


def _recompute_contexts(block: nn.Module) -> tuple[Any, Any]:
    return nullcontext(), _statistics_held(block)


@contextmanager
def _statistics_held(block: nn.Module) -> Iterator[None]:
    """BatchNorm must not count a batch again when its block is run a second time."""
    norms = [norm for norm in block.modules() if isinstance(norm, nn.BatchNorm2d)]
    held = [(norm, norm.momentum, norm.num_batches_tracked) for norm in norms]
    for norm in norms:
        norm.momentum, norm.num_batches_tracked = 0.0, None
    try:
        yield
    finally:
        for norm, momentum, counter in held:
            norm.momentum, norm.num_batches_tracked = momentum, counter
