"""Scoring a model on labelled pictures, batch by batch."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from sightsmith.datasets.examples import Example
from sightsmith.datasets.framing import check_framing, framing_of, needs_grouping
from sightsmith.datasets.grouping.groups import assign_groups
from sightsmith.datasets.grouping.signatures import check_from_previews, make_preview_reader
from sightsmith.datasets.labels import unknown_classes
from sightsmith.datasets.picture_warnings import size_caveats
from sightsmith.datasets.reader import DecodeOptions, Reader, commonest_skip_reason
from sightsmith.datasets.sources.pictures import Pictures
from sightsmith.evaluation.exclusion import Exclusion
from sightsmith.evaluation.gallery import Gallery
from sightsmith.evaluation.review_figures import defects_outcome, limit_figures
from sightsmith.model.prediction_table import PredictionTable
from sightsmith.model.predictor import Inference, Predictor
from sightsmith.model.single_model import Model
from sightsmith.support.console import track
from sightsmith.support.errors import UnreadablePicture, require
from sightsmith.support.intervals import effective_count, wilson_interval
from sightsmith.support.parallel import batched
from sightsmith.tasks.parts.pools import Pool

MAX_KEPT_OUTPUTS = 10**7  # With more pictures times classes, a table keeps only its answers and not all the outputs.
_VIEWS_PER_BATCH = 256

# A function that takes an accuracy and a number of independent pictures, and returns the 95% interval.
AccuracyInterval = Callable[[float, float], Sequence[float]]


class Scorer:
    """Gathers batches of a model's predictions into one table, their metrics, and a gallery for the report."""

    def __init__(self, model: Predictor) -> None:
        self.model = model
        self.metrics = model.task.scoring.new_metrics(model.classes, model.thresholds)
        self.gallery = Gallery(model.thresholds)
        self._batches: list[PredictionTable] = []
        self._output_count = 0

    def add(self, batch: PredictionTable) -> None:
        """Add a batch of calibrated predictions, which has its examples and its outputs."""
        assert batch.examples is not None and batch.outputs is not None
        self.metrics.add(batch.outputs, batch.labels)
        self.gallery.add(batch, has_matrix=bool(self.metrics.confusions))

        # The limits for watched classes cannot be applied without the outputs, so those are then kept at any cost.
        self._output_count += batch.outputs.size
        keeps_outputs = self._output_count <= MAX_KEPT_OUTPUTS or self.model.watches
        outputs = batch.outputs.astype(np.float32) if keeps_outputs else None
        examples = np.fromiter(map(_without_content, batch.examples), object)
        self._batches.append(replace(batch, outputs=outputs, examples=examples, logits=None))

    @property
    def table(self) -> PredictionTable:
        """All the predictions so far."""
        if len(self._batches) > 1:
            self._batches = [PredictionTable.concatenate(self._batches)]
        return self._batches[0]

    def to_json(self, accuracy_interval: AccuracyInterval = wilson_interval, group_size: float = 1.0) -> dict[str, Any]:
        """Return the metrics, with the intervals and counts that take the pictures' groups into account.

        `group_size` is the usual size of a group in the data that these pictures stand for.
        """
        table = self.table
        scoring = self.model.task.scoring
        values = self.metrics.to_json()

        count = effective_count(table.groups, group_size)
        if "top1" in values:
            interval = accuracy_interval(values["top1"], count)
        else:
            interval = scoring.interval(table.picture_scores, count)
        values[f"{scoring.compared.key}_interval"] = list(interval)
        values["independent"] = {
            name: effective_count(table.groups[table.rows_of_class(number)])
            for number, name in enumerate(values["per_class"])
        }
        return {
            **values,
            **scoring.novelty_metrics(table.true, table.novelties),
            "groups": len(set(table.groups)),
            **limit_figures(self.model, table),
        }


def _without_content(example: Example) -> Example:
    """Return an example without the bytes of its picture, which one from a shard holds."""
    return replace(example, source=b"") if isinstance(example.source, bytes) else example


def check_framing_of(models: Sequence[Model], pictures: Pictures, max_pixels: int) -> None:
    """Refuse pictures that do not fit the region or the tile of one of the models."""
    for framing in dict.fromkeys(framing_of(model.config.preprocessing) for model in models):
        check_framing(pictures, framing, max_pixels)


def compared_region(models: Sequence[Model]) -> str | None:
    """Return the region in which pictures are searched for groups: that of the first model which has one."""
    return next(filter(None, (model.config.preprocessing.region for model in models)), None)


