"""`sightsmith explain`."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sightsmith.classifier.classifier import Model
from sightsmith.classifier.heat import drawn, on_whole_picture
from sightsmith.classifier.loading import load_single
from sightsmith.data.decoding import MAX_PIXELS
from sightsmith.data.folders import input_files, nfc
from sightsmith.errors import SightsmithError, UnreadablePicture, nearest
from sightsmith.files import PathLike, make_folder, write_new


@dataclass(frozen=True)
class Explanation:
    path: str
    label: str | None = None
    probability: float | None = None
    heat: np.ndarray | None = None  # from 0 to 1, over the whole picture as the model read it
    file: Path | None = None
    error: str | None = None


def explain(
    model: Model | PathLike,
    inputs: PathLike | Sequence[PathLike],
    out: PathLike | None = None,
    *,
    label: str | None = None,
    max_pixels: int = MAX_PIXELS,
) -> list[Explanation]:
    """Heat maps for the likeliest class, or for `label`; with `out`, drawn into that folder as well."""
    files = input_files(inputs)
    loaded = load_single(model)
    if label is not None and (label := nfc(label)) not in loaded.classes:
        raise SightsmithError(f"The model has no class '{label}'; did you mean '{nearest(label, loaded.classes)}'?")
    folder = Path(out).expanduser() if out else None
    if folder:
        make_folder(folder)
    return list(_explanations(loaded, files, folder, label, max_pixels))


def _explanations(
    model: Model, files: Sequence[PathLike], folder: Path | None, label: str | None, max_pixels: int
) -> Iterator[Explanation]:
    preprocessing = model.card.preprocessing
    for file in files:
        try:
            picture = preprocessing.read(file, max_pixels)
        except UnreadablePicture as error:
            yield Explanation(str(file), error=str(error))
            continue
        [answer] = model.answers_from(model.engine(np.stack([preprocessing.pixels(picture)])))
        target = int(answer.probabilities.argmax()) if label is None else model.classes.index(label)
        heat, written = on_whole_picture(model, picture, target), None
        if folder:
            drawn(picture, heat).save(stream := io.BytesIO(), "PNG")
            written = write_new(folder / f"{Path(file).stem[:200]}-heat.png", stream.getvalue())
        yield Explanation(str(file), model.classes[target], float(answer.probabilities[target]), heat, written)
