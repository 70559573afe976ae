"""The failures that a user can act on."""

import difflib
import signal
from collections.abc import Iterable
from importlib import util
from importlib.util import find_spec


class SightsmithError(ValueError):
    """A mistake in a call or its input. The message names the cause and the fix."""


class WrongArgument(SightsmithError, TypeError):
    """A Python call has an unknown keyword, or a value of the wrong type."""


class BrokenLibrary(SightsmithError, ImportError):
    """A library that sightsmith depends on is missing, or fails while it is imported."""


class UnreadablePicture(SightsmithError):
    """One picture cannot be decoded."""


class TooManyPixels(UnreadablePicture):
    """A picture is past the limit, by its header."""


class WeightsUnavailable(SightsmithError):
    """The hub cannot supply a checkpoint."""

    def __init__(self, what: str, reason: str) -> None:
        super().__init__(what, reason)
        self.what, self.reason = what, reason

    def __str__(self) -> str:
        return (
            f"The weights of {self.what} cannot be had ({self.reason}); to train, give a local file with "
            "--weights PATH, name another --model, or start from scratch with --weights none."
        )


class WriteFailure(SightsmithError):
    """The system has refused a write."""


class PeerLost(SightsmithError):
    """Another process of the run has ended; that process reports the cause."""


class Interrupted(KeyboardInterrupt):
    """Ctrl-C or SIGTERM stopped training, after the run was saved."""

    def __init__(self, signal_number: int = signal.SIGINT) -> None:
        super().__init__(signal_number)
        self.exit_code = 128 + signal_number


def require(condition: object, message: str) -> None:
    if not condition:
        raise SightsmithError(message)


def install_command(extra: str) -> str:
    return f'pip install "sightsmith{"" if util.find_spec("torch") else "-runtime"}[{extra}]"'


def require_full_package(action: str) -> None:
    require(
        util.find_spec("torch"),
        f"{action} needs the full sightsmith package, and only sightsmith-runtime is installed; "
        "run `pip install` on the sightsmith wheel, or on a clone of the repository.",
    )


def require_extra(extra: str, feature: str, *modules: str) -> None:
    require(all(map(find_spec, modules)), f"{feature} needs an extra; install it with: {install_command(extra)}")


def nearest(word: str, choices: Iterable[str]) -> str:
    return difflib.get_close_matches(word.lower(), list(choices), n=1, cutoff=0)[0]


def some(names: Iterable[object], limit: int = 5) -> str:
    """The first few names for a message, and how many more there are."""
    listed = [str(name) for name in names]
    rest = f" and {len(listed) - limit} more" if len(listed) > limit else ""
    return ", ".join(listed[:limit]) + rest


def first_line(error: BaseException) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")
