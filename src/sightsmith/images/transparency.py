"""Removing a picture's transparency by laying it on a plain background."""

from PIL import Image

_PIXELS_PER_STRIP = 2**22


def flatten(picture: Image.Image, background: tuple[int, int, int]) -> Image.Image:
    """Return an RGB copy of the picture laid on a colour. It works in strips, which saves memory on a large one."""
    result = Image.new("RGB", picture.size)
    rows_per_strip = max(1, _PIXELS_PER_STRIP // picture.width)
    for top in range(0, picture.height, rows_per_strip):
        bottom = min(picture.height, top + rows_per_strip)
        strip = picture.crop((0, top, picture.width, bottom)).convert("RGBA")
        backdrop = Image.new("RGBA", strip.size, background)
        result.paste(Image.alpha_composite(backdrop, strip), (0, top))
    return result


def scale_colour_key(picture: Image.Image) -> None:
    """Bring a PNG's colour key, the one colour that stands for transparent, to 8 bits in place.

    Pillow converts the samples to 8 bits but leaves the key at the file's bit depth, where it would not match them.
    Call this before the picture is loaded, since loading drops the `tile` that tells the bit depth.
    """
    key = picture.info.get("transparency")
    tiles = getattr(picture, "tile", None)
    if key is None or not tiles:
        return

    raw_mode = tiles[0].args  # Pillow's name for the way that the file stores its samples
    if raw_mode == "RGB;16B":  # colour with 16 bits
        picture.info["transparency"] = tuple(sample >> 8 for sample in key)
    elif raw_mode in ("L;2", "L;4"):  # grey with 2 or 4 bits
        bits = int(raw_mode[-1])
        largest_sample = 2**bits - 1
        if key <= largest_sample:
            picture.info["transparency"] = key * 255 // largest_sample
