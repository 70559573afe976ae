"""Renaming a class, and making the new name hold against a page that still shows the old one."""

from collections.abc import Container, Mapping
from typing import NamedTuple

from sightsmith.curation.labelling.digit_keys import assign_digit_keys
from sightsmith.curation.labelling.label_store import LabelStore
from sightsmith.curation.labelling.picture_rows import DecisionPair, LabelDecision


class _Offer(NamedTuple):
    """The classes that the page offers, and those of its digit keys."""

    classes: set[str]
    digit_classes: list[str]


def rename_class(store: LabelStore, old: str, new: str) -> dict[str, DecisionPair]:
    """Relabel every picture of a class, and return the changes by id. A name that is in use merges the two classes."""
    LabelDecision(new, "person").check()
    store.refresh()
    earlier = _Offer(store.offered_classes(), store.memory.digit_classes)
    changes = {
        id: (decision, decision._replace(label=new))
        for id, decision in store.decisions.items()
        if decision.label == old
    }
    for id in store.decide(changes):
        del changes[id]
    if changes or old in dict(store.listed_classes()):
        _record_renaming(store, old, new, earlier)
    return changes


def decide_under_current_names(
    store: LabelStore, changes: Mapping[str, DecisionPair], new_class_ids: Container[str], all_or_none: bool
) -> list[str]:
    """Save a page's changes with each renamed class under its new name, and return the ids of the stale ones.

    A name is taken as it is where the user typed it for a new class, and where Undo reverses the renaming itself.
    """
    store.refresh()
    classes = store.classes()
    earlier = _Offer(store.offered_classes(), store.memory.digit_classes)
    updated_changes = {}
    reversed_renamings = {}  # by id, the name that the picture has and the one that it gets back
    for id, (was, now) in changes.items():
        current_was = was._replace(label=store.memory.current_name(was.label, classes))
        current_now = now._replace(label=store.memory.current_name(now.label, classes))
        if id in new_class_ids:
            current_now = now
        elif was != now and current_was == current_now:
            current_now = now
            reversed_renamings[id] = current_was.label, now.label
        updated_changes[id] = current_was, current_now

    stale_ids = store.decide(updated_changes, all_or_none)
    for old, new in {reversed_renamings[id] for id in reversed_renamings.keys() - set(stale_ids)}:
        _record_renaming(store, old, new, earlier)
    return stale_ids


def _record_renaming(store: LabelStore, old: str, new: str, earlier: _Offer) -> None:
    """Remember that the new name stands for itself, and also for the old one if no picture has that any more."""
    store.memory.add_new_names({new: ""})
    if old != new and old not in store.classes():
        store.memory.add_new_names({old: new})
    if store.memory.listed_classes:
        # A listed class stays on offer without pictures, so only now can it hand its key to the new name.
        digit_classes = assign_digit_keys(earlier.digit_classes, store.offered_classes(), earlier.classes, {old: new})
        store.memory.set_digit_classes(digit_classes)
    store.memory.save()
