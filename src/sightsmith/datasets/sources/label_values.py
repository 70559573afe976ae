"""What a label's value means. Every source goes by these rules."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable

from sightsmith.datasets.sources.names import is_unlabelled, words
from sightsmith.support.errors import require, some

_NO_LABEL = re.compile(r"(?i:nan|null|n/a|n\.a\.|<na>|#na)|NA|na|NaT|\\N|[?–—-]+|\.|-1")
_WHOLE = re.compile(r"(-?\d+)\.0+")
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|\.\d+)(e[-+]?\d+)?%?", re.IGNORECASE)
_CLASS_WORDS = {"class", "classes", "category", "id", "idx", "index", "code", "species", "tag", "breed", "type"}
_FEW_VALUES = 10  # so many numbers may well be grades
LITERAL = "add --label-separator none"


def meanings(labels: Iterable[str], known: Collection[str] = (), marks: bool = True) -> dict[str, str]:
    """The class that each of a data set's labels stands for, or "" for none.

    A `known` class keeps its own spelling. Without `marks`, none is taken to say that there is no label.
    """
    plain = {label: label.strip() or label for label in labels}
    wholes = {name: match[1] for name in plain.values() if (match := _WHOLE.fullmatch(name))}
    names = {*plain.values()}
    # Beside 1.1 and 1.2, the name 1.0 is one of a series.
    series = any(re.fullmatch(r"-?\d+\.\d+", name) for name in names - wholes.keys())
    wholes = {name: whole for name, whole in wholes.items() if whole in names or not series}
    found = {label: wholes.get(name, name) for label, name in plain.items()}
    empty = {name for name in found.values() if marks and is_mark(name)}
    others = {*found.values()} - empty - {""}
    empty = {mark for mark in empty if not _is_of_a_kind(mark, others)}
    spelt = {_WHOLE.sub(r"\1", name) if _WHOLE.fullmatch(name) else name.strip(): name for name in known}
    return {
        label: label if label in known else spelt.get(name) or ("" if name in empty else name)
        for label, name in found.items()
    }


def is_mark(label: str) -> bool:
    """Whether it is a usual way to write that there is no label. "none" and "unknown" are often classes."""
    return bool(_NO_LABEL.fullmatch(label)) or (label[:2].lower() in ("un", "no") and is_unlabelled(label))


def _is_of_a_kind(mark: str, others: set[str]) -> bool:
    """Such as -1 beside 1 alone, NA among EU and AS, or - beside +."""
    if mark == "-1":
        return others in ({"1"}, {"+1"}) or any(re.fullmatch(r"-\d+", other) for other in others)
    if len(mark) == 1:
        return any(len(other) == 1 and not other.isalnum() for other in others)
    return mark == "NA" and len(others) > 2 and all(re.fullmatch("[A-Z]{2}", other) for other in others)


def marks_note(meant: dict[str, str], source: object) -> list[str]:
    marks = sorted(f"'{label}'" for label, name in meant.items() if label and not name)
    return [f"In {source}, {some(marks)} is read as no label; if it is a class, {LITERAL}."] * bool(marks)


def plain_spelling(label: str) -> str:
    """Return a label without its letter case, its spacing or a full stop at its end."""
    return re.sub(r"[\s\x00-\x1f]|\.$", "", unicodedata.normalize("NFKC", label).casefold())


def twin_notes(labels: Iterable[str], source: object) -> list[str]:
    spellings = defaultdict(list)
    for label in sorted(labels):
        spellings[plain_spelling(label)].append(label)
    twins = [" and ".join(alike) for alike in spellings.values() if len(alike) > 1]
    return [
        f"{source} has labels that differ only in letter case, spacing or a full stop, "
        f"and so are different classes: {some(twins)}."
    ] * bool(twins)


def measurement_notes(counts: Counter[str], title: str, named: bool, source: object) -> list[str]:
    """Refuse labels that are plainly measurements, and warn of those that may be. `title` is their column's."""
    if len(counts) <= _FEW_VALUES or not all(map(_NUMBER.fullmatch, counts)):
        return []
    if all(label.lstrip("-").isdecimal() for label in counts):
        if not title or _CLASS_WORDS & {*words(title)}:
            return []
        numbers = sorted(map(int, counts))
        numbered = numbers[0] in (0, 1) and numbers[-1] - numbers[0] < len(numbers)  # as classes are
        sparse = 2 * sum(count <= 2 for count in counts.values()) > len(counts)
        usual = bool({"label", "labels", "target", "y"} & {*words(title)})
        if usual and (numbered or not sparse):
            return []
        sure = not numbered and (sparse or not named)
    else:
        sure = min(counts.values()) < 5
    message = (
        f"The labels in {source} are {len(counts):,} different numbers, such as {some(counts, 3).split(' and ')[0]}. "
        "If they are counts or measurements, add --numeric, which train, data and audit take; "
        f"if each is a class, {LITERAL}."
    )
    require(not sure, message)
    return [message]
