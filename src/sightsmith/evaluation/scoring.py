"""A model against labelled pictures, with classes matched by name."""

from collections.abc import Collection
from typing import Any

import numpy as np

from sightsmith.classifier.predictor import Predictor
from sightsmith.console import track, warn
from sightsmith.data.exclusion import Exclusion
from sightsmith.data.parallel import batched
from sightsmith.data.pictures import Pictures
from sightsmith.data.reader import Reading
from sightsmith.errors import UnreadablePicture, require, some
from sightsmith.evaluation.metrics import Tally


def unknown_classes(pictures: Pictures, known: Collection[str], strict: bool) -> dict[str, int]:
    """Report the classes that a model cannot be scored on, and give their numbers of pictures."""
    counts = pictures.counts()
    unknown = {label: count for label, count in counts.items() if label not in known}
    require(
        len(unknown) < len(counts),
        f"None of the classes in {pictures.root} ({some(counts)}) is among the model's ({some(known)}); "
        "name the folders as the classes are named.",
    )
    if unknown:
        found = f"{pictures.root} has classes that the model is not trained on: {some(unknown, 10)}"
        require(not strict, f"{found}; rename or remove them, or drop --strict.")
        warn(f"{found}. Their {sum(unknown.values())} pictures are left out of the score.")
    return unknown


def score(
    model: Predictor, pictures: Pictures, reading: Reading, crops: int = 1, exclusion: Exclusion | None = None
) -> dict[str, Any]:
    numbers = {name: number for number, name in enumerate(model.classes)}
    numbers |= {alias: numbers[name] for alias, name in model.aliases.items()}
    unknown = unknown_classes(pictures, numbers, reading.strict)
    tally, skipped, excluded = Tally(model.classes), [], 0
    model.expect(len(pictures) * crops)

    for chunk in batched(track(pictures.in_order(), "Scoring", len(pictures)), max(4, 256 // crops)):
        listed = [example for example in chunk if not (exclusion and exclusion.covers(example))]
        excluded += len(chunk) - len(listed)
        known = [example for example in listed if example.label in numbers]
        rows = model.answers([example.source for example in known], crops, reading)
        for example, row in zip(known, rows, strict=True):
            if isinstance(row, UnreadablePicture):
                skipped.append(reading.skip(example, row))
            else:
                tally.add(row.probabilities[None], np.array([numbers[example.label]]))

    if exclusion and (unmatched := exclusion.unmatched()):
        problem = f"{len(unmatched)} entries of {exclusion.file} match no picture ({some(unmatched)})"
        require(excluded and not reading.strict, f"{problem}; list one file name or path to a line.")
        warn(f"{problem}.")
    require(tally.count, f"No picture in {pictures.root} is left to score; see the warnings and --exclude.")
    return {
        **tally.metrics(),
        "crops": crops,
        "skipped": skipped,
        "excluded": excluded,
        "unknown_classes": unknown,
    }
