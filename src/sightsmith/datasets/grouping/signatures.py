"""What identifies a picture: a digest of its bytes, and a thumbnail that survives resizing and recompression.

Making a thumbnail takes decoding the picture, so this is also where a data set's pictures are checked for being
readable. An example that has its digest and thumbnail is called checked. Thumbnails are cached by digest, so content
that has been checked once is not decoded again.
"""

import hashlib
import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, Protocol

from PIL import Image

from sightsmith.datasets.examples import Example
from sightsmith.datasets.reader import DecodeOptions, PreviewReader, Reader, find_dataset_levels
from sightsmith.images.bit_depth import Levels
from sightsmith.images.decoding import Deferred, check_header, open_header
from sightsmith.images.preprocessing import Preprocessing
from sightsmith.support import cache
from sightsmith.support.console import track
from sightsmith.support.errors import UnreadablePicture
from sightsmith.support.parallel import batched, ordered_map

THUMBNAIL_SIDE = 12
_PREVIEW_SIZE = (48, 48)  # A picture that is read only to be checked is read at this size.
_BATCH_SIZE = 512  # The cache is read and written for this many pictures at a time.
_MAX_HELD_BYTES = 2**19  # A file up to this size is read once, for both its digest and its decoding.
_TINY_FILE_BYTES = 4096  # A smaller file is quicker to decode than to look up in the cache.


class CheckResult(NamedTuple):
    """An example with its digest and thumbnail, or else with the reason why it cannot be read."""

    example: Example
    error: UnreadablePicture | None


class HasLevels(Protocol):
    """A data set that can tell which range of values its pictures use, if they have more than 8 bits."""

    def levels(self, max_pixels: int) -> Levels | None: ...


class _HashedExample(NamedTuple):
    """An example with its digest, and its file's bytes if they were small enough to hold."""

    example: Example
    content: bytes | None


def content_digest(example: Example) -> bytes:
    """Return the SHA-256 of the file's bytes, or of the pixels of a picture that has no file."""
    if example.digest:
        return example.digest
    source = example.source.load() if isinstance(example.source, Deferred) else example.source
    if isinstance(source, Image.Image):
        return hashlib.sha256(repr(source.size).encode() + source.tobytes()).digest()
    if isinstance(source, bytes):
        return hashlib.sha256(source).digest()
    with Path(source).open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").digest()


def short_digest(example: Example) -> str:
    """Return the first 16 hexadecimal digits of the content's digest, which is what a run stores."""
    return content_digest(example)[:8].hex()


def make_preview_reader(
    decoding: DecodeOptions, pictures: Sequence[Example] | HasLevels, region: str | None = None
) -> Reader:
    """Return a fast reader of small previews, for checking and comparing pictures that no network is to see."""
    if isinstance(pictures, Sequence):
        levels = find_dataset_levels(pictures, decoding.max_pixels)
    else:
        levels = pictures.levels(decoding.max_pixels)
    return PreviewReader(Preprocessing(size=_PREVIEW_SIZE, levels=levels, region=region), replace(decoding, cache_mb=0))


def reader_of_region(reader: Reader, region: str | None) -> Reader:
    """Return a reader that compares this region of the same pictures. It is the given one, if that does."""
    if region == reader.preprocessing.region:
        return reader
    preprocessing = Preprocessing(size=_PREVIEW_SIZE, levels=reader.preprocessing.levels, region=region)
    return PreviewReader(preprocessing, replace(reader.decoding, cache_mb=0))


def check_from_previews(
    examples: Sequence[Example], decoding: DecodeOptions, region: str | None = None
) -> Iterator[CheckResult]:
    """Check the examples from previews and show the progress, for a caller that has no use for the decoded pictures."""
    reader = make_preview_reader(decoding, examples, region)
    return track(check_examples(examples, reader), "Reading", len(examples))


