"""Assigning each picture to its group: the pictures that are not independent of it.

Groups are decided here, once, and every split, fold and confidence interval then reads `Example.group_id`. A group is a
connected component of five kinds of pair: pictures to which the data gives the same group or subject, pictures that
share a key in their paths, copies, frames of a burst, and repeated shots of one object.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from itertools import chain
from statistics import median
from typing import Annotated

from sightsmith.datasets.examples import Example
from sightsmith.datasets.grouping.components import (
    Pair,
    component_ids,
    connected_components,
    pairs_with_equal_keys,
    pairs_within,
)
from sightsmith.datasets.grouping.copies import find_conflicts, find_copies
from sightsmith.datasets.grouping.crowds import find_crowded
from sightsmith.datasets.grouping.path_groups import PathGroups
from sightsmith.datasets.grouping.source_paths import find_path_groups_of_sources
from sightsmith.datasets.reader import Reader
from sightsmith.images.decoding import upright_size
from sightsmith.support.console import warn
from sightsmith.support.errors import short_list
from sightsmith.support.options import Option

MAX_SEARCHED_PICTURES = 50_000  # A data set with more pictures is not searched for bursts and repeated shots.
_MIN_SEARCHED_SIDE = 48  # Smaller pictures have too little fine structure for that search.
_SIZE_SAMPLE = 20  # Whether the pictures are that small is judged from at most this many.

# The values of `Example.grouping_reason`, which users see in messages and reports.
COPIES = "copies"
BURST = "a burst"
REPEATED_SHOTS = "repeated shots"
SHARED_PATH = "one subject, by their paths"
# A group that was joined for several reasons reports the first.
_REASON_PRIORITY = (SHARED_PATH, BURST, REPEATED_SHOTS, COPIES)

FindGroups = Annotated[
    bool, Option("Keep bursts, repeated shots and the subjects that paths name together, as by default.")
]


@dataclass(frozen=True)
class GroupedExamples:
    """Examples that have been assigned their groups, and what else was learnt on the way."""

    examples: list[Example]
    caveats: list[str]  # Sentences that say why a score on these pictures may mislead.
    copies: list[list[int]]  # The clusters of true copies, as indices into `examples`.
    notes: list[str] = field(default_factory=list)  # Sentences that say which key of the paths was taken.


def assign_groups(
    examples: Sequence[Example], reader: Reader, search: bool = True, quiet: bool = False, will_split: bool = True
) -> GroupedExamples:
    """Assign each checked example its group, by joining the data's own groups and the copies.

    With `search`, bursts, repeated shots and the subjects that the paths name are joined too. `quiet` leaves out the
    warning about copies whose labels differ. `will_split` is false for pictures that are only to be scored.
    """
    if not examples:
        return GroupedExamples([], [], [])
    clusters = find_copies(examples, reader)
    crowded = find_crowded(examples, clusters.look_alikes)
    if not quiet:
        _warn_of_conflicts(examples, find_conflicts(examples, clusters.copies, reader))

    pairs_by_reason = {COPIES: pairs_within(clusters.copies), BURST: [], REPEATED_SHOTS: []}
    caveats: list[str] = []
    least_grades = [0] * len(examples)
    wants_shots = search and can_search_for_shots() and _are_large_enough(examples, reader.decoding.max_pixels)
    are_too_many = len(examples) > MAX_SEARCHED_PICTURES
    if wants_shots and not are_too_many:
        # This is imported late because it needs OpenCV, which the light runtime lacks.
        from sightsmith.datasets.grouping.repeated_shots import find_shots

        shots = find_shots(examples, reader, clusters.look_alikes)
        pairs_by_reason[BURST] += shots.burst_pairs
        pairs_by_reason[REPEATED_SHOTS] += shots.repeated_shot_pairs
        caveats = shots.caveats
        least_grades = shots.least_grades
        crowded = shots.crowded

    from_paths = PathGroups()
    if search:
        # A few pictures with matching thumbnails are probably shots of one object, and joining them costs little.
        uncrowded_clusters = [cluster for cluster in clusters.look_alikes if cluster[0] not in crowded]
        pairs_by_reason[REPEATED_SHOTS] += pairs_within(uncrowded_clusters)
        from_paths = find_path_groups_of_sources(examples, list(chain(*pairs_by_reason.values())), will_split)
    has_subjects = bool(from_paths.pairs) or any(example.group or example.subject for example in examples)
    if wants_shots and are_too_many and not has_subjects:
        caveats = [f"Over {MAX_SEARCHED_PICTURES:,} pictures are not searched for repeated shots; give them groups."]

    # The paths go first, so that shots within one subject's folder are not reported as a reason of their own.
    group_ids, reasons = _join_groups(examples, {SHARED_PATH: from_paths.pairs} | pairs_by_reason)
    grouped_examples = [
        replace(
            example,
            subject=from_paths.subjects.get(index) or example.subject,
            group_id=group_ids[index],
            grouping_reason=reasons[index],
            crowded=index in crowded,
            least_grade=least_grades[index],
        )
        for index, example in enumerate(examples)
    ]
    return GroupedExamples(grouped_examples, caveats + from_paths.caveats, clusters.copies, from_paths.notes)


def can_search_for_shots() -> bool:
    """Return whether OpenCV is installed, which the search for bursts and repeated shots needs."""
    return find_spec("cv2") is not None


def list_found_groups(examples: Iterable[Example]) -> list[list[Example]]:
    """Return the groups that the data's own groups do not account for, with those of mere copies last."""
    members_by_id = defaultdict(list)
    for example in examples:
        if example.grouping_reason:
            members_by_id[example.group_id].append(example)
    groups = [group for group in members_by_id.values() if len(group) > 1]
    return sorted(groups, key=lambda group: group[0].grouping_reason == COPIES)


