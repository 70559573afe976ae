"""The rules for what a label's text means, which every source of data follows.

"1.0" is the class "1". A missing marker, such as "NaN", "?" or "-1", means that a picture has no label. Both rules
give way where the other labels suggest that the text is a class as it stands.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from itertools import islice

from sightsmith.datasets.sources.names import is_unlabelled, words_in
from sightsmith.datasets.sources.python_values import shorten_floats
from sightsmith.support.errors import require, short_list
from sightsmith.support.spelling import plain_spelling
from sightsmith.tasks.numbers import (
    Quantity,
    commonest_unit,
    dots_may_divide_thousands,
    split_quantities,
    split_quantity,
)

_MISSING_MARKER = re.compile(r"(?i:nan|null|n/a|n\.a\.|<na>|#na)|NA|na|NaT|\\N|[?–—-]+|\.|-1")
_INTEGER_AS_FLOAT = re.compile(r"(?P<integer>-?\d+)\.0+")
_DECIMAL = re.compile(r"-?\d+\.\d+")
_WIDENED_FLOAT = re.compile(r"-?\d+\.\d{12,}")  # such as 0.10000000149011612, for the float32 0.1

# One of these words in the header says that a column of integers holds classes.
_CLASS_WORDS = {"class", "classes", "category", "id", "idx", "index", "code", "species", "tag", "breed", "type"}
# These are the usual headers for classes, but are used for measurements too.
_LABEL_WORDS = {"label", "labels", "target", "y"}

_MAX_GRADES = 10  # up to this many different numbers may well be grades, and draw no warning
_MIN_NUMBER_SHARE = 0.9  # if this share of the different labels is numbers, the rest may be remarks
_RARE_INTEGER_COUNT = 2  # an integer label is rare if it has no more pictures than this
_MIN_DECIMAL_CLASS_COUNT = 5  # decimal labels may be classes only if each has at least this many pictures

_LITERAL_ADVICE = "add --label-separator none"


def interpret_labels(labels: Iterable[str], known: Collection[str] = (), detect_missing: bool = True) -> dict[str, str]:
    """Return the class that each of a data set's labels stands for, or "" for one that means no label.

    The `known` classes, such as a model's, keep their own spelling. If `detect_missing` is false, no label is taken for
    a missing marker.
    """
    stripped_names = {label: stripped(label) or label for label in labels}
    integers = _integers_written_as_floats(set(stripped_names.values()))
    names = {label: integers.get(name, name) for label, name in stripped_names.items()}
    markers = _missing_markers(set(names.values())) if detect_missing else set()
    known_by_name = {_name_in_data(known_class): known_class for known_class in known}

    classes = {}
    for label, name in names.items():
        if label in known:
            classes[label] = label
        elif known_class := known_by_name.get(name):
            classes[label] = known_class
        else:
            classes[label] = "" if name in markers else name
    return classes


def stripped(label: str) -> str:
    """Return a label without the spaces around it. One that has none keeps its class, such as `StoredNumber`."""
    bare = label.strip()
    return label if bare == label else bare


def is_missing_marker(label: str) -> bool:
    """Return whether a label is a usual way to write that there is none. "none" and "unknown" are often classes."""
    if _MISSING_MARKER.fullmatch(label):
        return True
    # The first two letters rule most labels out before they are split into words.
    return label[:2].lower() in ("un", "no") and is_unlabelled(label)


def says_label_is_unknown(label: str) -> bool:
    """Return whether a missing marker says that nobody knows the label, as "?" does, rather than that none applies."""
    return label == "?" or is_unlabelled(label)


def missing_marker_warnings(class_by_label: dict[str, str], source: object) -> list[str]:
    """Return a warning that names the labels which were read as missing markers, or no warning if none was."""
    markers = sorted(f"'{label}'" for label, name in class_by_label.items() if label and not name)
    if not markers:
        return []
    return [f"In {source}, {short_list(markers)} is read as no label; if it is a class, {_LITERAL_ADVICE}."]


def near_duplicate_label_warnings(labels: Iterable[str], source: object) -> list[str]:
    """Return a warning that names the labels which are nearly the same, such as Rose and rose, if there are any."""
    labels_by_spelling = defaultdict(list)
    for label in sorted(labels):
        labels_by_spelling[plain_spelling(label)].append(label)
    near_duplicates = [" and ".join(variants) for variants in labels_by_spelling.values() if len(variants) > 1]
    if not near_duplicates:
        return []
    return [
        f"{source} has labels that differ only in letter case, spacing or a full stop, "
        f"and so are different classes: {short_list(near_duplicates)}."
    ]


def check_for_measurements(counts: Counter[str], header: str, column_is_named: bool, source: object) -> list[str]:
    """Refuse labels that are plainly measurements rather than classes, and return a warning for those that may be.

    `counts` has the number of pictures with each label, and `header` is that of the label column. `column_is_named`
    says that the user chose that column with a flag.
    """
    counts = _without_stray_text(counts)
    if not _are_many_numbers(counts):
        return []

    if all(label.lstrip("-").isdecimal() for label in counts):
        header_words = set(words_in(header))
        if not header or header_words & _CLASS_WORDS:
            return []
        is_numbering = _count_up_like_class_numbers(counts)
        are_mostly_rare = sum(count <= _RARE_INTEGER_COUNT for count in counts.values()) > len(counts) / 2
        if header_words & _LABEL_WORDS and (is_numbering or not are_mostly_rare):
            return []
        are_surely_measurements = not is_numbering and (are_mostly_rare or not column_is_named)
    else:
        are_surely_measurements = min(counts.values()) < _MIN_DECIMAL_CLASS_COUNT

    message = (
        f"The labels in {source} are {len(counts):,} different numbers, such as {', '.join(islice(counts, 3))}. "
        "If they are counts or measurements, add --numeric, which train, data and audit take; "
        f"if each is a class, {_LITERAL_ADVICE}."
    )
    require(not are_surely_measurements, message)
    return [message]


def check_for_units(counts: Counter[str], source: object) -> list[str]:
    """Check labels that no table gave, such as folders' names, as `check_for_measurements` does if they have a unit."""
    if not _shared_unit(split_quantities(counts)):
        return []
    return check_for_measurements(counts, "", False, source)


