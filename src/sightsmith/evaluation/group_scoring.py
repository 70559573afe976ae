"""`evaluate --per-group`: scoring the answers of `predict --per-group`, with each group as one row of the table."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from statistics import median
from typing import Any

import numpy as np

from sightsmith.datasets.examples import Example
from sightsmith.datasets.labels import LabelEncoder, unknown_classes
from sightsmith.datasets.reader import DecodeOptions, commonest_skip_reason
from sightsmith.datasets.sources.input_pictures import InputPicture
from sightsmith.datasets.sources.pictures import Pictures
from sightsmith.datasets.sources.videos import UnreadableVideo, VideoFrame, file_of
from sightsmith.evaluation.exclusion import Exclusion
from sightsmith.evaluation.scorer import Scorer
from sightsmith.model.group_answers import GroupAnswer
from sightsmith.model.inference import Inference
from sightsmith.model.prediction_table import PredictionTable
from sightsmith.model.predictor import Grouping, Predicting, Predictor
from sightsmith.support.console import show_progress, warn
from sightsmith.support.errors import UnreadablePicture, require, short_list
from sightsmith.support.formatting import frame_name


def score_groups(
    model: Predictor, pictures: Pictures, predicting: Predicting, grouping: Grouping, exclusion: Exclusion | None
) -> tuple[dict[str, Any], Scorer]:
    """Run a model on labelled pictures. Return the metrics of their groups, and the scorer that holds the answers."""
    encoder = model.encoder
    decoding = predicting.decoding
    if pictures.multi_label:
        model.task.reading.check_multi_label_data(pictures.root)
    unknown_classes(pictures, encoder.class_numbers, decoding.strict)
    included = [example for example in pictures.as_listed().examples if not (exclusion and exclusion.covers(example))]
    if exclusion:
        exclusion.report_unmatched(decoding.strict)

    examples = _as_inputs(included)
    background = model.background(grouping.background)
    scorer = Scorer(model.without_targets())
    skipped: list[dict[str, str]] = []
    unknown = Counter[str]()
    mixed = []
    frame_count = 0
    answers = model.answer_groups(list(examples), replace(predicting, locate=False), grouping.search, background)
    for answer in _with_progress(answers, len(examples)):
        _skip_unreadable(answer, examples, decoding, skipped)
        if answer.best is None:
            continue
        members = [examples[picture] for picture in answer.event.members]
        truth, is_mixed = _labelled_group(members, encoder, background, pictures.multi_label)
        if not encoder.can_score(truth):
            unknown[truth.label] += 1
            continue
        scorer.add(_table_row(model, answer, truth))
        frame_count += answer.frame_count
        mixed += [answer.event.name] * is_mixed

    require(
        scorer.metrics.count,
        f"No group in {pictures.root} is left to score{commonest_skip_reason(skipped)}; check the data and --exclude.",
    )
    if mixed:
        warn(f"Some groups have pictures of several classes, and are scored by the commonest: {short_list(mixed, 3)}.")
    left_out = {"skipped": skipped, "excluded": len(pictures) - len(included), "unknown_classes": dict(unknown)}
    return {**scorer.to_json(), "per_group": True, "frames": frame_count, "crops": predicting.crops, **left_out}, scorer


def _with_progress(answers: Iterable[GroupAnswer], file_count: int) -> Iterator[GroupAnswer]:
    done = 0
    with show_progress("Scoring") as update:
        for answer in answers:
            yield answer
            done += len(answer.event.members)
            update(done / file_count)


def _as_inputs(examples: Sequence[Example]) -> dict[InputPicture, Example]:
    """Return the pictures as `predict` would be given them, each with its example. A video is one file again."""
    inputs = {}
    videos = set()
    for example in examples:
        source = example.source
        if not isinstance(source, VideoFrame | UnreadableVideo):
            inputs[InputPicture(source, str(example), example.group or example.subject)] = example
        elif source.file not in videos:
            videos.add(source.file)
            subject = source.video_subject if isinstance(source, VideoFrame) else example.subject
            inputs[InputPicture(source.file, file_of(example), example.group or subject)] = example
    return inputs


def _skip_unreadable(
    answer: GroupAnswer, examples: dict[InputPicture, Example], decoding: DecodeOptions, skipped: list[dict[str, str]]
) -> None:
    for frame in answer.unreadable:
        assert isinstance(frame.result, UnreadablePicture)
        decoding.skip(replace(examples[frame.picture], source=frame.picture.path or ""), frame.result, skipped)


def _labelled_group(
    members: Sequence[Example], encoder: LabelEncoder, background: Sequence[int], is_multi_label: bool
) -> tuple[Example, bool]:
    """Return an example with a group's right answer, and whether that had to be chosen among several classes.

    It is the median of numbers, or all of several labels, or the commonest class. The background counts only alone.
    """
    first = members[0]
    if first.value is not None:
        return replace(first, value=median(member.value for member in members if member.value is not None)), False

    labels = sorted(label for member in members for label in member.all_labels)
    counts = Counter([label for label in labels if encoder.class_numbers.get(label) not in background] or labels)
    if is_multi_label or not encoder.task.deciding.has_exclusive_classes:
        return replace(first, label=min(counts, default=""), labels=tuple(counts)), False
    [(label, _)] = counts.most_common(1)
    return replace(first, label=label, labels=()), len(counts) > 1


def _table_row(model: Predictor, answer: GroupAnswer, truth: Example) -> PredictionTable:
    """Return a table with one row, for a group. Its path is that of the best frame."""
    assert answer.best and isinstance(answer.best.result, Inference)
    inference = answer.best.result
    path = frame_name(answer.best.picture.path or "", answer.best.time)
    source = path if file_of(truth) else b""
    example = replace(truth, name=path, source=source, group_id=answer.event.name)
    novelties = None if inference.novelty is None else np.array([inference.novelty])
    return PredictionTable.from_outputs(model.encoder, [example], inference.outputs[None], novelties, model.thresholds)
