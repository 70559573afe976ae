"""Files from the Hugging Face hub, through its own client and cache."""

import logging
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from sightsmith.support.console import say
from sightsmith.support.errors import WeightsUnavailable, first_line

HUB_PREFIX = "hf:"
WEIGHTS_FILE = "model.safetensors"
MOST_WAITING = 60.0  # seconds, for a hub that limits our rate
_PAUSES = (1.0, 2.0, 4.0)  # between tries, where the hub names no time


class _Busy(Exception):
    """The hub has answered 429 or 5xx."""

    def __init__(self, status: int, seconds: float | None) -> None:
        self.status, self.seconds = status, seconds


class Missing(WeightsUnavailable):
    """The hub says, or once said, that a repository has no such file."""


def fetch(name: str, file: str, again: bool = False) -> Path:
    """A file of `OWNER/NAME` or `OWNER/NAME@REVISION`, in the client's cache. `again` replaces a cached copy."""
    repository, _, revision = name.partition("@")
    try:
        with _watched():
            return _fetch(repository, file, revision or None, again)
    except Exception as error:  # the client passes on its HTTP library's errors, which differ by version
        from huggingface_hub import errors

        cause = _cause(error)
        if _status(cause) == 404 and not isinstance(
            cause, errors.RevisionNotFoundError | errors.RepositoryNotFoundError
        ):
            raise Missing(name, f"the repository has no {file}") from error
        raise WeightsUnavailable(name, _reason(error, name)) from error


def is_cached(name: str, file: str) -> bool | None:
    """False if the client remembers that there is no such file, and None if it knows nothing."""
    from huggingface_hub import try_to_load_from_cache

    repository, _, revision = name.partition("@")
    with suppress(ValueError, OSError):  # fetching names the fault
        found = try_to_load_from_cache(repository, file, revision=revision or None)
        return None if found is None else isinstance(found, str)
    return None


def revision_of(file: Path) -> str | None:
    """The commit that a file in the client's cache came from."""
    return file.parent.name if file.parent.parent.name == "snapshots" else None


def digest_of(file: Path, name: str | None) -> str | None:
    """The hub's digest of a cached file, which its link is named after. A cache without links needs the hub."""
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    tag = file.readlink().name if file.is_symlink() else None
    if name and not tag:
        with suppress(Exception), _watched():
            tag = get_hf_file_metadata(hf_hub_url(name.partition("@")[0], file.name, revision=revision_of(file))).etag
    return tag if tag and re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", tag) else None


def _fetch(repository: str, file: str, revision: str | None, again: bool) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    pauses, waited = iter(_PAUSES), 0.0
    while True:
        try:
            return Path(hf_hub_download(repository, file, revision=revision, force_download=again))
        except _Busy as busy:
            if not again and isinstance(cached := try_to_load_from_cache(repository, file, revision=revision), str):
                return Path(cached)
            pause = next(pauses, None)
            if pause is None or (waited := waited + (busy.seconds or pause)) > MOST_WAITING:
                raise
            why = "limits how often we may ask" if busy.status == 429 else "is failing"
            say(f"The hub {why} ({busy.status}); trying again in {busy.seconds or pause:g} s.")
            time.sleep(busy.seconds or pause)


@contextmanager
def _watched() -> Iterator[None]:
    """Left alone, the client waits as long as the hub asks, five times over, and logs each try."""
    from huggingface_hub import get_session

    def watch(response: Any) -> None:
        if response.status_code == 429 or response.status_code >= 500:
            asked = f"t={response.headers.get('retry-after', '')} {response.headers.get('ratelimit', '')}"
            found = re.search(r"\bt=(\d+)", asked)
            raise _Busy(response.status_code, float(found[1]) if found else None)

    hooks, logger = get_session().event_hooks["response"], logging.getLogger("huggingface_hub")
    level = logger.level
    hooks.append(watch)
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        hooks.remove(watch)
        logger.setLevel(level)


def _cause(error: BaseException) -> BaseException:
    """The client reports most failures as a file that is missing from its cache."""
    return error if hasattr(error, "response") else error.__cause__ or error


def _status(cause: BaseException) -> int | None:
    return cause.status if isinstance(cause, _Busy) else getattr(getattr(cause, "response", None), "status_code", None)


def _reason(error: BaseException, name: str) -> str:
    from huggingface_hub import constants, errors

    status = _status(cause := _cause(error))
    if isinstance(cause, _Busy) and status == 429:
        when = f"in {cause.seconds:g} s" if cause.seconds else "later"
        return f"the hub answered 429, as too many requests have come from here; try again {when}, or set HF_TOKEN"
    if isinstance(cause, errors.GatedRepoError):
        return "the model is gated; accept its terms on its page on the hub, then run `hf auth login`"
    if isinstance(cause, errors.RevisionNotFoundError):
        return f"there is no revision '{name.partition('@')[2]}'; give a branch, a tag or a commit after the @"
    if isinstance(cause, errors.RepositoryNotFoundError):
        return f"the hub answered {status}: there is no such repository, or it is private and needs `hf auth login`"
    if isinstance(cause, errors.HFValidationError):
        return "that is no repository's name; write hf:OWNER/NAME or hf:OWNER/NAME@REVISION"
    if isinstance(error, OSError) and error.errno and not isinstance(error, ConnectionError | TimeoutError):
        return f"the cache {constants.HF_HUB_CACHE} cannot be written: {error.strerror}; set HF_HOME to another folder"
    return f"the hub answered {status}" if status else f"the hub is out of reach: {first_line(cause)}"
