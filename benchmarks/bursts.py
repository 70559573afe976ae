"""Measure rules that give one answer for a burst, on real pictures that are drawn into bursts of five.

    python benchmarks/bursts.py DATA WORK [MEASUREMENT...]

DATA holds birds, eurosat and solar. One class of each stands for the empty frames. A line of JSON gives each rule's
accuracy on bursts with one animal and four empty frames, with four frames of an animal and one of another class, and
with five empty frames. The frames are independent pictures, so they err together less than a real burst's do.

- choose: on the held-out predictions for the training pictures.
- test: on the test pictures.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from harness import main, print_json, run_sightsmith

import sightsmith
from sightsmith.runs.folder import RunDir
from sightsmith.runs.tables import read_held_out
from sightsmith.tasks import DEFAULT_TASK

EMPTY_CLASSES = {"birds": "Bobolink", "eurosat": "Pasture", "solar": "functional"}
BURSTS = 2000  # of each kind
FAST = {"precision": "bf16", "engine": "eager"}

# Each rule takes the frames' probabilities and the number of the empty class, and returns a class's number.
RULES: dict[str, Callable[[np.ndarray, int], int]] = {
    "mean": lambda frames, _: frames.mean(0).argmax(),
    "surest frame": lambda frames, _: frames.max(0).argmax(),
    "least empty frame": lambda frames, empty: frames[frames[:, empty].argmin()].argmax(),
    "weighted mean": lambda frames, empty: ((1 - frames[:, empty]) @ frames).argmax(),
    "no background": lambda frames, _: DEFAULT_TASK.deciding.pool_frames(frames, np.zeros(5), [])[0].argmax(),
    "sightsmith": lambda frames, empty: DEFAULT_TASK.deciding.pool_frames(frames, np.zeros(5), [empty])[0].argmax(),
}


def draw_bursts(labels: np.ndarray, empty: int) -> dict[str, list[tuple[list[int], int]]]:
    """Return the bursts of each kind, as the rows of their frames and the right class."""
    random = np.random.default_rng(0)
    classes = np.unique(labels)
    rows = {number: np.flatnonzero(labels == number) for number in classes}
    bursts: dict[str, list[tuple[list[int], int]]] = {"one_of_five": [], "one_wrong": [], "all_empty": []}
    for animal in random.choice(classes[classes != empty], BURSTS):
        other = random.choice(classes[classes != animal])
        kinds = ([animal, *[empty] * 4], [*[animal] * 4, other], [empty] * 5)
        for of_kind, frames in zip(bursts.values(), kinds, strict=True):
            of_kind.append(([random.choice(rows[number]) for number in frames], frames[0]))
    return bursts


def measure(data: Path, on_test: bool) -> None:
    """Print each rule's accuracies on each data set."""
    for name, empty_class in EMPTY_CLASSES.items():
        if not Path(name).exists():
            flags = [f"--{flag}={value}" for flag, value in FAST.items()]
            run_sightsmith("train", data / name / "train", "--out", name, "--no-find-groups", *flags)
        model = sightsmith.load(name, **FAST)
        if on_test:
            answers = model.predict(data / name / "test").to_pandas()
            outputs = answers[model.classes].to_numpy()
            labels = np.array([model.classes.index(Path(path).parent.name) for path in answers["path"]])
        else:
            table = read_held_out(RunDir(Path(name)), model)
            outputs, labels = table.outputs, table.labels

        empty = model.classes.index(empty_class)
        bursts = draw_bursts(labels, empty)
        print_json(data=name, single_pictures=np.mean(outputs.argmax(1) == labels))
        for rule_name, rule in RULES.items():
            scores = {
                kind: np.mean([rule(outputs[rows], empty) == right for rows, right in of_kind])
                for kind, of_kind in bursts.items()
            }
            print_json(data=name, rule=rule_name, **scores)


if __name__ == "__main__":
    main({"choose": partial(measure, on_test=False), "test": partial(measure, on_test=True)}, __doc__)
