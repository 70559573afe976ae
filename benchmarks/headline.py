"""Measure the default model beside its peer, `probe.py`, on five kinds of picture.

    python benchmarks/headline.py DATA WORK [MEASUREMENT...]

DATA holds birds, flowers, solar, eurosat, tiles and bottle. SETS=birds,solar in the environment chooses some of the
first five. The tiles have no test pictures, so they are cross-validated by tile. Each result is a line of JSON.

- default: both sides' accuracy and seconds. Run it first, in an empty WORK, since the others use what it leaves there.
- floats: our accuracy and seconds with `--precision fp32`, on the same folds.
- few: both sides' accuracy with three labels to a class.
- words: our accuracy from the names alone, and with three labels to a class and `--words`, beside the default's.
  PRECISION=bf16 in the environment makes it about four times as fast, on a processor that has bf16.
- half: our accuracy and seconds with half the peer's time as `--time`.
- long: the same with `--time 20m`.
- predict: both sides' seconds to predict the 1,000 training flowers, as whole commands.
- engines: how the default model's answers change when its INT8 pass is replaced by floats, as on a GPU.
- tenfold: both sides' accuracy and seconds on 10,000 pictures of CIFAR-10, which DATA must hold as cifar10.tar.xz.
- strangers: how well "none of these" finds a class that was left out of training.
- heat: how often the heat map's peak lies near the defect, on the tiles and the bottles.
"""

import json
import os
import pickle
from collections import Counter
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from random import Random
from typing import Any, NamedTuple, cast

import numpy as np
import probe
from harness import (
    copy_into_class_folders,
    first_cifar_files,
    main,
    print_json,
    read_metrics,
    run_python,
    run_sightsmith,
    time_in_turn,
)
from labelled_sets import (
    LabelledFile,
    files_and_labels,
    groups_of,
    infer_through_cache,
    labels_of,
    list_class_folders,
    list_split,
    training_source,
)
from PIL import Image
from scipy.ndimage import distance_transform_edt
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import StratifiedGroupKFold
from sklearn.pipeline import Pipeline

import sightsmith

SETS = os.environ.get("SETS", "birds,flowers,solar,eurosat,tiles").split(",")
DRAWS = 3  # A figure that depends on a random choice is the mean over this many choices.
FEW_LABELS = 3  # for each class
WORDS_HARDWARE: dict[str, Any] = {"precision": os.environ.get("PRECISION", "fp32"), "engine": "eager"}

MAP_SIZE = (224, 224)  # Heat maps and masks are compared at this size.
NEAR_PIXELS = 14  # A peak counts as near a defect within this distance, which is a sixteenth of the picture.
MASK_THRESHOLD = 30  # A resized mask shows a defect where it is above this grey level.


class PeerFit(NamedTuple):
    """The peer's features of one data set, and its classifier."""

    train_features: np.ndarray
    test_features: np.ndarray
    classifier: Pipeline


def use_cache_of(run: str) -> Path:
    """Make this process and its children use the cache that belongs to a run, and return that cache's folder."""
    folder = Path(f"cache-{run}").resolve()
    os.environ["SIGHTSMITH_CACHE"] = str(folder)
    return folder


def accuracy(model: sightsmith.Classifier, pictures: Sequence[LabelledFile]) -> float:
    """Return the share of the pictures whose likeliest class is their label."""
    predicted_labels = [model.classes[inference.outputs.argmax()] for inference in infer_through_cache(model, pictures)]
    return float(np.mean(labels_of(pictures) == predicted_labels))


def time_training(data: Path, name: str, run: str, *flags: object) -> dict[str, Any]:
    """Run `sightsmith train` with an empty cache, and return its figures. The scoring on test pictures is not timed."""
    cache_folder = use_cache_of(run)
    assert not cache_folder.exists(), "give an empty WORK folder"
    process = run_sightsmith("train", training_source(data, name), "--out", run, *flags)

    model = sightsmith.load(run)
    assert isinstance(model, sightsmith.Classifier)
    held_out_top1 = read_metrics(run)["held_out"]["top1"]
    return {
        "network": f"{model.config.name} at {model.config.preprocessing.size[0]}",
        "int8": model.config.int8,
        "seconds": round(process.seconds, 1),
        "peak_mb": process.peak_mb,
        "held_out": held_out_top1,
        "top1": held_out_top1 if name == "tiles" else accuracy(model, list_split(data, name, "test")),
    }


