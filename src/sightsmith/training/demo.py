"""`sightsmith demo`: training, evaluation and prediction on scikit-learn's handwritten digits, with no downloads."""

import io
from dataclasses import dataclass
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

MODEL = "coatnet-mini"
SIZE = 32
EPOCHS = 6
_TOP_CLASSES = 2  # A sample prediction shows this many classes.
_DIGITS_FOLDER = "digits"  # The pictures are written to this folder inside the run's.
_TEST_EVERY = 5  # One in this many pictures of each digit is held out for the test.
_FULL_INK = 16  # scikit-learn's pixels go from 0 for blank paper to this.


@dataclass(frozen=True)
class Demo:
    """What the demo has made and measured."""

    run: Path
    test_folder: Path
    metrics: dict[str, Any]  # the score on the test pictures, as `evaluate` returns it
    predictions: list[Prediction]  # for one test picture of each digit


@public_function
def demo(
    out: Annotated[
        PathLike | None, Option("Save the run and the digits in this folder. Default: runs/demo-N.", "RUN")
    ] = None,
) -> Demo:
    """Train, evaluate and predict on handwritten digits, offline."""
    digit_files = _digit_files()
    run = output_path(out, "--out") if out else _first_free_folder(digit_files)
    require(RunDir(run).is_vacant(), f"{run} holds a run; give another --out.")
    refuse_foreign_files(_files_in_the_way(run, digit_files), "give another --out")

    digits_folder = run / _DIGITS_FOLDER
    for relative_path, content in digit_files.items():
        file = digits_folder / relative_path
        make_folder(file.parent)
        write_new_file(file, content)

    train_folder = digits_folder / "train"
    flags = ("--model", MODEL, "--size", SIZE, "--epochs", EPOCHS, "--no-flip")
    say(f"Wrote the digits to {digits_folder}. Now: {command_text('train', train_folder, '--out', run, *flags)}")
    classifier = train(train_folder, run, model=MODEL, size=SIZE, epochs=EPOCHS, flip=False)

    test_folder = digits_folder / "test"
    metrics = evaluate(classifier, test_folder)
    first_of_each_digit = [min(folder.iterdir()) for folder in sorted(test_folder.iterdir())]
    predictions = classifier.predict(first_of_each_digit, top=_TOP_CLASSES)
    return Demo(run, test_folder, metrics, predictions)


def show(result: Demo) -> None:
    """Print the demo's score and predictions, and the command to try next."""
    Score(result.metrics).show("Test")
    print()
    print_predictions(result.predictions, "table", _TOP_CLASSES, DEFAULT_TASK)
    print(f"\nThe model is in {printable(result.run)}.")
    print(f"Next, with a folder for each class: {command_text('train', 'YOUR_PHOTOS', '--out', 'runs/mine')}")


def _first_free_folder(digit_files: dict[Path, bytes]) -> Path:
    """Return the first of runs/demo, runs/demo-2 and so on that holds no run, and nothing that is in the way."""
    folder = Path("runs/demo")
    number = 1
    while not RunDir(folder).is_vacant() or _files_in_the_way(folder, digit_files):
        number += 1
        folder = Path(f"runs/demo-{number}")
    return folder


def _files_in_the_way(run: Path, digit_files: dict[Path, bytes]) -> list[Path]:
    """Return the user's files that the run would replace, or that lie among the digits and would be trained on."""
    digits_folder = run / _DIGITS_FOLDER
    files_in_the_way = RunDir(run).files_in_the_way()
    for file in digits_folder.rglob("*"):
        if file.is_dir() or is_clutter(file.name):
            continue
        is_our_digit = file.is_file() and file.read_bytes() == digit_files.get(file.relative_to(digits_folder))
        if not is_our_digit:
            files_in_the_way.append(file)
    return files_in_the_way


def _digit_files() -> dict[Path, bytes]:
    """Return the content of a PNG file for each digit, by its path, such as train/7/001.png.

    There are 1,797 digits of 8×8 pixels, by E. Alpaydin and C. Kaynak, from the UCI repository.
    """
    from sklearn.datasets import load_digits  # scikit-learn is slow to import, and `--help` does not need it.

    digits = load_digits()
    files = {}
    for digit in range(10):
        for number, ink in enumerate(digits.images[digits.target == digit]):
            split = "test" if number % _TEST_EVERY == 0 else "train"
            files[Path(split, str(digit), f"{number:03}.png")] = _as_png(ink)
    return files


def _as_png(ink: np.ndarray) -> bytes:
    """Return the content of a PNG file that shows a digit in black on white."""
    pixels = np.rint(255 - ink * 255 / _FULL_INK).astype(np.uint8)
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, "PNG")
    return stream.getvalue()
