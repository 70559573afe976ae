"""Dividing examples evenly by class, without parting a group or a picture from its copies."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from random import Random

from sightsmith.datasets.copies import copy_pairs, equal_pairs, families, match, thumbnails_of
from sightsmith.datasets.reader import Example
from sightsmith.support.console import warn
from sightsmith.support.errors import require, some

VALIDATION_SHARE = 0.2
VALIDATION_LIMIT = 2500  # pictures, or ten to a class if that is more: enough for about ±1.5 points
_MOST_COPIES = 10  # a family beyond this that is most of its class is a class of look-alikes
Unit = list[Example]  # pictures that stay together


def validation_counts(counts: Mapping[str, int]) -> dict[str, int]:
    """How many of each class to hold out: at least one, unless that would leave none to train on."""
    limit = max(VALIDATION_LIMIT, 10 * len(counts))
    share = min(VALIDATION_SHARE, limit / sum(counts.values()))
    return {label: min(count - 1, max(1, round(share * count))) for label, count in counts.items()}


def with_units(examples: Sequence[Example]) -> list[Example]:
    """Give the same `unit` to the pictures of a group, to copies, and to whatever those connect."""
    counts, found = _counts(examples), copy_pairs(examples)
    pairs, alike, trusted = equal_pairs(example.group for example in examples), set[str](), set[int]()
    for family in (family for family in families(len(examples), found) if len(family) > 1):
        inside = _counts([examples[index] for index in family])
        crowded = {label for label, n in inside.items() if n > counts[label] / 2 and n > _MOST_COPIES}
        if crowded:
            alike |= crowded
            pairs += [(family[a], family[b]) for a, b in equal_pairs(examples[index].digest for index in family)]
        else:
            pairs += [(family[0], index) for index in family[1:]]
            trusted.update(family)
    if alike:
        warn(f"Most pictures of {some(sorted(alike))} look alike, so only exact copies of them are kept together.")
    _warn_of_conflicts(
        [(examples[a], examples[b]) for a, b in found if a in trusted or examples[a].digest == examples[b].digest]
    )
    units = [""] * len(examples)
    for family in families(len(examples), pairs):
        name = next(filter(None, (examples[index].group for index in family)), str(examples[family[0]]))
        for index in family:
            units[index] = name
    return [replace(example, unit=unit) for example, unit in zip(examples, units, strict=True)]


def units_of(examples: Sequence[Example]) -> list[Unit]:
    units = defaultdict(list)
    for example in examples if all(example.unit for example in examples) else with_units(examples):
        units[example.unit].append(example)
    return list(units.values())


def _warn_of_conflicts(copies: list[tuple[Example, Example]]) -> None:
    """A mirrored or turned picture may rightly have another class."""
    pairs = [(a, b) for a, b in copies if a.all_labels != b.all_labels]
    same = match(thumbnails_of([a for a, _ in pairs]), thumbnails_of([b for _, b in pairs]))
    named = {
        " and ".join(sorted(map(str, (a, b))))
        for (a, b), so in zip(pairs, same, strict=True)
        if so or a.digest == b.digest
    }
    if named:
        warn(
            f"The same picture is in two classes ({len(named):,} pairs): {some(sorted(named), 2)}. "
            "`sightsmith audit` lists them."
        )


def held_out(units: Sequence[Unit], seed: int, sides: Mapping[Example, str] | None = None) -> set[Example]:
    """Whole units, as near as they come to each class's share, and never the last of a class.

    `sides` gives "train" or "val" for the pictures that an earlier model has met.
    """
    left = _counts([example for unit in units for example in unit])
    wanted, taken, held = validation_counts(left), Counter[str](), set[Example]()
    met = [{sides.get(example) for example in unit} if sides else set() for unit in units]
    order = _drawn([unit for unit, its in zip(units, met, strict=True) if "train" not in its], wanted, seed)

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
