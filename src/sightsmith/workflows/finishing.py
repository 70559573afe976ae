"""The end of a run: calibrating the delivered model, scoring it, and writing the report."""

from dataclasses import dataclass, replace
from itertools import chain, islice
from statistics import mean, stdev
from typing import Any

import numpy as np

from sightsmith.classifier.calibration import NEIGHBOUR, directions, novelty
from sightsmith.classifier.classifier import Classifier
from sightsmith.classifier.storage import read_model, write_model
from sightsmith.console import track
from sightsmith.data.parallel import batched
from sightsmith.data.reader import Example
from sightsmith.engines.runner import Compute
from sightsmith.evaluation.calibrating import calibrate
from sightsmith.evaluation.findings import Findings
from sightsmith.evaluation.scoring import score
from sightsmith.files import read_json, write_json
from sightsmith.report.model_page import Subject, write_report
from sightsmith.training.features import Extractor, stratified
from sightsmith.training.run import Run
from sightsmith.training.transfer import HeldOut
from sightsmith.workflows.options import Options
from sightsmith.workflows.planning import Preparation

CALIBRATION_PICTURES = 5000
REFERENCE_BYTES = 32 * 2**20


@dataclass(frozen=True)
class Finish:
    prepared: Preparation
    run: Run
    options: Options
    compute: Compute

    def work(self, extractor: Extractor | None) -> None:
        """`extractor` is the head's, if nothing has changed the network since."""
        run, plan, data = self.run, self.prepared.plan, self.prepared.data
        metrics = read_json(run.metrics)
        frozen = metrics["weights"] == "head"
        model = Classifier(*read_model(run.folder), plan.repeatably(self.compute))
        extractor = extractor or Extractor(model.runner, self.prepared.reader, frozen and not plan.exact)
        findings = self._calibrate(model, extractor, HeldOut.read(run.held_out) if frozen else None)
        write_model(run.folder, model.card, model.network.state_dict())

        raw = metrics.get("uncalibrated") or {key: metrics[key] for key in ("loss", "ece")}
        metrics |= {**findings.metrics(), **data.left_out, "uncalibrated": raw, **self._folds()}
        # The head was judged by a score of its own kind; an epoch was one of several that these pictures chose among.
        scored, role = metrics, "held out" if plan.recipe is None else "chose"
        model = Classifier(model.card, model.network, self.compute)
        if data.test:
            metrics["test"], findings = score(model, data.test, self.options.reading)
            scored, role = metrics["test"], "test"
        write_json(run.metrics, metrics)
        if self.options.fold is None:
            source = (data.test or data.val).root.name + " (held out)" * (data.own_split and not data.test)
            subject = Subject(run.folder.resolve().name, source, role, read_json(run.history), metrics.get("folds"))
            subject = replace(subject, leaks=data.leaks, max_pixels=self.options.max_pixels)
            write_report(run.report, subject, model, scored, findings)
        replace(plan, finished=True).write(run.plan)
        run.held_out.unlink(missing_ok=True)

    def _calibrate(self, model: Classifier, extractor: Extractor, held_out: HeldOut | None) -> Findings:
        """Give the model its calibration, and score the validation pictures with it in the same pass."""
        data, linear = self.prepared.data, model.network.head.linear
        references = self._references(model, extractor)
        delivered = {key: value.clone() for key, value in linear.state_dict().items()}
        if held_out:
            held_out.head.copy_to(linear)
        stream = track(extractor.rows(data.val.shuffled("calibration")), "Calibrating", len(data.val))
        first = list(islice(stream, CALIBRATION_PICTURES))
        rows = _stacked(first)
        logits, labels = model.logits(rows).cpu().numpy(), data.labels.encode([example for example, _ in first])
        novelties = novelty(rows, references)
        if held_out:  # a frozen trunk has learnt nothing from the training pictures, so they are evidence too
            logits, labels = (
                np.vstack([logits, held_out.crossed.rows]),
                np.concatenate([labels, held_out.crossed.labels]),
            )
            if len(references) > NEIGHBOUR and not self.prepared.plan.from_run:
                novelties = np.concatenate([novelties, novelty(references, references, skip=1)])
        calibration = calibrate(logits, labels, novelties, self.options.refuse)
        model.adopt(replace(model.card, calibration=calibration, references=references))

        findings = Findings(model)
        for chunk in batched(chain(first, stream), 256):
            for (example, _), answer in zip(chunk, model.answers_from(_stacked(chunk)), strict=True):
                findings.add(example, answer)
        linear.load_state_dict(delivered)
        return findings

    def _references(self, model: Classifier, extractor: Extractor) -> np.ndarray:
        data, network = self.prepared.data, model.network
        width = network.trunk.widths[network.head.taps[-1]]
        most = REFERENCE_BYTES // (4 * width)
        count, sample = stratified(data.train, min(data.reference_pictures, most), self.prepared.plan.seed)
        count = min(count, most)
        extractor.expect(count + len(data.val))
        return directions(_stacked(list(track(extractor.rows(islice(sample, count)), "References", count))), width)

    def _folds(self) -> dict[str, Any]:
        if not self.options.folds or self.options.fold is not None:
            return {}
        folds = [read_json(self.run.fold(number).metrics) for number in range(self.options.folds)]
        names = [name for name in ("top1", "balanced_accuracy", "map", "f1") if name in folds[0]]
        scores = {name: [fold[name] for fold in folds] for name in names}
        summary = {name: {"each": each, "mean": mean(each), "deviation": stdev(each)} for name, each in scores.items()}
        return {"folds": {"counts": [fold["count"] for fold in folds], **summary}}


def _stacked(pairs: list[tuple[Example, np.ndarray]]) -> np.ndarray:
    return np.stack([row for _, row in pairs])
