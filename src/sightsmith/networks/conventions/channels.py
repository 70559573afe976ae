"""Make a network that was built for RGB take another number of channels, by changing its first filters."""

from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor, nn

from sightsmith.support.errors import SightsmithError, first_line, require
from sightsmith.support.quantities import Size

RGB = 3


def adapt_filters(weight: Tensor, in_chans: int) -> Tensor:
    """Turn a convolution's filters for RGB into filters for `in_chans` channels, with the same sum over the channels.

    A picture whose channels are all equal then gets the response that it had. That matters most to whitening filters,
    whose large weights cancel between the colours.
    """
    if in_chans < RGB:
        return weight[:, :in_chans] + weight[:, in_chans:].sum(1, keepdim=True) / in_chans
    colours = [channel % RGB for channel in range(in_chans)]
    return torch.stack([weight[:, colour] / colours.count(colour) for colour in colours], dim=1)


def find_input_convolutions(network: nn.Module, size: Size) -> dict[str, nn.Conv2d]:
    """Return the convolutions that read the picture, by name: the first to run, and any with the same input."""
    convolutions = {name: layer for name, layer in network.named_modules() if isinstance(layer, nn.Conv2d)}
    inputs: dict[str, Tensor] = {}

    def record(name: str, _: nn.Module, arguments: tuple[Tensor, ...]) -> None:
        inputs.setdefault(name, arguments[0])

    with ExitStack() as hooks:
        for name, layer in convolutions.items():
            if layer.in_channels == RGB and layer.groups == 1:
                hooks.enter_context(layer.register_forward_pre_hook(partial(record, name)))
        _run_once(network, RGB, size)

    require(inputs, "This network does not begin with a convolution over the three colours; leave out in_chans.")
    picture = next(iter(inputs.values()))
    return {name: convolutions[name] for name, value in inputs.items() if value is picture}


@torch.no_grad()
def set_input_channels(network: nn.Module, in_chans: int, size: Size, is_trained: bool) -> None:
    """Give the first convolutions `in_chans` channels. Trained filters are adapted, and random ones drawn anew."""
    if in_chans == RGB:
        return
    for convolution in find_input_convolutions(network, size).values():
        weight = adapt_filters(convolution.weight, in_chans)
        if not is_trained:
            # The deviation falls with the number of inputs, as in the initialisation that the layer had.
            weight = torch.randn_like(weight) * convolution.weight.std() * (RGB / in_chans) ** 0.5
        convolution.weight = nn.Parameter(weight, convolution.weight.requires_grad)
        convolution.in_channels = in_chans

    # A layer that normalises three colours would otherwise fail only at the first batch.
    try:
        _run_once(network, in_chans, size)
    except (RuntimeError, AssertionError) as error:
        raise SightsmithError(
            f"This network needs three colours outside its first convolution ({first_line(error)}); leave out in_chans."
        ) from error


@torch.no_grad()
def _run_once(network: nn.Module, channels: int, size: Size) -> None:
    """Run a network on one blank picture, without changing its BatchNorm statistics."""
    was_training = network.training
    network.eval()
    network(next(network.parameters()).new_zeros(1, channels, *size))
    network.train(was_training)
