"""Downloading files from the Hugging Face hub, through its own client and into that client's cache.

A repository's `name` is OWNER/NAME or OWNER/NAME@REVISION. This module adds two things to the client: a bound on the
time spent waiting for a busy hub, and a plain reason for each failure. The client is imported inside the functions, so
that `--help` need not wait for it.
"""

import logging
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any

from sightsmith.support.console import say
from sightsmith.support.errors import WeightsUnavailable, first_line

HUB_PREFIX = "hf:"
WEIGHTS_FILE = "model.safetensors"
_MAX_WAIT_SECONDS = 60.0  # the longest that the pauses for one file may take together
_PAUSE_SECONDS = (1.0, 2.0, 4.0)  # the pause before each retry, unless the hub says how long to wait
_DIGEST = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")  # git's SHA-1 for a small file, or the SHA-256 of a large one


class MissingHubFile(WeightsUnavailable):
    """A repository has no such file, as the hub has answered now or the client remembers."""


class _HubBusy(Exception):
    """The hub has answered with status 429 or 5xx, so a later try may succeed."""

    def __init__(self, status: int, retry_seconds: float | None) -> None:
        self.status = status
        self.retry_seconds = retry_seconds  # how long the hub has asked us to wait, if it has


def fetch(name: str, file: str, again: bool = False) -> Path:
    """Return the path of a repository's file in the client's cache, downloading it if need be.

    With `again`, it is downloaded even if it is cached.
    """
    repository, _, revision = name.partition("@")
    try:
        with _raising_when_busy():
            return _download_with_retries(repository, file, revision or None, again)
    except Exception as error:  # the client passes on its HTTP library's errors, which differ by version
        if _is_missing_file(error):
            raise MissingHubFile(name, f"the repository has no {file}") from error
        raise WeightsUnavailable(name, _failure_reason(error, name)) from error


def is_cached(name: str, file: str) -> bool | None:
    """Return True if the file is cached, False if the client remembers that it does not exist, and otherwise None."""
    from huggingface_hub import try_to_load_from_cache

    repository, _, revision = name.partition("@")
    try:
        cached = try_to_load_from_cache(repository, file, revision=revision or None)
    except (ValueError, OSError):  # `fetch` will meet the same fault, and explain it
        return None
    if cached is None:
        return None
    return isinstance(cached, str)  # the client gives a marker object, not a path, for a file that does not exist


def revision_of(file: Path) -> str | None:
    """Return the commit that a cached file came from, or None if the file is not in the client's cache."""
    return file.parent.name if file.parent.parent.name == "snapshots" else None


def digest_of(file: Path, name: str | None) -> str | None:
    """Return the digest that the hub has for a cached file, or None if it cannot be found out.

    A cached file is usually a link whose target is named after the digest. Where the cache holds copies instead, the
    hub is asked, if the repository's `name` is given.
    """
    from huggingface_hub import get_hf_file_metadata, hf_hub_url

    digest = file.readlink().name if file.is_symlink() else None
    if name and not digest:
        repository, _, _ = name.partition("@")
        with suppress(Exception), _raising_when_busy():
            url = hf_hub_url(repository, file.name, revision=revision_of(file))
            digest = get_hf_file_metadata(url).etag
    return digest if digest and _DIGEST.fullmatch(digest) else None


