"""The limits that the server sets on its clients' requests."""

from dataclasses import dataclass, field
from typing import Annotated

from sightsmith.datasets.reader import MaxPixels
from sightsmith.images.decoding import MAX_PIXELS
from sightsmith.support.errors import require
from sightsmith.support.options import PYTHON_ONLY, Option, Options, above, at_least

TOKEN_VARIABLE = "SIGHTSMITH_TOKEN"

Token = Annotated[str | None, Option(f"The bearer token to ask for. Default: {TOKEN_VARIABLE}."), PYTHON_ONLY]


@dataclass(frozen=True, kw_only=True)
class Limits(Options):
    """The options of `serve` that say which requests are refused. `gate.py` enforces all but `max_pixels`."""

    title = "Limits"
    max_mb: Annotated[float, Option("Refuse uploads of more megabytes than this.", check=above(0, 4096))] = 25.0
    max_pixels: MaxPixels = MAX_PIXELS
    queue: Annotated[int, Option("Requests that are taken at one time.", check=at_least(1))] = 64
    upload_seconds: Annotated[float, Option("Refuse uploads that take longer than this."), PYTHON_ONLY] = 60.0
    token: Token = field(default=None, repr=False)  # It is a secret, so it is never printed.

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.token is not None:
            require(
                self.token.strip() and self.token.isascii() and self.token.isprintable(),
                f"{TOKEN_VARIABLE} is empty or is not plain ASCII; "
                "set it to a secret, or unset it to take every request.",
            )

    @property
    def max_bytes(self) -> int:
        """The largest size of an upload, in bytes."""
        return int(self.max_mb * 2**20)
