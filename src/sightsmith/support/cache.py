"""A cache on disk, of bounded size, for results that are worth keeping between commands.

Keys and values are bytes. Losing the cache costs only time, so a damaged value counts as missing, and a cache that
cannot be used is turned off with a warning. SIGHTSMITH_CACHE sets its folder. SIGHTSMITH_CACHE_MB sets its size, and
0 turns it off.
"""

import os
import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import diskcache
import platformdirs

from sightsmith.support.console import warn
from sightsmith.support.errors import first_line, require

DEFAULT_MB = 4096
_CHECKSUM_BYTES = 4  # an entry is a checksum of this length, followed by the value
_failed_folders: set[Path] = set()  # the caches that have failed, which this process does not try again


def fetch(keys: Iterable[bytes]) -> dict[bytes, bytes]:
    """Return the cached values of these keys. A value that is missing or fails its checksum is left out."""
    values: dict[bytes, bytes] = {}
    with _open_database() as database:
        if database is None:
            return values
        for key in keys:
            entry = database.get(key)
            if not isinstance(entry, bytes):
                continue
            value = entry[_CHECKSUM_BYTES:]
            if entry[:_CHECKSUM_BYTES] == _checksum(key, value):
                values[key] = value
    return values


def store(values: Mapping[bytes, bytes], seconds: float | None = None) -> None:
    """Store values, to expire after `seconds` if that is given.

    When the cache is full, the least recently used values are dropped. One larger than half the cache is not stored.
    """
    largest_value = _size_limit() // 2
    with _open_database() as database:
        if database is None:
            return
        for key, value in values.items():
            if len(value) <= largest_value:
                database.set(key, _checksum(key, value) + value, expire=seconds)
        database.cull()


def cache_folder() -> Path:
    """Return the folder that SIGHTSMITH_CACHE names, or else the system's usual place for a user's cache."""
    folder = os.environ.get("SIGHTSMITH_CACHE") or platformdirs.user_cache_dir("sightsmith", appauthor=False)
    return Path(folder).expanduser()


class _BytesOnlyDisk(diskcache.Disk):
    """diskcache's storage, changed never to unpickle, so that a damaged or shared cache cannot run code."""

    def fetch(self, mode: int, filename: str, value: Any, read: bool) -> Any:
        """Return a stored value, or None in place of a pickled one."""
        if mode == diskcache.core.MODE_PICKLE:
            return None
        return super().fetch(mode, filename, value, read)


def _checksum(key: bytes, value: bytes) -> bytes:
    """Return the CRC-32 of a key and its value together."""
    return zlib.crc32(value, zlib.crc32(key)).to_bytes(_CHECKSUM_BYTES)


def _size_limit() -> int:
    """Return the most bytes that the cache may hold."""
    megabytes = os.environ.get("SIGHTSMITH_CACHE_MB") or str(DEFAULT_MB)
    require(megabytes.isdecimal(), f"SIGHTSMITH_CACHE_MB must be a whole number of megabytes, not '{megabytes}'.")
    return int(megabytes) * 2**20


@contextmanager
def _open_database() -> Iterator[diskcache.Cache | None]:
    """Yield the cache's database within one transaction, or None if the cache is off or cannot be opened.

    A fault of the disk or the database inside the `with` block ends that block early, and the work after it goes on.
    """
    folder = cache_folder()
    size_limit = _size_limit()
    if size_limit == 0 or folder in _failed_folders:
        yield None
        return

    # With a `cull_limit` of 0, values are evicted once after a batch of writes, and not after each write.
    settings = {"size_limit": size_limit, "eviction_policy": "least-recently-used", "cull_limit": 0}
    has_yielded = False
    try:
        with diskcache.Cache(folder, disk=_BytesOnlyDisk, **settings) as database, database.transact():
            has_yielded = True
            yield database
    except (OSError, sqlite3.Error, diskcache.Timeout) as error:
        _failed_folders.add(folder)
        warn(f"Going on without the cache {folder} ({first_line(error)}); delete it, or set SIGHTSMITH_CACHE.")
    if not has_yielded:
        yield None