def check_examples(examples: Iterable[Example], reader: Reader) -> Iterator[CheckResult]:
    """Yield each example with its digest and thumbnail, or with the reason why it cannot be read."""
    preprocessing = reader.preprocessing
    key_prefix = f"thumbnail 3 {reader.cache_tag} {preprocessing.size} {preprocessing.levels}".encode()
    if preprocessing.is_framed:
        key_prefix += f" {preprocessing.region} {bool(preprocessing.tile)}".encode()
    add_digest = partial(_add_digest, max_pixels=reader.decoding.max_pixels)
    add_thumbnail = partial(_add_thumbnail, reader=reader)

    workers = 0
    for batch in batched(examples, _BATCH_SIZE):
        hashed = list(ordered_map(add_digest, batch, workers, 64))
        cacheable_keys = {
            key_prefix + example.digest for example, content in hashed if example.digest and not _is_tiny(content)
        }
        # Where most files are tiny, threads would only wait for the interpreter's lock.
        workers = reader.workers if len(cacheable_keys) > len(hashed) / 2 else 0

        cached_thumbnails = cache.fetch(cacheable_keys) if cacheable_keys else {}
        uncached = [item for item in hashed if key_prefix + item.example.digest not in cached_thumbnails]
        decoding_results = ordered_map(add_thumbnail, uncached, workers, 16)

        new_thumbnails = {}
        for example, _ in hashed:
            key = key_prefix + example.digest
            if key in cached_thumbnails:
                yield CheckResult(replace(example, thumbnail=cached_thumbnails[key], region=preprocessing.region), None)
                continue
            result = next(decoding_results)
            if key in cacheable_keys and result.error is None:
                new_thumbnails[key] = result.example.thumbnail
            yield result
        if new_thumbnails:
            cache.store(new_thumbnails)


def _add_digest(example: Example, max_pixels: int) -> _HashedExample:
    """Give an example its digest, or leave it without one if its file or header cannot be read.

    The header is checked here because a picture whose thumbnail is in the cache is never decoded.
    """
    if example.digest:
        return _HashedExample(example, None)
    try:
        content = _read_if_small(example)
        if content is None:
            with open_header(example.source, max_pixels):
                digest = content_digest(example)
        else:
            if not _is_tiny(content):
                check_header(content, max_pixels)
            digest = hashlib.sha256(content).digest()
    except Exception:  # The decoding that follows will fail too, and give the reason.
        return _HashedExample(example, None)
    return _HashedExample(replace(example, digest=digest), content)


def _add_thumbnail(hashed: _HashedExample, reader: Reader) -> CheckResult:
    """Decode a picture, and give its example a thumbnail."""
    example, content = hashed
    picture = reader.try_read(example, content)
    if isinstance(picture, UnreadablePicture):
        return CheckResult(example, picture)
    if reader.preprocessing.fit == "pad":
        # The thumbnail must show the picture alone, so it is decoded again without the padding.
        picture = reader.decode_preview(content or example.source, 8 * THUMBNAIL_SIDE)
    thumbnail = picture.resize((THUMBNAIL_SIDE, THUMBNAIL_SIDE), Image.Resampling.BILINEAR)
    return CheckResult(replace(example, thumbnail=thumbnail.tobytes(), region=reader.preprocessing.region), None)


def _is_tiny(content: bytes | None) -> bool:
    return content is not None and len(content) < _TINY_FILE_BYTES


def _read_if_small(example: Example) -> bytes | None:
    """Return the bytes of a picture's file if they are few enough to hold until it is decoded, and otherwise None."""
    if isinstance(example.source, str):
        # Going through `Path` would double the time that this takes.
        status = os.stat(example.source)  # noqa: PTH116
        if not stat.S_ISREG(status.st_mode) or status.st_size > _MAX_HELD_BYTES:
            return None
        with open(example.source, "rb", buffering=0) as stream:  # noqa: PTH123
            return stream.read()
    content = example.source.load() if isinstance(example.source, Deferred) else example.source
    return content if isinstance(content, bytes) and len(content) <= _MAX_HELD_BYTES else None
