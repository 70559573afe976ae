"""One update of the weights, the same for every precision and number of processes."""

import math
from collections.abc import Iterable
from random import Random
from typing import Any

import torch
from torch import Tensor, nn

from sightsmith.model.engines.hardware import autocast
from sightsmith.networks.network import Network
from sightsmith.support.errors import SightsmithError
from sightsmith.training.config import ProcessOptions
from sightsmith.training.distributed.parallel_network import ParallelNetwork
from sightsmith.training.distributed.process_group import ProcessGroup
from sightsmith.training.loop.averaging import Average
from sightsmith.training.loop.objective import Objective
from sightsmith.training.loop.optimizers import make_optimizer
from sightsmith.training.loop.progressive_resizing import shrunk
from sightsmith.training.loop.whitening import first_convolution


class TrainStep:
    """The network with its optimiser, loss scaler and averaged weights."""

    def __init__(
        self, network: Network, objective: Objective, config: ProcessOptions, precision: str, group: ProcessGroup
    ) -> None:
        self.network, self.objective, self.precision, self.group = network, objective, precision, group
        self.recipe = recipe = objective.recipe
        if recipe.freeze_first_layer:
            first_convolution(network, "freeze_first_layer").requires_grad_(False)
        self.scale = 1.0  # of the pictures' sides, while they grow
        self.parallel = ParallelNetwork(network, config, group)
        self.optimizer = make_optimizer(network, recipe, not config.shard, network.trunk.depths())
        self.scaler = torch.amp.GradScaler(group.device.type, enabled=precision == "fp16")
        self.average = Average(network, recipe.average_decay) if recipe.average_decay else None
        self._norms = [norm for norm in network.modules() if isinstance(norm, nn.BatchNorm2d)]
        self._parameters = list(network.parameters())
        self._buffers = list(network.buffers())
        self._good_buffers = [buffer.clone() for buffer in self._buffers]
        self._statistics_are_warm = False
        # Asking a GPU whether the gradient is finite would leave it idle, so its optimiser decides for itself.
        self.decides_on_device = group.device.type == "cuda" and not config.shard and recipe.optimizer != "momentum"

    def train_mode(self) -> None:
        self.network.train()
        for norm in self._norms if self.recipe.freeze_batch_norm else ():
            norm.eval()

    def __call__(self, batches: Iterable[tuple[Tensor, Tensor]], passes: int, lr: float, random: Random) -> Tensor:
        """One update from `passes` batches, and its loss on the device. NaN means that the update was left out."""
        # Each step is seeded from its number, so a checkpoint needs no random state.
        torch.manual_seed(random.getrandbits(63))
        _copy(self._good_buffers, self._buffers)
        loss = torch.zeros((), device=self.group.device)
        for number, (pictures, labels) in enumerate(batches, 1):
            with self.parallel.gradient_sync(number == passes):
                share = self.objective(self._forward, pictures, labels, random) / passes
                self.scaler.scale(share).backward()
            loss += share.detach()

        self.scaler.unscale_(self.optimizer)
        # Gradients are averaged over the processes, so all of them decide alike.
        norm: Any = nn.utils.clip_grad_norm_(self._parameters, self.recipe.clip or math.inf)
        finite = (norm.full_tensor() if self.parallel.sharded else norm).isfinite()
        for group in self.optimizer.param_groups:
            group["lr"] = lr * group.get("lr_scale", 1.0)
        if self.decides_on_device:
            self.optimizer.found_inf = (~finite).float()  # type: ignore[attr-defined]
            self.optimizer.step()
            _restore_unless(finite, self._buffers, self._good_buffers)
        elif finite:
            self.optimizer.step()
        else:
            _copy(self._buffers, self._good_buffers)
        self._warm_up_statistics(passes)
        self.scaler.update()
        self.optimizer.zero_grad()
        return loss.where(finite, math.nan)

    def align_buffers(self) -> None:
        """Each process keeps its own BatchNorm statistics; the main process's are the model's."""
        names = [name for name, _ in self.network.named_buffers()]
        averaged = self.average.tensors if self.average else {}
        self.group.copy_from_main([*self._buffers, *(averaged[name] for name in names if name in averaged)])

    def _warm_up_statistics(self, passes: int) -> None:
        """Make BatchNorm's statistics a plain mean over the first batches, so that its starting values do not linger.

        Done on the buffers after the step, because changing the momentum would make a compiled network recompile.
        """
        first = self._norms[0] if self._norms and not self._statistics_are_warm else None
        if first is None or first.num_batches_tracked is None or not (first.training and first.momentum):
            return
        wanted, taken = passes / max(int(first.num_batches_tracked), passes), 1 - (1 - first.momentum) ** passes
        self._statistics_are_warm = wanted <= taken
        if wanted > taken:
            before = {id(buffer): good for buffer, good in zip(self._buffers, self._good_buffers, strict=True)}
            for norm in self._norms:
                for name, buffer in norm.named_buffers():
                    if name.startswith("running_"):
                        moved = before[id(buffer)].lerp(buffer, wanted / taken)
                        buffer.copy_(moved.abs() if name == "running_var" else moved)  # rounding may pass zero

    def _forward(self, pictures: Tensor) -> Tensor:
        pictures = shrunk(pictures, self.scale)
        try:
            with autocast(self.precision, self.group.device):
                return self.parallel.forward(pictures, with_auxiliary=True)
        except ValueError as error:
            if len(pictures) > 1:
                raise
            raise SightsmithError(
                "BatchNorm cannot learn from one picture at a time here; give a larger --batch-size or more pictures."
            ) from error


def _restore_unless(finite: Tensor, buffers: list[Tensor], earlier: list[Tensor]) -> None:
    """The buffers of each type are joined, so that this takes a few kernels and not one for each."""
    for dtype in {buffer.dtype for buffer in buffers}:
        now, before = ([tensor for tensor in tensors if tensor.dtype == dtype] for tensors in (buffers, earlier))
        new, old = (torch.cat([tensor.flatten() for tensor in tensors]) for tensors in (now, before))
        parts = new.where(finite, old).split([tensor.numel() for tensor in now])
        _copy(now, [part.view(tensor.shape) for part, tensor in zip(parts, now, strict=True)])


def _copy(targets: list[Tensor], sources: list[Tensor]) -> None:
    if targets:
        torch._foreach_copy_(targets, sources)
