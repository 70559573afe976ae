"""`ImageClassifier`, which wraps `sightsmith.train` as a scikit-learn estimator."""

import inspect
import os
from dataclasses import replace
from itertools import compress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self, cast

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import check_consistent_length, check_is_fitted

import sightsmith
from sightsmith.datasets.reader import DecodeOptions, Reader
from sightsmith.datasets.sources.dataframes import as_in_memory_table, is_in_memory_table
from sightsmith.datasets.sources.label_values import interpret_labels
from sightsmith.datasets.sources.memory import read_in_memory_data
from sightsmith.datasets.sources.names import nfc
from sightsmith.datasets.sources.pictures import ListedPictures
from sightsmith.datasets.sources.python_values import is_missing
from sightsmith.features.extractor import Extractor
from sightsmith.model.engines.hardware import device_or_best
from sightsmith.model.predictor import Inference
from sightsmith.model.tiled import TileFeatures
from sightsmith.model.torch_model import Classifier
from sightsmith.support.errors import WrongArgument, closest_match, require

__all__ = ["ImageClassifier"]

# The arguments of `train` that the estimator lacks. Its data is X and y, its labels are classes, and each fit is a new
# run in a temporary folder.
_OMITTED_ARGUMENTS = ("data", "out", "val", "resume", "overwrite", "dry_run", "started", "numeric", "normal", "classes")

# The estimator's parameters and their defaults. The option `fit` of `train` is renamed, since `fit` is a method here.
_DEFAULTS = {
    "picture_fit" if name == "fit" else name: parameter.default
    for name, parameter in inspect.signature(sightsmith.train).parameters.items()
    if name not in _OMITTED_ARGUMENTS
}


def __dir__() -> list[str]:
    return __all__


class ImageClassifier(ClassifierMixin, BaseEstimator):
    """A classifier of pictures, for scikit-learn's pipelines and searches.

    It takes the options of `train`, with `picture_fit` for its `fit`. X is paths or pictures, and y is a label for
    each, or rows of 0 and 1.

    Attributes:
        classes_: The labels, in the order of the columns of `predict_proba`.
        classifier_: The trained `Classifier`, to save, export or explain.
    """

    def __init__(self, **options: Any) -> None:
        for name in options:
            if name not in _DEFAULTS:
                suggestion = closest_match(name, _DEFAULTS)
                raise WrongArgument(f"ImageClassifier has no option '{name}'; did you mean '{suggestion}'?")
        for name, value in (_DEFAULTS | options).items():
            setattr(self, name, value)

    # scikit-learn learns an estimator's parameters from the signature of `__init__`, so they are listed there.
    __init__.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY)]
        + [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=value) for name, value in _DEFAULTS.items()]
    )

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Train a model. Pictures with the same value in `groups` stay together in the split that calibrates it.

        A picture whose label is missing is left out, and one whose group is missing is a group of its own.
        """
        y, is_labelled = _given_labels(y)
        target_type = type_of_target(y)
        is_multi_label = target_type == "multilabel-indicator"
        require(
            is_multi_label or target_type in ("binary", "multiclass"),
            f"Unknown label type: {target_type}; give a class for each picture.",
        )

        # sightsmith knows classes by name, while y may hold labels of any type.
        labels: list[Any]
        if is_multi_label:
            classes = np.arange(y.shape[1])
            class_names = _class_names(classes)
            labels = [{class_names[column] for column in np.flatnonzero(row)} for row in y]
        else:
            classes, class_indices = np.unique(y, return_inverse=True)
            class_names = _class_names(classes)
            labels = [class_names[index] for index in class_indices]

        given = iter(labels)
        all_labels = [next(given) if has_label else None for has_label in is_labelled]
        data = replace(read_in_memory_data((_picture_list(X), all_labels)), multi_label=is_multi_label)
        if groups is not None:
            data = _with_groups(data, groups)

        self.classifier_ = sightsmith.train(data, **self._train_options())
        self.classes_ = classes
        # Pickles store the next two attributes by name, so they cannot be renamed.
        self._several = is_multi_label
        # For each of the classifier's classes, this is its column in `predict_proba`. A label that no training picture
        # has is not among the classifier's classes.
        self._places = [class_names.index(name) for name in self.classifier_.classes]
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return a calibrated probability for each picture and class. A frozen network's features are cached."""
        check_is_fitted(self)
        answers = self._infer(_picture_list(X))

        probabilities = np.zeros((len(answers), len(self.classes_)))
        probabilities[:, self._places] = [answer.outputs for answer in answers]
        if self._several:
            return probabilities
        return probabilities / probabilities.sum(axis=1, keepdims=True)

    def predict(self, X: Any) -> np.ndarray:
        """Return the label of each picture, in the form that y had."""
        probabilities = self.predict_proba(X)
        if not self._several:
            return self.classes_[probabilities.argmax(axis=1)]
        thresholds = np.ones(len(self.classes_))
        thresholds[self._places] = self.classifier_.thresholds
        return (probabilities >= thresholds).astype(int)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy on the pictures that have a label."""
        y, is_labelled = _given_labels(y)
        pictures = _picture_list(X)
        check_consistent_length(pictures, is_labelled, sample_weight)
        weights = None if sample_weight is None else np.asarray(sample_weight)[is_labelled]
        return super().score(list(compress(pictures, is_labelled)), y, weights)

    def _train_options(self) -> dict[str, Any]:
        """Return the keywords for `train`: the parameters that the user has set."""
        options = {"label_separator": "none"}  # a label such as "a;b" is one class, as it is to scikit-learn
        for name, value in self.get_params(deep=False).items():
            if value is not _DEFAULTS[name]:
                options["fit" if name == "picture_fit" else name] = value
        return options

    def _infer(self, pictures: list[Any]) -> list[Inference]:
        """Return the numbers for each picture, through the cache of features. An unreadable picture is an error."""
        model = self.classifier_
        decoding = DecodeOptions.parse({"max_pixels": self.max_pixels, "workers": self.workers, "strict": True})
        reader = Reader(model.config.preprocessing, decoding)
        unlabelled = cast(ListedPictures, read_in_memory_data((pictures, [None] * len(pictures))))

        # A model with no history of epochs has only had its head fitted. Its frozen network is then the same in every
        # fold of a search, so the folds can share its features through the cache.
        compute = replace(model.runner.compute, precision=self.precision)
        extractor = Extractor(model.config, model.network, compute, reader, on_disk=not model.history)
        extractor.expect(len(pictures))
        examples = unlabelled.keep_readable(reader).examples
        if model.is_tiled:
            return [
                model.infer_from_tiles(cast(TileFeatures, tiles)) for _, tiles in extractor.extract_unpooled(examples)
            ]
        return model.infer_from_features(np.stack([row for _, row in extractor.extract(examples)]))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags = replace(tags.input_tags, one_d_array=True, two_d_array=False, three_d_array=True, string=True)
        tags.classifier_tags.multi_label = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """Return the state to pickle. It holds the model as the files of its run, which every later release opens."""
        state = dict(super().__getstate__())
        if "classifier_" in state:
            with TemporaryDirectory() as folder:
                self.classifier_.save(folder)
                files = [file for file in Path(folder).iterdir() if file.name != "checkpoint.pt"]
                state["classifier_"] = {file.name: file.read_bytes() for file in files}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Restore a pickled estimator. A parameter that has been added since it was pickled gets its default."""
        super().__setstate__(_DEFAULTS | state)
        if "classifier_" in state:
            temporary = TemporaryDirectory(prefix="sightsmith-")
            for name, content in state["classifier_"].items():
                Path(temporary.name, Path(name).name).write_bytes(content)
            device = device_or_best(self.device, self.engine)
            self.classifier_ = cast(Classifier, sightsmith.load(temporary.name, device=device, engine=self.engine))
            self.classifier_.temporary_folder = temporary  # the folder lasts as long as the classifier does


