"""Decoding a data set's pictures, with a cache in memory and one rule for files that cannot be read."""

import heapq
import threading
import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Annotated

from PIL import Image

from sightsmith.datasets.examples import Example
from sightsmith.images.bit_depth import Levels
from sightsmith.images.decoding import (
    MAX_PIXELS,
    PIXELS_VERSION,
    Deferred,
    PictureSource,
    find_levels,
    preview,
    preview_differs,
)
from sightsmith.images.preprocessing import AlreadyRead, Preprocessing
from sightsmith.images.tiles import Tiles
from sightsmith.images.video import PartlyReadable
from sightsmith.support.console import warn
from sightsmith.support.errors import DoesNotFit, SightsmithError, UnreadablePicture, require
from sightsmith.support.options import MAY_CHANGE_ON_RESUME, OfferOnly, Option, Options, at_least, between
from sightsmith.support.parallel import default_workers

DEFAULT_CACHE_MB = 2048  # the memory that training gives to decoded pictures by default
LEVELS_SAMPLE_SIZE = 200  # how many pictures a data set's black and white levels are found from
_MAX_SKIP_WARNINGS = 5  # how many unreadable files are each named in a warning
_BYTES_PER_PIXEL = 4  # Pillow pads an RGB pixel to four bytes.
_OVERHEAD_BYTES = 1024  # the bookkeeping for each cached picture
_TILED_PREVIEW_SIDE = 96

MaxPixels = Annotated[int, Option("Refuse pictures with more pixels than this.", check=at_least(1))]


@dataclass(frozen=True, kw_only=True)
class DecodeOptions(Options):
    """The options for decoding pictures, and for dealing with those that cannot be read."""

    title = "Decoding"
    strict: Annotated[bool, Option("Stop at an unreadable file or an unknown class."), MAY_CHANGE_ON_RESUME] = False
    max_pixels: MaxPixels = MAX_PIXELS
    workers: Annotated[
        int | None, Option("Threads or processes that decode pictures.", check=between(0, 256)), MAY_CHANGE_ON_RESUME
    ] = None
    cache_mb: int = 0  # the memory in which a `Reader` may hold decoded pictures

    @property
    def threads(self) -> int:
        """The number of workers, which is this machine's default unless the user has chosen one."""
        return default_workers() if self.workers is None else self.workers

    def skip(self, example: Example, error: UnreadablePicture, skipped: list[dict[str, str]]) -> None:
        """Add an unreadable picture to `skipped`, or raise under `--strict`. Only the first few get a warning.

        A picture that does not fit the region or the tile is sound, so it is never skipped.
        """
        if isinstance(error, DoesNotFit):
            raise refusal_of_misfit(example, error)
        require(not self.strict, f"Cannot read {example} ({error}); mend or remove it, or drop --strict.")
        if len(skipped) < _MAX_SKIP_WARNINGS:
            what = f"a part of {example}" if isinstance(error, PartlyReadable) else example
            warn(f"Skipping {what}: {error}.")
        elif len(skipped) == _MAX_SKIP_WARNINGS:
            warn("More files cannot be read; `sightsmith data --json` lists them all.")
        skipped.append({"path": str(example), "error": str(error)})


# The same options without `--strict`, for commands that never stop at a bad file.
LenientDecodeOptions = Annotated[DecodeOptions, OfferOnly("max_pixels workers")]


