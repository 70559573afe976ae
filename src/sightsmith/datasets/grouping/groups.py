"""Which pictures are not independent. It is settled here, once, and every split, fold and interval reads `unit`."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec
from statistics import median
from typing import Annotated

from sightsmith.datasets.examples import Example
from sightsmith.datasets.grouping.bursts import successive
from sightsmith.datasets.grouping.components import Pair, equal_pairs, families, pairs_within
from sightsmith.datasets.grouping.copies import find_conflicts, find_copies
from sightsmith.datasets.grouping.look_alikes import SMALL_FAMILY
from sightsmith.datasets.reader import Reader
from sightsmith.images.decoding import upright_size
from sightsmith.support.console import warn
from sightsmith.support.errors import some
from sightsmith.support.options import Option

MOST_SEARCHED = 50_000  # pictures, for bursts and repeated shots
_LEAST_SIDE = 48  # smaller pictures have no fine structure to go by
_LEAST_GRADE_ACROSS = 2  # the first grade is too weak to call a new picture one that a model has met
COPIES, BURST, REPEATS = "copies", "a burst", "repeated shots"
FindGroups = Annotated[bool, Option("Keep bursts and repeated shots of one object together, as by default.")]


@dataclass(frozen=True)
class Settled:
    examples: list[Example]  # each with its unit
    doubts: list[str]
    copies: list[list[int]]  # the sets of true copies, as positions


def settle(examples: Sequence[Example], reader: Reader, search: bool = True, quiet: bool = False) -> Settled:
    """Give each checked example its unit, by joining the given groups and the copies.

    With `search`, bursts and repeated shots are joined too. `quiet` leaves out the warnings.
    """
    if not examples:
        return Settled([], [], [])
    counts, doubts = Counter(example.label for example in examples), []
    copies = find_copies(examples, reader)
    crowded = _crowded(examples, counts, copies.look_alikes)
    if not quiet:
        _warn_of_conflicts(examples, find_conflicts(examples, copies.sets, reader))
    # A few pictures with one thumbnail are probably shots of one thing, and keeping them together costs little.
    look_alikes = [family for family in copies.look_alikes if search and family[0] not in crowded]
    found = {COPIES: pairs_within(copies.sets), BURST: [], REPEATS: pairs_within(look_alikes)}
    least_grades = [0] * len(examples)
    search = search and can_search() and _are_large(examples, reader.decoding.max_pixels)
    if search and len(examples) > MOST_SEARCHED:
        if not any(example.group or example.subject for example in examples):
            doubts.append(f"Over {MOST_SEARCHED:,} pictures are not searched for repeated shots; give them groups.")
    elif search:
        shots = _find_shots(examples, counts, reader)
        found[BURST] += shots.bursts
        found[REPEATS] += shots.repeats
        doubts, least_grades = shots.doubts, shots.least_grades
    units, ties = _units(examples, found)
    settled = [
        replace(
            example,
            group_id=units[index],
            grouping_reason=ties[index],
            crowded=index in crowded,
            least_grade=least_grades[index],
        )
        for index, example in enumerate(examples)
    ]
    return Settled(settled, doubts, copies.sets)


@dataclass(frozen=True)
class _Shots:
    bursts: list[Pair]
    repeats: list[Pair]
    least_grades: list[int]  # as `Example.least_grade`
    doubts: list[str]


def _find_shots(examples: Sequence[Example], counts: Counter[str], reader: Reader) -> _Shots:
    """Search the pictures' fine structure for bursts and repeated shots."""
    from sightsmith.datasets.grouping import repeated_shots
    from sightsmith.datasets.grouping.sketches import details_of, sketches_of

    sketches = sketches_of(details_of(examples, reader), reader.workers)
    frames = successive(examples, reader.decoding.max_pixels).items()
    bursts = [(a, b) for (a, b), seconds in frames if repeated_shots.one_scene(sketches[a], sketches[b], seconds)]

    proposed = repeated_shots.graded_pairs(sketches, reader.workers)
    graded = repeated_shots.believable(proposed, [example.label for example in examples])
    least = 1 + max((grade for pair, grade in proposed.items() if pair not in graded), default=0)
    swallowed = partial(_swallowed, examples, counts, whole=True)
    joined, large = repeated_shots.without_chains(graded, len(examples), swallowed)
    doubts = []
    if alike := sorted({label for family in large for label in swallowed(family)}):
        doubts.append(
            f"Most pictures of {some(alike)} look like shots of one thing, which cannot be held out from itself. "
            "If they are, the score is optimistic; add other objects, or give groups."
        )

    # A picture that is so like a different object takes more than that to be recognised. A few shots that are left
    # apart only because they are all of a small class are still of one object.
    few = [family for family in large if len(family) <= min(SMALL_FAMILY, len(examples) / 4)]
    objects = families(len(examples), joined + pairs_within(few))
    object_of = {index: family[0] for family in objects for index in family}
    least_grades = [max(least, _LEAST_GRADE_ACROSS)] * len(examples)
    for (first, second), grade in graded.items():
        if object_of[first] != object_of[second]:
            least_grades[first] = max(least_grades[first], grade + 1)
            least_grades[second] = max(least_grades[second], grade + 1)
    return _Shots(bursts, joined, least_grades, doubts)


