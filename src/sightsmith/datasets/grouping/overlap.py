"""Finding which new pictures belong with known ones: as the same file, the same group, a copy, or another shot.

`train` asks this of its test pictures, and `evaluate`, `calibrate` and `compare` ask it of theirs. The known pictures
may be gone by then, so the answer rests only on the signatures that a run stores of them. Files and groups are matched
by their digests, copies by their thumbnails, and other shots by their local features.

A signature shows one region of its picture, and runs that build on one another may differ in that. So the new pictures
are compared in their own region, and again in each other region that a signature has.
"""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from sightsmith.datasets.examples import Example
from sightsmith.datasets.grouping.components import Pair, connected_components, pairs_with_equal_keys
from sightsmith.datasets.grouping.groups import MAX_SEARCHED_PICTURES, can_search_for_shots
from sightsmith.datasets.grouping.look_alikes import SMALL_CLUSTER, find_look_alike_pairs, thumbnails_of
from sightsmith.datasets.grouping.signatures import check_examples, reader_of_region, short_digest
from sightsmith.datasets.reader import Reader
from sightsmith.support.console import track, warn

_MAX_THUMBNAILS = 100_000  # No thumbnails are stored of the pictures beyond this number.
_DIGEST_DTYPE = "S16"  # A stored digest is 16 hexadecimal digits.


@dataclass(frozen=True)
class PictureSignatures:
    """What is stored of some pictures in order to recognise them later. The arrays have one entry for each picture."""

    digests: np.ndarray
    groups: np.ndarray  # The digest of the group or subject that the data gave the picture, or empty if it gave none.
    thumbnails: np.ndarray  # This array stops after the first `_MAX_THUMBNAILS` pictures.
    crowded: np.ndarray  # See `Example.crowded`.
    least_grades: np.ndarray  # See `Example.least_grade`.
    regions: np.ndarray  # The region that the thumbnail and the detail map show, or "" for the whole picture.
    # The detail maps of the pictures that were searched for repeated shots, by index.
    detail_maps: dict[int, np.ndarray]

    @classmethod
    def from_examples(cls, examples: Sequence[Example], reader: Reader | None) -> "PictureSignatures":
        """Take the signatures of checked examples. Without a `reader`, other shots of them will not be recognised."""
        return cls(
            digests=np.array([short_digest(example) for example in examples], _DIGEST_DTYPE),
            groups=np.array([_group_digest(example) for example in examples], _DIGEST_DTYPE),
            thumbnails=thumbnails_of(examples[:_MAX_THUMBNAILS]),
            crowded=np.array([example.crowded for example in examples], bool),
            least_grades=np.array([example.least_grade for example in examples], np.uint8),
            regions=np.array([example.region or "" for example in examples], str),
            detail_maps=_detail_maps(dict(enumerate(examples)), reader) if reader else {},
        )

    def __len__(self) -> int:
        return len(self.digests)

    @property
    def distinct_regions(self) -> list[str | None]:
        """Each region in which some of the pictures are known. None is the whole picture."""
        return [region or None for region in np.unique(self.regions).tolist()]

    def __add__(self, other: "PictureSignatures") -> "PictureSignatures":
        """Return these signatures followed by the others, within the limits on thumbnails and detail maps."""
        thumbnails = self.thumbnails
        if len(thumbnails) == len(self):  # Otherwise the other thumbnails would land at the wrong indices.
            thumbnails = np.concatenate([thumbnails, other.thumbnails])[:_MAX_THUMBNAILS]

        # Runs that start from one another have mostly the same pictures, and one detail map of each file is enough.
        mapped = {(self.digests[index], self.regions[index]) for index in self.detail_maps}
        new_indices = [
            index for index in other.detail_maps if (other.digests[index], other.regions[index]) not in mapped
        ]
        room = MAX_SEARCHED_PICTURES - len(self.detail_maps)
        new_maps = {len(self) + index: other.detail_maps[index] for index in new_indices[:room]}

        return PictureSignatures(
            digests=np.concatenate([self.digests, other.digests]),
            groups=np.concatenate([self.groups, other.groups]),
            thumbnails=thumbnails,
            crowded=np.concatenate([self.crowded, other.crowded]),
            least_grades=np.concatenate([self.least_grades, other.least_grades]),
            regions=np.concatenate([self.regions, other.regions]),
            detail_maps=self.detail_maps | new_maps,
        )

    def has_files(self, examples: Sequence[Example]) -> np.ndarray:
        """Return, for each example, whether one of these pictures has exactly its content."""
        digests = set(self.digests.tolist())
        return np.array([_file_digest(example) in digests for example in examples], bool)