class Reader:
    """Reads examples' pictures for a network, and holds them in memory until its cache is full."""

    # Anything that is made from this reader's pictures and cached on disk has this tag in its key.
    cache_tag = f"pixels {PIXELS_VERSION}"

    def __init__(self, preprocessing: Preprocessing, decoding: DecodeOptions) -> None:
        self.preprocessing = preprocessing
        self.decoding = decoding
        self.workers = decoding.threads
        self.skipped: list[dict[str, str]] = []  # the path and the error of each picture that was skipped
        self._cache: dict[str | Deferred, Image.Image] = {}
        self._free_cache_bytes = decoding.cache_mb * 2**20
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle the reader for a worker process, which gets no cache and no workers of its own."""
        return type(self), (self.preprocessing, replace(self.decoding, cache_mb=0, workers=0))

    def without_cache(self) -> "Reader":
        """Return a reader of the same pictures that holds none in memory, and shares this one's `skipped`."""
        reader = type(self)(self.preprocessing, replace(self.decoding, cache_mb=0))
        reader.skipped = self.skipped
        return reader

    def try_read(self, example: Example, content: bytes | None = None) -> Image.Image | UnreadablePicture:
        """Return an example's picture, or the error that says why it cannot be read.

        A caller that has already read the file can pass its `content`, so that it is not read again.
        """
        picture = self._cached_picture(example)
        if picture is not None:
            return picture
        try:
            picture = self._decode(example.source if content is None else content)
        except UnreadablePicture as error:
            return error
        self.cache_if_room(example, picture)
        return picture

    def read(self, example: Example) -> Image.Image:
        """Return the picture of an example that was readable when the data was checked. Raise if it no longer is."""
        picture = self.try_read(example)
        if isinstance(picture, UnreadablePicture):
            raise _refusal_after_check(example, picture)
        return picture

    def read_tiles(self, example: Example) -> Tiles:
        """Return the tiles of an example that was readable when the data was checked. They are never cached."""
        try:
            return self.preprocessing.read_tiles(example.source, self.decoding.max_pixels)
        except UnreadablePicture as error:
            raise _refusal_after_check(example, error) from None

    def decode_preview(self, source: PictureSource, least_side: int) -> Image.Image:
        """Decode a preview in which no side has shrunk below `least_side`. It is for comparing, not for a network."""
        return preview(
            source, self.decoding.max_pixels, least_side, self.preprocessing.levels, self.preprocessing.region
        )

    def read_preview(self, example: Example, least_side: int) -> Image.Image:
        """Return an example's preview, taking the cached picture instead where that has the very same pixels.

        The result is the same whatever this reader's input size, and whatever its cache holds.
        """
        preprocessing = self.preprocessing
        is_whole = preprocessing.fit != "pad" and preprocessing.region is None
        is_cached = is_whole and preprocessing.least_side == least_side and example.source in self._cache
        if is_cached and not preview_differs(example.source, self.decoding.max_pixels, least_side):
            return self.read(example)
        return self.decode_preview(example.source, least_side)

    def quickest_source(self, example: Example) -> PictureSource:
        """Return an example's cached picture, or else its source, for a model with this reader's preprocessing."""
        picture = self._cached_picture(example)
        return example.source if picture is None else AlreadyRead(picture)

    def has_cached(self, examples: Iterable[Example]) -> bool:
        """Tell whether the cache holds all of these pictures."""
        return all(self._cached_picture(example) is not None for example in examples)

    @property
    def has_room(self) -> bool:
        """Whether the cache may take another picture."""
        return self._free_cache_bytes > _OVERHEAD_BYTES and not self.preprocessing.tile

    def cache_if_room(self, example: Example, picture: Image.Image) -> None:
        """Hold an example's decoded picture in memory if it fits. No picture is ever dropped to make room."""
        if isinstance(example.source, bytes) or not self.has_room:
            return
        needed_bytes = _BYTES_PER_PIXEL * picture.width * picture.height + _OVERHEAD_BYTES
        with self._lock:
            if needed_bytes <= self._free_cache_bytes and example.source not in self._cache:
                self._cache[example.source] = picture
                self._free_cache_bytes -= needed_bytes

    def skip(self, example: Example, error: UnreadablePicture) -> None:
        """Record an unreadable picture in `skipped`, or raise under `--strict`."""
        self.decoding.skip(example, error, self.skipped)

    def _decode(self, source: PictureSource) -> Image.Image:
        if self.preprocessing.tile:  # The network sees what `read_tiles` gives, so a preview serves all else.
            return self.decode_preview(source, _TILED_PREVIEW_SIDE)
        return self.preprocessing.read(source, self.decoding.max_pixels)

    def _cached_picture(self, example: Example) -> Image.Image | None:
        return None if isinstance(example.source, bytes) else self._cache.get(example.source)


class PreviewReader(Reader):
    """A faster reader that gives previews, for checking pictures that no network will see."""

    cache_tag = "preview"

    def _decode(self, source: PictureSource) -> Image.Image:
        return self.decode_preview(source, self.preprocessing.least_side)


def refusal_of_misfit(picture: object, error: DoesNotFit) -> SightsmithError:
    """Return the error that ends a command at a picture which does not fit the region or the tile."""
    return SightsmithError(
        f"Cannot use {picture}: {error}; leave out such pictures, or choose a --region and a --tile that suit them all."
    )


def _refusal_after_check(example: Example, error: UnreadablePicture) -> SightsmithError:
    """Return the error for a picture that has passed the check of the data, and yet cannot be given to the network."""
    if isinstance(error, DoesNotFit):
        return refusal_of_misfit(example, error)
    return SightsmithError(
        f"The data has changed since it was checked: {example} cannot be read ({error}); "
        "restore it and add --resume, or start a new run."
    )


def find_dataset_levels(examples: Sequence[Example], max_pixels: int) -> Levels | None:
    """Return the values to read as black and white in a data set of high bit depth, or None if it needs no scaling.

    They are found from a sample that is chosen by a hash of each name, so the examples' order plays no part.
    """
    sample = heapq.nsmallest(LEVELS_SAMPLE_SIZE, examples, key=lambda example: zlib.crc32(ascii(example.name).encode()))
    return find_levels((example.source for example in sample), max_pixels)


def commonest_skip_reason(skipped: list[dict[str, str]]) -> str:
    """Return the commonest error among skipped files, in brackets to end a message, or "" if there are none."""
    if not skipped:
        return ""
    [(error, count)] = Counter(entry["error"] for entry in skipped).most_common(1)
    return f" ({count:,} of the {len(skipped):,} skipped files: {error})"
