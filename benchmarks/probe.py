"""The peer of the default model: what a careful user of timm and scikit-learn would write.

python benchmarks/probe.py PICTURES.json OUT.pickle
"""

import json
import pickle
import sys
from pathlib import Path

import numpy as np
import timm
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegressionCV
from sklearn.model_selection import StratifiedGroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from timm.data import create_transform


@torch.inference_mode()
def features(files):
    model = timm.create_model("vit_small_patch14_dinov2.lvd142m", pretrained=True, img_size=224).eval()
    prepare = create_transform(224, interpolation="bicubic", crop_pct=1.0, crop_mode="squash")
    batches = (files[start : start + 8] for start in range(0, len(files), 8))  # larger ones leave the cache
    with torch.autocast("cpu", torch.bfloat16, enabled=torch.cpu._is_avx512_bf16_supported()):
        rows = [model(torch.stack([prepare(Image.open(file).convert("RGB")) for file in batch])) for batch in batches]
    return torch.cat(rows).float().numpy()


def fit(rows, labels, groups):
    folds = StratifiedGroupKFold(min(5, *np.unique(labels, return_counts=True)[1])).split(rows, labels, groups)
    regression = LogisticRegressionCV(cv=list(folds), scoring="neg_log_loss", max_iter=1000)
    return make_pipeline(StandardScaler(), regression).fit(rows, labels)


if __name__ == "__main__":
    files, labels, groups = zip(*json.loads(Path(sys.argv[1]).read_text()), strict=True)
    rows = features(files)
    Path(sys.argv[2]).write_bytes(pickle.dumps((rows, fit(rows, labels, groups))))
