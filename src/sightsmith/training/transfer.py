"""A regularised linear head on a frozen network's features, and the choice of its penalty."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import torch
from threadpoolctl import ThreadpoolController
from torch import nn

from sightsmith.classifier.calibration import probabilities
from sightsmith.console import track
from sightsmith.evaluation.multi_label import AnyTally, tally_for
from sightsmith.files import replacing
from sightsmith.training.features import LabelledRows

STRENGTHS = (3000.0, 1000.0, 300.0, 100.0, 30.0, 10.0, 3.0, 1.0, 0.3, 0.1)  # L2 penalties, strongest first
FOLDS = 5
SEARCH_PICTURES = 4000  # or five to a class if that is more: the strength is chosen on these
_KEPT_LOGITS = 2_000_000  # of cross-validation, for calibrating
_NEVER = -20.0  # the logit of what the training pictures never show


@dataclass(frozen=True)
class LinearHead:
    weight: np.ndarray
    bias: np.ndarray

    def logits(self, rows: np.ndarray) -> np.ndarray:
        return rows @ self.weight.T + self.bias

    def score(self, features: LabelledRows, classes: Sequence[str]) -> AnyTally:
        multi_label = features.labels.ndim == 2
        tally = tally_for(classes, multi_label)
        tally.add(probabilities(torch.from_numpy(self.logits(features.rows)), multi_label), features.labels)
        return tally

    def copy_to(self, linear: nn.Linear) -> None:
        linear.load_state_dict({"weight": torch.from_numpy(self.weight), "bias": torch.from_numpy(self.bias)})


@dataclass(frozen=True)
class HeldOut:
    """What the delivered head is judged and calibrated by, since it may itself have seen every picture."""

    head: LinearHead  # fitted without the validation pictures
    crossed: LabelledRows  # the cross-validated logits of training pictures, in place of features

    def write(self, path: Path) -> None:
        arrays = {name: np.ascontiguousarray(value) for name, value in (vars(self.head) | vars(self.crossed)).items()}
        with replacing(path) as stream:
            stream.write(safetensors.numpy.save(arrays))

    @classmethod
    def read(cls, path: Path) -> "HeldOut":
        arrays = safetensors.numpy.load(path.read_bytes())
        return cls(LinearHead(arrays["weight"], arrays["bias"]), LabelledRows(arrays["rows"], arrays["labels"]))


@dataclass(frozen=True)
class Fitter:
    """Logistic regression on standardised features, folded into one layer."""

    classes: Sequence[str]
    balanced: bool = False

    def heads(self, features: LabelledRows, strengths: Sequence[float]) -> Iterator[LinearHead]:
        """Each fit starts from the last."""
        from sklearn.linear_model import LogisticRegression  # loads slowly

        mean, deviation = features.rows.mean(0), features.rows.std(0)
        # A feature that hardly varies in training must not be magnified without limit.
        scale = np.maximum(deviation, 0.01 * deviation.mean() + 1e-12)
        standard = features.rows - mean
        standard /= scale
        basis = _span(standard) if len(strengths) > 1 and len(standard) < standard.shape[1] / 2 else None
        inputs = standard if basis is None else standard @ basis.T
        targets = list(features.labels.T) if features.labels.ndim == 2 else [features.labels]
        weighing = "balanced" if self.balanced else None
        regressions = [LogisticRegression(max_iter=300, warm_start=True, class_weight=weighing) for _ in targets]
        for strength in strengths:
            fits = [
                self._fit(r.set_params(C=1 / strength), inputs, y) for r, y in zip(regressions, targets, strict=True)
            ]
            if features.labels.ndim == 2:  # a class's logit is its yes less its no
                fits = [(weight[1:2] - weight[:1], bias[1:2] - bias[:1]) for weight, bias in fits]
            weight, bias = (np.concatenate(parts) for parts in zip(*fits, strict=True))
            weight = (weight if basis is None else weight @ basis) / scale
            yield LinearHead(weight.astype(np.float32), (bias - weight @ mean).astype(np.float32))

    def head(self, features: LabelledRows, strength: float) -> LinearHead:
        return next(self.heads(features, [strength]))

    def search(self, features: LabelledRows) -> tuple[float, LabelledRows]:
        """The penalty with the least cross-validated log loss, and its held-out logits."""
        folds = self._folds(features.labels)
        used = np.unique(folds[folds >= 0])
        keep = (folds >= 0).sum() * len(self.classes) <= _KEPT_LOGITS
        nothing = LabelledRows(np.empty((0, len(self.classes)), np.float32), features.labels[:0])
        losses, crossed = np.zeros(len(STRENGTHS)), [nothing] * len(STRENGTHS)
        for fold in track(used, "Cross-validation", len(used)):
            held = features[folds == fold]
            for index, head in enumerate(self.heads(features[(folds != fold) & (folds != -2)], STRENGTHS)):
                losses[index] += head.score(held, self.classes).loss * len(held.rows)
                crossed[index] += LabelledRows(head.logits(held.rows), held.labels) if keep else nothing
        best = int(losses.argmin()) if len(used) else len(STRENGTHS) // 2
        return STRENGTHS[best], crossed[best]

    def _folds(self, labels: np.ndarray) -> np.ndarray:
        """Each class is dealt evenly. -2 is not in the search; -1 is never held out."""
        strata = labels.argmax(1) if labels.ndim == 2 else labels
        share = max(SEARCH_PICTURES, FOLDS * len(self.classes)) / len(labels)
        folds, dealt = np.full(len(labels), -2), 0
        for label, count in enumerate(np.bincount(strata)):
            members = np.flatnonzero(strata == label)[: max(2, int(share * count))]
            folds[members] = (dealt + np.arange(len(members))) % FOLDS if count > 1 else -1
            dealt += len(members)
        return folds

    def _fit(self, regression: Any, inputs: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A row for each value that the targets could have, present or not."""
        from sklearn.exceptions import ConvergenceWarning

        count = len(self.classes) if targets.dtype.kind == "i" else 2
        weight, bias, present = (
            np.zeros((count, inputs.shape[1])),
            np.full(count, _NEVER),
            np.unique(targets).astype(int),
        )
        bias[present] = 0
        if len(present) > 1:
            with warnings.catch_warnings(), _scipy_blas().limit(limits=1):
                warnings.simplefilter("ignore", ConvergenceWarning)  # stopping short only regularises further
                warnings.filterwarnings("ignore", "The number of unique classes")
                regression.fit(inputs, targets)
            sides = np.array([-0.5, 0.5]) if len(present) == 2 else np.ones(1)  # two classes come as one logit
            weight[present], bias[present] = regression.coef_ * sides[:, None], regression.intercept_ * sides
        return weight, bias


@cache
def _scipy_blas() -> ThreadpoolController:
    """SciPy's wheel has its own BLAS. Its idle threads spin against NumPy's, and slow a fit up to fifteenfold."""
    import scipy.linalg  # noqa: F401  # loads it

    pools = ThreadpoolController()
    files = [pool["filepath"] for pool in pools.info()]
    return pools.select(filepath=[file for file in files if Path(file).parent.name == "scipy.libs"])


def _span(rows: np.ndarray) -> np.ndarray:
    """An orthonormal basis of the rows. The fitted weights lie within it, and few pictures make it small."""
    return torch.linalg.qr(torch.from_numpy(rows).T).Q.T.numpy()
