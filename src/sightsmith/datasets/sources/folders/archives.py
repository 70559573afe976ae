"""Reading the files of a zip archive without unpacking it."""

import os
import threading
import zipfile
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from sightsmith.images.decoding import Deferred
from sightsmith.support.errors import SightsmithError, first_line, require

# These limits guard against a small archive that expands to fill the memory.
MAX_MEMBER_BYTES = 2**29  # the largest unpacked size of one file
MAX_EXPANSION = 100  # the largest ratio of an archive's unpacked size to its size on disk
_ALWAYS_ALLOWED_BYTES = 2**30  # the unpacked size up to which any ratio is allowed

_ENCRYPTED_FLAG = 1  # a bit of `ZipInfo.flag_bits`
_archive_lock = threading.Lock()  # Threads share the open archives.


@dataclass(frozen=True, slots=True)
class ZipMember(Deferred):
    """A file in a zip archive, which is read when it is needed."""

    archive: Path
    name: str

    @property
    def path(self) -> str:
        """The path that the file would have if its archive were a folder."""
        return f"{self.archive}/{self.name}"

    def load(self) -> bytes:
        """Return the file's bytes, but no more than its declared size, which was checked against the limits."""
        with _archive_lock:
            archive = _open_archive(self.archive)
            declared_size = archive.getinfo(self.name).file_size
            with archive.open(self.name) as stream:
                return stream.read(declared_size)


def list_zip_members(file: Path) -> dict[tuple[str, ...], ZipMember]:
    """Return the files of an archive, each keyed by the parts of its path. Refuse an archive that is unsafe to read."""
    entries = [entry for entry in _open_archive(file).infolist() if not entry.filename.endswith(("/", "\\"))]
    unpacked_bytes = sum(entry.file_size for entry in entries)
    require(
        unpacked_bytes <= max(_ALWAYS_ALLOWED_BYTES, MAX_EXPANSION * file.stat().st_size),
        f"{file} expands to {unpacked_bytes / 2**30:,.1f} GB, over {MAX_EXPANSION} times its size; "
        "unpack it if you trust it.",
    )

    members = {}
    for entry in entries:
        _check_entry(entry, file)
        parts = _path_parts(entry.filename)
        require(parts not in members, f"{file} holds {entry.filename} twice; unpack it, and keep the right one.")
        members[parts] = ZipMember(file, entry.filename)
    return {parts: member for parts, member in members.items() if parts}


def _check_entry(entry: zipfile.ZipInfo, file: Path) -> None:
    """Refuse a file of the archive that is encrypted, compressed in an unusual way, or too large."""
    require(not entry.flag_bits & _ENCRYPTED_FLAG, f"{file} is encrypted; unpack it, and give the folder.")
    require(
        entry.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED),
        f"{file} is compressed by another method than Deflate; unpack it, and give the folder.",
    )
    require(
        entry.file_size <= MAX_MEMBER_BYTES,
        f"{entry.filename} in {file} expands to over {MAX_MEMBER_BYTES // 2**20} MB; unpack it if you trust it.",
    )


def _path_parts(name: str) -> tuple[str, ...]:
    """Divide a path at either kind of slash. "." and ".." are dropped, so that no path leads out of the archive."""
    return tuple(part for part in name.replace("\\", "/").split("/") if part not in ("", ".", ".."))


def _open_archive(file: Path) -> zipfile.ZipFile:
    """Return the open archive, or raise an error that says why it cannot be read. The caller must not close it."""
    try:
        status = file.stat()
        return _cached_archive(file, status.st_ino, status.st_mtime_ns, os.getpid())
    except UnicodeDecodeError:
        raise SightsmithError(f"The names in {file} are not UTF-8; unpack it, and give the folder.") from None
    except (OSError, zipfile.BadZipFile, NotImplementedError) as error:
        raise SightsmithError(
            f"Cannot read {file} ({first_line(error)}); if it was cut short, fetch it again."
        ) from None


@lru_cache(maxsize=64)
def _cached_archive(file: Path, inode: int, modified_ns: int, process_id: int) -> zipfile.ZipFile:
    """Open an archive and keep it open, since reading its index takes as long as reading thousands of pictures.

    The other arguments are only part of the cache's key, so that a changed file or a forked process opens it anew.
    """
    return zipfile.ZipFile(file, metadata_encoding="utf-8")
