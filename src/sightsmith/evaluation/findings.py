"""A model's answers on labelled pictures: a row for each, the metrics, and a bounded number of cases to look at."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from sightsmith.datasets.examples import Example, group_of, path_of
from sightsmith.datasets.grouping.groups import settle
from sightsmith.datasets.grouping.signatures import examined_for_copies, small_reader
from sightsmith.datasets.labels import unknown_classes
from sightsmith.datasets.reader import DecodeOptions, commonest_cause
from sightsmith.datasets.sources.base import Pictures
from sightsmith.evaluation.answers import MOST_CHANCES, Answers
from sightsmith.evaluation.error_target import unknown_share
from sightsmith.evaluation.exclusion import Exclusion
from sightsmith.model.prediction import Answer, Row
from sightsmith.model.predictor import Predictor
from sightsmith.support.console import track, warn
from sightsmith.support.errors import UnreadablePicture, require, some
from sightsmith.support.intervals import effective_count, wilson_interval
from sightsmith.support.parallel import batched

MISTAKES = 12
CELL_PICTURES = 12
_KEPT_PICTURES = 4000


@dataclass(frozen=True, order=True)
class Case:
    confidence: float  # that `predicted` applies; or, for a missed label, that it does not
    example: Example = field(compare=False)
    predicted: int = field(compare=False)
    missed: bool = field(default=False, compare=False)
    weight: np.ndarray | None = field(default=None, compare=False)  # of the last layer that answered, if another
    caption: str = field(default="", compare=False)


class Findings:
    def __init__(self, model: Predictor) -> None:
        self.model, self.labels, self.thresholds = model, model.labels, model.thresholds
        self.metrics = model.task.metrics(model.classes, model.thresholds)
        self.rows: list[Row] = []
        self.cells: dict[tuple[int, int], list[Case]] = defaultdict(list)  # by true and predicted class
        self.samples: dict[str, Example] = {}  # the first of each of some classes
        self.strata: list[str] = []
        self.names: list[str] = []  # each row's path within the data
        self._chances: list[np.ndarray] = []
        self._mistakes: list[Case] = []
        self._kept = 0

    def add(self, example: Example, answer: Answer, weight: np.ndarray | None = None) -> None:
        row, labels = answer.probabilities, self.labels.encode([example])
        self.metrics.add(row[None], labels)
        self.rows.append(self._row(example, answer, labels[0]))
        self.names.append(example.name)
        self.strata.append(example.stratum)
        if len(self.rows) * len(row) <= MOST_CHANCES or self.model.calibration.watch:
            self._chances.append(row.astype(np.float32))
        if len(self.samples) < MISTAKES:
            self.samples.setdefault(self.rows[-1]["label"] if self.labels.task.numbers else example.label, example)
        confidence, number, missed = self.labels.task.claim(row, labels[0], self.thresholds)
        case = Case(confidence, example, number, missed, weight, self.labels.task.caption(self.rows[-1]))
        if not (right := self.rows[-1]["label"] == self.rows[-1]["predicted"]):
            (heapq.heappush if len(self._mistakes) < MISTAKES else heapq.heappushpop)(self._mistakes, case)
        room = self.metrics.pairs and self._kept < (_KEPT_PICTURES // 4 if right else _KEPT_PICTURES)
        if room and len(cell := self.cells[int(labels[0]), number]) < CELL_PICTURES:
            cell.append(case)
            self._kept += 1

    @property
    def mistakes(self) -> list[Case]:
        return sorted(self._mistakes, reverse=True)

    def to_json(
        self, interval: Callable[[float, float], Sequence[float]] = wilson_interval, group_size: float = 1.0
    ) -> dict[str, Any]:
        """`interval` takes the accuracy and the effective count, for which `group_size` is as in `effective_count`."""
        task, values, groups = self.model.task, self.metrics.to_json(), [row["group"] for row in self.rows]
        count, scores, answers = effective_count(groups, group_size), task.row_scores(self.rows), self.answers
        ends = interval(values["top1"], count) if "top1" in values else task.interval(scores, count)
        values[f"{task.compared.key}_interval"] = list(ends)
        members = {name: answers.having(number) for number, name in enumerate(values["per_class"])}
        values["independent"] = {name: effective_count(groups[i] for i in own) for name, own in members.items()}
        refused = unknown_share(self.rows, self.model.novelty_limit)
        return (
            values
            | task.of_rows(self.rows)
            | {"groups": len(set(groups)), "refused": refused, "review": answers.figures()}
        )

    @property
    def answers(self) -> Answers:
        return Answers(self.model, self.rows, np.stack(self._chances) if len(self._chances) == len(self.rows) else None)

    def _row(self, example: Example, answer: Answer, label: np.ndarray) -> Row:
        true, said, sure = self.labels.task.row(answer.probabilities, label, self.thresholds, self.labels.classes)
        return Row(
            path=path_of(example),
            label=true,
            predicted=said,
            probability=sure,
            novelty=answer.novelty,
            group=group_of(example),
        )


def identified(pictures: Pictures, decoding: DecodeOptions, search: bool = True) -> Pictures:
    """With each readable picture's digest, thumbnail and unit. `search` also finds bursts and repeated shots."""
    if not pictures.may_repeat or (pictures.random_access and all(example.group_id for example in pictures.in_order())):
        return pictures
    examples = (listed := pictures.listed()).examples
    if not all(example.thumbnail for example in examples):
        examples = [example for example, _ in examined_for_copies(examples, decoding)]
    readable = [example for example in examples if example.thumbnail]
    joined = iter(settle(readable, small_reader(decoding, examples), search).examples)
    return replace(listed, examples=[next(joined) if e.thumbnail else e for e in examples])


def score_pictures(
    model: Predictor, pictures: Pictures, decoding: DecodeOptions, crops: int = 1, exclusion: Exclusion | None = None
) -> tuple[dict[str, Any], Findings]:
    findings, skipped, excluded = Findings(model), list[dict[str, str]](), 0
    require(
        model.task.several or not pictures.several,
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
