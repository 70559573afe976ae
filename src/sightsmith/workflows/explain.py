"""`sightsmith explain`."""

import io
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sightsmith.arguments import public
from sightsmith.classifier.heat import drawn, on_whole_picture
from sightsmith.classifier.loading import load_single
from sightsmith.classifier.model import Model
from sightsmith.data.decoding import MAX_PIXELS, Source
from sightsmith.data.sources.memory import Dataset, input_pictures
from sightsmith.data.sources.names import nfc
from sightsmith.errors import SightsmithError, UnreadablePicture, nearest
from sightsmith.files import PathLike, make_folder, write_new
from sightsmith.outputs import output_path
from sightsmith.workflows.picture_folders import check_places


@dataclass(frozen=True)
class Explanation:
    path: str | None  # None for a picture in memory
    label: str | None = None
    probability: float | None = None
    heat: np.ndarray | None = None  # from 0 to 1, over the whole picture as the model read it
    file: Path | None = None
    error: str | None = None


@public
def explain(
    model: Model | PathLike,
    inputs: Source | Iterable[Source] | Dataset,
    out: PathLike | None = None,
    *,
    label: str | None = None,
    max_pixels: int = MAX_PIXELS,
) -> list[Explanation]:
    """A heat map for each picture, showing where the model finds its evidence.

    Args:
        model: A loaded model, a run or an exported file.
        inputs: Files and folders, pictures in memory, or labelled data in memory, whose labels are ignored.
        out: A folder to draw the heat maps into.
        label: The class to explain. Default: the likeliest.
        max_pixels: Refuse pictures with more pixels than this.
    """
    inputs = list(inputs) if isinstance(inputs, Iterator) else inputs
    files = input_pictures(inputs)
    loaded = load_single(model)
    if label is not None and (label := nfc(label)) not in loaded.classes:
        raise SightsmithError(f"The model has no class '{label}'; did you mean '{nearest(label, loaded.classes)}'?")
    folder = output_path(out, "--out") if out else None
    if folder:
        check_places([folder], "--out", loaded, inputs, files)
        make_folder(folder)
    return list(_explanations(loaded, files, folder, label, max_pixels))


def _explanations(
    model: Model, files: Sequence[Source], folder: Path | None, label: str | None, max_pixels: int
) -> Iterator[Explanation]:
    preprocessing = model.card.preprocessing
    for index, file in enumerate(files):
        path = os.fspath(file) if isinstance(file, str | os.PathLike) else None
        try:
            picture = preprocessing.read(file, max_pixels)
        except UnreadablePicture as error:
            yield Explanation(path, error=str(error))
            continue
        [answer] = model.answers_from(model.engine(np.stack([preprocessing.pixels(picture)])))
        target = int(answer.probabilities.argmax()) if label is None else model.classes.index(label)
        heat, written = on_whole_picture(model, picture, target), None
        if folder:
            drawn(picture, heat).save(stream := io.BytesIO(), "PNG")
            written = write_new(folder / f"{Path(path or f'picture-{index}').stem[:200]}-heat.png", stream.getvalue())
        yield Explanation(path, model.classes[target], float(answer.probabilities[target]), heat, written)
