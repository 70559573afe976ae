"""Reading labels against the classes of a model, for the commands that score or calibrate it."""

import posixpath
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path

from sightsmith.datasets.layout import Layout
from sightsmith.datasets.sources.label_values import plain_spelling
from sightsmith.datasets.sources.listed import ListedPictures
from sightsmith.datasets.sources.names import nfc, words
from sightsmith.support.errors import require, some
from sightsmith.tasks.task import ANOMALOUS

_NEGATIONS = {"no", "non", "not", "un"}


def label_by_folder(layout: Layout, data: object, known: Collection[str]) -> None:
    """Give pictures without labels the class that their folder is named after, as in `--data test/good`."""
    if layout.splits or layout.tables or not layout.unlabelled or not isinstance(data, Path):
        return
    below = posixpath.commonpath([posixpath.dirname(example.name) for example in layout.unlabelled])
    folders = [nfc(data.resolve().name), *below.split("/")]
    classes = {name for name in spellings_among(folders, known).values() if name in known}
    if len(classes) == 1:
        [name] = classes
        layout.splits["train"] = ListedPictures(data, [replace(example, label=name) for example in layout.unlabelled])
        layout.unlabelled = []


def respell(layout: Layout, known: Collection[str]) -> None:
    """Spell each label as the model does, where the two differ only in letter case or spacing."""
    spellings = spellings_among(layout.labels(), known)
    for split, part in layout.splits.items():
        if any(spellings[label] != label for label in part.class_counts()):
            listed = part.listed()
            examples = [
                replace(e, label=spellings.get(e.label, ""), labels=tuple(spellings[label] for label in e.labels))
                for e in listed.examples
            ]
            layout.splits[split] = replace(listed, examples=examples)


def spellings_among(labels: Collection[str], known: Collection[str]) -> dict[str, str]:
    """Return the known class that each label plainly means, or else the label itself.

    Data that has both `a` and `A` tells them apart, so there `A` does not mean the class `a`.
    """
    by_spelling = defaultdict(list)
    for name in known:
        by_spelling[plain_spelling(name)].append(name)
    spellings = {}
    for label in labels:
        meant = by_spelling[plain_spelling(label)]
        spellings[label] = meant[0] if len(meant) == 1 and meant[0] not in labels else label
    return spellings


def check_normal_or_not(layout: Layout, normal: str, known: Collection[str], source: object) -> None:
    """Refuse data in which it is unclear which pictures are the normal ones. A model's `known` classes are clear."""
    require(
        layout.splits or not layout.unlabelled,
        f"{source} has no class folders or labels, so it is unclear whether its pictures are {normal} or {ANOMALOUS}; "
        f"put them in a folder named {normal} or {ANOMALOUS}.",
    )
    labels = layout.labels()
    spelt = set(map(plain_spelling, known))
    unknown = sorted(label for label in labels if plain_spelling(label) not in spelt)
    if any(is_normal(label, normal) for label in labels):
        unknown = [label for label in unknown if _may_mean(words(label), words(normal))]
    require(
        not unknown,
        f"It is unclear whether the pictures of {some(unknown)} in {source} are {normal} or {ANOMALOUS}; "
        f"name their class {normal} or {ANOMALOUS}.",
    )


def is_normal(label: str, normal: str) -> bool:
    """Tell whether a label names the normal class, in any letter case."""
    return plain_spelling(label) == plain_spelling(normal)


def _may_mean(label: Iterable[str], normal: Iterable[str]) -> bool:
    """Tell from their words whether a label may be the normal class, as `good_2024` may and `not_good` may not."""
    own, wanted = set(label), set(normal)
    return bool(wanted) and wanted <= own and not _NEGATIONS & (own - wanted)