def time_peer(data: Path, name: str) -> float:
    """Run `probe.py` on a data set, and return its seconds. Its results are saved for later measurements."""
    Path("pictures.json").write_text(json.dumps(list_split(data, name, "train")))
    return run_python(probe.__file__, "pictures.json", f"{name}.pickle").seconds


@cache
def load_peer_fit(data: Path, name: str) -> PeerFit:
    """Load what `time_peer` saved for a data set, and compute the peer's features of the test pictures."""
    train_features, classifier = pickle.loads(Path(f"{name}.pickle").read_bytes())
    if name == "tiles":
        return PeerFit(train_features, train_features, classifier)
    test_features = probe.extract_features([picture.file for picture in list_split(data, name, "test")])
    return PeerFit(train_features, test_features, classifier)


def peer_accuracy(data: Path, name: str) -> float:
    """Return the peer's accuracy on the test pictures, or for the tiles in five folds that keep each tile whole."""
    peer = load_peer_fit(data, name)
    pictures = list_split(data, name, "test")
    labels = labels_of(pictures)
    if name != "tiles":
        return np.mean(peer.classifier.predict(peer.test_features) == labels)

    features = peer.train_features
    groups = groups_of(pictures)
    is_correct = []
    for train, test in StratifiedGroupKFold(5).split(features, labels, groups):
        classifier = probe.fit(features[train], labels[train], groups[train])
        is_correct.append(classifier.predict(features[test]) == labels[test])
    return np.hstack(is_correct).mean()


def compare_defaults(data: Path, names: Sequence[str] = SETS) -> None:
    """Print both sides' accuracy and seconds with all the labels. Here `ratio` is our time over the peer's."""
    for name in names:
        peer_seconds = time_peer(data, name)
        figures = time_training(data, name, run=name)
        print_json(
            name=name,
            **figures,
            peer_top1=peer_accuracy(data, name),
            peer_seconds=round(peer_seconds, 1),
            ratio=figures["seconds"] / peer_seconds,
        )


def train_in_floats(data: Path) -> None:
    """Print our figures without INT8."""
    for name in SETS:
        print_json(name=f"{name}, fp32", **time_training(data, name, f"{name}-fp32", "--precision", "fp32"))


def compare_at_ten_times_the_size(data: Path) -> None:
    """Print the same figures for 10,000 training pictures and 1,000 test pictures."""
    for split, count in (("train", 10_000), ("test", 1000)):
        copy_into_class_folders(first_cifar_files(data, count, split), Path("sets/cifar", split))
    compare_defaults(Path("sets").resolve(), ["cifar"])


def time_prediction(data: Path) -> None:
    """Print both sides' seconds to label 1,000 photos. Each of our commands starts with an empty cache."""
    Path("pictures.json").write_text(json.dumps(list_split(data, "flowers", "train")))
    contenders = {
        "timm": lambda: run_python(probe.__file__, "pictures.json", "flowers.pickle", "predict"),
        "ours": lambda: run_sightsmith("predict", "flowers", data / "flowers/train", SIGHTSMITH_CACHE_MB="0"),
    }
    time_in_turn("predict", contenders, rounds=1)


def compare_engines(data: Path) -> None:
    """Print a default model's figures on the test pictures in INT8 and in fp32, and how far its answers move."""
    for name in SETS:
        if name == "tiles":  # They have no test pictures.
            continue
        use_cache_of(name)
        test = list_split(data, name, "test")
        probabilities = {}
        figures = {}
        for arithmetic, precision in (("int8", "auto"), ("fp32", "fp32")):
            model = sightsmith.load(name, engine="onnxruntime", precision=precision)
            assert isinstance(model, sightsmith.Classifier)
            inferences = infer_through_cache(model, test)
            probabilities[arithmetic] = np.stack([inference.outputs for inference in inferences])
            figures[arithmetic] = {
                "top1": accuracy(model, test),
                "loss": log_loss(labels_of(test), probabilities[arithmetic], labels=model.classes),
                "unknown": np.mean([inference.novelty > model.novelty_limit for inference in inferences]),
            }
        changes = np.abs(probabilities["int8"] - probabilities["fp32"]).max(1)
        is_same = probabilities["int8"].argmax(1) == probabilities["fp32"].argmax(1)
        print_json(
            name=f"{name}, engines",
            **figures,
            same_label=is_same.mean(),
            mean_change=float(changes.mean()),
            largest_change=float(changes.max()),
        )


