"""`sightsmith demo`: the whole path on scikit-learn's handwritten digits, with no network access."""

from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from sightsmith.arguments import public
from sightsmith.classifier.predictor import Prediction
from sightsmith.console import command, say
from sightsmith.errors import require
from sightsmith.files import PathLike, make_folder
from sightsmith.training.run_dir import RunDir
from sightsmith.workflows.evaluate import evaluate
from sightsmith.workflows.train import train

EPOCHS = 6
SIZE = 32


@dataclass(frozen=True)
class Demo:
    run: Path
    test_folder: Path
    metrics: dict[str, Any]
    predictions: list[Prediction]


@public
def demo(out: PathLike | None = None) -> Demo:
    """Train, evaluate and predict on handwritten digits, without any download.

    Args:
        out: The run's folder, which also gets the digits. Default: the first free runs/demo-N.
    """
    defaults = (Path(f"runs/demo-{number}" if number > 1 else "runs/demo") for number in count(1))
    run = Path(out).expanduser() if out else next(path for path in defaults if RunDir(path).is_vacant())
    require(RunDir(run).is_vacant(), f"{run} holds a run; give another --out.")
    digits = run / "digits"
    write_digits(digits)
    flags = ("--model", "coatnet-mini", "--size", SIZE, "--epochs", EPOCHS, "--no-flip")
    say(f"Wrote the digits to {digits}. Now: {command('train', digits / 'train', '--out', run, *flags)}")
    classifier = train(digits / "train", run, model="coatnet-mini", size=SIZE, epochs=EPOCHS, flip=False)
    samples = [min(folder.iterdir()) for folder in sorted((digits / "test").iterdir())]
    return Demo(run, digits / "test", evaluate(classifier, digits / "test"), classifier.predict(samples, top=2))


def write_digits(folder: Path) -> None:
    """1,797 digits of 8×8 pixels (E. Alpaydin and C. Kaynak, UCI); every fifth of each class is for the test."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    for digit in range(10):
        for number, image in enumerate(digits.images[digits.target == digit]):
            place = folder / ("train" if number % 5 else "test") / str(digit)
            make_folder(place)
            Image.fromarray(np.rint(255 - image * 255 / 16).astype(np.uint8)).save(place / f"{number:03}.png")