def _without_stray_text(counts: Counter[str]) -> Counter[str]:
    """Return the counts of the numbers alone if the other labels are few, as "<0.5" is among measurements."""
    number_counts = Counter({label: count for label, count in counts.items() if split_quantity(label)})
    return number_counts if len(number_counts) >= _MIN_NUMBER_SHARE * len(counts) else counts


def _are_many_numbers(labels: Collection[str]) -> bool:
    """Return whether there are too many labels for grades, and all are numbers, either bare or mostly of one unit."""
    if len(labels) <= _MAX_GRADES:
        return False
    quantities = split_quantities(labels)
    if len(quantities) < len(labels):
        return False
    return not any(quantity.unit for quantity in quantities) or bool(_shared_unit(quantities))


def _shared_unit(quantities: list[Quantity]) -> str:
    """Return the unit of more than half of the quantities, or "". Numbered classes such as "type 7" have none."""
    if all(quantity.may_be_name for quantity in quantities):
        return ""
    unit = commonest_unit(quantities)
    return unit if sum(quantity.unit == unit for quantity in quantities) > len(quantities) / 2 else ""


def _count_up_like_class_numbers(labels: Iterable[str]) -> bool:
    """Return whether integers start at 0 or 1, and have no gap."""
    numbers = sorted(map(int, labels))
    return numbers[0] in (0, 1) and numbers[-1] - numbers[0] < len(numbers)


def _name_in_data(known_class: str) -> str:
    """Return the name that a known class has once it is read from data. A model may spell it in an earlier way."""
    if integer := _as_integer(known_class):
        return integer
    if _WIDENED_FLOAT.fullmatch(known_class):
        [number] = shorten_floats([float(known_class)], "float32")
        return str(number)
    return known_class.strip()


def _as_integer(name: str) -> str | None:
    """Return "1" for a name such as "1.0", and None for any other kind of name."""
    match = _INTEGER_AS_FLOAT.fullmatch(name)
    return match["integer"] if match else None


def _integers_written_as_floats(names: set[str]) -> dict[str, str]:
    """Return the integer for each name such as "1.0" that should be read as one."""
    integers = {}
    for name in names:
        if integer := _as_integer(name):
            integers[name] = integer

    if integers and dots_may_divide_thousands(names):  # Beside 955, the name 1.000 need not be 1.
        return {}
    # Beside 1.1 and 1.2, the name 1.0 is one of a series. It then stays as it is, unless 1 occurs too.
    if any(map(_DECIMAL.fullmatch, names - integers.keys())):
        return {name: integer for name, integer in integers.items() if integer in names}
    return integers


def _missing_markers(names: set[str]) -> set[str]:
    """Return those of a data set's names that mean no label."""
    candidates = {name for name in names if is_missing_marker(name)}
    classes = names - candidates - {""}
    return {marker for marker in candidates if not _fits_among_classes(marker, classes)}


def _fits_among_classes(marker: str, classes: set[str]) -> bool:
    """Return whether a marker is really a class, as -1 is beside 1, - beside +, and NA among EU, AS and AF."""
    if marker == "-1":
        return classes in ({"1"}, {"+1"}) or any(re.fullmatch(r"-\d+", name) for name in classes)
    if len(marker) == 1:
        return any(len(name) == 1 and not name.isalnum() for name in classes)
    return marker == "NA" and len(classes) > 2 and all(re.fullmatch("[A-Z]{2}", name) for name in classes)
