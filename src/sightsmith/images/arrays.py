"""Pictures that are given as NumPy arrays or PyTorch tensors."""

import io
from typing import Any

import numpy as np
from PIL import Image

from sightsmith.images.bit_depth import WHITE_16_BITS, Levels, Samples
from sightsmith.support.errors import UnreadablePicture

_CHANNEL_COUNTS = (1, 3, 4)  # grey, RGB and RGBA


def is_tensor(value: object) -> bool:
    """Tell whether a value is a PyTorch tensor, without importing torch."""
    return hasattr(value, "detach")


def tensor_to_array(tensor: Any) -> np.ndarray:
    """Convert a tensor to an array. The channels, which PyTorch puts first, are moved to the end."""
    if tensor.is_floating_point():
        tensor = tensor.float()  # NumPy has no bfloat16.
    array = tensor.numpy(force=True)
    has_channels_first = array.ndim == 3 and len(array) in _CHANNEL_COUNTS
    return array.transpose(1, 2, 0) if has_channels_first else array


def array_to_picture(array: np.ndarray, levels: Levels | None) -> Image.Image:
    """Convert an H×W or H×W×C array to an 8-bit picture. `levels` apply unless it holds bytes or booleans."""
    if not _has_picture_shape(array):
        raise UnreadablePicture(f"an array must be H×W, H×W×3 or H×W×4, not of shape {array.shape}")
    values = array[:, :, None] if array.ndim == 2 else array

    if array.dtype == np.uint8:
        is_grey = values.shape[2] == 1
        return Image.fromarray(values[:, :, 0] if is_grey else values)
    if array.dtype == bool:
        levels = None
    samples = Samples(values, _white_value(array.dtype))
    return Image.fromarray(samples.to_8_bits(levels))


def holds_raw_counts(array: np.ndarray) -> bool:
    """Tell whether an array is a picture of whole numbers with more than 8 bits, as an instrument gives them."""
    if not _has_picture_shape(array):
        return False
    if array.dtype == np.uint16:
        return True
    return bool(array.dtype.kind in "iu" and array.max() > 255)


def encode_tiff(array: np.ndarray) -> bytes:
    """Return the content of a TIFF file that holds an H×W or H×W×C array exactly."""
    import tifffile  # It is slow to import, and few data sets need it.

    is_colour = array.ndim == 3 and array.shape[2] > 1
    values = array if is_colour else array.reshape(array.shape[:2])
    stream = io.BytesIO()
    tifffile.imwrite(stream, values, photometric="rgb" if is_colour else "minisblack", software=False)
    return stream.getvalue()


def _has_picture_shape(array: np.ndarray) -> bool:
    """Tell whether an array is H×W or H×W×C, and not empty."""
    if array.size == 0:
        return False
    return array.ndim == 2 or (array.ndim == 3 and array.shape[2] in _CHANNEL_COUNTS)


def _white_value(dtype: np.dtype) -> int:
    """Return the value that stands for white in an array of this type."""
    if dtype.kind in "fb":  # floats and booleans
        return 1
    if dtype == np.uint16:
        return WHITE_16_BITS
    return 255