@dataclass(frozen=True)
class OverlapLink:
    """Some new pictures, and the known pictures that they belong with."""

    new: list[int]  # Indices into the new examples.
    known: list[int]  # Indices into the stored signatures.


def find_overlap(known: PictureSignatures, examples: Sequence[Example], reader: Reader) -> list[OverlapLink]:
    """Link new examples to the known pictures that they belong with. Unreadable ones are not compared by their looks.

    Other shots are looked for only among the examples that `assign_groups` has searched for repeated shots. A linked
    picture takes the rest of its group along.
    """
    is_known_file = known.has_files(examples)
    new_files = {
        index: example for index, example in enumerate(examples) if example.thumbnail and not is_known_file[index]
    }
    links = list(_link_by_digests(known, examples))
    own_regions = [example.region for example in new_files.values()]
    for region in dict.fromkeys([*own_regions, *known.distinct_regions]):
        region_reader = reader_of_region(reader, region)
        checked = _checked_in_region(new_files, region_reader)
        links += _link_by_thumbnails(known, checked)
        links += _link_by_local_features(known, checked, region_reader)
    links = _include_identical_files(links, known)
    return links + _link_rest_of_groups(links, examples)


def _checked_in_region(examples: dict[int, Example], reader: Reader) -> dict[int, Example]:
    """Return the examples with thumbnails of the reader's region, and warn of those that are too small to have it."""
    region = reader.preprocessing.region
    if all(example.region == region for example in examples.values()):
        return examples
    results = track(check_examples(examples.values(), reader), "Reading", len(examples))
    checked = {index: example for index, (example, error) in zip(examples, results, strict=True) if not error}
    if missed := [example for index, example in examples.items() if index not in checked]:
        warn(
            f"Another run's pictures are compared in its region {region}, which does not fit {len(missed):,} of these, "
            f"such as {missed[0]}. If they are resized copies of that run's pictures, the score is optimistic."
        )
    return checked


def _link_by_digests(known: PictureSignatures, examples: Sequence[Example]) -> Iterator[OverlapLink]:
    """Link the pictures that have the same content, or to which the data gave the same group or subject."""
    file_digests = known.digests.tolist() + [_file_digest(example) for example in examples]
    group_digests = known.groups.tolist() + [_group_digest(example) for example in examples]
    pairs = pairs_with_equal_keys(file_digests) + pairs_with_equal_keys(group_digests)
    return _links_from_pairs(pairs, len(known), range(len(examples)))


def _link_by_thumbnails(known: PictureSignatures, examples: dict[int, Example]) -> Iterator[OverlapLink]:
    """Link the pictures whose thumbnails match, except within a crowd of objects that are made alike."""
    if not examples or not len(known.thumbnails):
        return
    thumbnails = np.concatenate([known.thumbnails, thumbnails_of(list(examples.values()))])
    crowd_size = max(SMALL_CLUSTER, len(thumbnails) / 10)

    for link in _links_from_pairs(find_look_alike_pairs(thumbnails), len(known.thumbnails), list(examples)):
        was_crowd = known.crowded[link.known].any()
        # A few parts before a fixed camera turn out to be a crowd only once the new pictures have joined them.
        known_file_count = len(set(known.digests[link.known]))
        becomes_crowd = known_file_count > 2 and known_file_count + len(link.new) > crowd_size
        if not was_crowd and not becomes_crowd:
            yield link


