"""Zip archives, read in place."""

import os
import threading
import zipfile
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from sightsmith.images.decoding import Deferred
from sightsmith.support.errors import SightsmithError, first_line, require

MAX_MEMBER_BYTES = 2**29
MAX_EXPANSION = 100  # times the archive's size...
_ANY_ARCHIVE_BYTES = 2**30  # ...unless all of it is less than this
_reading = threading.Lock()


@dataclass(frozen=True, slots=True)
class ZipMember(Deferred):
    archive: Path
    name: str

    @property
    def path(self) -> str:
        return f"{self.archive}/{self.name}"

    def load(self) -> bytes:
        with _reading:
            archive = _opened(self.archive)
            with archive.open(self.name) as stream:
                return stream.read(archive.getinfo(self.name).file_size)  # no more than it was checked for


def zip_members(file: Path) -> list[tuple[tuple[str, ...], ZipMember]]:
    """Each file of the archive, with the parts of its path."""
    infos = [info for info in _opened(file).infolist() if not info.filename.endswith(("/", "\\"))]
    total = sum(info.file_size for info in infos)
    require(
        total <= max(_ANY_ARCHIVE_BYTES, MAX_EXPANSION * file.stat().st_size),
        f"{file} expands to {total / 2**30:,.1f} GB, over {MAX_EXPANSION} times its size; unpack it if you trust it.",
    )
    members = {}
    for info in infos:
        require(not info.flag_bits & 1, f"{file} is encrypted; unpack it, and give the folder.")
        require(
            info.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED),
            f"{file} is compressed by another method than Deflate; unpack it, and give the folder.",
        )
        require(
            info.file_size <= MAX_MEMBER_BYTES,
            f"{info.filename} in {file} expands to over {MAX_MEMBER_BYTES // 2**20} MB; unpack it if you trust it.",
        )
        parts = tuple(part for part in info.filename.replace("\\", "/").split("/") if part not in ("", ".", ".."))
        require(parts not in members, f"{file} holds {info.filename} twice; unpack it, and keep the right one.")
        members[parts] = ZipMember(file, info.filename)
    return [(parts, member) for parts, member in members.items() if parts]


def _opened(file: Path) -> zipfile.ZipFile:
    try:
        status = file.stat()
        return _version(file, status.st_ino, status.st_mtime_ns, os.getpid())
    except UnicodeDecodeError:
        raise SightsmithError(f"The names in {file} are not UTF-8; unpack it, and give the folder.") from None
    except (OSError, zipfile.BadZipFile, NotImplementedError) as error:
        raise SightsmithError(
            f"Cannot read {file} ({first_line(error)}); if it was cut short, fetch it again."
        ) from None


@lru_cache(maxsize=64)
def _version(file: Path, *identity: int) -> zipfile.ZipFile:
    """Kept open, since reading its index takes as long as reading thousands of pictures."""
    return zipfile.ZipFile(file, metadata_encoding="utf-8")
