"""Which of a hub repository's files make its model, each checked against the hub's digest."""

import hashlib
from contextlib import suppress
from pathlib import Path

from safetensors import SafetensorError, safe_open

from sightsmith.networks.weights.loading import is_ours
from sightsmith.support import cache, hub
from sightsmith.support.console import warn
from sightsmith.support.errors import WeightsUnavailable

WEIGHTS_FILES = (hub.WEIGHTS_FILE, "pytorch_model.bin")
CONFIG_FILE, RUN_FILE = "config.json", "model.json"
_RECORDS = ("recipe.json", "split.json", "metrics.json", "seen.npz")  # which pictures made a run
_TRUSTED_SECONDS = 24 * 3600  # a failing disk changes no file's times


class _Damaged(WeightsUnavailable):
    """A file differs from the hub's digest, and no sound copy can be had."""


def download_weights(name: str) -> Path:
    """The checkpoint of `OWNER/NAME` or `OWNER/NAME@REVISION`."""
    usual, older = WEIGHTS_FILES
    try:
        return _checked(name, usual)
    except _Damaged:
        raise
    except WeightsUnavailable as error:
        if isinstance(error, hub.Missing) or hub.is_cached(name, older):
            with suppress(hub.Missing):
                return _checked(name, older)
        raise


def download_model(name: str) -> Path:
    """The checkpoint, with what describes it beside it: a run's own files, or else timm's config.json."""
    file = download_weights(name)
    if not (_is_run(file) and _with_run(name, file)):
        _if_there(name, CONFIG_FILE, file)
    return file


def download_run(name: str) -> Path:
    """The folder of a published run."""
    known = hub.is_cached(name, RUN_FILE)
    config = _checked(name, RUN_FILE)
    _checked(_pinned(name, config), hub.WEIGHTS_FILE)
    _records(name, config, known)
    return config.parent


def is_whole(file: Path, name: str | None = None) -> bool:
    """Whether a cached file has the hub's digest. Once hashed, it is trusted for a day or until it is touched."""
    status = file.stat()
    key = f"whole {file} {status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}".encode()
    if cache.fetch([key]):
        return True
    digest_key = f"digest {file}".encode()
    if not (digest := hub.digest_of(file, name) or cache.fetch([digest_key]).get(digest_key, b"").decode()):
        return True  # there is nothing to check it against
    cache.keep({digest_key: digest.encode()})
    # Large files are known by their SHA-256, and small ones by git's name for them.
    hasher = hashlib.sha256() if len(digest) == 64 else hashlib.sha1(b"blob %d\0" % status.st_size)
    with file.open("rb") as stream:
        if whole := hashlib.file_digest(stream, lambda: hasher).hexdigest() == digest:
            cache.keep({key: b"1"}, _TRUSTED_SECONDS)
    return whole


def _checked(name: str, file: str) -> Path:
    path = hub.fetch(name, file)
    if is_whole(path, name):
        return path
    warn(f"The cached {file} of {name} differs from the hub's digest, so it is downloaded again.")
    try:
        path = hub.fetch(_pinned(name, path), file, again=True)
        if not (path.is_symlink() or is_whole(path, name)):  # older clients replace a link's target, but no copy
            path.unlink()
            path = hub.fetch(_pinned(name, path), file, again=True)
    except WeightsUnavailable as error:
        raise _Damaged(
            name, f"the cached {path} is damaged, and {error.reason}; try again when the hub can be reached"
        ) from error
    if not is_whole(path, name):
        raise _Damaged(name, f"{path} is damaged even when downloaded again; check the disk and any proxy or mirror")
    return path


def _pinned(name: str, file: Path) -> str:
    return f"{name.partition('@')[0]}@{hub.revision_of(file)}"


def _if_there(name: str, file: str, beside: Path) -> bool:
    """Only the hub's 404, given now or remembered, means that there is no such file."""
    name, key = _pinned(name, beside), f"missing {beside.with_name(file)}".encode()
    known = hub.is_cached(name, file)
    if known is False:
        return False
    try:
        return bool(_checked(name, file))
    except hub.Missing:
        cache.keep({key: b"1"})  # the client forgets a mirror's plain 404
        return False
    except WeightsUnavailable:
        if not known and cache.fetch([key]):
            return False
        raise


def _with_run(name: str, weights: Path) -> bool:
    known = hub.is_cached(_pinned(name, weights), RUN_FILE)
    if found := _if_there(name, RUN_FILE, weights):
        _records(name, weights, known)
    return found


def _records(name: str, beside: Path, was_cached: bool | None) -> None:
    try:
        for file in _RECORDS:
            _if_there(name, file, beside)
    except WeightsUnavailable as error:
        if isinstance(error, _Damaged) or not was_cached:  # a cached run opens without the hub
            raise


def _is_run(file: Path) -> bool:
    with suppress(SafetensorError), safe_open(file, "pt") as tensors:
        return is_ours(tensors.keys())
    return False