def _link_by_local_features(
    known: PictureSignatures, examples: dict[int, Example], reader: Reader
) -> Iterator[OverlapLink]:
    """Link each picture that is another shot of a known picture's object."""
    if not known.detail_maps or not can_search_for_shots():
        return
    new_maps = _detail_maps(examples, reader)
    if not new_maps:
        return
    # These are imported late because they need OpenCV, which the light runtime lacks.
    from sightsmith.datasets.grouping.local_features import compute_local_features
    from sightsmith.datasets.grouping.shot_matching import find_matches, grade_matches

    # The known and the new pictures are searched as one list, and `indices` leads back to each one's own index.
    indices = [*known.detail_maps, *new_maps]
    features = compute_local_features([*known.detail_maps.values(), *new_maps.values()], reader.workers)
    matches = find_matches(features, reader.workers, known_count=len(known.detail_maps))
    crowded = {member for member, index in enumerate(known.detail_maps) if known.crowded[index]}
    graded_pairs = grade_matches(matches, crowded)
    grades_by_new_index = defaultdict[int, dict[int, int]](dict)
    for (known_member, new_member), grade in graded_pairs.items():
        grades_by_new_index[indices[new_member]][indices[known_member]] = grade

    for new_index, grades in grades_by_new_index.items():
        # The strictest of the best matches sets the bar: a picture that matches one of a crowd as well as it matches
        # anything is just one more of that crowd.
        best_grade = max(grades.values())
        required_grade = max(known.least_grades[index] for index, grade in grades.items() if grade == best_grade)
        if best_grade >= required_grade:
            yield OverlapLink([new_index], [index for index, grade in grades.items() if grade >= required_grade])


def _include_identical_files(links: Sequence[OverlapLink], known: PictureSignatures) -> list[OverlapLink]:
    """Extend each link to all known pictures that have the same content as one that it has already.

    One file can be stored several times, and each entry may have had a different role in training.
    """
    indices_by_digest = defaultdict(list)
    for index, digest in enumerate(known.digests.tolist()):
        indices_by_digest[digest].append(index)

    extended_links = []
    for link in links:
        digests = set(known.digests[link.known])
        known_indices = [index for digest in digests for index in indices_by_digest[digest]]
        extended_links.append(OverlapLink(link.new, sorted(known_indices)))
    return extended_links


def _link_rest_of_groups(links: Sequence[OverlapLink], examples: Sequence[Example]) -> list[OverlapLink]:
    """Link the examples that have no link yet to all that the other members of their group are linked to."""
    linked_indices = {index for link in links for index in link.new}
    unlinked_by_group = defaultdict(list)
    for index, example in enumerate(examples):
        if example.group_id and index not in linked_indices:
            unlinked_by_group[example.group_id].append(index)

    known_by_group = defaultdict[str, set[int]](set)
    for link in links:
        group_ids = {examples[index].group_id for index in link.new}
        for group_id in unlinked_by_group.keys() & group_ids:
            known_by_group[group_id].update(link.known)
    return [OverlapLink(unlinked_by_group[group_id], sorted(known)) for group_id, known in known_by_group.items()]


def _links_from_pairs(pairs: list[Pair], known_count: int, new_indices: Sequence[int]) -> Iterator[OverlapLink]:
    """Yield a link for each connected component that has both known and new pictures.

    The pairs number the known pictures first, and then the new ones in the order of `new_indices`.
    """
    for component in connected_components(known_count + len(new_indices), pairs):
        if component[0] < known_count <= component[-1]:  # A component is sorted, so its ends show whether it has both.
            known = [member for member in component if member < known_count]
            new = [new_indices[member - known_count] for member in component if member >= known_count]
            yield OverlapLink(new, known)


def _detail_maps(examples: dict[int, Example], reader: Reader) -> dict[int, np.ndarray]:
    """Return the detail maps of those examples that have been searched for repeated shots, by index."""
    searched_examples = {index: example for index, example in examples.items() if example.least_grade}
    if not searched_examples:
        return {}
    # This is imported late because it needs OpenCV, which the light runtime lacks.
    from sightsmith.datasets.grouping.local_features import compute_detail_maps

    searched = list(searched_examples.values())
    detail_maps = compute_detail_maps(searched, reader_of_region(reader, searched[0].region))
    return dict(zip(searched_examples, detail_maps, strict=True))


def _file_digest(example: Example) -> bytes:
    """Return an example's digest in its stored form, or an empty one, which matches nothing, if it has none."""
    return short_digest(example).encode() if example.digest else b""


def _group_digest(example: Example) -> bytes:
    """Return a digest of the group or subject that the data gives an example, or an empty one if it gives none."""
    name = example.group or example.subject
    if not name:
        return b""
    return hashlib.sha256(b"group " + name.encode(errors="replace")).hexdigest()[:16].encode()
