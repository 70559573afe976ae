"""A moving average of a network's weights and BatchNorm statistics."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn


class Average:
    def __init__(self, network: nn.Module, decay: float) -> None:
        self.decay = decay
        self.live = {key: value for key, value in network.state_dict().items() if value.is_floating_point()}
        self.tensors = {key: value.clone() for key, value in self.live.items()}
        # One fused call cannot mix sharded weights with whole buffers.
        kinds = {type(value) for value in self.live.values()}
        self._groups = [[key for key, value in self.live.items() if type(value) is kind] for kind in kinds]

    def update(self, steps: int) -> None:
        """TensorFlow's rule: the window grows with the run, so a short one is not held back by its start."""
        decay = min(self.decay, (1 + steps) / (10 + steps))
        for keys in self._groups:
            torch._foreach_lerp_([self.tensors[key] for key in keys], [self.live[key] for key in keys], 1 - decay)

    @contextmanager
    def in_place(self) -> Iterator[None]:
        """While this lasts, the network holds the averages."""
        self._swap()
        try:
            yield
        finally:
            self._swap()

    def _swap(self) -> None:
        for key, live in self.live.items():
            held = live.clone()
            live.copy_(self.tensors[key])
            self.tensors[key].copy_(held)
