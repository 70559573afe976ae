"""`ImageClassifier`: `sightsmith.train` as an estimator of scikit-learn."""

import inspect
import os
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self, cast

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import check_is_fitted

import sightsmith
from sightsmith.datasets.reader import DecodeOptions, Reader
from sightsmith.datasets.sources.dataframes import as_frame, is_frame
from sightsmith.datasets.sources.label_values import meanings
from sightsmith.datasets.sources.listed import ListedPictures
from sightsmith.datasets.sources.memory import from_memory
from sightsmith.datasets.sources.names import nfc
from sightsmith.features.extractor import Extractor
from sightsmith.model.torch_model import Classifier
from sightsmith.support.errors import WrongArgument, nearest, require

# X and y are the data, and each fit is a new run in a folder of its own.
_NOT_TAKEN = ("data", "out", "val", "resume", "overwrite", "dry_run", "started", "numeric", "normal")
_RENAMED = {"fit": "picture_fit"}  # which is a method here
_OPTIONS = {
    _RENAMED.get(name, name): parameter.default
    for name, parameter in inspect.signature(sightsmith.train).parameters.items()
    if name not in _NOT_TAKEN
}


class ImageClassifier(ClassifierMixin, BaseEstimator):
    """Takes the options of `train`, with `picture_fit` for its `fit`.

    X is paths or pictures, and y is a label for each, or rows of 0 and 1.

    Attributes:
        classes_: The labels, in the order of the columns of `predict_proba`.
        classifier_: The trained `Classifier`, to save, export or explain.
    """

    def __init__(self, **options: Any) -> None:
        for name in options.keys() - _OPTIONS.keys():
            raise WrongArgument(f"ImageClassifier has no option '{name}'; did you mean '{nearest(name, _OPTIONS)}'?")
        for name, value in (_OPTIONS | options).items():
            setattr(self, name, value)

    # scikit-learn reads an estimator's parameters from here.
    __init__.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)]
        + [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=value) for name, value in _OPTIONS.items()]
    )

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Train. Pictures with one value in `groups` stay together in the split that calibrates the model."""
        require(y is not None, "ImageClassifier requires y to be passed, but the target y is None.")
        y = np.asarray(y.toarray() if hasattr(y, "toarray") else y)
        kind = type_of_target(y := y.ravel() if y.shape[1:] == (1,) else y)
        several = kind == "multilabel-indicator"
        require(
            several or kind in ("binary", "multiclass"), f"Unknown label type: {kind}; give a class for each picture."
        )
        classes, places = (np.arange(y.shape[1]), y) if several else np.unique(y, return_inverse=True)
        names = _names(classes)
        labels = [{names[n] for n in np.flatnonzero(row)} if several else names[row] for row in places]
        data = replace(from_memory((_pictures(X), labels)), several=several)
        if groups is not None:
            require(len(groups) == len(y), f"There are {len(y)} labels and {len(groups)} groups; give one each.")
            data = replace(
                data, examples=[replace(e, subject=f"group {g}") for e, g in zip(data.examples, groups, strict=True)]
            )
        options = {name: value for name, value in self.get_params(deep=False).items() if value is not _OPTIONS[name]}
        options |= {name: options.pop(own) for name, own in _RENAMED.items() if own in options}
        self.classifier_ = sightsmith.train(data, **{"label_separator": "none"} | options)
        self.classes_, self._several, self._places = classes, several, list(map(names.index, self.classifier_.classes))
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """A calibrated probability for each picture and class. A frozen network's features are cached."""
        check_is_fitted(self)
        model, pictures = self.classifier_, _pictures(X)
        decoding = DecodeOptions.parse({"max_pixels": self.max_pixels, "workers": self.workers, "strict": True})
        reader, unlabelled = (
            Reader(model.config.preprocessing, decoding),
            from_memory((pictures, [None] * len(pictures))),
        )
        compute = replace(model.runner.compute, precision=self.precision)
        extractor = Extractor(model.config, model.network, compute, reader, on_disk=not model.history)
        extractor.expect(len(pictures))
        rows = np.stack([row for _, row in extractor.rows(cast(ListedPictures, unlabelled).checked(reader).examples)])
        chances = np.zeros((len(rows), len(self.classes_)))
        chances[:, self._places] = [answer.probabilities for answer in model.answers_from(rows)]
        return chances if self._several else chances / chances.sum(1, keepdims=True)

    def predict(self, X: Any) -> np.ndarray:
        """The labels, in the type that y had."""
        chances = self.predict_proba(X)
        if not self._several:
            return self.classes_[chances.argmax(1)]
        thresholds = np.ones(len(self.classes_))
        thresholds[self._places] = self.classifier_.thresholds
        return (chances >= thresholds).astype(int)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags = replace(tags.input_tags, one_d_array=True, two_d_array=False, three_d_array=True, string=True)
        tags.classifier_tags.multi_label = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """The model goes as the files of its run, which every later release opens."""
        state = dict(super().__getstate__())
        if "classifier_" in state:
            with TemporaryDirectory() as folder:
                self.classifier_.save(folder)
                kept = (file for file in Path(folder).iterdir() if file.name != "checkpoint.pt")
                state["classifier_"] = {file.name: file.read_bytes() for file in kept}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(_OPTIONS | state)
        if "classifier_" in state:
            temporary = TemporaryDirectory(prefix="sightsmith-")
            for name, content in state["classifier_"].items():
                Path(temporary.name, Path(name).name).write_bytes(content)
            self.classifier_ = cast(Classifier, sightsmith.load(temporary.name, engine=state["engine"]))
            self.classifier_.temporary = temporary


def _pictures(X: Any) -> list[Any]:
    require(
        not isinstance(X, str | os.PathLike), "X is one path; give a list, with a path or a picture for each label."
    )
    if is_frame(X):
        return as_frame(X).pictures()
    if isinstance(X, np.ndarray) and X.ndim == 2:
        require(X.shape[1] == 1 and X.dtype.kind in "OU", "X has rows of features; give paths, or N×H×W×3 pictures.")
        X = X[:, 0]
    return list(X)


def _names(classes: np.ndarray) -> list[str]:
    """The labels as text, unless two of them would be read as one."""
    names = [nfc(str(label).strip()) for label in classes]
    kept = all(names) and len(set(names)) == len(names) and list(meanings(names, marks=False).values()) == names
    return names if kept else [f"class {number}" for number in range(len(classes))]
