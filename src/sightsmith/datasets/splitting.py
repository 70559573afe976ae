"""Dividing examples evenly by class, without parting a group or a picture from its copies."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from random import Random

from sightsmith.datasets.examples import Example
from sightsmith.datasets.grouping.groups import settle
from sightsmith.datasets.grouping.signatures import small_reader
from sightsmith.datasets.reader import DecodeOptions
from sightsmith.support.errors import require

VALIDATION_SHARE = 0.2
VALIDATION_LIMIT = 2500  # pictures, or ten to a class if that is more: enough for about ±1.5 points
Unit = list[Example]  # pictures that stay together


def validation_counts(counts: Mapping[str, int]) -> dict[str, int]:
    """How many of each class to hold out: at least one, unless that would leave none to train on."""
    limit = max(VALIDATION_LIMIT, 10 * len(counts))
    share = min(VALIDATION_SHARE, limit / sum(counts.values()))
    return {label: min(count - 1, max(1, round(share * count))) for label, count in counts.items()}


def units_of(examples: Sequence[Example]) -> list[Unit]:
    units = defaultdict(list)
    if not all(example.group_id for example in examples):
        examples = settle(examples, small_reader(DecodeOptions(), examples), search=False).examples
    for example in examples:
        units[example.group_id].append(example)
    return list(units.values())


def held_out(units: Sequence[Unit], seed: int, sides: Mapping[Example, str] | None = None) -> set[Example]:
    """Whole units, as near as they come to each class's share, and never the last of a class.

    `sides` gives "train" or "val" for the pictures that an earlier model has met. They stay there, even if that
    parts a unit. A picture that review chose for being hard is held out only with a fair one.
    """
    if sides:
        parts = ([e for e in unit if (sides.get(e) == "val") == held] for unit in units for held in (False, True))
        mixed = {e for unit in units if {"train", "val"} <= {sides.get(e) for e in unit} for e in unit}
        units = [unit for unit in units if unit[0] not in mixed] + [part for part in parts if part and part[0] in mixed]
    left = _counts([example for unit in units for example in unit])
    wanted, taken, held = validation_counts(left), Counter[str](), set[Example]()
    met = [{sides.get(example) for example in unit} if sides else set() for unit in units]
    free = [unit for unit, its in zip(units, met, strict=True) if "train" not in its]
    order = _drawn([unit for unit in free if not all(example.hard for example in unit)], wanted, seed)

    def take_if(worthwhile: bool, unit: Unit, inside: Counter[str]) -> None:
        if worthwhile and unit[0] not in held and all(left[label] > n for label, n in inside.items()):
            held.update(unit)
            taken.update(inside)
            left.subtract(inside)

    for unit, its in zip(units, met, strict=True):
        if "val" in its and "train" not in its:
            take_if(True, unit, _counts(unit))
    for unit in order:
        inside = _counts(unit)
        gain = sum(abs(wanted[c] - taken[c]) - abs(wanted[c] - taken[c] - n) for c, n in inside.items())
        take_if(gain > 0, unit, inside)
    for unit in sorted(order, key=len):  # a class whose units are all too large still gets its smallest
        take_if(
            any(not taken[example.label] for example in unit) and 2 * len(unit) <= left.total(), unit, _counts(unit)
        )
    return held


def dealt(units: Sequence[Unit], folds: int, seed: int) -> list[list[Example]]:
    """Each unit, the largest first, goes to the fold that has least of its classes."""
    require(len(units) >= folds, f"{len(units)} groups or distinct pictures cannot fill {folds} folds; use fewer.")
    parts: list[list[Example]] = [[] for _ in range(folds)]
    loads = [Counter[str]() for _ in parts]
    for unit in sorted(Random(seed).sample(units, len(units)), key=len, reverse=True):
        inside = _counts(unit)
        _, _, fold = min((sum(loads[i][c] * n for c, n in inside.items()), len(parts[i]), i) for i in range(folds))
        parts[fold] += unit
        loads[fold].update(inside)
    return parts


def _drawn(units: Sequence[Unit], wanted: Mapping[str, int], seed: int) -> list[Unit]:
    """Each class has its own generator, so that adding a class changes nothing in the others."""
    by_class = defaultdict(list)
    for unit in units:
        by_class[unit[0].label].append(unit)
    order = []
    for label, members in by_class.items():
        random = Random(f"{seed} {label!a}")
        first = random.sample(range(len(members)), min(wanted[label], len(members)))
        others = sorted(set(range(len(members))) - set(first))
        order += [members[index] for index in first + random.sample(others, len(others))]
    return order


def _counts(examples: Sequence[Example]) -> Counter[str]:
    return Counter(example.label for example in examples)
