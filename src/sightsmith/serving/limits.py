"""The limits that the server sets on its clients' requests."""

from dataclasses import dataclass, field, replace
from typing import Annotated

from sightsmith.datasets.reader import MaxPixels
from sightsmith.images.decoding import MAX_PIXELS
from sightsmith.support.errors import require
from sightsmith.support.options import PYTHON_ONLY, Option, Options, above, at_least

TOKEN_VARIABLE = "SIGHTSMITH_TOKEN"
USUAL_MAX_MB = 25.0
LARGE_MAX_MB = 300.0  # This holds 100 megapixels of uncompressed colour.

Token = Annotated[str | None, Option(f"The bearer token to ask for. Default: {TOKEN_VARIABLE}."), PYTHON_ONLY]


@dataclass(frozen=True, kw_only=True)
class Limits(Options):
    """The options of `serve` that say which requests are refused. `gate.py` enforces all but `max_pixels`."""

    title = "Limits"
    max_mb: Annotated[
        float | None,
        Option(
            f"Refuse uploads of more megabytes than this. Default: {USUAL_MAX_MB:g}, "
            f"or {LARGE_MAX_MB:g} for a model with a region or tiles.",
            check=above(0, 4096),
        ),
    ] = None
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

    def with_defaults(self, takes_large_pictures: bool) -> "Limits":
        """Return the limits with `max_mb` set to suit the model, unless the user has set it."""
        return replace(self, max_mb=self.max_mb or (LARGE_MAX_MB if takes_large_pictures else USUAL_MAX_MB))

    @property
    def max_bytes(self) -> int:
        """The largest size of an upload, in bytes."""
        assert self.max_mb
        return int(self.max_mb * 2**20)
