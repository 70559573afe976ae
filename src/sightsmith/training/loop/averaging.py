"""An exponential moving average of a network's weights and BatchNorm statistics."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn


class WeightAverage:
    """The moving average of each floating-point tensor in a network's state dict."""

    def __init__(self, network: nn.Module, decay: float) -> None:
        self.decay = decay
        # These share their memory with the network, so they follow its training.
        self.live = {key: value for key, value in network.state_dict().items() if value.is_floating_point()}
        self.tensors = {key: value.clone() for key, value in self.live.items()}  # the averages

        # One fused call cannot mix sharded weights with plain buffers, so each type of tensor gets a call.
        self._keys_by_type: dict[type, list[str]] = defaultdict(list)
        for key, value in self.live.items():
            self._keys_by_type[type(value)].append(key)

    def update(self, steps: int) -> None:
        """Move the averages towards the network's weights, once `steps` training steps are done.

        As in TensorFlow, the decay starts low and rises, so that a short run is not held back by its first weights.
        """
        decay = min(self.decay, (1 + steps) / (10 + steps))
        for keys in self._keys_by_type.values():
            averages = [self.tensors[key] for key in keys]
            weights = [self.live[key] for key in keys]
            torch._foreach_lerp_(averages, weights, 1 - decay)

    @contextmanager
    def swapped_in(self) -> Iterator[None]:
        """Put the averages into the network for the length of a `with` block."""
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def _swap(self) -> None:
        """Exchange the network's values and the averages."""
        for key, weight in self.live.items():
            previous = weight.clone()
            weight.copy_(self.tensors[key])
            self.tensors[key].copy_(previous)
