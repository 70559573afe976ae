"""`InputPicture`, the record of one picture or video that `predict` has been given."""

from dataclasses import dataclass, field
from typing import Any

from sightsmith.images.decoding import PictureSource


@dataclass(frozen=True, eq=False)
class InputPicture:
    """One picture or video to be answered, with what the inputs say about it."""

    source: PictureSource
    path: str | None  # A picture in memory has none.
    group: str = ""  # The group that the user gave it, as they spelt it. Letter case does not count.
    row: str = ""  # For a message, such as "labels.csv, row 7". It is empty unless the picture is from a table.
    error: str | None = None  # This is set for a row that names no picture.

    # If the inputs were a pandas object, these are its index and the picture's position in that.
    index: Any = field(default=None, repr=False)
    position: int = 0
