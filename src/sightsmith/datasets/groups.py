"""Which pictures are not independent. It is settled here, once, and every split, fold and interval reads `unit`."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from statistics import median
from typing import Annotated

from sightsmith.datasets.bursts import successive
from sightsmith.datasets.copies import Pair, copy_pairs, equal_pairs, families, match, thumbnails_of
from sightsmith.datasets.decoding import upright_size
from sightsmith.datasets.reader import Example, Reader
from sightsmith.support.console import warn
from sightsmith.support.errors import some
from sightsmith.support.options import Option

MOST_SEARCHED = 50_000  # pictures, for bursts and repeated shots
_LEAST_SIDE = 48  # smaller pictures have no fine structure to go by
_MOST_COPIES = 10  # a family beyond this that is most of its class is a class of look-alikes
COPIES, BURST, REPEATS = "copies", "a burst", "repeated shots"
FindGroups = Annotated[bool, Option("Keep bursts and repeated shots of one object together, as by default.")]


@dataclass(frozen=True)
class Settled:
    examples: list[Example]  # each with its unit
    doubts: list[str]
    repeated: list[tuple[Example, Example]]  # each of the other pictures that shows the same as one of these, with it


def settle(
    examples: Sequence[Example], reader: Reader | None = None, others: Sequence[Example] = (), quiet: bool = False
) -> Settled:
    """Join the given groups and the copies; and, if there is a `reader`, the bursts and the repeated shots.

    The examples must have been checked. `others`, such as test pictures, are set against them but join nothing.
    """
    if not examples:
        return Settled([], [], [])
    counts, doubts, repeated = Counter(example.label for example in examples), [], []
    found = {COPIES: _copies(examples, counts, quiet)}
    reader = reader if reader and can_search() and _are_large(examples, reader.decoding.max_pixels) else None
    if reader and len(examples) > MOST_SEARCHED:
        if not any(example.group or example.subject for example in examples):
            doubts.append(f"Over {MOST_SEARCHED:,} pictures are not searched for repeated shots; give them groups.")
    elif reader:
        from sightsmith.datasets import repeats, sketches

        others = others if len(others) <= MOST_SEARCHED else ()
        own = (made := sketches.sketches_of([*examples, *others], reader))[: len(examples)]
        frames = successive(examples, reader.decoding.max_pixels).items()
        found[BURST] = [(a, b) for (a, b), seconds in frames if repeats.one_scene(own[a], own[b], seconds)]
        graded = repeats.believable(repeats.graded_pairs(own, reader.workers), [e.label for e in examples])
        swallowed = partial(_swallowed, examples, counts, whole=True)
        found[REPEATS], large = repeats.without_chains(graded, len(examples), swallowed)
        if alike := sorted({label for family in large for label in swallowed(family)}):
            doubts.append(
                f"Most pictures of {some(alike)} look like shots of one thing, which cannot be held out from itself. "
                "If they are, the score is optimistic; add other objects, or give groups."
            )
        crowd, across = (
            {index for family in large for index in family},
            repeats.graded_pairs(made, reader.workers, len(own)),
        )
        least = min(graded.values(), default=2)
        twins = {b: a for (a, b), grade in across.items() if grade >= max(2, least) and a not in crowd}
        repeated = [(others[b - len(own)], examples[a]) for b, a in twins.items()]
    return Settled(_joined(examples, found), doubts, repeated)


def can_search() -> bool:
    """The light runtime has no OpenCV."""
    return find_spec("cv2") is not None


def found_groups(examples: Iterable[Example]) -> list[list[Example]]:
    """The units that no given group accounts for, those of bursts and repeated shots first."""
    units = defaultdict(list)
    for example in examples:
        if example.tie:
            units[example.unit].append(example)
    return sorted((unit for unit in units.values() if len(unit) > 1), key=lambda unit: unit[0].tie == COPIES)


def _joined(examples: Sequence[Example], found: dict[str, list[Pair]]) -> list[Example]:
    given = equal_pairs(e.group for e in examples) + equal_pairs(e.subject for e in examples)
    pairs, ties = list(given), [""] * len(examples)
    for tie, own in found.items():
        homes = {index: family[0] for family in families(len(examples), pairs) for index in family} if own else {}
        for first, second in own:
            if homes[first] != homes[second]:
                ties[first] = tie
        pairs += own
    joined = list(examples)
    for family in families(len(examples), pairs):
        names = (examples[index].group or examples[index].subject for index in family)
        unit = next(filter(None, names), str(examples[family[0]]))
        tie = min(filter(None, (ties[index] for index in family)), key=(BURST, REPEATS, COPIES).index, default="")
        for index in family:
            joined[index] = replace(examples[index], unit=unit, tie=tie)
    return joined


def _copies(examples: Sequence[Example], counts: Counter[str], quiet: bool) -> list[Pair]:
    found, pairs, alike, trusted = copy_pairs(examples), list[Pair](), set[str](), set[int]()
    for family in (family for family in families(len(examples), found) if len(family) > 1):
        if crowded := _swallowed(examples, counts, family):
            alike |= crowded
            pairs += [(family[a], family[b]) for a, b in equal_pairs(examples[index].digest for index in family)]
        else:
            pairs += [(family[0], index) for index in family[1:]]
            trusted.update(family)
    if quiet:
        return pairs
    if alike:
        warn(f"Most pictures of {some(sorted(alike))} look alike, so only exact copies of them are kept together.")
    _warn_of_conflicts(
        [(examples[a], examples[b]) for a, b in found if a in trusted or examples[a].digest == examples[b].digest]
    )
    return pairs


def _swallowed(examples: Sequence[Example], counts: Counter[str], family: list[int], whole: bool = False) -> set[str]:
    """The classes of which a family has most pictures. With `whole`, also the small ones of which it has all."""
    inside = Counter(examples[index].label for index in family)
    return {c for c, n in inside.items() if n > max(counts[c] / 2, _MOST_COPIES) or (whole and n == counts[c] > 1)}


def _are_large(examples: Sequence[Example], max_pixels: int) -> bool:
    sides = [min(upright_size(example.source, max_pixels)) for example in examples[:: len(examples) // 20 + 1]]
    return len(examples) > 1 and median(sides) >= _LEAST_SIDE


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