def compare_on_few_labels(data: Path) -> None:
    """Print both sides' mean accuracy with three labels to a class, and ours in each of the `draws`."""
    for name in SETS:
        use_cache_of(name)
        pictures = list_split(data, name, "train")
        test_pictures = list_split(data, name, "test")
        peer = load_peer_fit(data, name)

        our_accuracies = []
        peer_accuracies = []
        for seed in range(DRAWS):
            train_indices = draw_few(pictures, seed)
            train = [pictures[index] for index in train_indices]
            # The tiles are scored on the set that they are drawn from, so the drawn tiles must be left out.
            train_groups = {picture.group for picture in train}
            test_indices = [index for index, picture in enumerate(test_pictures) if picture.group not in train_groups]
            test = [test_pictures[index] for index in test_indices]

            model = sightsmith.train(files_and_labels(train), "few", overwrite=True)
            our_accuracies.append(accuracy(model, test))
            classifier = probe.fit(peer.train_features[train_indices], labels_of(train), groups_of(train))
            peer_accuracies.append(np.mean(classifier.predict(peer.test_features[test_indices]) == labels_of(test)))

        print_json(
            name=f"{name}, three to a class",
            top1=np.mean(our_accuracies),
            peer_top1=np.mean(peer_accuracies),
            draws=our_accuracies,
        )


def start_from_words(data: Path) -> None:
    """Print the accuracy with no labels, and with three to a class with and without `--words`, on the same draws."""

    def trained(pictures: Any, **options: Any) -> sightsmith.Classifier:
        sightsmith.train(pictures, "words", overwrite=True, **WORDS_HARDWARE, **options)
        return cast(sightsmith.Classifier, sightsmith.load("words", **WORDS_HARDWARE))

    for name in SETS:
        use_cache_of(name)
        pictures = list_split(data, name, "train")
        test_pictures = list_split(data, name, "test")
        names_alone = trained(training_source(data, name), classes=sorted(set(labels_of(pictures))))
        print_json(name=f"{name}, names alone", top1=accuracy(names_alone, test_pictures))

        with_words = []
        without_words = []
        for seed in range(DRAWS):
            train = [pictures[index] for index in draw_few(pictures, seed)]
            train_groups = {picture.group for picture in train}
            test = [picture for picture in test_pictures if picture.group not in train_groups]
            with_words.append(accuracy(trained(files_and_labels(train), words=True), test))
            without_words.append(accuracy(trained(files_and_labels(train)), test))
        print_json(
            name=f"{name}, three to a class",
            top1=np.mean(with_words),
            default_top1=np.mean(without_words),
            draws=with_words,
        )


def draw_few(pictures: Sequence[LabelledFile], seed: int) -> list[int]:
    """Return the indices of `FEW_LABELS` random pictures of each class, no two of which share a group."""
    index_by_group: dict[str, int] = {}
    class_counts: Counter[str] = Counter()
    for index in Random(seed).sample(range(len(pictures)), len(pictures)):
        picture = pictures[index]
        if picture.group not in index_by_group and class_counts[picture.label] < FEW_LABELS:
            index_by_group[picture.group] = index
            class_counts[picture.label] += 1
    return list(index_by_group.values())


def train_in_half_the_time(data: Path) -> None:
    """Print our figures when `--time` is half of what the peer takes. It is timed again, since speeds drift."""
    for name in SETS:
        budget = round(time_peer(data, name) / 2)
        print_json(name=f"{name}, --time {budget}", **time_training(data, name, f"{name}-half", "--time", budget))


