"""How a picture becomes a network's input. One description serves training and prediction alike.

There are three steps. `read` decodes the picture and shrinks it, `pixels` cuts out the part that the network sees and
resizes that to the input size, and `normalise` turns a batch of those into a tensor. The middle step follows the usual
"resize, then crop the centre", but it works out the crop first and resizes only that.

With a `region`, `read` gives only that part. With a `tile`, `read_tiles` takes the place of the first two steps, and
treats each tile as a picture of its own.

A `Size` is a height and a width, while Pillow puts the width first.
"""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np
from PIL import Image

from sightsmith.images.bit_depth import Levels
from sightsmith.images.decoding import BACKGROUND, MAX_PIXELS, Deferred, PictureSource, decode, decoded_whole
from sightsmith.images.orientation import UPRIGHT, reduce_before_turning
from sightsmith.images.region import parse_region, region_box
from sightsmith.images.tiles import MIN_TILE, Tiles, tile_boxes
from sightsmith.support.errors import require
from sightsmith.support.quantities import Size, parse_size

if TYPE_CHECKING:
    import torch

TINY_SIDE = 96  # Pictures up to this size have little in common with ImageNet's.
_MAX_INTERMEDIATE_PIXELS = 2**24  # how large a picture may grow between the two passes of a resize

Box = tuple[float, float, float, float]  # left, top, right, bottom
Fit = Literal["crop", "squash", "pad"]


@dataclass(frozen=True, eq=False)
class AlreadyRead(Deferred):
    """A picture as `Preprocessing.read` has returned it. The same preprocessing can take it in place of its file."""

    picture: Image.Image

    def load(self) -> Image.Image:
        return self.picture