def _given_labels(y: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the labels in y that are not missing as a dense array, and a mask of the samples that they belong to.

    A single column becomes a vector. In rows of 0 and 1, a missing value counts as 0, as an empty cell does in a table.
    """
    require(y is not None, "ImageClassifier requires y to be passed, but the target y is None.")
    y = y.toarray() if hasattr(y, "toarray") else y
    values = np.asarray(y).astype(object) if hasattr(y, "dtype") else np.array(y, object)  # NaN must not become "nan".
    missing = np.vectorize(is_missing, otypes=[bool])(values)
    labels = values if missing.any() else np.asarray(y)

    if labels.shape[1:] == (1,):
        labels, missing = labels.ravel(), missing.ravel()
    if not missing.any():
        return labels, np.ones(len(labels), bool)
    require(not missing.all(), "Every label in y is missing; give a class for each picture.")
    if labels.ndim > 1:
        return np.array(np.where(missing, 0, labels).tolist()), np.ones(len(labels), bool)
    return np.array(labels[~missing].tolist()), ~missing


def _picture_list(X: Any) -> list[Any]:
    """Return X as a list, with a path or a picture for each sample."""
    require(
        not isinstance(X, str | os.PathLike), "X is one path; give a list, with a path or a picture for each label."
    )
    if is_in_memory_table(X):
        return as_in_memory_table(X).pictures()
    if isinstance(X, np.ndarray) and X.ndim == 2:
        is_column_of_objects_or_text = X.shape[1] == 1 and X.dtype.kind in "OU"
        require(is_column_of_objects_or_text, "X has rows of features; give paths, or N×H×W×3 pictures.")
        X = X[:, 0]
    return list(X)


def _class_names(classes: np.ndarray) -> list[str]:
    """Return a name for each class: its label as text, or "class 0", "class 1" and so on if the texts will not do.

    They will not do if one is empty, or if sightsmith would respell one or take two for the same, like "1" and "1.0".
    """
    names = [nfc(str(label).strip()) for label in classes]
    are_distinct = all(names) and len(set(names)) == len(names)
    if are_distinct and list(interpret_labels(names, detect_missing=False).values()) == names:
        return names
    return [f"class {index}" for index in range(len(classes))]


def _with_groups(data: ListedPictures, groups: Any) -> ListedPictures:
    """Return the data with each picture's group as its subject, since the split keeps a subject's pictures together."""
    require(len(groups) == len(data), f"There are {len(data)} labels and {len(groups)} groups; give one each.")
    subjects = ["" if is_missing(group) else f"group {str(group).strip().casefold()}" for group in groups]
    require(any(subjects), "Every value in groups is missing; fill them in, or leave groups out.")
    pairs = zip(data.examples, subjects, strict=True)
    return replace(data, examples=[replace(example, subject=subject) for example, subject in pairs])
