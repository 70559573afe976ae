"""Which new pictures belong with known ones: as the same file, a copy, the same group, or another shot.

`train` asks this of its test pictures, and `evaluate`, `calibrate` and `compare` ask it of theirs. The known pictures
may be gone by then, so the answer rests only on the traces that a run stores of them.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from sightsmith.datasets.examples import Example
from sightsmith.datasets.grouping.components import equal_pairs, families
from sightsmith.datasets.grouping.groups import MOST_SEARCHED, can_search
from sightsmith.datasets.grouping.look_alikes import SMALL_FAMILY, alike_pairs, thumbnails_of
from sightsmith.datasets.grouping.signatures import short_digest
from sightsmith.datasets.reader import Reader

MOST_THUMBNAILS = 100_000  # of more pictures, only the digests are kept


@dataclass(frozen=True)
class Traces:
    """What is kept of some pictures, to know them again."""

    digests: np.ndarray
    groups: np.ndarray  # digests of their names; empty where there is no group
    thumbnails: np.ndarray  # of the first pictures
    crowded: np.ndarray  # this and the next are as in `Example`
    least_grades: np.ndarray
    details: dict[int, np.ndarray]  # the fine structure of those that were searched for repeated shots, by position

    @classmethod
    def of(cls, examples: Sequence[Example], reader: Reader | None) -> "Traces":
        """Take the traces of checked examples. Without a `reader`, other shots of them will not be recognised."""
        return cls(
            np.array([short_digest(example) for example in examples], "S16"),
            np.array([_group_digest(example) for example in examples], "S16"),
            thumbnails_of(examples[:MOST_THUMBNAILS]),
            np.array([example.crowded for example in examples], bool),
            np.array([example.least_grade for example in examples], np.uint8),
            _details(dict(enumerate(examples)), reader) if reader else {},
        )

    def __len__(self) -> int:
        return len(self.digests)

    def __add__(self, other: "Traces") -> "Traces":
        thumbnails = self.thumbnails
        if len(thumbnails) == len(self):  # otherwise the others' would stand at the wrong positions
            thumbnails = np.concatenate([thumbnails, other.thumbnails])[:MOST_THUMBNAILS]
        # Runs that start from one another have mostly the same pictures, and one sketch of each is enough.
        sketched = {self.digests[position] for position in self.details}
        more = [position for position in other.details if other.digests[position] not in sketched]
        more = more[: MOST_SEARCHED - len(self.details)]
        return Traces(
            np.concatenate([self.digests, other.digests]),
            np.concatenate([self.groups, other.groups]),
            thumbnails,
            np.concatenate([self.crowded, other.crowded]),
            np.concatenate([self.least_grades, other.least_grades]),
            self.details | {len(self) + position: other.details[position] for position in more},
        )

    def has_files(self, examples: Sequence[Example]) -> np.ndarray:
        """Return which of the examples are the very files that these are the traces of."""
        known = set(self.digests.tolist())
        return np.array([_file_digest(example) in known for example in examples], bool)


@dataclass(frozen=True)
class Link:
    """Some new pictures and the known ones that they belong with, each as positions among their own."""

    new: list[int]
    known: list[int]


def find_overlap(known: Traces, examples: Sequence[Example], reader: Reader) -> list[Link]:
    """Link the examples to the known pictures that they belong with. Unreadable ones belong with none.

    Other shots are looked for among the examples that `settle` has searched. A picture that is linked takes the rest
    of its unit along.
    """
    same_file = known.has_files(examples)
    others = {index: example for index, example in enumerate(examples) if example.thumbnail and not same_file[index]}
    links = [*_same_files_and_groups(known, examples), *_look_alikes(known, others), *_shots(known, others, reader)]

    # A link to one record of a file holds for its other records too, which may have had another part in training.
    records = defaultdict(list)
    for position, digest in enumerate(known.digests.tolist()):
        records[digest].append(position)
    linked = {index for link in links for index in link.new}
    unlinked = defaultdict(list)
    for index, example in enumerate(examples):
        if example.group_id and index not in linked:
            unlinked[example.group_id].append(index)
    direct, by_unit = [], defaultdict[str, set[int]](set)
    for link in links:
        positions = sorted({position for digest in set(known.digests[link.known]) for position in records[digest]})
        direct.append(Link(link.new, positions))
        for unit in unlinked.keys() & {examples[index].group_id for index in link.new}:
            by_unit[unit].update(positions)
    return direct + [Link(unlinked[unit], sorted(positions)) for unit, positions in by_unit.items()]


def _same_files_and_groups(known: Traces, examples: Sequence[Example]) -> Iterator[Link]:
    pairs = equal_pairs([*known.digests.tolist(), *map(_file_digest, examples)])
    pairs += equal_pairs([*known.groups.tolist(), *(_group_digest(example).encode() for example in examples)])
    return _links(families(len(known) + len(examples), pairs), len(known), range(len(examples)))


def _look_alikes(known: Traces, examples: dict[int, Example]) -> Iterator[Link]:
    """Link pictures by their thumbnails, except among things that are made alike."""
    if not examples or not len(known.thumbnails):
        return
    thumbnails = np.concatenate([known.thumbnails, thumbnails_of(list(examples.values()))])
    for link in _links(families(len(thumbnails), alike_pairs(thumbnails)), len(known.thumbnails), list(examples)):
        # A few parts before a fixed camera show themselves to be a crowd only once the new ones have joined them.
        distinct = len(set(known.digests[link.known]))
        has_grown = distinct > 2 and distinct + len(link.new) > max(SMALL_FAMILY, len(thumbnails) / 10)
        if not (has_grown or known.crowded[link.known].any()):
            yield link


def _shots(known: Traces, examples: dict[int, Example], reader: Reader) -> Iterator[Link]:
    """Link pictures that show the same object as a known one, by their fine structure."""
    details = _details(examples, reader) if known.details and can_search() else {}
    if not details:
        return
    from sightsmith.datasets.grouping.repeated_shots import graded_pairs
    from sightsmith.datasets.grouping.sketches import sketches_of

    positions = [*known.details, *details]
    sketches = sketches_of([*known.details.values(), *details.values()], reader.workers)
    partners = defaultdict[int, dict[int, int]](dict)
    for (first, second), grade in graded_pairs(sketches, reader.workers, len(known.details)).items():
        partners[positions[second]][positions[first]] = grade
    for index, grades in partners.items():
        # If it is as like any picture of a crowd, it is one more of that crowd.
        best = max(grades.values())
        needed = max(known.least_grades[position] for position, grade in grades.items() if grade == best)
        if best >= needed:
            yield Link([index], [position for position, grade in grades.items() if grade >= needed])


def _links(joined: list[list[int]], known_count: int, new_positions: Sequence[int]) -> Iterator[Link]:
    """Yield the families that have both kinds. Their members count the known pictures first, and then the new."""
    for family in joined:
        if family[0] < known_count <= family[-1]:
            known = [member for member in family if member < known_count]
            yield Link([new_positions[member - known_count] for member in family[len(known) :]], known)


def _details(examples: dict[int, Example], reader: Reader) -> dict[int, np.ndarray]:
    """Return the fine structure of those examples that `settle` has searched, by position."""
    searched = {position: example for position, example in examples.items() if example.least_grade}
    if not searched:
        return {}
    from sightsmith.datasets.grouping.sketches import details_of

    return dict(zip(searched, details_of(list(searched.values()), reader), strict=True))


def _file_digest(example: Example) -> bytes:
    return short_digest(example).encode() if example.digest else b""


def _group_digest(example: Example) -> str:
    group = example.group or example.subject
    return group and hashlib.sha256(b"group " + group.encode(errors="replace")).hexdigest()[:16]
