"""`ImageClassifier` behaves as scikit-learn expects of an estimator."""

import pickle

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import estimator_checks

from sightsmith import SightsmithError
from sightsmith.features.extractor import Extractor
from sightsmith.sklearn import ImageClassifier

# scikit-learn's own checks that suit this estimator. The others fit on rows of numbers.
CHECKS = """estimator_cloneable estimator_repr no_attributes_set_in_init parameters_default_constructible
get_params_invariance set_params do_not_raise_errors_in_init_or_set_params valid_tag_types mixin_order
estimators_unfitted requires_y_none"""


@pytest.fixture(scope="module")
def pairs(colours):
    """Give X and y for 30 pictures, with ten of each colour."""
    files = sorted(colours.glob("*/*"))[::2]
    return np.array(list(map(str, files))), np.array([file.parent.name for file in files])


@pytest.mark.parametrize("name", CHECKS.split())
def test_scikit_learns_own_checks(name):
    check = getattr(estimator_checks, f"check_{name}", None)
    if check is None:
        pytest.skip("this scikit-learn lacks the check")
    check("ImageClassifier", ImageClassifier())


@pytest.mark.parametrize("labels", [[10, 2, -1], [True, False, False], ["1", "1.0", " 1"], ["NA", "a;b", "?"]])
def test_labels_come_back_as_they_came(timm_model, pairs, labels):
    X, _ = pairs
    y = np.repeat(labels, 10)
    model = ImageClassifier(**timm_model).fit(pd.Series(X, index=range(30, 0, -1)), y)
    assert model.predict(X).dtype == y.dtype and (model.predict(X) == y).all()
    assert (model.classes_[model.predict_proba(X).argmax(1)] == y).all()


def test_pickle_clone_pipeline_and_search(timm_model, pairs):
    X, y = pairs
    read = FunctionTransformer(lambda paths: np.stack([np.asarray(Image.open(path)) for path in paths]))
    search = GridSearchCV(make_pipeline(read, ImageClassifier(**timm_model)), {"imageclassifier__size": [32, 40]}, cv=2)
    assert search.fit(X, y).best_score_ > 0.9
    model = search.best_estimator_[-1]
    np.testing.assert_allclose(pickle.loads(pickle.dumps(model)).predict_proba(X), model.predict_proba(X), atol=1e-5)
    with pytest.raises(NotFittedError):
        clone(model).predict(X)
    with pytest.raises(SightsmithError, match=r"Cannot read missing\.png"):
        model.predict(["missing.png"])


def test_folds_share_the_frozen_pass(timm_model, pairs, empty_cache, monkeypatch):
    computed, keep = [], Extractor._store
    monkeypatch.setattr(Extractor, "_store", lambda self, made: computed.extend(made) or keep(self, made))
    groups = np.arange(30) % 5
    scores = cross_val_score(
        ImageClassifier(**timm_model), *pairs, groups=groups, cv=GroupKFold(3), error_score="raise"
    )
    assert scores.mean() > 0.9 and len(computed) == 30


def test_groups_and_several_labels(timm_model, pairs):
    X, names = pairs
    y = np.stack([names == "red", names != "blue", names == "none"], 1).astype(int)
    model = ImageClassifier(**timm_model).fit(X, y, groups=np.arange(30) // 2)
    assert (model.predict(X) == y).all() and model.classifier_.scores["held_out_groups"] == 15
    for bad, message in [((np.zeros((30, 4)), names), "rows of features"), ((X, np.linspace(0, 1, 30)), "continuous")]:
        with pytest.raises(SightsmithError, match=message):
            ImageClassifier(**timm_model).fit(*bad)


@pytest.mark.parametrize(
    ("labels", "missing", "column"),
    [("abc", np.nan, list), ([1, 2, 3], None, list), ([1.0, 2.0, 3.0], np.nan, np.array), ("abc", pd.NA, pd.array)],
)
def test_missing_labels_are_left_out_and_missing_groups_join_nothing(timm_model, pairs, labels, missing, column):
    X, _ = pairs
    y = column([missing if index == 0 else labels[index // 10] for index in range(30)])
    groups = column([labels[0] if index in (1, 2) else missing for index in range(30)])
    model = ImageClassifier(**timm_model, find_groups=False).fit(X, y, groups)
    assert model.classes_.tolist() == list(labels) and model.score(X, y) == 1
    scores = model.classifier_.scores
    assert (scores["held_out_count"], scores["held_out_groups"]) == (29, 28)


def test_labels_or_groups_that_are_all_missing_are_refused(pairs):
    X, y = pairs
    with pytest.raises(SightsmithError, match="Every label in y is missing"):
        ImageClassifier().fit(X, [""] * 30)
    with pytest.raises(SightsmithError, match="Every value in groups is missing"):
        ImageClassifier().fit(X, y, [None] * 30)
