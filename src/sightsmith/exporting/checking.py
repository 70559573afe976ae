"""Running an exported file as its users will, in a bare engine, beside the model that it came from."""

import time
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from sightsmith.datasets.reader import DecodeOptions
from sightsmith.exporting.comparison import TOLERANCE, Outputs, compare
from sightsmith.images.decoding import PictureSource
from sightsmith.model.engines.runtimes import OUTPUT, installed_runtimes, open_with_all_outputs
from sightsmith.model.predictor import Inference, Model
from sightsmith.support.console import track

if TYPE_CHECKING:
    from sightsmith.model.torch_model import Classifier

_FEATURE_ERROR = 0.02  # of what tells the pictures' features apart
_OTHER_ENGINES_PICTURES = 24

Feed = Callable[[PictureSource], np.ndarray]  # a picture as the file takes it


@dataclass(frozen=True)
class Trial:
    """What a graph gave for some pictures."""

    outputs: Outputs
    seconds: float  # for a picture, decoding apart


def original(model: "Classifier", sources: Sequence[PictureSource], decoding: DecodeOptions) -> dict[int, Inference]:
    """Give `predict`'s answers in single precision on the CPU, by the position of each readable source.

    A loaded model may run on a GPU or in half precision, whose rounding is no fault of an exported file.
    """
    import torch

    from sightsmith.model.engines.runner import Compute
    from sightsmith.model.torch_model import Classifier

    network = model.network if model.device.type == "cpu" else deepcopy(model.network)
    exact = Classifier(model.config, network, Compute(torch.device("cpu"), precision="fp32"))
    outcomes = enumerate(exact.infer(sources, 1, decoding))
    return {index: outcome for index, outcome in outcomes if isinstance(outcome, Inference)}


def bare(
    graphs: Sequence[bytes], sources: Sequence[PictureSource], feed: Feed, engine: str = "onnxruntime"
) -> list[Trial]:
    """Run each graph on each picture. They take turns, so that their times are comparable."""
    opened = [open_with_all_outputs(engine, graph) for graph in graphs]
    batches: list[list[Outputs]] = [[] for _ in graphs]
    seconds: list[list[float]] = [[] for _ in graphs]
    for source in track(sources, "Checking", len(sources)):
        pictures = np.stack([feed(source)])
        for number, run in enumerate(opened):
            began = time.perf_counter()
            outputs = run(pictures)
            seconds[number].append(time.perf_counter() - began)
            outputs.pop("heat", None)  # it is large, and no part of the answer
            batches[number].append(outputs)
    return [Trial(_joined(found), float(np.median(times))) for found, times in zip(batches, seconds, strict=True)]


def _joined(batches: Sequence[Outputs]) -> Outputs:
    return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}


def engines(
    model: Model, graph: bytes, sources: Sequence[PictureSource], feed: Feed, checked: Outputs, int8: bool
) -> dict[str, Any]:
    """Say whether each installed engine gives the outputs that were `checked` in ONNX Runtime."""
    verdicts: dict[str, Any] = {"onnxruntime": {"agrees": True}}
    some = slice(None, None, -(-len(sources) // _OTHER_ENGINES_PICTURES))
    expected = {name: values[some] for name, values in checked.items() if name != OUTPUT}
    features = checked[OUTPUT][some]
    for name in installed_runtimes()[1:]:
        try:
            [trial] = bare([graph], sources[some], feed, name)
        except Exception as error:  # each runtime has its own exceptions for an operator that it lacks
            verdicts[name] = {"agrees": False, "error": (str(error).strip() or repr(error)).splitlines()[-1]}
            continue
        comparison = compare(model, expected, trial.outputs)
        if int8:  # engines round INT8 differently, so one picture's numbers count only if its answer changes
            agrees = comparison.mean_difference <= TOLERANCE and not (comparison.wrong & ~comparison.same).any()
        else:
            agrees = not comparison.wrong.any() and _features_agree(features, trial.outputs[OUTPUT])
        verdicts[name] = {"agrees": bool(agrees), **comparison.figures()}
    return verdicts


def _features_agree(expected: np.ndarray, found: np.ndarray) -> bool:
    """Compare features, which show a wrong resize where a sure model's probabilities hide it."""
    allowed = _FEATURE_ERROR * np.linalg.norm(expected - expected.mean(0)) + 1e-4 * np.linalg.norm(expected)
    return bool(np.linalg.norm(found - expected) <= allowed)


def spread(probabilities: np.ndarray) -> float:
    """How far the pictures' probabilities lie from their mean: near 0 if the model cannot tell them apart."""
    return float(np.abs(probabilities - probabilities.mean(0)).max(1).mean())


def made_up_pictures(size: tuple[int, int], count: int = 24) -> Iterator[PictureSource]:
    """Smooth patterns of many proportions, for a model whose own pictures are not at hand."""
    random = np.random.default_rng(0)
    for _ in range(count):
        pattern = random.integers(0, 256, (*random.integers(2, 12, 2), 3), np.uint8)
        height, width = (max(1, round(side * random.uniform(0.7, 1.9))) for side in size)
        yield Image.fromarray(pattern).resize((width, height), Image.Resampling.BICUBIC)