@dataclass(frozen=True, kw_only=True)
class Preprocessing:
    """The settings that turn a picture into a network's input. They are stored with the model."""

    size: Size  # the height and width of the input
    # How a picture gets the input's proportions: its long side is cut, or its short side is stretched or padded.
    fit: Fit = "crop"
    crop_fraction: float = 1.0  # the central share of each side that is kept after that
    interpolation: Literal["bilinear", "bicubic"] = "bicubic"
    mean: tuple[float, float, float] = (0.5, 0.5, 0.5)
    std: tuple[float, float, float] = (0.25, 0.25, 0.25)
    # The colour that surrounds the picture when `fit` is "pad" or `crop_fraction` is above 1. If it is set, the picture
    # is placed exactly as timm places it.
    fill: tuple[int, int, int] | None = None
    # The values that become black and white in a picture of high bit depth. None means its format's whole range.
    levels: Levels | None = None
    region: str | None = None  # Only this part of the upright picture is seen. `region.py` has its form.
    tile: int | None = None  # The network sees the picture in tiles of this many pixels a side.

    def __post_init__(self) -> None:
        parse_size(self.size)
        require(0.1 <= self.crop_fraction <= 2, "'crop_fraction' must be from 0.1 to 2.")
        require(min(self.std) > 0, "each of 'std' must be above 0.")
        if self.fill:
            require(all(0 <= value <= 255 for value in self.fill), "each of 'fill' must be from 0 to 255.")
        if self.levels:
            require(-math.inf < self.levels[0] < self.levels[1] < math.inf, "'levels' must rise.")
        if self.region is not None:
            parse_region(self.region)
        if self.tile is not None:
            require(self.tile >= MIN_TILE, f"'tile' must be at least {MIN_TILE}.")
            is_whole = self.fit == "squash" and self.crop_fraction == 1
            require(is_whole, "each tile is seen whole, so 'fit' must be 'squash' and 'crop_fraction' 1.")

    @property
    def is_framed(self) -> bool:
        """Whether pictures are seen by a region or in tiles, as large ones are."""
        return self.region is not None or self.tile is not None

    @property
    def least_side(self) -> int:
        """The side below which `read` does not shrink a picture.

        Twice the input's resolution is enough for any crop, and far cheaper to work with than a whole photo.
        """
        return 2 * max(self.size)

    @property
    def outer_size(self) -> Size:
        """The size before the central crop. Without a `fill`, a `crop_fraction` above 1 counts as 1."""
        fraction = self.crop_fraction if self.fill else min(self.crop_fraction, 1)
        height, width = (max(1, math.floor(side / fraction)) for side in self.size)
        return height, width

    def read(self, source: PictureSource, max_pixels: int = MAX_PIXELS) -> Image.Image:
        """Decode a picture, shrink it and pad it if `fit` says so. It is then ready for its views to be cut."""
        if isinstance(source, AlreadyRead):
            return source.picture
        picture = decode(source, max_pixels, self.least_side, self.levels, self.region)
        if self.fit != "pad":
            return picture
        return self._pad_as_timm(picture) if self.fill else self._pad_with_background(picture)

    def read_tiles(self, source: PictureSource, max_pixels: int = MAX_PIXELS) -> Tiles:
        """Decode a picture once, and return its tiles at the input size."""
        with decoded_whole(source, max_pixels, self.levels) as picture:
            return self.cut_tiles(picture)

    def cut_tiles(self, picture: Image.Image) -> Tiles:
        """Return the tiles of a whole upright RGB picture, at the input size."""
        assert self.tile
        boxes = tile_boxes(region_box(self.region, picture.width, picture.height), self.tile)
        pixels = np.empty((len(boxes), *self.size, 3), np.uint8)
        for number, box in enumerate(boxes):
            tile = reduce_before_turning(picture.crop(box), self.least_side, UPRIGHT)
            pixels[number] = self.pixels(tile)
        return Tiles(boxes, pixels)

    def pixels(self, picture: Image.Image) -> np.ndarray:
        """Return the central view of a picture that came from `read`, as H×W×3 bytes at the input size."""
        return np.asarray(self.resize_box(picture, self.view_box(picture)))

    def view_box(self, picture: Image.Image) -> Box:
        """Return the part of a picture that the network sees. It may reach outside the picture.

        Its edges lie where they would if the picture were first resized and then cropped at whole pixels.
        """
        if self.fit == "pad" and self.fill:  # `read` has already brought the picture to the input size.
            return 0, 0, picture.width, picture.height

        outer_height, outer_width = self.outer_size
        if self.fit == "crop":  # The picture keeps its proportions, and covers the outer size.
            resized_height = max(outer_height, outer_width * picture.height // picture.width)
            resized_width = max(outer_width, outer_height * picture.width // picture.height)
        else:
            resized_height, resized_width = outer_height, outer_width

        input_height, input_width = self.size
        left = _centred_start(resized_width, input_width)
        top = _centred_start(resized_height, input_height)
        return (
            left * picture.width / resized_width,
            top * picture.height / resized_height,
            (left + input_width) * picture.width / resized_width,
            (top + input_height) * picture.height / resized_height,
        )

    def resize_box(self, picture: Image.Image, box: Box) -> Image.Image:
        """Resize a box of the picture to the input size. With a `fill`, any part outside the picture is filled.

        A picture that needs no change is returned as it is, not copied.
        """
        input_height, input_width = self.size
        if picture.size == (input_width, input_height) and box == (0, 0, input_width, input_height):
            return picture
        left, top, right, bottom = box
        inner_box = (max(left, 0), max(top, 0), min(right, picture.width), min(bottom, picture.height))
        if not self.fill or inner_box == box:
            return self._resize(picture, input_width, input_height, inner_box)

        inner_left, inner_top, inner_right, inner_bottom = inner_box
        scale_x = input_width / (right - left)
        scale_y = input_height / (bottom - top)
        width = round((inner_right - inner_left) * scale_x)
        height = round((inner_bottom - inner_top) * scale_y)
        x = round((inner_left - left) * scale_x)
        y = round((inner_top - top) * scale_y)
        return self._paste_on_fill(self._resize(picture, width, height, inner_box), x, y)

    def normalise(self, pixels: "np.ndarray | torch.Tensor", device: "torch.device") -> "torch.Tensor":
        """Convert N×H×W×3 bytes to normalised N×3×H×W floats, which are channels-last in memory except on MPS."""
        import torch  # `data` and the light runtime use this module without torch.

        mean, std = self.mean_and_std(device)
        batch = torch.as_tensor(pixels).to(device, non_blocking=mean.is_cuda).float()
        # With the values repeated along a row, a CPU works on whole rows and not on three numbers at a time.
        width = batch.shape[2]
        batch = batch.sub_(mean.repeat(width, 1)).div_(std.repeat(width, 1)).permute(0, 3, 1, 2)
        return batch.contiguous() if batch.is_mps else batch

    def mean_and_std(self, device: "torch.device") -> "torch.Tensor":
        """Return each channel's mean and standard deviation as a 2×3 tensor, on the scale from 0 to 255."""
        import torch  # `data` and the light runtime use this module without torch.

        values = torch.tensor([self.mean, self.std]) * 255
        return values.to(device, non_blocking=torch.device(device).type == "cuda")

    def _pad_with_background(self, picture: Image.Image) -> Image.Image:
        """Resize a picture to fit within the outer size, and centre it on a background of that size."""
        outer_height, outer_width = self.outer_size
        width = max(1, min(outer_width, outer_height * picture.width // picture.height))
        height = max(1, min(outer_height, outer_width * picture.height // picture.width))
        canvas = Image.new("RGB", (outer_width, outer_height), BACKGROUND)
        corner = ((outer_width - width) // 2, (outer_height - height) // 2)
        canvas.paste(self._resize(picture, width, height), corner)
        return canvas

    def _pad_as_timm(self, picture: Image.Image) -> Image.Image:
        """Resize a picture to fit within the outer size, and then crop or pad it to the input size."""
        outer_height, outer_width = self.outer_size
        shrink_factor = max(picture.height / outer_height, picture.width / outer_width)
        width = max(1, round(picture.width / shrink_factor))
        height = max(1, round(picture.height / shrink_factor))

        input_height, input_width = self.size
        x = -_centred_start(width, input_width)
        y = -_centred_start(height, input_height)
        return self._paste_on_fill(self._resize(picture, width, height), x, y)

    def _paste_on_fill(self, picture: Image.Image, x: int, y: int) -> Image.Image:
        """Return a canvas of the input size in the `fill` colour, with the picture's top left corner at (x, y)."""
        input_height, input_width = self.size
        canvas = Image.new("RGB", (input_width, input_height), self.fill)
        canvas.paste(picture, (x, y))
        return canvas

    def _resize(self, picture: Image.Image, width: int, height: int, box: Box | None = None) -> Image.Image:
        """Resize the picture, or a box of it, first horizontally and then vertically.

        Each pass rounds to bytes, so their order shows in the pixels. Pillow's own order depends on its release and on
        the picture's proportions, and an exported file could not follow it.
        """
        method = Image.Resampling[self.interpolation.upper()]
        if width > picture.width and width * picture.height > _MAX_INTERMEDIATE_PIXELS:
            # Widening every row of a very tall strip could fill the memory, so Pillow chooses the order here.
            return picture.resize((width, height), method, box)

        left, top, right, bottom = box or (0, 0, picture.width, picture.height)
        intermediate = picture.resize((width, picture.height), method, (left, 0, right, picture.height))
        return intermediate.resize((width, height), method, (0, top, width, bottom))


def _centred_start(side: int, crop_side: int) -> int:
    """Return where a central crop begins along a side. It is negative if the crop is longer than the side."""
    if side >= crop_side:
        return round((side - crop_side) / 2)
    return -((crop_side - side) // 2)
