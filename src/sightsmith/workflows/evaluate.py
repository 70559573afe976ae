"""`sightsmith evaluate`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sightsmith.classifier.loading import load
from sightsmith.classifier.predictor import Predictor
from sightsmith.data.crops import check_crops
from sightsmith.data.decoding import MAX_PIXELS
from sightsmith.data.exclusion import Exclusion
from sightsmith.data.finding import find_held_out
from sightsmith.data.reader import Reading
from sightsmith.evaluation.scoring import score
from sightsmith.files import PathLike


def evaluate(
    model: Predictor | PathLike | Sequence[PathLike],
    data: PathLike,
    *,
    crops: int = 1,
    exclude: PathLike | None = None,
    strict: bool = False,
    max_pixels: int = MAX_PIXELS,
    workers: int | None = None,
) -> dict[str, Any]:
    """Score a loaded model, a run, or several runs as an ensemble, on labelled pictures."""
    check_crops(crops)
    reading = Reading(max_pixels=max_pixels, strict=strict, workers=workers)
    exclusion = None if exclude is None else Exclusion(Path(exclude).expanduser())
    pictures = find_held_out(Path(data).expanduser())
    return score(model if isinstance(model, Predictor) else load(model), pictures, reading, crops, exclusion)
