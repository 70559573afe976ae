"""What identifies a picture: a digest of its bytes, and a thumbnail that survives resizing and recompression.

Making a thumbnail takes decoding the picture, so this is also where a data set's pictures are checked for being
readable. An example that has its digest and thumbnail is called checked. Thumbnails are cached by digest, so content
that has been checked once is not decoded again.

Pictures are checked on threads. But for a tiny file, most of the work is Python's own, which threads cannot share. So a
large set of those is checked in worker processes.
"""

import hashlib
import multiprocessing
import os
import stat
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple, Protocol

from PIL import Image

from sightsmith.datasets.examples import Example
from sightsmith.datasets.reader import DecodeOptions, PreviewReader, Reader, find_dataset_levels
from sightsmith.images.bit_depth import Levels
from sightsmith.images.decoding import Deferred, PictureSource, check_header, open_header
from sightsmith.images.preprocessing import Preprocessing
from sightsmith.support import cache
from sightsmith.support.console import track
from sightsmith.support.errors import UnreadablePicture
from sightsmith.support.parallel import batched, ordered_map, process_map

THUMBNAIL_SIDE = 12
_PREVIEW_SIZE = (48, 48)  # A picture that is read only to be checked is read at this size.
_BATCH_SIZE = 512  # The cache is read and written for this many pictures at a time.
_MAX_HELD_BYTES = 2**19  # A file up to this size is read once, for both its digest and its decoding.
_TINY_FILE_BYTES = 4096  # A smaller file is quicker to decode than to look up in the cache.
_MIN_FILES_FOR_PROCESSES = 8000  # Fewer tiny files are checked here in about the time that processes take to start.
_MAX_PROCESSES = 8  # More would only wait for this process to take in their results.
_SIZE_SAMPLE = 64  # Whether a data set's files are tiny is judged from about this many.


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


class _FileBatch(NamedTuple):
    """The files that a worker process is to check."""

    paths: list[str | None]  # None stands for an example that the process is to pass over.
    wants_pictures: bool


class _CheckedFile(NamedTuple):
    """What a worker process sends back for a readable file."""

    digest: bytes
    thumbnail: bytes
    picture: Image.Image | None  # It is for the reader's cache, and is None if that has no room.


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
    can_start_processes = reader.workers > 1 and not multiprocessing.current_process().daemon
    if can_start_processes and isinstance(examples, Sequence) and _are_many_tiny_files(examples):
        return _check_in_processes(examples, reader)
    return _check_on_threads(examples, reader)


def _are_many_tiny_files(examples: Sequence[Example]) -> bool:
    """Tell from a sample whether enough of these are tiny files, yet to be checked, to repay starting processes."""
    if len(examples) < _MIN_FILES_FOR_PROCESSES:
        return False
    sample = examples[:: len(examples) // _SIZE_SAMPLE + 1]
    tiny_count = sum(_read_if_tiny(_unchecked_path(example)) is not None for example in sample)
    return tiny_count > len(sample) / 2


def _check_in_processes(examples: Sequence[Example], reader: Reader) -> Iterator[CheckResult]:
    """Check the tiny files in worker processes. All that those pass over, or cannot read, is then checked here."""
    batches = list(batched(examples, _BATCH_SIZE))
    file_batches = (_FileBatch(list(map(_unchecked_path, batch)), reader.has_room) for batch in batches)
    # A process may be left from an earlier call, and so have another working folder than this one's.
    check_files = partial(_check_files, folder=str(Path.cwd()), reader=reader)
    results = process_map(check_files, file_batches, min(reader.workers, _MAX_PROCESSES))

    region = reader.preprocessing.region
    for batch, files in zip(batches, results, strict=True):
        remaining = [example for example, file in zip(batch, files, strict=True) if file is None]
        remaining_results = iter(list(_check_on_threads(remaining, reader)))
        for example, file in zip(batch, files, strict=True):
            if file is None:
                yield next(remaining_results)
                continue
            if file.picture is not None:
                reader.cache_if_room(example, file.picture)
            yield CheckResult(replace(example, digest=file.digest, thumbnail=file.thumbnail, region=region), None)


def _check_files(batch: _FileBatch, folder: str, reader: Reader) -> list[_CheckedFile | None]:
    """Check a batch in a worker process. The result is None for each file that is not both tiny and readable."""

    def check(path: str | None) -> _CheckedFile | None:
        content = _read_if_tiny(path and os.path.join(folder, path))  # noqa: PTH118
        if content is None:
            return None
        picture = reader.try_read(Example("", "", content))
        if isinstance(picture, UnreadablePicture):
            return None
        thumbnail = _make_thumbnail(picture, content, reader)
        return _CheckedFile(hashlib.sha256(content).digest(), thumbnail, picture if batch.wants_pictures else None)

    with warnings.catch_warnings(action="ignore"):  # Pillow's warnings do not say which picture they mean.
        return list(map(check, batch.paths))


def _check_on_threads(examples: Iterable[Example], reader: Reader) -> Iterator[CheckResult]:
    """Check the examples in this process, and take from the cache the thumbnails that are there."""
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
    thumbnail = _make_thumbnail(picture, content or example.source, reader)
    return CheckResult(replace(example, thumbnail=thumbnail, region=reader.preprocessing.region), None)


def _make_thumbnail(picture: Image.Image, source: PictureSource, reader: Reader) -> bytes:
    """Return the thumbnail of a picture that the reader has decoded from this source."""
    if reader.preprocessing.fit == "pad":
        # The thumbnail must show the picture alone, so it is decoded again without the padding.
        picture = reader.decode_preview(source, 8 * THUMBNAIL_SIDE)
    return picture.resize((THUMBNAIL_SIDE, THUMBNAIL_SIDE), Image.Resampling.BILINEAR).tobytes()


def _unchecked_path(example: Example) -> str | None:
    """Return the path of an example that is a file and has no digest yet, and None for any other."""
    return example.source if isinstance(example.source, str) and not example.digest else None


def _is_tiny(content: bytes | None) -> bool:
    return content is not None and len(content) < _TINY_FILE_BYTES


def _read_if_small(example: Example) -> bytes | None:
    """Return the bytes of a picture's file if they are few enough to hold until it is decoded, and otherwise None."""
    if isinstance(example.source, str):
        return _read_up_to(example.source, _MAX_HELD_BYTES)
    content = example.source.load() if isinstance(example.source, Deferred) else example.source
    return content if isinstance(content, bytes) and len(content) <= _MAX_HELD_BYTES else None


def _read_if_tiny(path: str | None) -> bytes | None:
    """Return the bytes of a tiny file, or None if there is no such file to be read at this path."""
    try:
        return _read_up_to(path, _TINY_FILE_BYTES - 1) if path else None
    except (OSError, ValueError):  # The latter is for a name that no file could have.
        return None


def _read_up_to(path: str, max_bytes: int) -> bytes | None:
    """Return the bytes of a regular file that has no more than this many, and otherwise None."""
    # Going through `Path` would double the time that this takes.
    status = os.stat(path)  # noqa: PTH116
    if not stat.S_ISREG(status.st_mode) or status.st_size > max_bytes:
        return None
    with open(path, "rb", buffering=0) as stream:  # noqa: PTH123
        return stream.read()
