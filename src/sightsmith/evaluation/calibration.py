"""From held-out predictions to a model's temperature, thresholds and error target."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, compress, islice
from typing import Any

import numpy as np

from sightsmith.datasets.examples import Example, group_of, path_of
from sightsmith.datasets.labels import Labels
from sightsmith.evaluation.findings import Findings
from sightsmith.evaluation.targets import steered
from sightsmith.features.held_out import HeldOut, HeldOutRow
from sightsmith.model.config import Calibration, ModelConfig
from sightsmith.model.novelty import fit_lead, novelty
from sightsmith.model.prediction import Answer
from sightsmith.model.predictor import Model
from sightsmith.support.console import warn
from sightsmith.support.errors import require, some
from sightsmith.support.intervals import effective_count
from sightsmith.tasks.operators import in_numpy
from sightsmith.tasks.task import Task

_LOG_TEMPERATURES = (-3.0, 3.0)
FEW_PICTURES = 50
_NAMED_OUTLIERS = 20
_USUAL_LOG_TEMPERATURE = 0.4  # the deviation of a normal prior around 0
CALIBRATION_PICTURES = 5000  # of the validation pictures, for the temperature


def calibrate(
    labels: Labels, rows: Sequence[HeldOutRow], refuse: float, lead: tuple[float, float] | None = None
) -> Calibration:
    """A model that has a `lead` keeps it, so that the novelties in its tables stay true."""
    task, count = labels.task, effective_count(group_of(row.example) for row in rows)
    logits, truth = np.stack([row.logits for row in rows]), labels.encode([row.example for row in rows])
    if count < FEW_PICTURES:
        warn(f"{count:.0f} independent held-out pictures are too few to calibrate on, so probabilities are rough.")
    ordinary, apart = task.ordinary(truth), np.array([row.distance for row in rows])
    require(ordinary.any(), f"The limit is set by pictures of '{task.normal}'; give some.")
    temperature = task.temperature(logits, truth) or fit_temperature(task, logits, truth, count)
    novelties = novelty(in_numpy, task, apart, logits, lead := lead or fit_lead(task, apart, logits))[ordinary]
    # Weibull's positions give the share that a new picture will exceed, also in a small sample.
    percentiles = np.percentile(novelties, range(101), method="weibull") + 1e-5
    return Calibration(
        temperature=temperature,
        thresholds=task.fit_thresholds(task.probabilities(logits / temperature), truth, count),
        novelty_percentiles=tuple(percentiles.tolist()),
        novelty_tail=tuple(float(v) + 1e-5 for v in sorted(novelties, reverse=True)[: max(10, len(novelties) // 20)]),
        novelty_lead=lead,
        pictures=len(novelties),
        independent=effective_count(group_of(row.example) for row in compress(rows, ordinary)),
        refuse=refuse,
    )


def fit_temperature(task: Task, logits: np.ndarray, labels: np.ndarray, count: float | None = None) -> float:
    """Drawn towards 1, the more so the fewer independent pictures (`count`) there are."""
    pull = 1 / (2 * _USUAL_LOG_TEMPERATURE**2 * (count or len(labels)))
    return 1 / task.best_scale(logits, labels, _LOG_TEMPERATURES, pull)


@dataclass(frozen=True)
class Results:
    validation: Findings
    whole: Findings  # with the cross-validated training pictures too
    uncalibrated: dict[str, float | None]  # the validation loss and ECE without the temperature
    outliers: list[Example]  # labelled ordinary, but too strange to be learnt or to set the limit
    target: dict[str, Any] = field(default_factory=dict)  # from `set_targets`

    @property
    def outliers_json(self) -> dict[str, list[str]]:
        """The outliers' paths, as a held-out score has them if there are any."""
        return {"outliers": list(map(path_of, self.outliers))} if self.outliers else {}


def fit_calibration(model: Model, held_out: HeldOut, asked: Calibration, learnt: np.ndarray) -> Results:
    """Give the model all that its answers depend on. `learnt` are the classes' shares in training."""
    stream, task, encode = iter(held_out.validation), model.task, model.labels.encode
    first = list(islice(stream, CALIBRATION_PICTURES))
    lead = model.calibration.novelty_lead if model.calibration.novelty_percentiles else None
    known = [*first, *held_out.crossed]
    outliers = _outliers(model.labels, known, held_out.outliers)
    known = [row for row in known if row.example not in outliers]
    calibration = calibrate(model.labels, known, asked.refuse, lead)
    odd = compress(known, ~task.ordinary(encode([row.example for row in known])))
    config = replace(model.config, calibration=calibration, references=held_out.references)
    model.adopt(config := steered(config, asked, learnt, [(row.distance, group_of(row.example)) for row in odd]))

    validation, raw = Findings(model), model.labels.metrics()
    whole = Findings(model) if held_out.crossed else validation
    for crossed, rows in enumerate((chain(first, stream), held_out.crossed)):
        for row in rows:
            [probabilities] = config.calibrated(in_numpy, row.logits[None])
            [strange] = novelty(in_numpy, task, np.array([row.distance]), row.logits[None], calibration.novelty_lead)
            for findings in [whole] if crossed else {validation, whole}:
                findings.add(row.example, Answer(probabilities, np.empty(0), float(strange)), row.weight)
            if not crossed:
                raw.add(task.probabilities(row.logits[None]), encode([row.example]))
    uncalibrated = {"loss": raw.loss, "ece": raw.confidences.ece if task.calibrated else None}
    return Results(validation, whole, uncalibrated, list(outliers))


def _outliers(labels: Labels, rows: Sequence[HeldOutRow], unlearnt: Sequence[Example]) -> dict[Example, None]:
    """Name the ordinary pictures that are too strange to set the limit, and return them with the `unlearnt` ones."""
    ordinary = list(compress(rows, labels.task.ordinary(labels.encode([row.example for row in rows]))))
    ordinary.sort(key=lambda row: -row.distance)
    strange = compress(ordinary, labels.task.outliers(np.array([row.distance for row in ordinary])))
    outliers = dict.fromkeys([*(row.example for row in strange), *unlearnt])
    if outliers:
        warn(
            f"{len(outliers):,} pictures of {labels.task.normal} are far stranger than the rest, so they are taken "
            "for defects, and the model neither learns them nor sets its limit by them: "
            f"{some(outliers, _NAMED_OUTLIERS)}. The report shows them."
        )
    return outliers


def learnt_shares(config: ModelConfig, counts: Mapping[str, int], pictures: int, balanced: bool) -> np.ndarray:
    """The share of each class that the model's probabilities take for granted."""
    own = np.array([counts.get(name, 0) for name in config.classes], float).clip(0.5)
    if config.task.several:
        return (own / max(pictures, 1)).clip(max=0.999)
    return np.full(len(own), 1 / len(own)) if balanced else own / own.sum()
