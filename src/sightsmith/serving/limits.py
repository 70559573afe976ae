"""What the server takes from its clients."""

from dataclasses import dataclass, field

from sightsmith.data.decoding import MAX_PIXELS
from sightsmith.errors import require

TOKEN_VARIABLE = "SIGHTSMITH_TOKEN"


@dataclass(frozen=True, kw_only=True)
class Limits:
    max_mb: float = 25.0  # of a request's body
    max_pixels: int = MAX_PIXELS
    queue: int = 64  # requests being received or answered at one time
    upload_seconds: float = 60.0  # so that stalled uploads cannot hold the queue
    token: str | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        require(0 < self.max_mb <= 4096, "--max-mb must be above 0, up to 4096.")
        require(self.max_pixels >= 1 and self.queue >= 1, "--max-pixels and --queue must be at least 1.")
        require(
            self.token is None or (self.token.isascii() and self.token.isprintable() and self.token.strip()),
            f"{TOKEN_VARIABLE} is empty or is not plain ASCII; set it to a secret, or unset it to take every request.",
        )

    @property
    def max_bytes(self) -> int:
        return int(self.max_mb * 2**20)
