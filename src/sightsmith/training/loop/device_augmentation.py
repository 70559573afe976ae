"""What `Augmentation.apply` does after the crop, for a whole batch on its device."""

import torch
from torch import Tensor

from sightsmith.images.augmentation import Augmentation


def finished(pixels: Tensor, draws: Tensor, augmentation: Augmentation) -> Tensor:
    """N×H×W×3 bytes in, and levels from 0 to 255 out. `draws` is that of `Views`."""
    count, height, width, _ = pixels.shape
    mirrored, brightness, contrast, saturation, down, across = draws.T[:, :, None]
    rows = (torch.arange(height, device=pixels.device) + down.long()).clamp(0, height - 1)
    columns = (torch.arange(width, device=pixels.device) + across.long()).clamp(0, width - 1)
    columns = torch.where(mirrored > 0, width - 1 - columns, columns)
    if augmentation.colour:
        pixels = (pixels * brightness[:, None, None]).clamp(0, 255).floor()
        pixels = _blended(_grey(pixels).mean((1, 2), keepdim=True).round(), pixels, contrast)
        pixels = _blended(_grey(pixels), pixels, saturation)
    return pixels[torch.arange(count, device=pixels.device)[:, None, None], rows[:, :, None], columns[:, None]]


def _grey(pixels: Tensor) -> Tensor:
    red, green, blue = pixels.split(1, 3)
    return (0.299 * red + 0.587 * green + 0.114 * blue).round()


def _blended(base: Tensor, pixels: Tensor, factor: Tensor) -> Tensor:
    return (base + factor[:, None, None] * (pixels - base)).clamp(0, 255).floor()
