"""Download the files that make up a model from a Hugging Face repository, and check each against the hub's digest.

Here `name` is always `OWNER/NAME` or `OWNER/NAME@REVISION`. All of a model's files are taken from the commit that its
first file came from, so they lie in one folder of the hub client's cache.
"""

import hashlib
import sys
from contextlib import suppress
from pathlib import Path

from safetensors import SafetensorError, safe_open

from sightsmith.networks.weights.loading import has_our_keys
from sightsmith.support import cache, hub
from sightsmith.support.console import warn
from sightsmith.support.errors import WeightsUnavailable

PYTORCH_WEIGHTS_FILE = "pytorch_model.bin"  # what a repository may have in place of a safetensors file
TIMM_CONFIG_FILE = "config.json"
RUN_CONFIG_FILE = "model.json"
_RUN_RECORDS = ("recipe.json", "split.json", "metrics.json", "seen.npz")  # These tell which pictures made a run.
_TRUSTED_SECONDS = 24 * 3600  # A file is hashed again after this long, because a failing disk changes no file's times.
_SHA256_HEX_LENGTH = 64


class _DamagedFile(WeightsUnavailable):
    """A file differs from the hub's digest, and no sound copy can be had."""


def download_weights(name: str) -> Path:
    """Download a repository's checkpoint: its safetensors file, or else its PyTorch file."""
    try:
        return fetch_verified(name, hub.WEIGHTS_FILE)
    except _DamagedFile:
        raise
    except WeightsUnavailable as error:
        # If the hub is out of reach, only a cached PyTorch file is worth trying.
        if isinstance(error, hub.MissingHubFile) or hub.is_cached(name, PYTORCH_WEIGHTS_FILE):
            with suppress(hub.MissingHubFile):
                return fetch_verified(name, PYTORCH_WEIGHTS_FILE)
        raise


def download_model(name: str) -> Path:
    """Download a checkpoint with what describes it: a run's own files, or else timm's config. Return the checkpoint."""
    checkpoint = download_weights(name)
    if _is_our_checkpoint(checkpoint):
        was_cached = hub.is_cached(_at_commit_of(name, checkpoint), RUN_CONFIG_FILE)
        if _fetch_if_present(name, RUN_CONFIG_FILE, beside=checkpoint):
            _fetch_run_records(name, checkpoint, was_cached)
            return checkpoint

    _fetch_if_present(name, TIMM_CONFIG_FILE, beside=checkpoint)
    return checkpoint


def download_run(name: str) -> Path:
    """Download a published run, and return its folder."""
    was_cached = hub.is_cached(name, RUN_CONFIG_FILE)
    config = fetch_verified(name, RUN_CONFIG_FILE)
    fetch_verified(_at_commit_of(name, config), hub.WEIGHTS_FILE)
    _fetch_run_records(name, config, was_cached)
    return config.parent


def matches_digest(file: Path, name: str | None = None) -> bool:
    """Return whether a file in the hub client's cache has the hub's digest, or True if no digest is known.

    A file that has passed is trusted for a day, or until it is touched. On Windows it is hashed every time, because
    `st_ctime` is the time of creation there, and so a change need leave no trace.
    """
    status = file.stat()
    passed_key = f"whole {file} {status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}".encode()
    if sys.platform != "win32" and cache.fetch([passed_key]):
        return True

    # The digest is remembered, because the hub may be out of reach next time.
    digest_key = f"digest {file}".encode()
    digest = hub.digest_of(file, name) or cache.fetch([digest_key]).get(digest_key, b"").decode()
    if not digest:
        return True
    cache.store({digest_key: digest.encode()})

    # The hub knows large files by their SHA-256, and small ones by the SHA-1 that git gives a blob.
    hasher = hashlib.sha256() if len(digest) == _SHA256_HEX_LENGTH else hashlib.sha1(b"blob %d\0" % status.st_size)
    with file.open("rb") as stream:
        if hashlib.file_digest(stream, lambda: hasher).hexdigest() != digest:
            return False
    cache.store({passed_key: b"1"}, _TRUSTED_SECONDS)
    return True


def fetch_verified(name: str, filename: str) -> Path:
    """Fetch a file, and download it again if the cached copy differs from the hub's digest."""
    path = hub.fetch(name, filename)
    if matches_digest(path, name):
        return path

    warn(f"The cached {filename} of {name} differs from the hub's digest, so it is downloaded again.")
    try:
        path = hub.fetch(_at_commit_of(name, path), filename, again=True)
        # Older clients replace the target of a link, but leave a plain copy as it is.
        if not path.is_symlink() and not matches_digest(path, name):
            path.unlink()
            path = hub.fetch(_at_commit_of(name, path), filename, again=True)
    except WeightsUnavailable as error:
        raise _DamagedFile(
            name, f"the cached {path} is damaged, and {error.reason}; try again when the hub can be reached"
        ) from error

    if not matches_digest(path, name):
        raise _DamagedFile(
            name, f"{path} is damaged even when downloaded again; check the disk and any proxy or mirror"
        )
    return path


def _fetch_if_present(name: str, filename: str, beside: Path) -> bool:
    """Fetch an optional file from the same commit as `beside`, and return whether the repository has it.

    Only a 404 from the hub, now or earlier, means that there is no such file. Any other failure is raised.
    """
    name = _at_commit_of(name, beside)
    is_cached = hub.is_cached(name, filename)
    if is_cached is False:  # The client remembers that there is no such file.
        return False

    # The client forgets a mirror's plain 404, so our own cache remembers it.
    missing_key = f"missing {beside.with_name(filename)}".encode()
    try:
        fetch_verified(name, filename)
    except hub.MissingHubFile:
        cache.store({missing_key: b"1"})
        return False
    except WeightsUnavailable:
        if not is_cached and cache.fetch([missing_key]):
            return False
        raise
    return True


def _fetch_run_records(name: str, beside: Path, was_cached: bool | None) -> None:
    """Fetch those of a run's records that it has. A run that was already cached opens even if the hub fails."""
    try:
        for filename in _RUN_RECORDS:
            _fetch_if_present(name, filename, beside)
    except WeightsUnavailable as error:
        if isinstance(error, _DamagedFile) or not was_cached:
            raise


def _at_commit_of(name: str, file: Path) -> str:
    """Return `OWNER/NAME@COMMIT`, for the commit that a cached file came from."""
    repository = name.partition("@")[0]
    return f"{repository}@{hub.revision_of(file)}"


def _is_our_checkpoint(file: Path) -> bool:
    """Return whether a file is in safetensors format and has sightsmith's names."""
    with suppress(SafetensorError), safe_open(file, "pt") as tensors:
        return has_our_keys(tensors.keys())
    return False
