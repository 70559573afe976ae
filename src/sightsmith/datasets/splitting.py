"""Dividing examples into a training and a validation set, or into folds, stratified by class.

A group of dependent pictures must not be divided, so whole groups are assigned, and a class can only come near its
share. Both methods are greedy. The validation set goes through the groups in random order, and takes each one that
brings it nearer to its target count for each class. The folds are filled with the largest groups first.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from random import Random

from sightsmith.datasets.examples import Example
from sightsmith.datasets.grouping.groups import assign_groups
from sightsmith.datasets.grouping.signatures import make_preview_reader
from sightsmith.datasets.reader import DecodeOptions
from sightsmith.support.errors import require

_VALIDATION_SHARE = 0.2
_MAX_VALIDATION_PICTURES = 2500  # This many are enough to measure accuracy to about ±1.5 points.
_PICTURES_PER_CLASS = 10  # With many classes, that limit rises to this many pictures for each.

ExampleGroup = list[Example]  # The examples that share a `group_id`.


def validation_counts(class_sizes: Mapping[str, int]) -> dict[str, int]:
    """Return how many pictures of each class to hold out: at least one, unless that would leave none to train on."""
    limit = max(_MAX_VALIDATION_PICTURES, _PICTURES_PER_CLASS * len(class_sizes))
    share = min(_VALIDATION_SHARE, limit / sum(class_sizes.values()))
    return {label: min(size - 1, max(1, round(share * size))) for label, size in class_sizes.items()}


def collect_groups(examples: Sequence[Example]) -> list[ExampleGroup]:
    """Gather checked examples into their groups.

    If some have no `group_id` yet, the data's own groups and the copies are joined first, with no search for shots.
    """
    if not all(example.group_id for example in examples):
        reader = make_preview_reader(DecodeOptions(), examples, examples[0].region)
        examples = assign_groups(examples, reader, search=False).examples
    members_by_id = defaultdict(list)
    for example in examples:
        members_by_id[example.group_id].append(example)
    return list(members_by_id.values())


def choose_validation_examples(
    groups: Sequence[ExampleGroup], seed: int, earlier_sides: Mapping[Example, str] | None = None
) -> set[Example]:
    """Choose the validation examples: whole groups, near to each class's share, and never the last of a class.

    `earlier_sides` gives "train" or "val" for the pictures that an earlier model has seen. They stay on that side,
    but a group that lay on both is trained on, since it can give no honest score. A picture that `review` chose for
    being hard is drawn only in a group with a fair one.
    """
    validation = _ValidationSet(_count_labels(chain.from_iterable(groups)))

    candidates = []
    for group in groups:
        sides = {earlier_sides.get(example) for example in group} if earlier_sides else set()
        if "train" in sides:
            continue
        if "val" in sides:
            validation.add_if_allowed(group)
        if not all(example.hard for example in group):
            candidates.append(group)

    candidates = _shuffle_within_classes(candidates, validation.target_counts, seed)
    for group in candidates:
        if validation.is_improved_by(group):
            validation.add_if_allowed(group)

    # A class whose groups all overshoot its target still gets its smallest, unless that is most of what remains.
    for group in sorted(candidates, key=len):
        has_missing_class = any(validation.counts[example.label] == 0 for example in group)
        if has_missing_class and len(group) <= validation.training_counts.total() / 2:
            validation.add_if_allowed(group)
    return validation.examples


def divide_into_folds(groups: Sequence[ExampleGroup], fold_count: int, seed: int) -> list[list[Example]]:
    """Divide groups into folds, and return the examples of each fold.

    Each group, the largest first, goes to the fold that has least of its classes, and among equals to the smallest.
    """
    require(
        len(groups) >= fold_count,
        f"{len(groups)} groups or distinct pictures cannot fill {fold_count} folds; use fewer.",
    )
    folds: list[list[Example]] = [[] for _ in range(fold_count)]
    fold_counts = [Counter[str]() for _ in range(fold_count)]

    shuffled_groups = Random(seed).sample(groups, len(groups))
    for group in sorted(shuffled_groups, key=len, reverse=True):
        group_counts = _count_labels(group)
        costs = [
            (_same_class_pairs(group_counts, counts), len(fold))
            for fold, counts in zip(folds, fold_counts, strict=True)
        ]
        best = costs.index(min(costs))
        folds[best] += group
        fold_counts[best].update(group_counts)
    return folds


class _ValidationSet:
    """A validation set that is being filled with groups, and the count of each class on both sides."""

    def __init__(self, class_sizes: Counter[str]) -> None:
        self.examples: set[Example] = set()
        self.counts = Counter[str]()
        self.target_counts = validation_counts(class_sizes)
        self.training_counts = class_sizes.copy()

    def is_improved_by(self, group: ExampleGroup) -> bool:
        """Return whether adding a group would bring the counts nearer to their targets, summed over the classes."""
        gain = 0
        for label, count in _count_labels(group).items():
            shortfall = self.target_counts[label] - self.counts[label]
            gain += abs(shortfall) - abs(shortfall - count)
        return gain > 0

    def add_if_allowed(self, group: ExampleGroup) -> None:
        """Add a group, unless it is here already or would leave a class with nothing to train on."""
        if group[0] in self.examples:
            return
        group_counts = _count_labels(group)
        if any(count >= self.training_counts[label] for label, count in group_counts.items()):
            return
        self.examples.update(group)
        self.counts.update(group_counts)
        self.training_counts.subtract(group_counts)


def _shuffle_within_classes(
    groups: Sequence[ExampleGroup], target_counts: Mapping[str, int], seed: int
) -> list[ExampleGroup]:
    """Return the groups class by class, in random order within each. A group has the class of its first picture.

    Each class has its own generator, so that adding a class changes nothing in the others.
    """
    groups_by_class = defaultdict(list)
    for group in groups:
        groups_by_class[group[0].label].append(group)

    shuffled_groups = []
    for label, class_groups in groups_by_class.items():
        # One shuffle would be as random as these two draws, but would change the split that each seed gives.
        random = Random(f"{seed} {label!a}")
        indices = range(len(class_groups))
        first_draw = random.sample(indices, min(target_counts[label], len(indices)))
        remaining_indices = sorted(set(indices) - set(first_draw))
        second_draw = random.sample(remaining_indices, len(remaining_indices))
        shuffled_groups += [class_groups[index] for index in first_draw + second_draw]
    return shuffled_groups


def _same_class_pairs(group_counts: Counter[str], fold_counts: Counter[str]) -> int:
    """Return how many pairs of one picture from a group and one from a fold have the same class."""
    return sum(count * fold_counts[label] for label, count in group_counts.items())


def _count_labels(examples: Iterable[Example]) -> Counter[str]:
    return Counter(example.label for example in examples)
