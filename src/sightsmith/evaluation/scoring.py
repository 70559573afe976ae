"""A model against labelled pictures, with classes matched by name."""

from collections.abc import Collection
from typing import Any

from sightsmith.classifier.predictor import Predictor
from sightsmith.console import track, warn
from sightsmith.data.exclusion import Exclusion
from sightsmith.data.parallel import batched
from sightsmith.data.pictures import Pictures
from sightsmith.data.reader import Reading
from sightsmith.errors import UnreadablePicture, require, some
from sightsmith.evaluation.findings import Findings


def unknown_classes(pictures: Pictures, known: Collection[str], strict: bool) -> dict[str, int]:
    """Report the classes that a model cannot be scored on, and give their numbers of pictures."""
    counts = pictures.class_counts()
    unknown = {label: count for label, count in counts.items() if label not in known}
    require(
        len(unknown) < len(counts),
        f"None of the classes in {pictures.root} ({some(counts)}) is among the model's ({some(known)}); "
        "name them as the model's are named.",
    )
    if unknown:
        found = f"{pictures.root} has classes that the model is not trained on: {some(unknown, 10)}"
        require(not strict, f"{found}; rename or remove them, or drop --strict.")
        left_out = "Those labels" if pictures.multi_label else f"Their {sum(unknown.values())} pictures"
        warn(f"{found}. {left_out} are left out of the score.")
    return unknown


def score(
    model: Predictor, pictures: Pictures, reading: Reading, crops: int = 1, exclusion: Exclusion | None = None
) -> tuple[dict[str, Any], Findings]:
    findings, skipped, excluded = Findings(model), [], 0
    require(
        findings.labels.multi_label or not pictures.multi_label,
        f"{pictures.root} gives pictures several labels, and the model gives one; train on such a table first.",
    )
    unknown = unknown_classes(pictures, findings.labels.numbers, reading.strict)
    model.expect(len(pictures) * crops)
    for chunk in batched(track(pictures.in_order(), "Scoring", len(pictures)), max(4, 256 // crops)):
        listed = [example for example in chunk if not (exclusion and exclusion.covers(example))]
        excluded += len(chunk) - len(listed)
        known = list(filter(findings.labels.covers, listed))
        for example, outcome in zip(known, model.answers([e.source for e in known], crops, reading), strict=True):
            if isinstance(outcome, UnreadablePicture):
                skipped.append(reading.skip(example, outcome))
            else:
                findings.add(example, outcome)

    if exclusion and (unmatched := exclusion.unmatched()):
        problem = f"{len(unmatched)} entries of {exclusion.file} match no picture ({some(unmatched)})"
        require(excluded and not reading.strict, f"{problem}; list one file name or path to a line.")
        warn(f"{problem}.")
    require(findings.tally.count, f"No picture in {pictures.root} is left to score; see the warnings and --exclude.")
    left_out = {"skipped": skipped, "excluded": excluded, "unknown_classes": unknown}
    return {**findings.metrics(), "crops": crops, **left_out}, findings
