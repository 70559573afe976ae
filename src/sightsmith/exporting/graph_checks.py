"""Running an exported graph as its users will, with nothing but an engine, and checking the answers that it gives.

ONNX Runtime runs every picture of the check set, and its answers are compared with those of `predict`. Any other
installed engine runs a few of the pictures, and its answers are compared with ONNX Runtime's.
"""

import math
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from sightsmith.exporting.check_set import CheckSet
from sightsmith.exporting.comparison import TOLERANCE, NamedOutputs, box_agreement, compare_answers
from sightsmith.images.decoding import PictureSource, decode
from sightsmith.model.engines.runtimes import OUTPUT, installed_runtimes, open_with_all_outputs
from sightsmith.model.single_model import Model
from sightsmith.support.console import track
from sightsmith.support.errors import require

_MAIN_ENGINE = "onnxruntime"
_MAX_PICTURES_FOR_OTHER_ENGINES = 24

# Two engines' features may differ by the first share of how they vary among the pictures, plus the second share of
# their size.
_FEATURE_TOLERANCE = 0.02
_FEATURE_ROUNDING = 1e-4


@dataclass(frozen=True)
class GraphResult:
    """A graph, and what it gave for some pictures."""

    graph: bytes
    outputs: NamedOutputs
    seconds: float  # This is the median time for a picture, without its decoding.


@dataclass(frozen=True)
class GraphChecker:
    """The checks of a model's exported graphs on one set of pictures."""

    model: Model
    check_set: CheckSet
    fixed_size: bool  # Whether the graphs take pictures that have been resized already.
    max_pixels: int

    def run(self, graphs: Mapping[str, bytes]) -> dict[str, GraphResult]:
        """Run some named graphs on the whole check set in ONNX Runtime, and return their results by the same names."""
        results = self._run_in(_MAIN_ENGINE, list(graphs.values()), self.check_set.sources)
        return dict(zip(graphs, results, strict=True))

    def check_answers(self, result: GraphResult) -> None:
        """Refuse a graph in the model's own precision if its answer for any picture is not that of `predict`."""
        comparison = compare_answers(self.model, self.check_set.expected, result.outputs)
        has_fault = comparison.has_fault
        faulty_outputs = ", ".join(name for name, faults in comparison.faults.items() if faults.any())
        require(
            not has_fault.any(),
            f"The exported graph differs from predict on {has_fault.sum():,} of {len(has_fault):,} pictures "
            f"(in {faulty_outputs}), so nothing was written; use the run folder itself.",
        )

    def measure(self, result: GraphResult) -> dict[str, Any]:
        """Return a graph's agreement with `predict`, its scores if the pictures have labels, its size and its speed."""
        comparison = compare_answers(self.model, self.check_set.expected, result.outputs)
        figures = comparison.figures()
        if self.check_set.boxes is not None:
            figures["box_agreement"] = box_agreement(self.check_set.boxes, result.outputs["box"])
        return {
            **figures,
            **self._scores(result.outputs),
            "bytes": len(result.graph),
            "seconds": result.seconds,
        }

    def compare_engines(self, result: GraphResult, int8: bool) -> dict[str, dict[str, Any]]:
        """Return a verdict for each installed engine, on whether it gives the result that ONNX Runtime gave."""
        verdicts = {_MAIN_ENGINE: {"agrees": True}}
        for engine in installed_runtimes():
            if engine != _MAIN_ENGINE:
                verdicts[engine] = self._engine_verdict(engine, result, int8)
        return verdicts

    def _scores(self, outputs: NamedOutputs) -> dict[str, float | None]:
        """Return the top-1 accuracy and the task's main score. Without labels there is only a top-1 of None."""
        examples = self.check_set.examples
        if not examples:
            return {"top1": None}
        task = self.model.task
        encoder = self.model.encoder
        metrics = encoder.metrics()
        metrics.add(outputs[task.deciding.output_name], encoder.encode(examples))
        return {"top1": metrics.top1, task.scoring.summary_metrics[0]: task.scoring.main_score(metrics)}

    def _engine_verdict(self, engine: str, reference: GraphResult, int8: bool) -> dict[str, Any]:
        """Run a graph on a few pictures in another engine. Return whether it agrees, with figures or with its error."""
        sources = self.check_set.sources
        step = math.ceil(len(sources) / _MAX_PICTURES_FOR_OTHER_ENGINES)
        try:
            [result] = self._run_in(engine, [reference.graph], sources[::step])
        except Exception as error:  # Each engine has its own exceptions for an operator that it lacks.
            message = str(error).strip() or repr(error)
            return {"agrees": False, "error": message.splitlines()[-1]}

        expected = {name: values[::step] for name, values in reference.outputs.items()}
        expected_features = expected.pop(OUTPUT)
        expected.pop("box", None)  # Rounding may move it; see `box_agreement`.
        comparison = compare_answers(self.model, expected, result.outputs)
        if int8:
            # Engines round INT8 differently, so a fault in one picture's numbers counts only if its answer changes.
            has_wrong_answer = comparison.has_fault & ~comparison.is_same_answer
            agrees = comparison.mean_difference <= TOLERANCE and not has_wrong_answer.any()
        else:
            agrees = not comparison.has_fault.any() and _features_agree(expected_features, result.outputs[OUTPUT])
        return {"agrees": bool(agrees), **comparison.figures()}

    def _run_in(self, engine: str, graphs: Sequence[bytes], sources: Sequence[PictureSource]) -> list[GraphResult]:
        """Run each graph on each picture. The graphs take turns, so that their times are comparable."""
        timed_graphs = [_TimedGraph(engine, graph) for graph in graphs]
        for source in track(sources, "Checking", len(sources)):
            batch = np.stack([self._graph_input(source)])
            for timed_graph in timed_graphs:
                timed_graph.run(batch)
        return [timed_graph.result() for timed_graph in timed_graphs]

    def _graph_input(self, source: PictureSource) -> np.ndarray:
        """Return a picture's pixels as the file's users will give them: decoded whole, with no short cuts."""
        preprocessing = self.model.config.preprocessing
        picture = decode(source, self.max_pixels, least_side=None, levels=preprocessing.levels)
        if self.fixed_size:
            return preprocessing.pixels(preprocessing.read(picture))
        return np.asarray(picture)


class _TimedGraph:
    """A graph that is open in an engine, and that keeps the outputs and the time of each batch."""

    def __init__(self, engine: str, graph: bytes) -> None:
        self._graph = graph
        self._compute_outputs = open_with_all_outputs(engine, graph)
        self._batches: list[NamedOutputs] = []
        self._seconds: list[float] = []

    def run(self, pictures: np.ndarray) -> None:
        """Run the graph on one batch."""
        start = time.perf_counter()
        outputs = self._compute_outputs(pictures)
        self._seconds.append(time.perf_counter() - start)
        outputs.pop("heat", None)  # The heat map is large, and is no part of the answer.
        self._batches.append(outputs)

    def result(self) -> GraphResult:
        """Return the outputs of all the batches so far, joined together."""
        outputs = {name: np.concatenate([batch[name] for batch in self._batches]) for name in self._batches[0]}
        return GraphResult(self._graph, outputs, float(np.median(self._seconds)))


def _features_agree(expected: np.ndarray, actual: np.ndarray) -> bool:
    """Tell whether two engines' features are close. They show a wrong resize that confident probabilities hide."""
    variation = np.linalg.norm(expected - expected.mean(0))
    tolerance = _FEATURE_TOLERANCE * variation + _FEATURE_ROUNDING * np.linalg.norm(expected)
    return bool(np.linalg.norm(actual - expected) <= tolerance)