def _join_groups(examples: Sequence[Example], pairs_by_reason: dict[str, list[Pair]]) -> tuple[list[str], list[str]]:
    """Join the data's own groups and these pairs, and return each example's `group_id` and `grouping_reason`."""
    pairs = pairs_with_equal_keys(example.group for example in examples) + pairs_with_equal_keys(
        example.subject for example in examples
    )

    # A reason counts only where it joins pictures that the data and the earlier reasons have left apart.
    reason_by_index = {}
    for reason, new_pairs in pairs_by_reason.items():
        if not new_pairs:
            continue
        ids_so_far = component_ids(len(examples), pairs)
        for first, second in new_pairs:
            if ids_so_far[first] != ids_so_far[second]:
                reason_by_index[first] = reason
        pairs += new_pairs

    group_ids = [""] * len(examples)
    reasons = [""] * len(examples)
    for group in connected_components(len(examples), pairs):
        group_id = _name_group([examples[index] for index in group])
        group_reasons = [reason_by_index[index] for index in group if index in reason_by_index]
        main_reason = min(group_reasons, key=_REASON_PRIORITY.index, default="")
        for index in group:
            group_ids[index] = group_id
            reasons[index] = main_reason
    return group_ids, reasons


def _name_group(members: Sequence[Example]) -> str:
    """Return a group's ID: the first group or subject that the data gives a member, or else the first member's path."""
    for example in members:
        if name := example.group or example.subject:
            return name
    return str(members[0])


def _are_large_enough(examples: Sequence[Example], max_pixels: int) -> bool:
    """Return whether a typical picture is large enough to be searched for bursts and repeated shots."""
    step = len(examples) // _SIZE_SAMPLE + 1
    shorter_sides = [min(upright_size(example.source, max_pixels)) for example in examples[::step]]
    return median(shorter_sides) >= _MIN_SEARCHED_SIDE


def _warn_of_conflicts(examples: Sequence[Example], conflicts: list[list[int]]) -> None:
    """Warn of copies whose labels differ, naming two files of each conflict."""
    descriptions = []
    for conflict in conflicts:
        path_by_label = {examples[index].answer: str(examples[index]) for index in conflict}
        descriptions.append(" and ".join(sorted(path_by_label.values())[:2]))
    if descriptions:
        warn(
            f"The same picture is in two classes, or has two values ({len(descriptions):,} in all): "
            f"{short_list(sorted(descriptions), 2)}. `sightsmith audit` lists them."
        )
