"""One labelled picture of a data set."""

from dataclasses import dataclass, field
from pathlib import Path

from sightsmith.images.decoding import Deferred


@dataclass(frozen=True, slots=True)
class Example:
    name: str  # its path within the data, with forward slashes
    label: str  # of several labels, the rarest; splits are stratified by it
    source: str | bytes | Deferred  # a file's path, its content from a shard, or a way to fetch it
    labels: tuple[str, ...] = ()  # all of them, from sources that can give several
    group: str = ""
    subject: str = field(default="", compare=False)  # a group that the data implies, such as a table's patient_id
    hard: bool = field(default=False, compare=False)  # whether review chose it, so that it is no fair sample
    value: float | None = field(default=None, compare=False)  # where the label is a number
    row: int = field(default=0, compare=False)  # in its table
    stratum: str = field(default="", compare=False)  # its cell in the column that `evaluate --by` names
    # A file gets these when it is checked.
    group_id: str = field(default="", compare=False)  # shared by pictures that are not independent
    grouping_reason: str = field(default="", compare=False)  # what was found to join its unit, such as "a burst"
    crowded: bool = field(default=False, compare=False)  # whether so many look like it that its thumbnail says nothing
    # The grade of likeness from which another picture is a shot of the same thing; 0 if shots were not looked for.
    least_grade: int = field(default=0, compare=False)
    digest: bytes = field(default=b"", compare=False, repr=False)
    thumbnail: bytes = field(default=b"", compare=False, repr=False)

    @property
    def all_labels(self) -> tuple[str, ...]:
        return self.labels or ((self.label,) if self.label else ())

    @property
    def answer(self) -> tuple[str, ...]:
        """The right answer as text: its labels, or its number."""
        return self.all_labels if self.value is None else (f"{self.value:.15g}",)

    def __str__(self) -> str:
        return self.source if isinstance(self.source, str) else getattr(self.source, "path", None) or self.name


def path_of(example: Example) -> str:
    """A file's path is absolute, so that a table can be used from any folder."""
    return str(Path(example.source).absolute()) if isinstance(example.source, str) else str(example)


def group_of(example: Example) -> str:
    return example.group_id or example.group or example.subject or str(example)
