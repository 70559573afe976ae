"""`Example`, the record of one labelled picture of a data set."""

from dataclasses import dataclass, field
from pathlib import Path

from sightsmith.images.decoding import Deferred


@dataclass(frozen=True, slots=True)
class Example:
    """One picture with its labels. It says where the pixels are, and does not hold them decoded.

    Only the first five fields count for equality, so an example stays equal to itself as later steps fill in the rest.
    """

    # The picture's path within the data, with forward slashes.
    name: str
    # The class by which splits are stratified. Of several labels, it is the rarest.
    label: str
    # A file's path, a file's content from a shard, or a way to fetch the picture.
    source: str | bytes | Deferred
    # All of the picture's labels, if it comes from a source that can give several.
    labels: tuple[str, ...] = ()
    # The group that the user gave it, by a table's group column or --group-from.
    group: str = ""
    # A group that the data only implies, such as a table's patient_id or the video that a frame is from.
    subject: str = field(default="", compare=False)
    # Whether `review` chose it for being hard to classify, so that it is no fair sample to score on.
    hard: bool = field(default=False, compare=False)
    # The target, where labels are numbers.
    value: float | None = field(default=None, compare=False)
    # The label that each annotator gave it, where those are measurements and their median is yet to be taken.
    votes: tuple[str, ...] = field(default=(), compare=False)
    # The number of its row, if it comes from a table.
    row: int = field(default=0, compare=False)
    # Its cell in the column that `evaluate --by` names.
    stratum: str = field(default="", compare=False)

    # Where DATA has several sources, `name` says which, so these keep the source's number and the path within it.
    source_number: int = field(default=0, compare=False)
    name_in_source: str = field(default="", compare=False)

    # The next four fields are filled in by `assign_groups`.
    # The final group, which it shares with all pictures that are not independent of it.
    group_id: str = field(default="", compare=False)
    # What joined that group, such as "a burst". It is empty if nothing did but the data's own groups.
    grouping_reason: str = field(default="", compare=False)
    # Whether so many pictures look like it that a matching thumbnail is no evidence (see `grouping.crowds`).
    crowded: bool = field(default=False, compare=False)
    # The lowest grade of match (see `grouping.shot_matching`) at which a new picture counts as another shot of the same
    # object. It is 0 if repeated shots were not looked for.
    least_grade: int = field(default=0, compare=False)

    # The last three are filled in when the picture is checked (see `grouping.signatures`).
    # The SHA-256 of its content.
    digest: bytes = field(default=b"", compare=False, repr=False)
    # The RGB bytes of a 12×12 copy of the picture.
    thumbnail: bytes = field(default=b"", compare=False, repr=False)
    # The region of the picture that the thumbnail shows, or None if it shows the whole.
    region: str | None = field(default=None, compare=False, repr=False)

    @property
    def all_labels(self) -> tuple[str, ...]:
        """The picture's labels, whether it has none, one or several."""
        if self.labels:
            return self.labels
        return (self.label,) if self.label else ()

    @property
    def answer(self) -> tuple[str, ...]:
        """The right answer as text: the picture's labels, or its number."""
        return self.all_labels if self.value is None else (f"{self.value:.15g}",)

    def __str__(self) -> str:
        """Return where the picture is, as messages show it."""
        if isinstance(self.source, str):
            return self.source
        return getattr(self.source, "path", None) or self.name


def path_of(example: Example) -> str:
    """Return a picture's path for a table. That of a file is absolute, so that the table works from any folder."""
    if isinstance(example.source, str):
        return str(Path(example.source).absolute())
    return str(example)


def group_of(example: Example) -> str:
    """Return an example's `group_id`, or if none has been assigned, the data's own group or else the picture's path."""
    return example.group_id or example.group or example.subject or str(example)
