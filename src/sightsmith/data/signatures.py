"""What identifies a picture: a digest of its bytes, and a thumbnail that survives resizing and recompression."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from PIL import Image

from sightsmith import cache
from sightsmith.data.decoding import Deferred, opened
from sightsmith.data.parallel import batched, ordered_map
from sightsmith.data.reader import Example, Reader
from sightsmith.errors import UnreadablePicture

SIDE = 12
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
    prefix = f"thumbnail {reader.preprocessing.size} {reader.preprocessing.fit}".encode()

    def digested(example: Example) -> Example:
        if example.digest:
            return example
        try:
            with opened(example.source, reader.decoding.max_pixels):
                return replace(example, digest=content_digest(example))
        except Exception:  # decoding it will give the reason
            return example

    def decoded(example: Example) -> Examined:
        picture = reader.attempt(example)
        if isinstance(picture, UnreadablePicture):
            return example, picture
        return replace(example, thumbnail=picture.resize((SIDE, SIDE), Image.Resampling.BILINEAR).tobytes()), None

    for chunk in batched(ordered_map(digested, examples, reader.workers, 64), 1024):
        known = cache.fetch(prefix + example.digest for example in chunk if example.digest)
        new = ordered_map(decoded, [e for e in chunk if prefix + e.digest not in known], reader.workers, 16)
        fresh = {}
        for example in chunk:
            thumbnail = known.get(prefix + example.digest)
            result = (replace(example, thumbnail=thumbnail), None) if thumbnail else next(new)
            if not thumbnail and example.digest and result[1] is None:
                fresh[prefix + example.digest] = result[0].thumbnail
            yield result
        cache.keep(fresh)