def can_search() -> bool:
    """The light runtime has no OpenCV."""
    return find_spec("cv2") is not None


def found_groups(examples: Iterable[Example]) -> list[list[Example]]:
    """The units that no given group accounts for, those of bursts and repeated shots first."""
    units = defaultdict(list)
    for example in examples:
        if example.grouping_reason:
            units[example.group_id].append(example)
    return sorted(
        (unit for unit in units.values() if len(unit) > 1), key=lambda unit: unit[0].grouping_reason == COPIES
    )


def _units(examples: Sequence[Example], found: dict[str, list[Pair]]) -> tuple[list[str], list[str]]:
    """Return the name of each picture's unit, and what was found to join that unit."""
    given = equal_pairs(e.group for e in examples) + equal_pairs(e.subject for e in examples)
    pairs, ties = list(given), [""] * len(examples)
    for tie, own in found.items():
        homes = {index: family[0] for family in families(len(examples), pairs) for index in family} if own else {}
        for first, second in own:
            if homes[first] != homes[second]:
                ties[first] = tie
        pairs += own
    units = [""] * len(examples)
    for family in families(len(examples), pairs):
        names = (examples[index].group or examples[index].subject for index in family)
        unit = next(filter(None, names), str(examples[family[0]]))
        tie = min(filter(None, (ties[index] for index in family)), key=(BURST, REPEATS, COPIES).index, default="")
        for index in family:
            units[index], ties[index] = unit, tie
    return units, ties


def _crowded(examples: Sequence[Example], counts: Counter[str], look_alikes: list[list[int]]) -> set[int]:
    """Return the look-alikes that are so many that they must be things made alike, such as bottles."""
    crowded = set[int]()
    for family in look_alikes:
        is_large = len({examples[index].digest for index in family}) > SMALL_FAMILY
        if is_large and (len(family) > len(examples) / 2 or _swallowed(examples, counts, family)):
            crowded.update(family)
    # Where that is the usual case, the camera is a fixed one, and no matching thumbnail says anything.
    return set(range(len(examples))) if len(crowded) > len(examples) / 4 else crowded


def _swallowed(examples: Sequence[Example], counts: Counter[str], family: list[int], whole: bool = False) -> set[str]:
    """The classes of which a family has most pictures. With `whole`, also the small ones of which it has all."""
    inside = Counter(examples[index].label for index in family)
    return {c for c, n in inside.items() if n > max(counts[c] / 2, SMALL_FAMILY) or (whole and n == counts[c] > 1)}


def _are_large(examples: Sequence[Example], max_pixels: int) -> bool:
    sides = [min(upright_size(example.source, max_pixels)) for example in examples[:: len(examples) // 20 + 1]]
    return median(sides) >= _LEAST_SIDE


def _warn_of_conflicts(examples: Sequence[Example], conflicts: list[list[int]]) -> None:
    named = []
    for members in conflicts:
        one_of_each = {examples[index].answer: str(examples[index]) for index in members}
        named.append(" and ".join(sorted(one_of_each.values())[:2]))
    if named:
        warn(
            f"The same picture is in two classes, or has two values ({len(named):,} in all): "
            f"{some(sorted(named), 2)}. `sightsmith audit` lists them."
        )
