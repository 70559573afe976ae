"""Setting a network up for training: on its device, over several processes, compiled, or with less memory.

Several processes either each hold the whole network (DistributedDataParallel) or, with `--shard`, each hold a part of
every weight (FSDP2). What only sharding needs is imported late, because it is slow to import.
"""

import inspect
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

from sightsmith.model.engines.hardware import to_device
from sightsmith.model.engines.memory_formats import safe_memory_formats
from sightsmith.networks.network import Network
from sightsmith.training.config import ProcessOptions
from sightsmith.training.distributed.process_group import ProcessGroup

_FEW_CHANNELS = 16  # A strided 1×1 convolution on fewer channels than this is not left to oneDNN.


class ParallelNetwork:
    """A network that is ready to train, and starts from the main process's weights in every process.

    The network is changed in place, but the keys of its state dict stay as they are. Train it through `forward`.
    """

    def __init__(self, network: Network, config: ProcessOptions, group: ProcessGroup) -> None:
        self.network = network
        self.sharded = config.shard
        device_type = group.device.type

        if device_type == "cpu":
            for layer in network.modules():
                _replace_unsafe_stride(layer)
        if config.checkpoint_activations:
            for block in network.trunk.blocks():
                _checkpoint_activations(block, device_type)

        self._wrapped: Any = _shard(network, group) if self.sharded else _replicate(network, group)
        self.forward: Callable[..., Tensor]
        if config.compile:  # A compiled network has kernels of its own, so it needs no guard against faulty ones.
            self.forward = torch.compile(self._wrapped)
        else:
            self.forward = _with_safe_layouts(self._wrapped, device_type)

    def gradient_sync(self, is_last_pass: bool) -> AbstractContextManager[None]:
        """Return the context for one pass of a step. Only the last pass averages the gradients over the processes.

        Sharded gradients are averaged in every pass, because whole ones would not fit in memory.
        """
        if isinstance(self._wrapped, DistributedDataParallel) and not is_last_pass:
            return self._wrapped.no_sync()
        return nullcontext()

    def reshard(self) -> None:
        """Shard the root module's weights again, which FSDP leaves gathered after inference."""
        if self.sharded:
            self._wrapped.reshard()

    def full_state_dict(self) -> dict[str, Any]:
        """Return the unsharded state dict. Every process must call this, but only the main one is sure to get it."""
        if not self.sharded:
            return self.network.state_dict()
        from torch.distributed.checkpoint.state_dict import StateDictOptions, get_model_state_dict

        return get_model_state_dict(self.network, options=StateDictOptions(full_state_dict=True, cpu_offload=True))


def _replicate(network: Network, group: ProcessGroup) -> nn.Module:
    """Move the whole network to this process's device, and return it in DistributedDataParallel if there are others."""
    to_device(network, group.device)
    if group.size == 1:
        return network

    # Buffers are not synchronised in each pass, but only when validation or a checkpoint needs them.
    # torch 2.13 renamed the setting for that.
    has_new_name = "forward_sync_buffers" in inspect.signature(DistributedDataParallel.__init__).parameters
    no_buffer_sync: dict[str, Any] = {"forward_sync_buffers" if has_new_name else "broadcast_buffers": False}
    replicated = DistributedDataParallel(network, **no_buffer_sync)
    group.copy_from_main(network.buffers())
    return replicated


def _shard(network: Network, group: ProcessGroup) -> nn.Module:
    """Divide the main process's weights among the processes, block by block, and return the same network."""
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    # The tensors visit the device one at a time, because together they may not fit on it.
    for tensor in [*network.parameters(), *network.buffers()]:
        on_device = tensor.detach().to(group.device).contiguous()
        group.copy_from_main([on_device])
        tensor.data = on_device.cpu()

    mesh = init_device_mesh(group.device.type, (group.size,))
    for block in network.trunk.blocks():
        if _has_parameters(block):
            fully_shard(block, mesh=mesh)
    fully_shard(network, mesh=mesh)
    return network


def _with_safe_layouts(forward: Callable[..., Any], device_type: str) -> Callable[..., Any]:
    """Return `forward`, guarded against the kernels that give wrong gradients for channels-last tensors."""

    def guarded_forward(*inputs: Any, **options: Any) -> Any:
        with safe_memory_formats(device_type):
            return forward(*inputs, **options)

    return guarded_forward


def _replace_unsafe_stride(layer: nn.Module) -> None:
    """If the layer is a strided 1×1 convolution on few channels, slice its input in place of the stride.

    The result is the same. With the stride, oneDNN's weight gradient overruns its buffer and may crash.
    """
    if not (isinstance(layer, nn.Conv2d) and layer.kernel_size == (1, 1) and layer.padding == (0, 0)):
        return
    if layer.stride != (1, 1) and layer.in_channels // layer.groups < _FEW_CHANNELS:
        row_stride, column_stride = layer.stride
        layer.stride = (1, 1)
        layer.register_forward_pre_hook(lambda _, inputs: inputs[0][:, :, ::row_stride, ::column_stride])


def _checkpoint_activations(block: nn.Module, device_type: str) -> None:
    """Make the block compute its activations again in the backward pass, rather than keep them in memory."""
    forward = block.forward
    # The second run comes in the backward pass, outside the guard around the whole network, so it needs its own.
    guarded_forward = _with_safe_layouts(forward, device_type)
    contexts = partial(_checkpoint_contexts, block)

    def checkpointed_forward(*inputs: Any, **options: Any) -> Any:
        if not torch.is_grad_enabled() or not _has_parameters(block):
            return forward(*inputs, **options)
        if torch.compiler.is_compiling():  # A compiled graph updates BatchNorm only once by itself.
            return checkpoint(forward, *inputs, use_reentrant=False, **options)
        return checkpoint(guarded_forward, *inputs, use_reentrant=False, context_fn=contexts, **options)

    block.forward = checkpointed_forward


def _checkpoint_contexts(block: nn.Module) -> tuple[Any, Any]:
    """Return the contexts for a checkpointed block's first run and for its second."""
    return nullcontext(), _frozen_statistics(block)


@contextmanager
def _frozen_statistics(block: nn.Module) -> Iterator[None]:
    """Keep the block's BatchNorm layers from updating their statistics, so that they do not count a batch twice."""
    batch_norms = [module for module in block.modules() if isinstance(module, nn.BatchNorm2d)]
    settings = [(batch_norm, batch_norm.momentum, batch_norm.num_batches_tracked) for batch_norm in batch_norms]
    for batch_norm in batch_norms:
        batch_norm.momentum = 0.0
        batch_norm.num_batches_tracked = None
    try:
        yield
    finally:
        for batch_norm, momentum, batch_counter in settings:
            batch_norm.momentum = momentum
            batch_norm.num_batches_tracked = batch_counter


def _has_parameters(block: nn.Module) -> bool:
    return any(True for _ in block.parameters())
