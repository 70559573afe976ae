"""Results worth keeping between commands, in a folder of bounded size. Losing it costs only time."""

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
_CHECKSUM_BYTES = 4
_broken: set[Path] = set()


def fetch(keys: Iterable[bytes]) -> dict[bytes, bytes]:
    """The stored values of those keys. A value that fails its checksum is left out, so that it is computed again."""
    found = {}
    with _opened() as store:
        for key in () if store is None else keys:
            stored = store.get(key)
            if isinstance(stored, bytes) and stored[:_CHECKSUM_BYTES] == _checksum(key, stored[_CHECKSUM_BYTES:]):
                found[key] = stored[_CHECKSUM_BYTES:]
    return found


def keep(values: Mapping[bytes, bytes], seconds: float | None = None) -> None:
    """Store values, for `seconds` at most. The least recently used are dropped when the cache is full."""
    largest = _limit() // 2
    with _opened() as store:
        for key, value in () if store is None else values.items():
            if len(value) <= largest:
                store.set(key, _checksum(key, value) + value, expire=seconds)
        if store is not None:
            store.cull()


def cache_folder() -> Path:
    return Path(os.environ.get("SIGHTSMITH_CACHE") or platformdirs.user_cache_dir("sightsmith", False)).expanduser()


class _BytesOnly(diskcache.Disk):
    """Never unpickles, so that a damaged or shared cache cannot run code."""

    def fetch(self, mode: int, filename: str, value: Any, read: bool) -> Any:
        return None if mode == diskcache.core.MODE_PICKLE else super().fetch(mode, filename, value, read)


def _checksum(key: bytes, value: bytes) -> bytes:
    return zlib.crc32(value, zlib.crc32(key)).to_bytes(_CHECKSUM_BYTES)


def _limit() -> int:
    megabytes = os.environ.get("SIGHTSMITH_CACHE_MB") or str(DEFAULT_MB)
    require(megabytes.isdecimal(), f"SIGHTSMITH_CACHE_MB must be a whole number of megabytes, not '{megabytes}'.")
    return int(megabytes) * 2**20


@contextmanager
def _opened() -> Iterator[Any]:
    """The cache within one transaction, or None if it is off. A fault turns it off and lets the work go on."""
    folder, started = cache_folder(), False
    try:
        if _limit() and folder not in _broken:
            settings = {"size_limit": _limit(), "eviction_policy": "least-recently-used", "cull_limit": 0}
            with diskcache.Cache(folder, disk=_BytesOnly, **settings) as store, store.transact():
                started = True
                yield store
    except (OSError, sqlite3.Error, diskcache.Timeout) as error:
        _broken.add(folder)
        warn(f"Going on without the cache {folder} ({first_line(error)}); delete it, or set SIGHTSMITH_CACHE.")
    if not started:
        yield None
