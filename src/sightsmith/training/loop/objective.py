"""The loss that training minimises, with label smoothing, Mixup, class weights and auxiliary heads.

N is the number of pictures in a batch, and K the number of outputs. Logits are heads×N×K: the main head's come first,
and then those of any auxiliary heads.
"""

from collections.abc import Callable, Sequence
from random import Random

import torch
import torch.nn.functional as F
from torch import Tensor

from sightsmith.support.errors import SightsmithError
from sightsmith.tasks.task import Task
from sightsmith.training.config import Loss
from sightsmith.training.loop.recipes import Recipe

Forward = Callable[[Tensor], Tensor]  # runs the network on pictures, and returns the logits of every head


class Objective:
    """The loss of a batch: the one that the recipe names, or a function that the user has given."""

    def __init__(
        self,
        recipe: Recipe,
        task: Task,
        class_counts: Sequence[int],
        device: torch.device,
        custom_loss: Loss | None = None,
    ) -> None:
        self.recipe = recipe
        self.task = task
        self.class_counts = class_counts  # the number of training pictures in each class
        self.device = device
        self.custom_loss = custom_loss

        counts = torch.tensor(class_counts, dtype=torch.float32, device=device)
        prior = counts if recipe.smoothing_prior == "frequency" else torch.ones_like(counts)
        self.prior = prior / prior.sum()  # the distribution that labels are smoothed towards
        self.class_weights = counts.mean() / counts.clamp(min=1)  # These count only if the recipe has `balance`.

    def __call__(self, forward: Forward, pictures: Tensor, labels: Tensor, random: Random) -> Tensor:
        """Return the loss of a batch. This runs the network itself, because Mixup changes the pictures first."""
        if self.custom_loss:
            return self._apply_custom_loss(self.custom_loss, forward, pictures, labels, random)

        targets = self.smoothed_targets(labels)
        if not self.recipe.balance:
            pictures, targets = self.mix_up(pictures, targets, random)
            return self.loss(forward(pictures), targets)

        # The pictures' weights go through Mixup as a last column, so that they are blended just as the targets are.
        targets_and_weights = torch.column_stack([targets, self.picture_weights(labels)])
        pictures, targets_and_weights = self.mix_up(pictures, targets_and_weights, random)
        return self.loss(forward(pictures), targets_and_weights[:, :-1], weights=targets_and_weights[:, -1])

    def smoothed_targets(self, labels: Tensor) -> Tensor:
        """Return the N×K targets for these labels, with the recipe's label smoothing."""
        return self.task.training.smoothed_targets(labels, self.prior, self.recipe.label_smoothing)

    def picture_weights(self, labels: Tensor) -> Tensor:
        """Return each picture's weight in a balanced loss. The rarer its classes are, the more it weighs."""
        return self.task.training.picture_weights(labels, self.class_weights)

    def mix_up(self, pictures: Tensor, targets: Tensor, random: Random) -> tuple[Tensor, Tensor]:
        """Apply Mixup, if the recipe has it: blend each picture and its target with those before it in the batch.

        The batch is shuffled already, so a neighbour is as good as a random partner.
        """
        if not self.recipe.mixup:
            return pictures, targets
        share = random.betavariate(self.recipe.mixup, self.recipe.mixup)
        return pictures.lerp(pictures.roll(1, 0), share), targets.lerp(targets.roll(1, 0), share)

    def loss(self, logits: Tensor, targets: Tensor, weights: Tensor | None = None) -> Tensor:
        """Return the recipe's loss for every head's logits, given N×K targets and perhaps a weight for each picture."""
        logits = logits.float()
        if self.recipe.loss == "sigmoid":
            terms = F.binary_cross_entropy_with_logits(logits, targets.expand_as(logits), reduction="none")
        elif self.recipe.loss == "squared":
            terms = (logits - targets).square() / 2
        else:
            terms = -targets * logits.log_softmax(2)

        picture_losses = terms.sum(2)  # heads×N
        if weights is not None:
            picture_losses = picture_losses * weights
        return self._combine_heads(picture_losses.mean(1))

    def _apply_custom_loss(
        self, custom_loss: Loss, forward: Forward, pictures: Tensor, labels: Tensor, random: Random
    ) -> Tensor:
        """Apply the user's loss to each head. It gets the labels as they are, or under Mixup, N×K blended targets."""
        targets = labels
        if self.recipe.mixup:
            targets = self.task.training.smoothed_targets(labels, self.prior, 0.0)
            pictures, targets = self.mix_up(pictures, targets, random)
        head_losses = [_as_scalar(custom_loss(logits, targets)) for logits in forward(pictures).float()]
        return self._combine_heads(torch.stack(head_losses))

    def _combine_heads(self, head_losses: Tensor) -> Tensor:
        """Return the main head's loss plus the weighted losses of the auxiliary heads."""
        return head_losses[0] + self.recipe.auxiliary_weight * head_losses[1:].sum()


def _as_scalar(loss: object) -> Tensor:
    """Return the result of the user's loss as a scalar tensor, or refuse it if training cannot use it."""
    if not (isinstance(loss, Tensor) and loss.numel() == 1 and loss.requires_grad):
        raise SightsmithError(
            "`loss` must return one number, as a tensor computed from the logits; end it with .mean()."
        )
    return loss.reshape(())