def with_groups(pictures: Pictures, decoding: DecodeOptions, region: str | None, search: bool = True) -> Pictures:
    """Return the pictures with a digest, a thumbnail and a group for each one that can be read.

    Copies always share a group. With `search`, bursts and repeated shots are looked for too. Only the `region` of
    each picture is compared.
    """
    is_done = pictures.random_access and all(example.group_id for example in pictures.in_order())
    if is_done or not needs_grouping(pictures, region):
        return pictures
    listed = pictures.as_listed()
    examples = listed.examples
    if not all(example.thumbnail for example in examples):
        examples = [example for example, _ in check_from_previews(examples, decoding, region)]

    readable = [example for example in examples if example.thumbnail]
    reader = make_preview_reader(decoding, examples, region)
    grouped = iter(assign_groups(readable, reader, search, will_split=False).examples)
    return replace(listed, examples=[next(grouped) if example.thumbnail else example for example in examples])


def scored_size_caveats(pictures: Pictures, max_pixels: int) -> list[str]:
    """Return a caveat if the sizes of some grouped pictures give their classes away. A stream is not examined."""
    if not pictures.random_access:
        return []
    readable = [example for example in pictures.in_order() if example.group_id]
    return size_caveats(readable, max_pixels)


def score_pictures(
    model: Predictor,
    pictures: Pictures,
    decoding: DecodeOptions,
    crops: int = 1,
    exclusion: Exclusion | None = None,
    reader: Reader | None = None,
) -> tuple[dict[str, Any], Scorer]:
    """Run a model on labelled pictures. Return their metrics as JSON, and the scorer that holds the predictions.

    The pictures that a `reader` has cached are not decoded again. It must have the model's own preprocessing.
    """
    encoder = model.encoder
    if pictures.multi_label:
        model.task.reading.check_multi_label_data(pictures.root)
    unknown = unknown_classes(pictures, encoder.class_numbers, decoding.strict)

    scorer = Scorer(model)
    skipped: list[dict[str, str]] = []
    excluded = 0
    model.expect(len(pictures) * crops)
    for chunk in batched(track(pictures.in_order(), "Scoring", len(pictures)), max(4, _VIEWS_PER_BATCH // crops)):
        included = [example for example in chunk if not (exclusion and exclusion.covers(example))]
        excluded += len(chunk) - len(included)
        examples = list(filter(encoder.can_score, included))

        readable = []
        inferences = []
        sources = [reader.quickest_source(example) if reader else example.source for example in examples]
        results = model.infer(sources, crops, decoding, locate=False)
        for example, result in zip(examples, results, strict=True):
            if isinstance(result, UnreadablePicture):
                decoding.skip(example, result, skipped)
            else:
                readable.append(example)
                inferences.append(result)
        if readable:
            outputs, novelties = _stack(inferences)
            scorer.add(PredictionTable.from_outputs(encoder, readable, outputs, novelties, model.thresholds))

    if exclusion:
        exclusion.report_unmatched(decoding.strict)
    require(
        scorer.metrics.count,
        f"No picture in {pictures.root} is left to score{commonest_skip_reason(skipped)}; "
        "check the data and --exclude.",
    )
    left_out = {"skipped": skipped, "excluded": excluded, "unknown_classes": unknown}
    metrics = {**scorer.to_json(), "crops": crops, **left_out}
    if unknown and metrics["review"] and model.defects and model.defects.is_open:
        metrics["review"] |= _new_class_figures(model, model.defects, pictures, decoding, crops, exclusion)
    return metrics, scorer


def _new_class_figures(
    model: Predictor,
    defects: Pool,
    pictures: Pictures,
    decoding: DecodeOptions,
    crops: int,
    exclusion: Exclusion | None,
) -> dict[str, Any]:
    """Return how many pictures of classes that the model lacks slip through, since "not good" covers those too.

    They can have no right label, so they are in no other figure.
    """
    encoder = model.encoder
    examples = (example for example in pictures.in_order() if not encoder.can_score(example))
    included = (example for example in examples if not (exclusion and exclusion.covers(example)))
    stand_in = model.classes[defects.numbers[0]]  # Whether a picture is stopped does not depend on its own label.

    count = 0
    slipped = 0
    for chunk in batched(included, max(4, _VIEWS_PER_BATCH // crops)):
        results = model.infer([example.source for example in chunk], crops, decoding, locate=False)
        inferences = [result for result in results if isinstance(result, Inference)]
        if inferences:
            stand_ins = [Example("", stand_in, "")] * len(inferences)
            table = PredictionTable.from_outputs(encoder, stand_ins, *_stack(inferences), model.thresholds)
            count += len(table)
            slipped += int(defects_outcome(model, table, defects).slips_through.sum())
    return {"new_classes": {"count": count, "slipped": slipped}} if count else {}


def _stack(inferences: Sequence[Inference]) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the outputs and the novelties of some pictures as arrays. The latter is None if the model gives none."""
    outputs = np.stack([inference.outputs for inference in inferences])
    if inferences[0].novelty is None:
        return outputs, None
    return outputs, np.array([inference.novelty for inference in inferences])
