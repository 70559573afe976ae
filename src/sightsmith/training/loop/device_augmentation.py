"""Colour changes, mirroring and shifts for a whole batch, on the device that it is on.

This is what `Augmentation.apply` does to one picture after the crop, apart from RandAugment. The colour changes clamp
and round at each stage, to follow Pillow's arithmetic on bytes.
"""

import torch
from torch import Tensor

from sightsmith.images.augmentation import Augmentation


def augment_batch(pixels: Tensor, draws: Tensor, augmentation: Augmentation) -> Tensor:
    """Augment N×H×W×3 cropped pictures, given as bytes, and return their values from 0 to 255.

    `draws` has a row of random draws for each picture: whether to mirror it, its factors of brightness, contrast and
    saturation, and its shifts in rows and in columns.
    """
    mirrored, brightness, contrast, saturation, row_shift, column_shift = draws.T[:, :, None]  # each N×1
    if augmentation.colour:
        pixels = _change_colours(pixels, brightness, contrast, saturation)
    return _mirror_and_shift(pixels, mirrored, row_shift, column_shift)


def _change_colours(pixels: Tensor, brightness: Tensor, contrast: Tensor, saturation: Tensor) -> Tensor:
    """Scale each picture's brightness, contrast and saturation, in that order."""
    pixels = (pixels * brightness[:, None, None]).clamp(0, 255).floor()
    mean_grey = _to_grey(pixels).mean((1, 2), keepdim=True).round()
    pixels = _blend(mean_grey, pixels, contrast)
    return _blend(_to_grey(pixels), pixels, saturation)


def _mirror_and_shift(pixels: Tensor, mirrored: Tensor, row_shift: Tensor, column_shift: Tensor) -> Tensor:
    """Mirror and shift each picture. The edge repeats into the gap that a shift leaves."""
    count, height, width, channels = pixels.shape
    pictures = torch.arange(count, device=pixels.device)
    rows = (torch.arange(height, device=pixels.device) + row_shift.long()).clamp(0, height - 1)  # N×H
    columns = (torch.arange(width, device=pixels.device) + column_shift.long()).clamp(0, width - 1)  # N×W
    columns = torch.where(mirrored > 0, width - 1 - columns, columns)

    # Taking whole rows, and then the values within each, is several times faster on a CPU than one look-up of both.
    shifted_rows = pixels.reshape(count * height, -1).index_select(0, (height * pictures[:, None] + rows).flatten())
    positions = channels * columns[:, :, None] + torch.arange(channels, device=pixels.device)  # N×W×3, within a row
    positions = positions.view(count, 1, -1).expand(-1, height, -1)
    return shifted_rows.view(count, height, -1).gather(2, positions).view(pixels.shape)


def _to_grey(pixels: Tensor) -> Tensor:
    """Return N×H×W×1 grey values, with the channels weighted as Pillow weights them."""
    red, green, blue = pixels.split(1, 3)
    return (0.299 * red + 0.587 * green + 0.114 * blue).round()


def _blend(base: Tensor, pixels: Tensor, factor: Tensor) -> Tensor:
    """Scale each picture's difference from `base` by its factor: 0 gives `base`, and 1 changes nothing."""
    return (base + factor[:, None, None] * (pixels - base)).clamp(0, 255).floor()
