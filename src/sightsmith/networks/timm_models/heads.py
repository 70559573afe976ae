"""Cut a timm model just before its classifying layers, whose place our one linear layer takes.

Most models end in one linear layer, which timm's `reset_classifier(0)` removes. In some, that call removes more: a
BatchNorm, a hidden layer, or the classifier of a second token. To keep such a head whole, only its classifying layers
are replaced, each by a module that hands on the layer's input. One wide linear layer over all those inputs then gives
the model's logits.
"""

import copy
from collections.abc import Iterable
from types import MethodType
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

POOLED = "pooled"  # the name of a timm trunk's last stage, which gives the model's pooled features as a 1×1 map
_VOLO_TOKEN_CLASSIFIER = "aux_head"


class LinearWeights(NamedTuple):
    """The linear layer that turns a cut model's features into the logits that it gave before."""

    weight: Tensor
    bias: Tensor | None  # None if the head was kept whole, and the bias is still to be measured


class _ClassifierSlot(nn.Module):
    """A replacement for a classifying layer. It puts the layer's input into its own columns of a wider row of zeros.

    A head that adds or averages several layers' logits then lays their inputs side by side instead.
    """

    def __init__(self, columns_before: int, columns_after: int, layer: nn.Module | None) -> None:
        super().__init__()
        self.padding = (columns_before, columns_after)
        self.kept = layer  # the classifying layer itself, if its output is wanted in place of its input

    def forward(self, x: Tensor) -> Tensor:
        features = x.flatten(1) if self.kept is None else self.kept(x)
        return F.pad(features, self.padding)


@torch.no_grad()
def cut_head(model: Any, keep_whole: bool) -> LinearWeights | None:
    """Remove the model's classifying layers in place, and return the linear layer that stands for them.

    A head that is more than one linear layer is kept with `keep_whole`. Otherwise timm drops it, and None is returned.
    """
    head_names = _modules_dropped_with_classifier(model)
    classifiers = {
        name: layer
        for name, layer in model.named_modules()
        if name in head_names and isinstance(layer, nn.Linear | nn.Conv2d) and len(layer.weight) == model.num_classes
    }

    if len(classifiers) == len(head_names) == 1:
        [layer] = classifiers.values()
        model.reset_classifier(0)
        bias = torch.zeros(len(layer.weight)) if layer.bias is None else layer.bias
        return LinearWeights(layer.weight.flatten(1), bias)

    if keep_whole and classifiers:
        return LinearWeights(_replace_classifiers(model, classifiers), bias=None)

    model.reset_classifier(0)
    return None


def _modules_dropped_with_classifier(model: Any) -> set[str]:
    """Return the names of the modules whose tensors `reset_classifier(0)` would drop. The model is left as it is."""
    tensors = model.state_dict(keep_vars=True)
    # With this memo, the copy shares the model's tensors and takes no more memory.
    memo = {id(tensor): tensor for tensor in tensors.values()}
    headless = copy.deepcopy(model, memo)
    headless.reset_classifier(0)

    dropped_keys = tensors.keys() - headless.state_dict().keys()
    return {key.rpartition(".")[0] for key in dropped_keys}


def _replace_classifiers(model: Any, classifiers: dict[str, nn.Linear | nn.Conv2d]) -> Tensor:
    """Put a slot in the place of each classifying layer, and return the layers' weights side by side."""
    weights = {name: layer.weight.flatten(1) for name, layer in classifiers.items()}
    # VOLO adds the largest of its tokens' logits, which no linear layer gives. So that layer stays in the model, and
    # its logits become features, which our layer passes on unchanged.
    if _VOLO_TOKEN_CLASSIFIER in weights:
        weights[_VOLO_TOKEN_CLASSIFIER] = torch.eye(model.num_classes)
    joined_weight = torch.cat(list(weights.values()), dim=1)

    start = 0
    for name, weight in weights.items():
        end = start + weight.shape[1]
        layer = classifiers[name] if name == _VOLO_TOKEN_CLASSIFIER else None
        model.set_submodule(name, _ClassifierSlot(start, joined_weight.shape[1] - end, layer))
        start = end

    # This buffer lets a saved state dict tell how the model was cut.
    model.head_classes = nn.Buffer(torch.tensor(model.num_classes))
    return joined_weight


def pool_features(model: Any, features: Any) -> Tensor:
    """Run a cut model's head on the output of its `forward_features`. Return our linear layer's input as a 1×1 map."""
    # A head that was kept whole must run to its end, where the slots are.
    is_head_whole = hasattr(model, "head_classes")
    return model.forward_head(features, pre_logits=not is_head_whole).flatten(1)[:, :, None, None]


class PoolingStage(nn.Module):
    """`pool_features` as a module, for the last stage of a trunk.

    Its children are those of the model that no earlier stage holds, so that their parameters count as this stage's.
    """

    def __init__(self, model: Any, earlier: Iterable[nn.Module]) -> None:
        super().__init__()
        earlier_modules = {module for stage in earlier for module in stage.modules()}
        self.parts = nn.ModuleList(child for child in model.children() if earlier_modules.isdisjoint(child.modules()))
        # A bound method, unlike the model itself, is not registered as a child.
        self.pool = MethodType(pool_features, model)

    def forward(self, features: Tensor) -> Tensor:
        return self.pool(features)
