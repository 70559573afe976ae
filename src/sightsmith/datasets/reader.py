"""Decoding a data set's pictures, with a cache and one rule for files that cannot be read."""

import heapq
import threading
import zlib
from collections import Counter
from collections.abc import Sequence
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
from sightsmith.images.preprocessing import Preprocessing
from sightsmith.support.console import warn
from sightsmith.support.errors import SightsmithError, UnreadablePicture, require
from sightsmith.support.options import FREE, Only, Option, Options, at_least, between
from sightsmith.support.parallel import default_workers

CACHE_MB = 2048
NAMED_SKIPS = 5
LEVEL_PICTURES = 200  # that the range of deep pictures is found from
_IMAGE_OVERHEAD = 1024  # bytes of bookkeeping for each cached picture
MaxPixels = Annotated[int, Option("Refuse pictures with more pixels than this.", check=at_least(1))]


@dataclass(frozen=True, kw_only=True)
class DecodeOptions(Options):
    title = "Decoding"
    strict: Annotated[bool, Option("Stop at an unreadable file or an unknown class."), FREE] = False
    max_pixels: MaxPixels = MAX_PIXELS
    workers: Annotated[
        int | None, Option("Threads or processes that decode pictures.", check=between(0, 256)), FREE
    ] = None
    cache_mb: int = 0

    @property
    def threads(self) -> int:
        return default_workers() if self.workers is None else self.workers

    def skip(self, example: Example, error: UnreadablePicture, skipped: list[dict[str, str]]) -> None:
        """Add a picture that cannot be read to `skipped`. Only the first few get a warning."""
        require(not self.strict, f"Cannot read {example} ({error}); mend or remove it, or drop --strict.")
        if len(skipped) < NAMED_SKIPS:
            warn(f"Skipping {example}: {error}.")
        elif len(skipped) == NAMED_SKIPS:
            warn("More files cannot be read; `sightsmith data --json` lists them all.")
        skipped.append({"path": str(example), "error": str(error)})


Decoding = Annotated[DecodeOptions, Only("max_pixels workers")]  # for commands that never stop at a bad file


class Reader:
    """Reads pictures as a network sees them, and holds them in memory while there is room."""

    pixels_name = f"pixels {PIXELS_VERSION}"  # for the cache's key of anything that is made from its pictures

    def __init__(self, preprocessing: Preprocessing, decoding: DecodeOptions) -> None:
        self.preprocessing = preprocessing
        self.decoding = decoding
        self.workers = decoding.threads
        self.skipped: list[dict[str, str]] = []
        self._cache: dict[str | Deferred, Image.Image] = {}
        self._room = decoding.cache_mb * 2**20
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[object, ...]:
        """A worker process gets a reader without the cache."""
        return type(self), (self.preprocessing, replace(self.decoding, cache_mb=0, workers=0))

    def attempt(self, example: Example, content: bytes | None = None) -> Image.Image | UnreadablePicture:
        """`content` is the file's, where the caller has read it already."""
        source = example.source
        if not isinstance(source, bytes) and source in self._cache:
            return self._cache[source]
        try:
            picture = self._picture(source if content is None else content)
        except UnreadablePicture as error:
            return error
        needed = 4 * picture.width * picture.height + _IMAGE_OVERHEAD
        with self._lock:
            if not isinstance(source, bytes) and needed <= self._room:
                self._cache[source] = picture
                self._room -= needed
        return picture

    def read(self, example: Example) -> Image.Image:
        """For an example that has passed the check."""
        picture = self.attempt(example)
        if isinstance(picture, UnreadablePicture):
            raise SightsmithError(
                f"The data has changed since it was checked: {example} cannot be read ({picture}); "
                "restore it and add --resume, or start a new run."
            )
        return picture

    def at_least(self, example: Example, side: int) -> Image.Image:
        """Give a preview in which no side has shrunk below `side`. It does not depend on this reader's own size."""
        same_size = self.preprocessing.least_side == side and self.preprocessing.fit != "pad"
        held = same_size and example.source in self._cache
        if held and not preview_differs(example.source, self.decoding.max_pixels, side):
            return self.read(example)
        return self.decoded(example.source, side)

    def decoded(self, source: PictureSource, side: int) -> Image.Image:
        """Decode a preview, which is for comparing pictures and not for a network."""
        return preview(source, self.decoding.max_pixels, side, self.preprocessing.levels)

    def skip(self, example: Example, error: UnreadablePicture) -> None:
        self.decoding.skip(example, error, self.skipped)

    def _picture(self, source: PictureSource) -> Image.Image:
        return self.preprocessing.read(source, self.decoding.max_pixels)


class PreviewReader(Reader):
    """Reads previews, which is faster, for checking pictures that no network is to see."""

    pixels_name = "preview"

    def _picture(self, source: PictureSource) -> Image.Image:
        return self.decoded(source, self.preprocessing.least_side)


def levels_among(examples: Sequence[Example], max_pixels: int) -> Levels | None:
    """Of a sample, which does not depend on their order."""
    sample = heapq.nsmallest(LEVEL_PICTURES, examples, key=lambda e: zlib.crc32(ascii(e.name).encode()))
    return find_levels((example.source for example in sample), max_pixels)


def commonest_cause(skipped: list[dict[str, str]]) -> str:
    """For a message that says why there is no picture."""
    if not skipped:
        return ""
    [(cause, count)] = Counter(entry["error"] for entry in skipped).most_common(1)
    return f" ({count:,} of the {len(skipped):,} skipped files: {cause})"
