"""Which class each of the page's keys 1 to 9 gives. People press them by habit, so a class keeps its key."""

from collections.abc import Mapping, Sequence

_KEY_COUNT = 9


def assign_digit_keys(
    digit_classes: Sequence[str],
    classes: set[str],
    earlier_classes: set[str],
    renames: Mapping[str, str],
    listed: Sequence[str] = (),
) -> list[str]:
    """Return the class of each key, after the classes in use have changed from `earlier_classes` to `classes`.

    A class that was renamed hands its key to its new name. A class with no picture left keeps its key, since Undo may
    bring it back, until a new class finds no other key free. The `listed` classes get theirs first, in order.
    """
    digit_classes = list(digit_classes)
    for old, new in renames.items():
        is_old_gone = old in digit_classes and old not in classes
        is_new_unused = new not in earlier_classes and new not in digit_classes
        if is_old_gone and is_new_unused:
            digit_classes[digit_classes.index(old)] = new

    idle_keys = [key for key, name in enumerate(digit_classes) if name not in classes]
    in_order = dict.fromkeys([*listed, *sorted(classes, key=_sort_key)])
    for name in [name for name in in_order if name not in digit_classes]:
        if len(digit_classes) < _KEY_COUNT:
            digit_classes.append(name)
        elif idle_keys and name not in earlier_classes:
            digit_classes[idle_keys.pop(0)] = name
    return digit_classes


def _sort_key(name: str) -> tuple[int, str, str]:
    """Return a key that sorts words alphabetically, and then whole numbers by size, so that 2 comes before 10."""
    digit_count = len(name) if name.isdecimal() else 0
    return digit_count, name.casefold(), name
