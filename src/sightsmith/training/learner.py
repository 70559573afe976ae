"""The network with its optimiser and averages: one update, the same for every precision and team."""

import math
from collections.abc import Iterable, Sequence
from random import Random

import torch
from torch import Tensor, nn

from sightsmith.engines.hardware import autocast
from sightsmith.errors import SightsmithError
from sightsmith.networks.network import Network
from sightsmith.training.averaging import Average
from sightsmith.training.objective import Objective
from sightsmith.training.optimization import make_optimizer
from sightsmith.training.recipe import Recipe
from sightsmith.training.scaling import Execution, ScaledNetwork
from sightsmith.training.team import Team


class Learner:
    def __init__(
        self, network: Network, recipe: Recipe, execution: Execution, class_counts: Sequence[int], team: Team
    ) -> None:
        self.network, self.recipe, self.team = network, recipe, team
        self.precision = execution.precision
        self.scaled = ScaledNetwork(network, execution, team)
        self.objective = Objective(recipe, class_counts, team.device)
        self.optimizer = make_optimizer(network, recipe, fused=not execution.shard)
        self.scaler = torch.amp.GradScaler(team.device.type, enabled=self.precision == "fp16")
        self.average = Average(network, recipe.average_decay) if recipe.average_decay else None
        self._norms = [norm for norm in network.modules() if isinstance(norm, nn.BatchNorm2d)]
        self._parameters = list(network.parameters())
        self._buffers = list(network.buffers())
        self._good_buffers = [buffer.clone() for buffer in self._buffers]

    def train_mode(self) -> None:
        self.network.train()
        for norm in self._norms if self.recipe.freeze_batch_norm else ():
            norm.eval()

    def step(self, batches: Iterable[tuple[Tensor, Tensor]], passes: int, lr: float, random: Random) -> float:
        """One update from `passes` batches, and its loss. NaN means that the update was left out."""
        # Seeding each step makes the step's number the whole random state, so resuming needs no other.
        torch.manual_seed(random.getrandbits(63))
        _copy(self._good_buffers, self._buffers)
        loss = torch.zeros((), device=self.team.device)
        for number, (pictures, labels) in enumerate(batches, 1):
            with self.scaled.gradient_sync(number == passes):
                share = self._loss(pictures, labels, random) / passes
                self.scaler.scale(share).backward()
            loss += share.detach()

        self.scaler.unscale_(self.optimizer)
        # The gradient is the team's, so every process comes to the same verdict.
        finite = bool(nn.utils.clip_grad_norm_(self._parameters, self.recipe.clip or math.inf).isfinite())
        if finite:
            for group in self.optimizer.param_groups:
                group["lr"] = lr
            self.scaler.step(self.optimizer)
            self._hasten_statistics(passes)
        else:
            _copy(self._buffers, self._good_buffers)
        self.scaler.update()
        self.optimizer.zero_grad()
        return loss.item() if finite else math.nan

    def align_buffers(self) -> None:
        """Each process keeps its own BatchNorm statistics; the leader's are the model's."""
        names = [name for name, _ in self.network.named_buffers()]
        averaged = self.average.tensors if self.average else {}
        self.team.copy_from_leader([*self._buffers, *(averaged[name] for name in names if name in averaged)])

    def _hasten_statistics(self, passes: int) -> None:
        """A plain mean over the first batches, or a short run would be judged by BatchNorm's starting values.

        Done on the buffers after the step, because changing the momentum would make a compiled network recompile.
        """
        first = self._norms[0] if self._norms else None
        if first is None or first.num_batches_tracked is None or not (first.training and first.momentum):
            return
        wanted, taken = passes / max(int(first.num_batches_tracked), passes), 1 - (1 - first.momentum) ** passes
        if wanted > taken:
            before = {id(buffer): good for buffer, good in zip(self._buffers, self._good_buffers, strict=True)}
            for norm in self._norms:
                for name, buffer in norm.named_buffers():
                    if name.startswith("running_"):
                        moved = before[id(buffer)].lerp(buffer, wanted / taken)
                        buffer.copy_(moved.abs() if name == "running_var" else moved)  # rounding may pass zero

    def _loss(self, pictures: Tensor, labels: Tensor, random: Random) -> Tensor:
        targets, weights = self.objective.targets(labels), None
        if self.recipe.balance:  # as a last column, the weights are mixed as the targets are
            targets = torch.column_stack([targets, self.objective.weights(labels)])
        pictures, targets = self.objective.mixed(pictures, targets, random)
        if self.recipe.balance:
            targets, weights = targets[:, :-1], targets[:, -1]
        try:
            with autocast(self.precision, self.team.device):
                logits = self.scaled.forward(pictures, with_auxiliary=True)
        except ValueError as error:
            if len(pictures) > 1:
                raise
            raise SightsmithError(
                "BatchNorm cannot learn from one picture at a time here; give a larger --batch-size or more pictures."
            ) from error
        return self.objective.loss(logits, targets, weights)


def _copy(targets: list[Tensor], sources: list[Tensor]) -> None:
    if targets:
        torch._foreach_copy_(targets, sources)
