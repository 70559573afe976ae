"""`sightsmith demo`: the whole path on scikit-learn's handwritten digits, with no network access."""

import io
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from PIL import Image

from sightsmith.datasets.sources.names import is_clutter
from sightsmith.evaluation.evaluate import evaluate
from sightsmith.evaluation.score import Score
from sightsmith.model.prediction import Prediction
from sightsmith.predicting.printing import print_predictions
from sightsmith.runs.folder import RunDir
from sightsmith.support.console import printable, say
from sightsmith.support.errors import require
from sightsmith.support.files import PathLike, make_folder, write_new_file
from sightsmith.support.formatting import command_text
from sightsmith.support.options import Option, public_function
from sightsmith.support.outputs import output_path
from sightsmith.support.ownership import refuse_foreign_files
from sightsmith.tasks import DEFAULT_TASK
from sightsmith.training.train import train

EPOCHS = 6
SIZE = 32


@dataclass(frozen=True)
class Demo:
    run: Path
    test_folder: Path
    metrics: dict[str, Any]
    predictions: list[Prediction]


@public_function
def demo(
    out: Annotated[
        PathLike | None, Option("The folder for the run and the digits. Default: runs/demo-N.", "RUN")
    ] = None,
) -> Demo:
    """Train, evaluate and predict on handwritten digits, offline."""
    files = _digit_files()
    defaults = (Path(f"runs/demo-{number}" if number > 1 else "runs/demo") for number in count(1))
    free = (path for path in defaults if RunDir(path).is_vacant() and not _in_the_way(path, files))
    run = output_path(out, "--out") if out else next(free)
    require(RunDir(run).is_vacant(), f"{run} holds a run; give another --out.")
    refuse_foreign_files(_in_the_way(run, files), "give another --out")
    digits = run / "digits"
    for name, content in files.items():
        make_folder((digits / name).parent)
        write_new_file(digits / name, content)
    flags = ("--model", "coatnet-mini", "--size", SIZE, "--epochs", EPOCHS, "--no-flip")
    say(f"Wrote the digits to {digits}. Now: {command_text('train', digits / 'train', '--out', run, *flags)}")
    classifier = train(digits / "train", run, model="coatnet-mini", size=SIZE, epochs=EPOCHS, flip=False)
    samples = [min(folder.iterdir()) for folder in sorted((digits / "test").iterdir())]
    return Demo(run, digits / "test", evaluate(classifier, digits / "test"), classifier.predict(samples, top=2))


def show(result: Demo) -> None:
    Score(result.metrics).show("Test")
    print()
    print_predictions(result.predictions, "table", 2, DEFAULT_TASK)
    print(f"\nThe model is in {printable(result.run)}.")
    print(f"Next, with a folder for each class: {command_text('train', 'YOUR_PHOTOS', '--out', 'runs/mine')}")


def _in_the_way(run: Path, files: dict[Path, bytes]) -> list[Path]:
    """Any other file among the digits would be trained on, too."""
    found = {file.relative_to(run / "digits"): file for file in (run / "digits").rglob("*") if not file.is_dir()}
    foreign = [file for name, file in found.items() if not (file.is_file() and file.read_bytes() == files.get(name))]
    return RunDir(run).in_the_way() + [file for file in foreign if not is_clutter(file.name)]


def _digit_files() -> dict[Path, bytes]:
    """1,797 digits of 8×8 pixels (E. Alpaydin and C. Kaynak, UCI); every fifth of each class is for the test."""
    from sklearn.datasets import load_digits

    digits, files = load_digits(), {}
    for digit in range(10):
        for number, image in enumerate(digits.images[digits.target == digit]):
            Image.fromarray(np.rint(255 - image * 255 / 16).astype(np.uint8)).save(stream := io.BytesIO(), "PNG")
            files[Path("train" if number % 5 else "test", str(digit), f"{number:03}.png")] = stream.getvalue()
    return files
