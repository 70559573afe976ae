"""The report.html of a run without labels. It has no score, so it shows what a person can check by eye."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sightsmith.datasets.examples import Example, path_of
from sightsmith.evaluation.input_wording import framing_sentences, resizing_clause
from sightsmith.evaluation.report_pictures import ReportPictures
from sightsmith.evaluation.verdict import ReportContext
from sightsmith.model.single_model import Model
from sightsmith.model.zero_shot import unmeasured_verdict
from sightsmith.support.pages import write_page
from sightsmith.support.sampling import evenly_spaced_indices

# The page shows at most this many of each thing.
_CLASS_PICTURES = 7
_GALLERIES = 100
_PICTURES = 350
_SAMPLES = 7


class UnlabelledAnswers(NamedTuple):
    """A model's logits for some pictures that have no labels."""

    examples: list[Example]
    logits: np.ndarray  # N×K

    def by_class(self) -> list[list[Example]]:
        """Return the pictures that each class was given, from the greatest logit margin to the least."""
        runner_up, best = np.sort(self.logits)[:, -2:].T
        pictures: list[list[Example]] = [[] for _ in self.logits.T]
        for row in np.argsort(runner_up - best, kind="stable"):
            pictures[self.logits[row].argmax()].append(self.examples[row])
        return pictures

    def counts(self, classes: Sequence[str]) -> dict[str, int]:
        """Return the number of pictures that each class was given, the greatest first."""
        counts = zip(classes, map(len, self.by_class()), strict=True)
        return dict(sorted(counts, key=lambda item: -item[1]))


def write_unlabelled_report(
    file: Path, context: ReportContext, model: Model, answers: UnlabelledAnswers, descriptions: dict[str, str]
) -> None:
    """Write the verdict, how many pictures each class was given, and some of each."""
    pictures = ReportPictures(model, map(path_of, answers.examples), context.max_pixels)
    by_class = dict(zip(model.classes, answers.by_class(), strict=True))
    counts = answers.counts(model.classes)
    shown_classes = [name for name, count in counts.items() if count][:_GALLERIES]
    per_class = min(_CLASS_PICTURES, _PICTURES // len(shown_classes))
    write_page(
        file,
        "unlabelled_report.html",
        context=context,
        config=model.config,
        verdict=unmeasured_verdict(context.run_metrics),
        total=len(answers.examples),
        counts=counts,
        descriptions=descriptions,
        galleries={name: pictures.thumbnails(_spread(by_class[name], per_class)) for name in shown_classes},
        name_of=pictures.name,
        framing_sentences=framing_sentences(model.config),
        resizing_clause=resizing_clause(model.config),
        samples=pictures.samples(answers.examples[:_SAMPLES]),
    )


def _spread(examples: list[Example], count: int) -> list[Example]:
    """Return at most this many examples, evenly spaced from the first to the last."""
    return [examples[index] for index in evenly_spaced_indices(len(examples), count)]
