"""Results worth keeping between commands, in one SQLite file of bounded size. Losing it costs only time."""

import os
import sqlite3
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

from sightsmith.console import warn
from sightsmith.errors import first_line, require

DEFAULT_MB = 4096
_LARGEST_VALUE = 900 * 2**20  # SQLite takes no more than 10^9 bytes
# Times stand apart from values, because SQLite rewrites a whole row to change one column.
_SCHEMA = """
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS content (key BLOB PRIMARY KEY, value BLOB);
CREATE TABLE IF NOT EXISTS uses (key BLOB PRIMARY KEY, time REAL);
CREATE INDEX IF NOT EXISTS by_time ON uses (time);
"""
_broken: set[Path] = set()


def fetch(keys: Iterable[bytes]) -> dict[bytes, bytes]:
    """The values that are kept, of those asked for."""
    found: dict[bytes, bytes] = {}
    with _database() as database:
        for key in keys if database else ():
            assert database
            found.update(database.execute("SELECT key, value FROM content WHERE key = ?", (key,)))
        if database and found:
            _touch(database, found)
    return found


def keep(values: Mapping[bytes, bytes]) -> None:
    """Store values, and drop those longest unused until the whole is within its bound."""
    limit = _limit()
    values = {key: value for key, value in values.items() if len(value) <= min(limit // 2, _LARGEST_VALUE)}
    if not values:
        return
    with _database() as database:
        if database:
            database.executemany("REPLACE INTO content VALUES (?, ?)", values.items())
            _touch(database, values)
            while _bytes_used(database) > limit:
                oldest = database.execute("SELECT key FROM uses ORDER BY time LIMIT 1").fetchone()
                if oldest is None:
                    break
                database.execute("DELETE FROM content WHERE key = ?", oldest)
                database.execute("DELETE FROM uses WHERE key = ?", oldest)


def cache_file() -> Path:
    usual = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "sightsmith"
    return Path(os.environ.get("SIGHTSMITH_CACHE") or usual).expanduser() / "cache.sqlite"


def _limit() -> int:
    megabytes = os.environ.get("SIGHTSMITH_CACHE_MB") or str(DEFAULT_MB)
    require(megabytes.isdecimal(), f"SIGHTSMITH_CACHE_MB must be a whole number of megabytes, not '{megabytes}'.")
    return int(megabytes) * 2**20


def _touch(database: sqlite3.Connection, keys: Iterable[bytes]) -> None:
    now = time.time()
    database.executemany("REPLACE INTO uses VALUES (?, ?)", ((key, now) for key in keys))


def _bytes_used(database: sqlite3.Connection) -> int:
    query = "SELECT (page_count - freelist_count) * page_size FROM "
    return database.execute(query + "pragma_page_count, pragma_freelist_count, pragma_page_size").fetchone()[0]


@contextmanager
def _database() -> Iterator[sqlite3.Connection | None]:
    """One transaction, or None where the cache is off. A fault turns it off rather than stopping the work."""
    file, database = cache_file(), None
    if _limit() and file not in _broken:
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            database = sqlite3.connect(file, timeout=30)
            database.executescript(_SCHEMA)
        except (OSError, sqlite3.Error) as error:
            _give_up(file, error)
            database = None
    if database is None:
        yield None
        return
    try:
        with closing(database), database:
            yield database
    except sqlite3.Error as error:
        _give_up(file, error)


def _give_up(file: Path, error: Exception) -> None:
    _broken.add(file)
    warn(f"Going on without the cache {file} ({first_line(error)}); delete it, or set SIGHTSMITH_CACHE to a folder.")