def train_for_twenty_minutes(data: Path) -> None:
    """Print our figures with `--time 20m`."""
    for name in SETS:
        print_json(name=f"{name}, --time 20m", **time_training(data, name, f"{name}-long", "--time", "20m"))


def detect_unknown_classes(data: Path) -> None:
    """Leave each of three classes out of training in turn, and print how well novelty finds its test pictures.

    `caught` is the share of that class that gets "none of these", and `refused` the share of the other classes.
    """
    for name in SETS:
        if name in ("solar", "tiles"):  # The solar cells have only two classes, and the tiles no test pictures.
            continue
        use_cache_of(name)
        source = training_source(data, name)
        test = list_split(data, name, "test")
        classes = sorted({picture.label for picture in test})

        figures = []
        for unknown_class in Random(0).sample(classes, DRAWS):
            model = sightsmith.train(source, "without", ignore=unknown_class, overwrite=True, find_groups=False)
            novelties = np.array([inference.novelty for inference in infer_through_cache(model, test)])
            is_unknown = labels_of(test) == unknown_class
            is_refused = novelties > model.novelty_limit
            auroc = roc_auc_score(is_unknown, novelties)
            figures.append((auroc, is_refused[is_unknown].mean(), is_refused[~is_unknown].mean()))

        auroc, caught, refused = np.mean(figures, 0)
        print_json(name=f"{name}, a class left out", auroc=auroc, caught=caught, refused=refused)


def locate_defects(data: Path) -> None:
    """Print how often the heat map's peak lies near the defect, for the tiles and for the bottles."""
    print_heat_accuracy("tiles", list_split(data, "tiles", "train"), data / "tiles/masks")
    bottles = list_class_folders(data / "bottle", "t*/*/*")  # This takes both train/ and test/.
    print_heat_accuracy("bottle", bottles, data / "bottle/ground_truth")


def print_heat_accuracy(name: str, pictures: Sequence[LabelledFile], mask_folder: Path) -> None:
    """Train on two thirds of the pictures, and check the heat maps of the other defects that are rightly classed.

    `near` is the share of peaks that lie near the defect, and `by_chance` the share of random points that would.
    """
    use_cache_of(name)
    folds = StratifiedGroupKFold(3, shuffle=True, random_state=0)
    train_indices, test_indices = next(folds.split(pictures, labels_of(pictures), groups_of(pictures)))
    model = sightsmith.train(files_and_labels([pictures[index] for index in train_indices]), "heat", overwrite=True)

    is_peak_near = []
    near_shares = []
    for index in test_indices:
        file = Path(pictures[index].file)
        mask_file = next((mask_folder / file.parent.name).glob(f"{file.stem}[._]*"), None)
        if mask_file is None:
            continue
        explanation = sightsmith.explain(model, file)[0]
        if explanation.label != file.parent.name:
            continue

        assert explanation.heat is not None
        heat = np.asarray(Image.fromarray(explanation.heat).resize(MAP_SIZE, Image.Resampling.BILINEAR))
        is_near = pixels_near_defect(mask_file)
        is_peak_near.append(is_near.flat[heat.argmax()])
        near_shares.append(is_near.mean())

    print_json(
        name=f"{name}, heat", defects=len(is_peak_near), near=np.mean(is_peak_near), by_chance=np.mean(near_shares)
    )


def pixels_near_defect(mask_file: Path) -> np.ndarray:
    """Return whether each pixel, at `MAP_SIZE`, is within `NEAR_PIXELS` of the defect in a mask."""
    mask = Image.open(mask_file).convert("L").resize(MAP_SIZE, Image.Resampling.BOX)
    is_defect = np.asarray(mask) > MASK_THRESHOLD
    return distance_transform_edt(~is_defect) <= NEAR_PIXELS


if __name__ == "__main__":
    measurements = {
        "default": compare_defaults,
        "floats": train_in_floats,
        "few": compare_on_few_labels,
        "words": start_from_words,
        "half": train_in_half_the_time,
        "long": train_for_twenty_minutes,
        "predict": time_prediction,
        "engines": compare_engines,
        "tenfold": compare_at_ten_times_the_size,
        "strangers": detect_unknown_classes,
        "heat": locate_defects,
    }
    main(measurements, __doc__)
