"""Cutting a timm model just before its classifying layers, which become our one linear layer."""

import copy
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class _Slot(nn.Module):
    """Stands where a classifying layer stood, and moves what that layer saw to its own part of a wider row.

    A head that averages several layers' logits then lays their inputs side by side instead.
    """

    def __init__(self, before: int, after: int, kept: nn.Module | None) -> None:
        super().__init__()
        self.margins, self.kept = (before, after), kept

    def forward(self, x: Tensor) -> Tensor:
        return F.pad(x.flatten(1) if self.kept is None else self.kept(x), self.margins)


@torch.no_grad()
def cut_head(model: Any, whole: bool) -> tuple[Tensor, Tensor | None] | None:
    """Cut the model in place. Gives the weight that makes logits of its features, and the bias if that is known.

    timm's own cut also drops a head's BatchNorm, hidden layer or second token. With `whole` they stay; without it,
    such a model gives None.
    """
    tensors = model.state_dict(keep_vars=True)
    headless = copy.deepcopy(model, {id(tensor): tensor for tensor in tensors.values()})
    headless.reset_classifier(0)
    dropped = {key.rpartition(".")[0] for key in tensors.keys() - headless.state_dict().keys()}
    layers = {
        name: layer
        for name, layer in model.named_modules()
        if name in dropped and isinstance(layer, nn.Linear | nn.Conv2d) and len(layer.weight) == model.num_classes
    }
    if len(layers) == len(dropped) == 1:
        [layer] = layers.values()
        model.reset_classifier(0)
        return layer.weight.flatten(1), torch.zeros(len(layer.weight)) if layer.bias is None else layer.bias
    if not (whole and layers):
        model.reset_classifier(0)
        return None
    # VOLO adds the largest of its tokens' logits, which no linear layer gives; so those are features.
    weights = {
        name: torch.eye(model.num_classes) if name == "aux_head" else layer.weight.flatten(1)
        for name, layer in layers.items()
    }
    weight, start = torch.cat(list(weights.values()), dim=1), 0
    for name, part in weights.items():
        end = start + part.shape[1]
        model.set_submodule(name, _Slot(start, weight.shape[1] - end, layers[name] if name == "aux_head" else None))
        start = end
    model.head_classes = nn.Buffer(torch.tensor(model.num_classes))  # so that a state dict says how it was cut
    return weight, None


def pooled(model: Any, last: Any) -> Tensor:
    """What our linear layer sees of the model's last features, as a 1×1 map."""
    return model.forward_head(last, pre_logits=not hasattr(model, "head_classes")).flatten(1)[:, :, None, None]
