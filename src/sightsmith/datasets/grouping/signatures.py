"""What identifies a picture: a digest of its bytes, and a thumbnail that survives resizing and recompression."""

import hashlib
import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from PIL import Image

from sightsmith.datasets.examples import Example
from sightsmith.datasets.reader import DecodeOptions, PreviewReader, Reader, levels_among
from sightsmith.datasets.sources.base import Pictures
from sightsmith.images.decoding import Deferred, check_header, opened
from sightsmith.images.preprocessing import Preprocessing
from sightsmith.support import cache
from sightsmith.support.console import track
from sightsmith.support.errors import UnreadablePicture
from sightsmith.support.parallel import batched, ordered_map

SIDE = 12
TINY_BYTES = 4096
_HELD_BYTES = 2**19
Examined = tuple[Example, UnreadablePicture | None]


def content_digest(example: Example) -> bytes:
    """SHA-256 of the file's bytes, or of the pixels of a picture that has no file."""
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
    return content_digest(example)[:8].hex()


def examined(examples: Iterable[Example], reader: Reader) -> Iterator[Examined]:
    """Each example with its digest and thumbnail, or why it cannot be read. Known content is not decoded again."""
    prefix = f"thumbnail 3 {reader.pixels_name} {reader.preprocessing.size} {reader.preprocessing.levels}".encode()

    def digested(example: Example) -> tuple[Example, bytes | None]:
        try:
            content = None if example.digest else _small_content(example)
            if content is not None:
                if not _is_tiny(content):  # its thumbnail may be known, so it may never be decoded
                    check_header(content, reader.decoding.max_pixels)
                return replace(example, digest=hashlib.sha256(content).digest()), content
            with nullcontext() if example.digest else opened(example.source, reader.decoding.max_pixels):
                return replace(example, digest=content_digest(example)), None
        except Exception:  # decoding it will give the reason
            return example, None

    def decoded(pair: tuple[Example, bytes | None]) -> Examined:
        picture = reader.attempt(*pair)
        if isinstance(picture, UnreadablePicture):
            return pair[0], picture
        if reader.preprocessing.fit == "pad":  # a thumbnail is of the picture alone
            picture = reader.decoded(pair[1] or pair[0].source, 8 * SIDE)
        return replace(pair[0], thumbnail=picture.resize((SIDE, SIDE), Image.Resampling.BILINEAR).tobytes()), None

    workers = 0
    for chunk in batched(examples, 512):
        pairs = list(ordered_map(digested, chunk, workers, 64))
        # For tiny files, the cache costs more than decoding, and threads only wait for the interpreter.
        cached = {prefix + e.digest for e, content in pairs if e.digest and not _is_tiny(content)}
        workers = reader.workers if 2 * len(cached) > len(pairs) else 0
        known, fresh = cache.fetch(cached) if cached else {}, {}
        new = ordered_map(decoded, [pair for pair in pairs if prefix + pair[0].digest not in known], workers, 16)
        for example, _ in pairs:
            thumbnail = known.get(key := prefix + example.digest)
            result = (replace(example, thumbnail=thumbnail), None) if thumbnail else next(new)
            if not thumbnail and key in cached and result[1] is None:
                fresh[key] = result[0].thumbnail
            yield result
        if fresh:
            cache.keep(fresh)


def examined_for_copies(examples: Sequence[Example], decoding: DecodeOptions) -> Iterator[Examined]:
    """The same, for a caller that has no use for the decoded pictures."""
    return track(examined(examples, small_reader(decoding, examples)), "Reading", len(examples))


def small_reader(decoding: DecodeOptions, among: Sequence[Example] | Pictures) -> Reader:
    """For checking pictures that no network is to see."""
    limit = decoding.max_pixels
    levels = levels_among(among, limit) if isinstance(among, Sequence) else among.levels(limit)
    return PreviewReader(Preprocessing(size=(48, 48), levels=levels), replace(decoding, cache_mb=0))


def _is_tiny(content: bytes | None) -> bool:
    return content is not None and len(content) < TINY_BYTES


def _small_content(example: Example) -> bytes | None:
    """The bytes of a file that is small enough to hold from its digest to its decoding."""
    if isinstance(example.source, str):
        status = os.stat(example.source)  # noqa: PTH116 (Path would double the time)
        if not stat.S_ISREG(status.st_mode) or status.st_size > _HELD_BYTES:
            return None
        with open(example.source, "rb", buffering=0) as stream:  # noqa: PTH123
            return stream.read()
    content = example.source.load() if isinstance(example.source, Deferred) else example.source
    return content if isinstance(content, bytes) and len(content) <= _HELD_BYTES else None
