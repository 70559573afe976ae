"""The peer of the default model: a linear probe on DINOv2-S, as a careful user of timm and scikit-learn would write it.

    python benchmarks/probe.py PICTURES.json OUT.pickle
    python benchmarks/probe.py PICTURES.json OUT.pickle predict

PICTURES.json lists [file, label, group] for each picture. The script prints nothing, and pickles the features and the
fitted classifier. `headline.py` times it as a whole command, and then scores that classifier. With `predict`, the
script reads that classifier instead, and prints its label for each picture.
"""

import json
import pickle
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import timm
import torch
from numpy.typing import ArrayLike
from PIL import Image
from sklearn.linear_model import LogisticRegressionCV
from sklearn.model_selection import StratifiedGroupKFold
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from timm.data import create_transform

BATCH_SIZE = 8  # Larger batches do not fit in the processor's cache.


@torch.inference_mode()
def extract_features(files: Sequence[str]) -> np.ndarray:
    """Return a row of features for each picture, squashed to 224 px. They are computed in bf16 if the CPU has it."""
    model = timm.create_model("vit_small_patch14_dinov2.lvd142m", pretrained=True, img_size=224).eval()
    transform = create_transform(224, interpolation="bicubic", crop_pct=1.0, crop_mode="squash")
    features = []
    with torch.autocast("cpu", torch.bfloat16, enabled=torch.cpu._is_avx512_bf16_supported()):
        for start in range(0, len(files), BATCH_SIZE):
            pictures = [transform(Image.open(file).convert("RGB")) for file in files[start : start + BATCH_SIZE]]
            features.append(model(torch.stack(pictures)))
    return torch.cat(features).float().numpy()


def fit(features: np.ndarray, labels: ArrayLike, groups: ArrayLike) -> Pipeline:
    """Fit a logistic regression, whose penalty is chosen on up to five folds that keep each group whole."""
    _, class_counts = np.unique(labels, return_counts=True)
    folds = StratifiedGroupKFold(min(5, class_counts.min())).split(features, labels, groups)
    regression = LogisticRegressionCV(cv=list(folds), scoring="neg_log_loss", max_iter=1000)
    return make_pipeline(StandardScaler(), regression).fit(features, labels)


if __name__ == "__main__":
    files, labels, groups = zip(*json.loads(Path(sys.argv[1]).read_text()), strict=True)
    features = extract_features(files)
    if sys.argv[3:] == ["predict"]:
        _, classifier = pickle.loads(Path(sys.argv[2]).read_bytes())
        print("\n".join(classifier.predict(features)))
    else:
        classifier = fit(features, labels, groups)
        Path(sys.argv[2]).write_bytes(pickle.dumps((features, classifier)))
