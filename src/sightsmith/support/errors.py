"""The errors that a user can act on, and helpers for raising and wording them."""

import difflib
import os
import signal
import sys
from collections.abc import Iterable
from importlib.util import find_spec

from sightsmith.support.version import has_full_package

# Unless long paths are turned on, Windows takes 259 characters for a file's path, and this many for a folder's.
_WINDOWS_PATH_LENGTH = 247


class SightsmithError(ValueError):
    """A mistake in a call or its input. The message names the cause and the fix."""


class WrongArgument(SightsmithError, TypeError):
    """A Python call has an unknown keyword, or a value of the wrong type."""


class BrokenLibrary(SightsmithError, ImportError):
    """A library that sightsmith depends on is missing, or fails while it is imported."""


class UnreadablePicture(SightsmithError):
    """One picture cannot be decoded."""


class TooManyPixels(UnreadablePicture):
    """A picture's header gives it more pixels than the limit allows."""


class DoesNotFit(UnreadablePicture):
    """A picture is sound, but the region lies outside it, or it would make too many tiles."""


class WeightsUnavailable(SightsmithError):
    """The Hugging Face hub cannot supply a model's weights."""

    def __init__(self, model: str, reason: str) -> None:
        super().__init__(model, reason)
        self.model = model
        self.reason = reason

    def __str__(self) -> str:
        return (
            f"The weights of {self.model} are not available ({self.reason}); to train, give a local file with "
            "--weights PATH, name another --model, or start from scratch with --weights none."
        )


class WriteFailure(SightsmithError):
    """The operating system has refused a write, as when the disk is full."""


class FileInUse(WriteFailure):
    """Another program holds a file open, so that the system will not let it be replaced or removed."""


class PeerLost(SightsmithError):
    """Another process of a distributed run has ended. That process reports the cause."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM stopped training, after the run was saved."""

    def __init__(self, signal_number: int = signal.SIGINT) -> None:
        super().__init__(signal_number)
        self.exit_code = 128 + signal_number  # the status that a shell reports for a process killed by this signal


def require(condition: object, message: str) -> None:
    """Raise a `SightsmithError` with this message unless the condition is true."""
    if not condition:
        raise SightsmithError(message)


def require_full_package(action: str) -> None:
    """Refuse an action that needs torch, if only sightsmith-runtime is installed."""
    require(
        has_full_package(),
        f"{action} needs the full sightsmith package, and only sightsmith-runtime is installed; "
        "run `pip install` on the sightsmith wheel, or on a clone of the repository.",
    )


def require_extra(extra: str, feature: str, *modules: str) -> None:
    """Refuse a feature whose `modules` are missing, and name the optional extra that installs them."""
    is_installed = all(find_spec(module) for module in modules)
    require(is_installed, f"{feature} needs an extra; install it with: {install_command(extra)}")


def install_command(extra: str) -> str:
    """Return the pip command that adds an optional extra to whichever wheel is installed."""
    package = "sightsmith" if has_full_package() else "sightsmith-runtime"
    return f'pip install "{package}[{extra}]"'


def closest_match(word: str, choices: Iterable[str]) -> str:
    """Return the choice that is spelt most like the word, however little, for a "did you mean" message."""
    return difflib.get_close_matches(word.lower(), list(choices), n=1, cutoff=0)[0]


def short_list(names: Iterable[object], limit: int = 5) -> str:
    """Return the first few names and a count of the rest, as in "a, b, c and 4 more"."""
    texts = [str(name) for name in names]
    first_few = ", ".join(texts[:limit])
    if len(texts) <= limit:
        return first_few
    return f"{first_few} and {len(texts) - limit} more"


def join_with_and(names: Iterable[object]) -> str:
    """Return the names as "a, b and c"."""
    *others, last = map(str, names)
    return f"{', '.join(others)} and {last}" if others else last


def is_path_too_long(error: BaseException) -> bool:
    """Return whether Windows has refused a path for its length, which it reports as if the path did not exist."""
    if sys.platform != "win32" or not isinstance(error, FileNotFoundError):
        return False
    paths = [path for path in (error.filename, error.filename2) if isinstance(path, str | os.PathLike)]
    return any(len(os.path.abspath(path)) > _WINDOWS_PATH_LENGTH for path in paths)  # noqa: PTH100


def system_reason(error: BaseException) -> str | None:
    """Return the system's reason for refusing a file, or None if the error is not the system's."""
    if is_path_too_long(error):
        return "the path is too long for Windows, unless its setting LongPathsEnabled is turned on"
    return getattr(error, "strerror", None)


def first_line(error: BaseException) -> str:
    """Return the first line of an error's message without its full stop, or the error's type if it has no message."""
    message = str(error).strip() or type(error).__name__
    return message.splitlines()[0].rstrip(".")
