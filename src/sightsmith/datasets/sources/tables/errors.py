"""The ways in which reading a table can fail."""

from sightsmith.support.errors import SightsmithError


class UnreadableTable(SightsmithError):
    """A table cannot be read. The two halves of the message are kept apart, for callers that only list the problem."""

    def __init__(self, problem: str, remedy: str) -> None:
        super().__init__(problem, remedy)
        self.problem = problem
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.problem}; {self.remedy}"


class NoLabels(UnreadableTable):
    """A file gives no labels to pictures. If it lies in a folder of data, it may be there for another purpose."""


class UnclearLabelColumn(NoLabels):
    """A table lists pictures, but none of its columns is clearly the labels."""

    def __init__(
        self, problem: str, remedy: str, row_count: int = 0, has_choices: bool = True, may_have_classes: bool = True
    ) -> None:
        super().__init__(problem, remedy)
        self.row_count = row_count
        self.has_choices = has_choices  # This is false for a mere list of pictures.
        self.may_have_classes = may_have_classes  # This is false if the other columns are sizes, ids or the like.
