"""Where in a picture the evidence for a class lies."""

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from sightsmith.classifier.classifier import Classifier, Model
from sightsmith.data.parallel import batched
from sightsmith.networks.network import Head, Network

_WINDOWS = 7  # to a side, for covering
_LEAST_SIDE = 256
_COLOURS = np.array([(60, 20, 160), (170, 20, 170), (255, 40, 50), (255, 150, 0), (255, 255, 60)])


def heat_map(model: Model, pixels: np.ndarray, target: int, weight: np.ndarray | None = None) -> np.ndarray:
    """From 0 to 1, for each of the network's input pixels. `weight` stands in for the last layer's own."""
    own = model.linear[0]
    direction = model.task.evidence(own if weight is None else torch.from_numpy(weight).to(own), target)
    parts = None
    if isinstance(model, Classifier):
        pictures = model.card.preprocessing.normalise(np.stack([pixels]), model.device)
        with torch.inference_mode():
            parts = _by_position(model.network, pictures, direction)
    parts = parts or [_by_covering(model, pixels, direction)]
    heat = torch.stack([F.interpolate(_smoothed(part), pixels.shape[:2], mode="bilinear")[0, 0] for part in parts])
    above = (heat.sum(0) - heat.sum(0).median()).clamp(min=0)
    return (above / above.max().clamp(min=1e-12)).cpu().numpy()


def _smoothed(part: Tensor) -> Tensor:
    """Blur a fine map, whose single positions would otherwise outweigh whole regions of a coarse one."""
    reach = min(part.shape) // (2 * _WINDOWS)
    return F.avg_pool2d(part[None, None], 2 * reach + 1, 1, reach, count_include_pad=False)


def _by_position(network: Network, pictures: Tensor, direction: Tensor) -> list[Tensor] | None:
    """Class activation maps: the head is shown each position of each tapped map alone."""
    head, trunk = network.head, network.trunk
    maps = trunk.positions(pictures, head.taps)
    if maps is None:
        return None
    parts = []
    for tap, share in zip(head.taps, direction.split([trunk.widths[tap] for tap in head.taps]), strict=True):
        if maps[tap].shape[2:] == (1, 1):  # such as a class token
            continue
        cells = maps[tap][0].flatten(1).T[:, :, None, None]
        features = cells.flatten(1) if type(head) is Head else head.features({tap: cells})
        parts.append((features @ share).view(maps[tap].shape[2:]))
    return parts


def _by_covering(model: Model, pixels: np.ndarray, direction: Tensor) -> Tensor:
    """For any model: the evidence with only a window showing, less that with only the window covered.

    Covering alone would miss evidence that is repeated outside the window.
    """

    def both_ways(row: int, column: int) -> list[np.ndarray]:
        (top, bottom), (left, right) = (
            (max(0, int((place - 0.5) * side / _WINDOWS)), int((place + 1.5) * side / _WINDOWS) + 1)
            for place, side in zip((row, column), pixels.shape, strict=False)
        )
        inside = np.zeros((*pixels.shape[:2], 1), bool)
        inside[top:bottom, left:right] = True
        return [np.where(inside, pixels, cover), np.where(inside, cover, pixels)]

    cover = np.median(pixels, (0, 1)).astype(np.uint8)
    views = (view for row in range(_WINDOWS) for column in range(_WINDOWS) for view in both_ways(row, column))
    features = np.vstack([model.engine(np.stack(batch)) for batch in batched(views, 8)])
    shown, covered = (torch.from_numpy(features) @ direction.cpu()).view(_WINDOWS, _WINDOWS, 2).unbind(2)
    return shown - covered


def overlaid(picture: Image.Image, heat: np.ndarray) -> Image.Image:
    """The picture in grey, so that no colour of its own can pass for heat, and from violet to yellow where that is."""
    heat = np.asarray(Image.fromarray(heat).resize(picture.size, Image.Resampling.BILINEAR)).clip(0, 1)
    heat = (heat / max(np.percentile(heat, 99), 0.25)).clip(0, 1)  # a single peak is not to dim the rest
    colour = np.stack([np.interp(heat, np.linspace(0, 1, len(_COLOURS)), levels) for levels in _COLOURS.T], 2)
    grey, cover = 0.75 * np.asarray(picture.convert("L"))[:, :, None], 0.75 * np.minimum(1, 3 * heat)[:, :, None]
    return Image.fromarray((grey + cover * (colour - grey)).astype(np.uint8))


def drawn(picture: Image.Image, heat: np.ndarray) -> Image.Image:
    """Overlaid, and large enough to look at."""
    scale = max(1, _LEAST_SIDE // max(picture.size))
    return overlaid(picture.resize((picture.width * scale, picture.height * scale), Image.Resampling.NEAREST), heat)


def on_whole_picture(model: Model, picture: Image.Image, target: int) -> np.ndarray:
    """The heat in the picture's own pixels; what a crop leaves out gets none."""
    preprocessing = model.card.preprocessing
    heat = Image.fromarray(heat_map(model, preprocessing.pixels(picture), target))
    left, top, right, bottom = map(round, preprocessing.region(picture))
    whole = Image.new("F", picture.size)
    whole.paste(heat.resize((max(1, right - left), max(1, bottom - top)), Image.Resampling.BILINEAR), (left, top))
    return np.array(whole)
