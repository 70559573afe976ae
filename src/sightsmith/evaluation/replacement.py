"""Whether one model should replace another: what each does under its own targets, and the sentence that sums it up."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from sightsmith.evaluation.compared_answers import Answers, Rivals
from sightsmith.evaluation.comparison import Rate
from sightsmith.model.prediction_table import PredictionTable
from sightsmith.support.errors import join_with_and
from sightsmith.tasks.task import Task


class RateWords(NamedTuple):
    """How a rate is told. The two phrases follow a run's name."""

    heading: str
    better: str
    worse: str


# The first of each pair is the harm that a target is there to prevent, and the second is what that costs.
RATE_WORDS = {
    "slipped": RateWords(
        "defects that slip through", "lets fewer defects slip through", "lets more defects slip through"
    ),
    "stopped": RateWords("good parts stopped", "stops fewer good parts", "stops more good parts"),
    "unreviewed_errors": RateWords(
        "errors not reviewed", "lets fewer errors pass without review", "lets more errors pass without review"
    ),
    "reviewed": RateWords("sent to review", "sends fewer pictures to review", "sends more pictures to review"),
}
_HARMS = ("slipped", "unreviewed_errors")


class LineClasses(NamedTuple):
    """The common classes that count as defects and as good parts. Both are empty if no run tells them apart."""

    defects: list[str]
    good: list[str]


def find_line_classes(rivals: Rivals) -> LineClasses:
    """Return the defects, which any run's targets name, and the good parts, which all the runs would let pass."""
    common = rivals.common
    classes = common.encoder.classes
    defects: set[str] = set()
    lacked: set[str] = set()
    implied_defects: set[str] = set()
    named_good: set[str] = set()
    for number, model in enumerate(rivals.models):
        lacked.update(common.lacked_by(number))
        pool = model.defects
        is_judged_by_another = common.task.reading.has_fixed_classes and not model.task.reading.has_fixed_classes
        if pool is None or is_judged_by_another:
            continue
        class_map = common.class_maps[number]
        members = {class_map[name] for name in pool.members(model.classes)}
        defects |= members
        if pool.is_open:  # "not good" names the good classes, and takes in any class that the run lacks.
            named_good |= set(class_map.values()) - members
            implied_defects.update(common.lacked_by(number))

    defects |= implied_defects - named_good
    good = (set(classes) - lacked | named_good) - defects
    # Where a picture can be scored without having any class, such a one is a good part.
    has_good_parts = bool(good) or common.task.reading.can_score([])
    if not (defects and has_good_parts):
        return LineClasses([], [])
    return LineClasses([name for name in classes if name in defects], [name for name in classes if name in good])


def find_rates(rivals: Rivals, answers: Sequence[Answers], line: LineClasses) -> dict[str, Rate]:
    """Return the rates that the runs' targets are about, if they have any, by the keys of `RATE_WORDS`."""
    tables = [own.table for own in answers]
    if line.defects:
        numbers = rivals.common.encoder.class_numbers
        others = numbers.keys() - {*line.defects, *line.good}
        is_defect = _has_any(tables[0].true, line.defects, tables[0])
        is_good = ~is_defect & ~_has_any(tables[0].true, others, tables[0])
        are_stopped = [own.needs_review | _has_any(own.table.predicted, line.defects, own.table) for own in answers]
        return {
            "slipped": Rate(is_defect, [~is_stopped for is_stopped in are_stopped]),
            "stopped": Rate(is_good, are_stopped),
        }
    if all(model.review_limit is None for model in rivals.models):
        return {}
    every_row = np.ones(len(tables[0]), bool)
    return {
        "unreviewed_errors": Rate(every_row, [own.table.is_wrong & ~own.needs_review for own in answers]),
        "reviewed": Rate(every_row, [own.needs_review for own in answers]),
    }


def _has_any(cells: np.ndarray, classes: Collection[str], table: PredictionTable) -> np.ndarray:
    """Tell for each cell of a table's column whether it names any of these classes."""
    numbers = {table.encoder.class_numbers[name] for name in classes}
    return np.array([not numbers.isdisjoint(table.class_numbers(cell)) for cell in cells], bool)


def judge(pair: Mapping[str, Any], task: Task) -> dict[str, str]:
    """Return the `verdict` on replacing the earlier run of a pair by the later, and the `advice` that words it.

    Only a difference that is resolved counts as better or worse.
    """
    new = pair["run"]
    old = pair["than"]
    better, worse, unresolved = _findings(pair, task)
    rest = f" These pictures show no clear difference in {join_with_and(unresolved)}." if unresolved else ""

    if better and worse:
        verdict = "trade-off"
        advice = (
            f"It depends on what matters more: {new} {join_with_and(better)} than {old}, but {join_with_and(worse)}."
        )
    elif worse:
        verdict = "keep"
        advice = f"Keep {old}: {new} {join_with_and(worse)}."
    elif better and (doubt := _doubt_of_harm(pair)):
        verdict = "unclear"
        advice = f"{new} {join_with_and(better)} than {old}, but {doubt} before you replace it."
        rest = ""
    elif better:
        verdict = "replace"
        advice = f"Replace {old} with {new}, which {join_with_and(better)}."
    else:
        verdict = "unclear"
        advice = f"These pictures cannot show that {new} is better or worse than {old}; more new pictures might."
        rest = ""
    return {"verdict": verdict, "advice": advice + rest}


def _findings(pair: Mapping[str, Any], task: Task) -> tuple[list[str], list[str], list[str]]:
    """Return the phrases for what the later run does better and worse, and the names of what is not resolved."""
    if task.scoring.compared.higher_is_better:
        words = RateWords(task.telling.words.compared_name, "gets more answers right", "gets fewer answers right")
        gain = pair["difference"]
    else:
        words = RateWords(task.telling.words.compared_name, "makes smaller errors", "makes larger errors")
        gain = -pair["difference"]
    measures = [(RATE_WORDS[key], -rate["difference"], rate["resolved"]) for key, rate in pair["rates"].items() if rate]
    measures.append((words, gain, pair["resolved"]))

    better = [words.better for words, gain, is_resolved in measures if is_resolved and gain > 0]
    worse = [words.worse for words, gain, is_resolved in measures if is_resolved and gain < 0]
    unresolved = [words.heading for words, _, is_resolved in measures if not is_resolved]
    return better, worse, unresolved


def _doubt_of_harm(pair: Mapping[str, Any]) -> str:
    """Return why the later run may yet be worse at what the targets are for, with what to do, or else ""."""
    for key, rate in pair["rates"].items():
        if rate is None:
            lacking = "defect" if key in _HARMS else "good part"
            return f"none of these pictures is a {lacking}; compare them on some"
        if key in _HARMS and rate["difference"] > 0:
            return f"here it also {RATE_WORDS[key].worse}, which may be chance; compare them on more pictures"
    return ""
