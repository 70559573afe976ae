"""One update of the weights, the same for every precision and number of processes.

A step adds up the gradients of one or more batches, clips them, and runs the optimiser. If the gradient is not
finite, the step is skipped: the weights, the optimiser and BatchNorm's statistics stay as they were before it.
"""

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
from sightsmith.training.loop.averaging import WeightAverage
from sightsmith.training.loop.objective import Objective
from sightsmith.training.loop.optimizers import make_optimizer
from sightsmith.training.loop.progressive_resizing import shrink
from sightsmith.training.loop.whitening import first_convolution


class TrainStep:
    """A network with its optimiser, loss scaler and averaged weights. Calling it takes one training step."""

    def __init__(
        self, network: Network, objective: Objective, config: ProcessOptions, precision: str, group: ProcessGroup
    ) -> None:
        recipe = objective.recipe
        self.network = network
        self.objective = objective
        self.recipe = recipe
        self.precision = precision
        self.group = group
        self.picture_scale = 1.0  # the factor on the pictures' sides, which progressive resizing changes

        if recipe.freeze_first_layer:
            first_convolution(network, "freeze_first_layer").requires_grad_(False)
        self.parallel = ParallelNetwork(network, config, group)
        self.optimizer = make_optimizer(
            network, recipe, fused=not config.shard, depths=network.trunk.parameter_depths()
        )
        self.scaler = torch.amp.GradScaler(group.device.type, enabled=precision == "fp16")
        self.average = WeightAverage(network, recipe.average_decay) if recipe.average_decay else None
        # Reading from a GPU whether the gradient is finite would leave it idle. So an optimiser that can do so
        # decides on the device whether to skip the step.
        self.decides_on_device = group.device.type == "cuda" and not config.shard and recipe.optimizer != "momentum"

        self._batch_norms = [module for module in network.modules() if isinstance(module, nn.BatchNorm2d)]
        self._parameters = list(network.parameters())
        self._buffers = list(network.buffers())
        self._buffers_before_step = [buffer.clone() for buffer in self._buffers]
        self._statistics_are_warm = False

    def train_mode(self) -> None:
        """Put the network in training mode, apart from BatchNorm if the recipe freezes it."""
        self.network.train()
        if self.recipe.freeze_batch_norm:
            for batch_norm in self._batch_norms:
                batch_norm.eval()

    def __call__(self, batches: Iterable[tuple[Tensor, Tensor]], passes: int, lr: float, random: Random) -> Tensor:
        """Update the weights from `passes` batches. Return the mean loss on the device, or NaN for a skipped step."""
        # The caller seeds `random` from the step's number, so a checkpoint needs no random state.
        torch.manual_seed(random.getrandbits(63))
        _copy(self._buffers_before_step, self._buffers)

        loss = self._accumulate_gradients(batches, passes, random)
        is_finite = self._clip_gradients()
        self._update_weights(lr, is_finite)
        self._warm_up_statistics(passes)

        self.scaler.update()
        self.optimizer.zero_grad()
        return loss.where(is_finite, math.nan)

    def align_buffers(self) -> None:
        """Give every process the main process's BatchNorm statistics, live and averaged.

        Between calls each process keeps its own. Those of the main process are the model's.
        """
        averages = self.average.tensors if self.average else {}
        averaged_buffers = [averages[name] for name, _ in self.network.named_buffers() if name in averages]
        self.group.copy_from_main([*self._buffers, *averaged_buffers])

    def _accumulate_gradients(self, batches: Iterable[tuple[Tensor, Tensor]], passes: int, random: Random) -> Tensor:
        """Run the forward and backward pass on each batch, and return the mean loss."""
        mean_loss = torch.zeros((), device=self.group.device)
        for number, (pictures, labels) in enumerate(batches, 1):
            with self.parallel.gradient_sync(number == passes):
                loss = self.objective(self._forward, pictures, labels, random) / passes
                self.scaler.scale(loss).backward()
            mean_loss += loss.detach()
        return mean_loss

    def _forward(self, pictures: Tensor) -> Tensor:
        """Return the output of every head, at the run's precision and the current size of the pictures."""
        pictures = shrink(pictures, self.picture_scale)
        try:
            with autocast(self.precision, self.group.device):
                return self.parallel.forward(pictures, with_auxiliary=True)
        except ValueError as error:  # BatchNorm raises this if a batch has only one value for each channel.
            if len(pictures) > 1:
                raise
            raise SightsmithError(
                "BatchNorm cannot learn from one picture at a time here; give a larger --batch-size or more pictures."
            ) from error

    def _clip_gradients(self) -> Tensor:
        """Unscale and clip the gradients, and return whether they are finite.

        They have been averaged over the processes, so every process gets the same answer.
        """
        self.scaler.unscale_(self.optimizer)
        norm: Any = nn.utils.clip_grad_norm_(self._parameters, self.recipe.clip or math.inf)
        if self.parallel.sharded:
            norm = norm.full_tensor()
        return norm.isfinite()

    def _update_weights(self, lr: float, is_finite: Tensor) -> None:
        """Run the optimiser if the gradient is finite. If not, undo what the forward passes did to the buffers."""
        for parameter_group in self.optimizer.param_groups:
            parameter_group["lr"] = lr * parameter_group.get("lr_scale", 1.0)

        if self.decides_on_device:
            self.optimizer.found_inf = (~is_finite).float()  # type: ignore[attr-defined]
            self.optimizer.step()
            _restore_unless(is_finite, self._buffers, self._buffers_before_step)
        elif is_finite:
            self.optimizer.step()
        else:
            _copy(self._buffers, self._buffers_before_step)

    def _warm_up_statistics(self, passes: int) -> None:
        """Make BatchNorm's statistics a plain mean over the first batches, so that their initial values do not linger.

        Early on, a plain mean gives a step's batches more weight than BatchNorm's momentum does, so the step's change
        to each statistic is stretched to match. Changing the momentum instead would make a compiled network recompile.
        """
        if self._statistics_are_warm or not self._batch_norms:
            return
        first = self._batch_norms[0]
        if first.num_batches_tracked is None or not first.training or not first.momentum:
            return

        weight_in_mean = passes / max(int(first.num_batches_tracked), passes)
        weight_by_momentum = 1 - (1 - first.momentum) ** passes
        if weight_in_mean > weight_by_momentum:
            self._stretch_statistics(weight_in_mean / weight_by_momentum)
        else:
            self._statistics_are_warm = True

    def _stretch_statistics(self, factor: float) -> None:
        """Multiply this step's change to each of BatchNorm's running means and variances by `factor`."""
        old_values = dict(zip(map(id, self._buffers), self._buffers_before_step, strict=True))
        for batch_norm in self._batch_norms:
            for name, buffer in batch_norm.named_buffers():
                if name.startswith("running_"):
                    stretched = old_values[id(buffer)].lerp(buffer, factor)
                    # Rounding may take a variance just below zero.
                    buffer.copy_(stretched.abs() if name == "running_var" else stretched)


def _restore_unless(is_finite: Tensor, buffers: list[Tensor], old_values: list[Tensor]) -> None:
    """Put the old values back into the buffers unless `is_finite`, without reading that flag from the device.

    The buffers of each dtype are joined, so that this takes a few kernels and not one for each buffer.
    """
    for dtype in {buffer.dtype for buffer in buffers}:
        targets = [buffer for buffer in buffers if buffer.dtype == dtype]
        new = torch.cat([target.flatten() for target in targets])
        old = torch.cat([value.flatten() for value in old_values if value.dtype == dtype])
        parts = new.where(is_finite, old).split([target.numel() for target in targets])
        _copy(targets, [part.view(target.shape) for part, target in zip(parts, targets, strict=True)])


def _copy(targets: list[Tensor], sources: list[Tensor]) -> None:
    """Copy each source into its target in one fused call, which would refuse empty lists."""
    if targets:
        torch._foreach_copy_(targets, sources)
