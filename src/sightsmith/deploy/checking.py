"""Running an exported file as its users will, in bare ONNX Runtime, beside the model that it came from."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image

from sightsmith.classifier.classifier import Classifier
from sightsmith.classifier.predictor import Answer
from sightsmith.console import track
from sightsmith.data.decoding import Source, decode
from sightsmith.data.reader import DecodeOptions
from sightsmith.deploy.graph import PICTURES
from sightsmith.engines.runtimes import session

TIE = 0.01  # labels whose probabilities are this close may change places


@dataclass(frozen=True)
class Outputs:
    probabilities: np.ndarray
    seconds: float  # for a picture, decoding apart


def original(classifier: Classifier, sources: Sequence[Source], decoding: DecodeOptions) -> dict[int, np.ndarray]:
    """`predict`'s probabilities, by the position of each readable source."""
    classifier.expect(len(sources))
    outcomes = enumerate(classifier.answers(sources, 1, decoding))
    return {index: outcome.probabilities for index, outcome in outcomes if isinstance(outcome, Answer)}


def bare(graphs: Sequence[bytes], sources: Sequence[Source], max_pixels: int) -> list[Outputs]:
    """Each whole picture goes to each graph in turn, so that their times are comparable."""
    sessions = [session(graph) for graph in graphs]
    rows: list[list[np.ndarray]] = [[] for _ in graphs]
    seconds: list[list[float]] = [[] for _ in graphs]
    for source in track(sources, "Checking", len(sources)):
        pictures = np.asarray(decode(source, max_pixels))[None]
        for index, opened in enumerate(sessions):
            began = time.perf_counter()
            rows[index].append(opened.run(None, {PICTURES: pictures})[0][0])
            seconds[index].append(time.perf_counter() - began)
    return [Outputs(np.stack(mine), float(np.median(times))) for mine, times in zip(rows, seconds, strict=True)]


def agreement(expected: np.ndarray, found: np.ndarray) -> float:
    """The share of pictures given the same label."""
    chosen = np.take_along_axis(expected, found.argmax(1)[:, None], 1)[:, 0]
    return float((np.isfinite(found).all(1) & (chosen >= expected.max(1) * (1 - TIE))).mean())


def made_up_pictures(size: tuple[int, int], count: int = 24) -> Iterator[Source]:
    """Smooth patterns of many proportions, for a model whose own pictures are not at hand."""
    random = np.random.default_rng(0)
    for _ in range(count):
        pattern = random.integers(0, 256, (*random.integers(2, 12, 2), 3), np.uint8)
        height, width = (max(1, round(side * random.uniform(0.7, 1.9))) for side in size)
        yield Image.fromarray(pattern).resize((width, height), Image.Resampling.BICUBIC)
