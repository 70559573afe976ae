"""Finding the groups that the paths give, where the pictures may be of several sources.

Each source names its files in its own way, and one may have a column of groups while another has a folder for each
subject. So the paths of each are searched by themselves, and then those of all, for subjects that recur.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from sightsmith.datasets.examples import Example
from sightsmith.datasets.grouping.components import Pair, pairs_with_equal_keys
from sightsmith.datasets.grouping.path_groups import PathGroups, find_path_groups


def find_path_groups_of_sources(examples: Sequence[Example], found_pairs: list[Pair], will_split: bool) -> PathGroups:
    """Return the groups that the examples' paths give. The arguments are those of `find_path_groups`."""
    if not any(example.name_in_source for example in examples):
        return find_path_groups(examples, found_pairs, will_split)

    examples = list(map(_as_in_its_source, examples))
    indices_by_source = defaultdict(list)
    for index, example in enumerate(examples):
        indices_by_source[example.source_number].append(index)
    apart = [_search_among(indices, examples, found_pairs, will_split) for indices in indices_by_source.values()]
    ungrouped = [index for index, example in enumerate(examples) if not (example.group or example.subject)]
    together = _search_among(ungrouped, examples, found_pairs, will_split)

    pairs = []
    subjects: dict[int, str] = {}
    notes = []
    for groups in (together, *apart):
        pairs += groups.pairs
        subjects |= {index: subject for index, subject in groups.subjects.items() if subject}
        notes += groups.notes
    pairs += pairs_with_equal_keys(subjects.get(index, "") for index in range(len(examples)))
    # A source's few subjects are no reason for a caveat if the whole data has enough.
    return PathGroups(pairs, subjects, together.notes or list(dict.fromkeys(notes)), together.caveats)


def _as_in_its_source(example: Example) -> Example:
    """Return an example with the name that it has within its source, and with a path that no other source has."""
    example = replace(example, name=example.name_in_source)
    return replace(example, source=f"{example.source_number}/{example}")


def _search_among(
    indices: list[int], examples: Sequence[Example], found_pairs: list[Pair], will_split: bool
) -> PathGroups:
    """Search the paths of the examples at these indices. The result is by the indices of all the examples."""
    if not indices:
        return PathGroups()
    positions = {index: position for position, index in enumerate(indices)}
    pairs_among = [(positions[a], positions[b]) for a, b in found_pairs if a in positions and b in positions]
    groups = find_path_groups([examples[index] for index in indices], pairs_among, will_split)
    return replace(
        groups,
        pairs=[(indices[first], indices[second]) for first, second in groups.pairs],
        subjects={indices[position]: subject for position, subject in groups.subjects.items()},
    )
