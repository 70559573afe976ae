"""How a picture becomes the network's input. One description serves training and prediction alike."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np
from PIL import Image

from sightsmith.images.bit_depth import Levels
from sightsmith.images.decoding import BACKGROUND, MAX_PIXELS, PictureSource, decode
from sightsmith.support.errors import require
from sightsmith.support.schema import Size, parse_size

if TYPE_CHECKING:
    import torch

TINY_SIDE = 96  # pictures up to this size have little in common with ImageNet's
_MOST_WIDENED = 2**24  # pixels that a picture may grow to between the two passes of a resize

Box = tuple[float, float, float, float]  # left, top, right, bottom
Fit = Literal["crop", "squash", "pad"]


@dataclass(frozen=True, kw_only=True)
class Preprocessing:
    size: Size
    fit: Fit = "crop"  # to the input's proportions: cut the long side, stretch the short one, or fill it out
    crop_fraction: float = 1.0  # the central share of each side that is then kept
    interpolation: Literal["bilinear", "bicubic"] = "bicubic"
    mean: tuple[float, float, float] = (0.5, 0.5, 0.5)
    std: tuple[float, float, float] = (0.25, 0.25, 0.25)
    # With a colour, the picture is placed as timm places it, and this surrounds it: for "pad", or a fraction above 1.
    fill: tuple[int, int, int] | None = None
    levels: Levels | None = None  # of pictures with more than 8 bits; None takes their format's whole range

    def __post_init__(self) -> None:
        parse_size(self.size)
        require(0.1 <= self.crop_fraction <= 2, "'crop_fraction' must be from 0.1 to 2.")
        require(min(self.std) > 0, "each of 'std' must be above 0.")
        require(all(0 <= level <= 255 for level in self.fill or ()), "each of 'fill' must be from 0 to 255.")
        require(not self.levels or -math.inf < self.levels[0] < self.levels[1] < math.inf, "'levels' must rise.")

    @property
    def least_side(self) -> int:
        """A large picture is reduced to twice the input's resolution: enough for any crop, and far cheaper than all."""
        return 2 * max(self.size)

    def read(self, source: PictureSource, max_pixels: int = MAX_PIXELS) -> Image.Image:
        """Decode a picture and reduce it, ready for its views to be cut."""
        picture = decode(source, max_pixels, self.least_side, self.levels)
        return self._padded(picture) if self.fit == "pad" else picture

    def _padded(self, picture: Image.Image) -> Image.Image:
        height, width = self.outer_size
        if self.fill:
            shrink = max(picture.height / height, picture.width / width)
            across, down = (max(1, round(side / shrink)) for side in picture.size)
            return self._framed(picture, (across, down), (-_start(across, self.size[1]), -_start(down, self.size[0])))
        inner = (
            max(1, min(width, height * picture.width // picture.height)),
            max(1, min(height, width * picture.height // picture.width)),
        )
        canvas = Image.new("RGB", (width, height), BACKGROUND)
        resized = self._resize(picture, inner)
        canvas.paste(resized, ((width - inner[0]) // 2, (height - inner[1]) // 2))
        return canvas

    def _framed(self, picture: Image.Image, sides: Size, corner: Size, box: Box | None = None) -> Image.Image:
        canvas = Image.new("RGB", self.size[::-1], self.fill)
        canvas.paste(self._resize(picture, sides, box), corner)
        return canvas

    def _resize(self, picture: Image.Image, sides: Size, box: Box | None = None) -> Image.Image:
        """Resize a box of the picture to a width and a height, first across and then down.

        Each pass rounds to bytes, so their order shows in the pixels. Pillow's own order depends on its release and on
        the picture's proportions, and an exported file could not follow it.
        """
        method = Image.Resampling[self.interpolation.upper()]
        if sides[0] > picture.width and sides[0] * picture.height > _MOST_WIDENED:
            return picture.resize(sides, method, box)  # widening every row of a long strip could fill the memory
        left, top, right, bottom = box or (0, 0, *picture.size)
        across = picture.resize((sides[0], picture.height), method, (left, 0, right, picture.height))
        return across.resize(sides, method, (0, top, across.width, bottom))

    @property
    def outer_size(self) -> Size:
        """Before the central crop. Without a `fill`, a fraction above 1 counts as 1."""
        fraction = self.crop_fraction if self.fill else min(self.crop_fraction, 1)
        height, width = (max(1, math.floor(side / fraction)) for side in self.size)
        return height, width

    def region(self, picture: Image.Image) -> Box:
        """The part of a picture that the network sees, on whole pixels of resize-then-crop. It may reach outside."""
        if self.fit == "pad" and self.fill:  # `read` has placed it
            return 0, 0, *picture.size
        height, width = self.size
        outer_height, outer_width = self.outer_size
        if self.fit == "crop":
            outer_height, outer_width = (
                max(outer_height, outer_width * picture.height // picture.width),
                max(outer_width, outer_height * picture.width // picture.height),
            )
        left, top = _start(outer_width, width), _start(outer_height, height)
        return (
            left * picture.width / outer_width,
            top * picture.height / outer_height,
            (left + width) * picture.width / outer_width,
            (top + height) * picture.height / outer_height,
        )

    def resized(self, picture: Image.Image, box: Box) -> Image.Image:
        inside = max(box[0], 0), max(box[1], 0), min(box[2], picture.width), min(box[3], picture.height)
        if self.fill and inside != box:
            across, down = self.size[1] / (box[2] - box[0]), self.size[0] / (box[3] - box[1])
            sides = round((inside[2] - inside[0]) * across), round((inside[3] - inside[1]) * down)
            corner = round((inside[0] - box[0]) * across), round((inside[1] - box[1]) * down)
            return self._framed(picture, sides, corner, inside)
        return self._resize(picture, self.size[::-1], inside)

    def pixels(self, picture: Image.Image) -> np.ndarray:
        return np.asarray(self.resized(picture, self.region(picture)))

    def normalise(self, pixels: "np.ndarray | torch.Tensor", device: "torch.device") -> "torch.Tensor":
        """N×H×W×3 bytes to N×3×H×W floats, in channels-last memory except on MPS."""
        import torch

        mean, std = self.statistics(device)
        batch = torch.as_tensor(pixels).to(device, non_blocking=mean.is_cuda).float()
        batch = batch.sub_(mean).div_(std).permute(0, 3, 1, 2)
        return batch.contiguous() if batch.is_mps else batch

    def statistics(self, device: "torch.device") -> "torch.Tensor":
        """The mean and the deviation of each channel, from 0 to 255."""
        import torch

        return (torch.tensor([self.mean, self.std]) * 255).to(device, non_blocking=torch.device(device).type == "cuda")


def _start(side: int, kept: int) -> int:
    """Where the central `kept` pixels of a side begin: below 0 if the side is shorter."""
    return round((side - kept) / 2) if side >= kept else -((kept - side) // 2)
