"""A model against labelled pictures, with classes matched by name."""

from dataclasses import replace
from typing import Any

from sightsmith.classifier.predictor import Predictor
from sightsmith.console import track, warn
from sightsmith.data.exclusion import Exclusion
from sightsmith.data.labels import unknown_classes
from sightsmith.data.parallel import batched
from sightsmith.data.reader import DecodeOptions, commonest_cause
from sightsmith.data.signatures import examined_for_copies
from sightsmith.data.sources.base import Pictures
from sightsmith.data.splitting import with_units
from sightsmith.data.tasks import SINGLE_LABEL
from sightsmith.errors import UnreadablePicture, require, some
from sightsmith.evaluation.findings import Findings


def identified(pictures: Pictures, decoding: DecodeOptions) -> Pictures:
    """With each readable picture's digest, thumbnail and unit, so that copies are known. A stream is left as it is."""
    if not pictures.random_access or all(example.unit for example in pictures.in_order()):
        return pictures
    examples = pictures.listed().examples
    if not all(example.thumbnail for example in examples):
        examples = [example for example, _ in examined_for_copies(examples, decoding)]
    readable = [example for example in examples if example.thumbnail]
    joined = iter(with_units(readable) if readable else ())
    return replace(pictures.listed(), examples=[next(joined) if e.thumbnail else e for e in examples])


def score(
    model: Predictor, pictures: Pictures, decoding: DecodeOptions, crops: int = 1, exclusion: Exclusion | None = None
) -> tuple[dict[str, Any], Findings]:
    findings, skipped, excluded = Findings(model), list[dict[str, str]](), 0
    require(
        pictures.task in (model.task, SINGLE_LABEL),
        f"{pictures.root} gives pictures several labels, and the model gives one; train on such a table first.",
    )
    unknown = unknown_classes(pictures, findings.labels.numbers, decoding.strict)
    model.expect(len(pictures) * crops)
    for chunk in batched(track(pictures.in_order(), "Scoring", len(pictures)), max(4, 256 // crops)):
        listed = [example for example in chunk if not (exclusion and exclusion.covers(example))]
        excluded += len(chunk) - len(listed)
        known = list(filter(findings.labels.can_score, listed))
        for example, outcome in zip(known, model.answers([e.source for e in known], crops, decoding), strict=True):
            if isinstance(outcome, UnreadablePicture):
                decoding.skip(example, outcome, skipped)
            else:
                findings.add(example, outcome)

    if exclusion and (unmatched := exclusion.unmatched()):
        problem = f"{len(unmatched)} entries of {exclusion.file} match no picture ({some(unmatched)})"
        require(excluded and not decoding.strict, f"{problem}; list one file name or path to a line.")
        warn(f"{problem}.")
    require(
        findings.metrics.count,
        f"No picture in {pictures.root} is left to score{commonest_cause(skipped)}; check the data and --exclude.",
    )
    left_out = {"skipped": skipped, "excluded": excluded, "unknown_classes": unknown}
    return {**findings.to_json(), "crops": crops, **left_out}, findings
