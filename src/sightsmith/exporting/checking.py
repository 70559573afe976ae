"""Running an exported file as its users will, in a bare engine, beside the model that it came from."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from sightsmith.datasets.decoding import Source
from sightsmith.datasets.reader import DecodeOptions
from sightsmith.model.engines.runtimes import OUTPUT, all_outputs, installed
from sightsmith.model.prediction import Answer
from sightsmith.model.predictor import Model
from sightsmith.support.console import track
from sightsmith.tasks.task import Task

TIE = 0.01  # labels whose probabilities are this close may change places
LEAST_AGREEMENT = 0.99
LARGEST_DIFFERENCE = 0.02  # the mean, over pictures, of the largest change in a probability
_FEATURE_ERROR = 0.02  # of what tells the pictures' features apart
_OTHER_ENGINES_PICTURES = 24

Feed = Callable[[Source], np.ndarray]  # a picture as the file takes it


@dataclass(frozen=True)
class Outputs:
    probabilities: np.ndarray
    features: np.ndarray
    seconds: float  # for a picture, decoding apart


def original(model: Model, sources: Sequence[Source], decoding: DecodeOptions) -> dict[int, np.ndarray]:
    """`predict`'s probabilities, by the position of each readable source."""
    outcomes = enumerate(model.answers(sources, 1, decoding))
    return {index: outcome.probabilities for index, outcome in outcomes if isinstance(outcome, Answer)}


def bare(
    task: Task, graphs: Sequence[bytes], sources: Sequence[Source], feed: Feed, engine: str = "onnxruntime"
) -> list[Outputs]:
    """Each picture goes to each graph in turn, so that their times are comparable."""
    opened = [all_outputs(engine, graph) for graph in graphs]
    rows: list[list[tuple[np.ndarray, np.ndarray, float]]] = [[] for _ in graphs]
    for source in track(sources, "Checking", len(sources)):
        pictures = np.stack([feed(source)])
        for run, found in zip(opened, rows, strict=True):
            began = time.perf_counter()
            outputs = run(pictures)
            found.append((outputs[task.output][0], outputs[OUTPUT][0], time.perf_counter() - began))
    columns = (zip(*found, strict=True) for found in rows)
    return [
        Outputs(np.stack(chances), np.stack(features), float(np.median(times))) for chances, features, times in columns
    ]


def compared(task: Task, expected: np.ndarray, found: np.ndarray) -> dict[str, Any]:
    """The share of pictures given the same label, and how far the probabilities move."""
    expected, found = map(task.as_shares, (expected, found))
    chosen = np.take_along_axis(expected, found.argmax(1)[:, None], 1)[:, 0]
    same = np.isfinite(found).all(1) & (chosen >= expected.max(1) * (1 - TIE))
    return {"agreement": float(same.mean()), "difference": float(np.abs(np.nan_to_num(found) - expected).max(1).mean())}


def agrees(figures: dict[str, Any]) -> bool:
    return figures["agreement"] >= LEAST_AGREEMENT and figures["difference"] <= LARGEST_DIFFERENCE


def engines(
    task: Task, graph: bytes, sources: Sequence[Source], feed: Feed, checked: Outputs, int8: bool
) -> dict[str, Any]:
    """Whether each installed engine gives the outputs that were `checked` in ONNX Runtime."""
    verdicts: dict[str, Any] = {"onnxruntime": {"agrees": True}}
    some = slice(None, None, -(-len(sources) // _OTHER_ENGINES_PICTURES))
    for name in installed()[1:]:
        try:
            [found] = bare(task, [graph], sources[some], feed, name)
        except Exception as error:  # each runtime has its own exceptions for an operator that it lacks
            verdicts[name] = {"agrees": False, "error": (str(error).strip() or repr(error)).splitlines()[-1]}
            continue
        figures, features = compared(task, checked.probabilities[some], found.probabilities), checked.features[some]
        # A sure model hides a wrong resize in its probabilities, but not in its features. INT8 is too coarse for this.
        allowed = _FEATURE_ERROR * np.linalg.norm(features - features.mean(0)) + 1e-4 * np.linalg.norm(features)
        close = int8 or np.linalg.norm(found.features - features) <= allowed
        verdicts[name] = {"agrees": bool(agrees(figures) and close), **figures}
    return verdicts


def spread(probabilities: np.ndarray) -> float:
    """How far the pictures' probabilities lie from their mean: near 0 if the model cannot tell them apart."""
    return float(np.abs(probabilities - probabilities.mean(0)).max(1).mean())


def made_up_pictures(size: tuple[int, int], count: int = 24) -> Iterator[Source]:
    """Smooth patterns of many proportions, for a model whose own pictures are not at hand."""
    random = np.random.default_rng(0)
    for _ in range(count):
        pattern = random.integers(0, 256, (*random.integers(2, 12, 2), 3), np.uint8)
        height, width = (max(1, round(side * random.uniform(0.7, 1.9))) for side in size)
        yield Image.fromarray(pattern).resize((width, height), Image.Resampling.BICUBIC)
