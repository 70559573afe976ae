"""Recognising a file by its content, so that a picture is still known after it has been renamed."""

from typing import NamedTuple

from sightsmith.curation.labelling.file_stamps import read_stamp
from sightsmith.datasets.examples import Example
from sightsmith.datasets.grouping.signatures import content_digest

_DIGEST_BYTES = 12


class FileFingerprint(NamedTuple):
    """A digest of a file's bytes, with the file's stamp when it was taken. It is stored as a list, in this order."""

    digest: str
    size: int
    modified_ns: int
    inode: int


def take_fingerprint(file: str, previous: FileFingerprint | None = None, digest: bytes = b"") -> FileFingerprint | None:
    """Return a file's fingerprint, or None if the file is missing or cannot be read.

    The file is not read if the caller has its `digest`, or if it has not changed since the `previous` fingerprint.
    """
    file_stamp = read_stamp(file)
    if not file_stamp:
        return None
    if previous and file_stamp == (previous.size, previous.modified_ns, previous.inode):
        return previous
    try:
        full_digest = digest or content_digest(Example("", "", file))
    except OSError:
        return None
    return FileFingerprint(full_digest[:_DIGEST_BYTES].hex(), *file_stamp)