def _download_with_retries(repository: str, file: str, revision: str | None, again: bool) -> Path:
    """Download a file. If the hub is busy, use a cached copy, or else wait and try again a few times."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    default_pauses = list(_PAUSE_SECONDS)
    total_wait = 0.0
    while True:
        try:
            return Path(hf_hub_download(repository, file, revision=revision, force_download=again))
        except _HubBusy as busy:
            cached = None if again else try_to_load_from_cache(repository, file, revision=revision)
            if isinstance(cached, str):
                return Path(cached)

            if not default_pauses:
                raise
            default_pause = default_pauses.pop(0)
            pause = busy.retry_seconds or default_pause
            total_wait += pause
            if total_wait > _MAX_WAIT_SECONDS:
                raise

            problem = "limits how often we may ask" if busy.status == HTTPStatus.TOO_MANY_REQUESTS else "is failing"
            say(f"The hub {problem} ({busy.status}); trying again in {pause:g} s.")
            time.sleep(pause)


@contextmanager
def _raising_when_busy() -> Iterator[None]:
    """Make the client raise `_HubBusy` at the first answer of 429 or 5xx, and silence its log.

    Left alone, the client waits as long as the hub asks, five times over, and logs each try.
    """
    from huggingface_hub import get_session

    def raise_if_busy(response: Any) -> None:
        status = response.status_code
        if status == HTTPStatus.TOO_MANY_REQUESTS or status >= HTTPStatus.INTERNAL_SERVER_ERROR:
            raise _HubBusy(status, _retry_seconds(response.headers))

    hooks = get_session().event_hooks["response"]
    logger = logging.getLogger("huggingface_hub")
    previous_level = logger.level
    hooks.append(raise_if_busy)
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        hooks.remove(raise_if_busy)
        logger.setLevel(previous_level)


def _retry_seconds(headers: Any) -> float | None:
    """Return the wait that a response asks for, as `Retry-After: 25` or as `RateLimit: "resolvers";r=0;t=25`."""
    if match := re.match(r"\d+", headers.get("retry-after", "")):
        return float(match[0])
    if match := re.search(r"\bt=(\d+)", headers.get("ratelimit", "")):
        return float(match[1])
    return None


def _underlying_error(error: BaseException) -> BaseException:
    """Return the error that really stopped a download. The client wraps most in one that says "not in the cache"."""
    if hasattr(error, "response"):
        return error
    return error.__cause__ or error


def _http_status(error: BaseException) -> int | None:
    """Return the status of the response that caused an error, or None if there was no response."""
    if isinstance(error, _HubBusy):
        return error.status
    response = getattr(error, "response", None)
    return getattr(response, "status_code", None)


def _is_missing_file(error: BaseException) -> bool:
    """Return whether a download failed with a 404 for the file, rather than for its repository or revision."""
    from huggingface_hub import errors

    cause = _underlying_error(error)
    if isinstance(cause, errors.RevisionNotFoundError | errors.RepositoryNotFoundError):
        return False
    return _http_status(cause) == HTTPStatus.NOT_FOUND


def _failure_reason(error: BaseException, name: str) -> str:
    """Return why a download failed and, where there is one, the remedy."""
    from huggingface_hub import constants, errors

    cause = _underlying_error(error)
    status = _http_status(cause)
    if isinstance(cause, _HubBusy) and status == HTTPStatus.TOO_MANY_REQUESTS:
        when = f"in {cause.retry_seconds:g} s" if cause.retry_seconds else "later"
        return f"the hub answered 429, as too many requests have come from here; try again {when}, or set HF_TOKEN"
    if isinstance(cause, errors.GatedRepoError):
        return "the model is gated; accept its terms on its page on the hub, then run `hf auth login`"
    if isinstance(cause, errors.RevisionNotFoundError):
        _, _, revision = name.partition("@")
        return f"there is no revision '{revision}'; give a branch, a tag or a commit after the @"
    if isinstance(cause, errors.RepositoryNotFoundError):
        return f"the hub answered {status}: there is no such repository, or it is private and needs `hf auth login`"
    if isinstance(cause, errors.HFValidationError):
        return "that is not a repository's name; write hf:OWNER/NAME or hf:OWNER/NAME@REVISION"
    if isinstance(error, OSError) and error.errno and not isinstance(error, ConnectionError | TimeoutError):
        return f"the cache {constants.HF_HUB_CACHE} cannot be written: {error.strerror}; set HF_HOME to another folder"
    if status:
        return f"the hub answered {status}"
    return f"the hub is out of reach: {first_line(cause)}"
