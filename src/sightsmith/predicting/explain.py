"""`sightsmith explain`."""

import io
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from sightsmith.datasets.reader import MaxPixels
from sightsmith.datasets.sources.memory import Dataset, list_input_pictures
from sightsmith.datasets.sources.names import nfc
from sightsmith.images.decoding import MAX_PIXELS, PictureSource
from sightsmith.model.heat import draw_heat, picture_heat_map
from sightsmith.model.options import LoadOptions
from sightsmith.model.predictor import Model
from sightsmith.predicting.picture_folders import check_places
from sightsmith.runs.loading import OneModel, load_single
from sightsmith.support.console import print_table
from sightsmith.support.errors import SightsmithError, UnreadablePicture, closest_match
from sightsmith.support.files import PathLike, make_folder, write_new_file
from sightsmith.support.formatting import interval_texts
from sightsmith.support.options import POSITIONAL, OfferOnly, Option, public_function
from sightsmith.support.outputs import output_path
from sightsmith.tasks.operators import in_numpy


@dataclass(frozen=True)
class Explanation:
    path: str | None  # None for a picture in memory
    label: str | None = None
    probability: float | None = None
    heat: np.ndarray | None = None  # from 0 to 1, over the whole picture as the model read it
    file: Path | None = None
    error: str | None = None
    value: float | None = None  # of a numeric model, whose heat lies on what raises it
    interval: list[float] | None = None  # that holds 90% of true values

    @property
    def cells(self) -> tuple[object, ...]:
        if self.error:
            return self.path, "-", "-", f"error: {self.error}"
        if self.value is not None and self.interval is not None:
            return self.path, *interval_texts(self.value, self.interval), self.file
        return self.path, self.label, f"{self.probability:.1%}", self.file


@public_function
def explain(
    model: OneModel,
    inputs: Annotated[
        PictureSource | Iterable[PictureSource] | Dataset,
        Option("Files and folders, or pictures in memory. Labels are ignored."),
    ],
    out: Annotated[PathLike | None, Option("A folder to draw the heat maps into.")] = None,
    *,
    label: Annotated[str | None, Option("The class to explain. Default: the likeliest.")] = None,
    max_pixels: MaxPixels = MAX_PIXELS,
    loading: Annotated[LoadOptions, OfferOnly("weights device")],
) -> list[Explanation]:
    """Draw where in each picture the evidence lies.

    The model may be a loaded one. It returns a heat map for each picture.
    """
    inputs = list(inputs) if isinstance(inputs, Iterator) else inputs
    files = list_input_pictures(inputs)
    model = load_single(model, loading)
    model.task.check_options(["label"] * (label is not None))
    if label is not None and (label := nfc(label)) not in model.classes:
        raise SightsmithError(
            f"The model has no class '{label}'; did you mean '{closest_match(label, model.classes)}'?"
        )
    folder = output_path(out, "--out") if out else None
    if folder:
        check_places([folder], "--out", model, inputs, files)
        make_folder(folder)
    return list(_explanations(model, files, folder, label, max_pixels))


def command_line(
    model: OneModel,
    images: Annotated[list[str], Option("Files or folders.", "IMAGE..."), POSITIONAL],
    out: Annotated[str, Option("The folder to draw into.", "DIR")] = "heat-maps",
    **flags: Any,
) -> int:
    results = explain(model, images, out, **flags)
    rows = [result.cells for result in results]
    said = ("value", "90% interval") if any(result.interval for result in results) else ("label", "probability")
    print_table(("path", *said, "heat map"), rows, "<<><")
    return sum(result.error is not None for result in results)


def _explanations(
    model: Model, files: Sequence[PictureSource], folder: Path | None, label: str | None, max_pixels: int
) -> Iterator[Explanation]:
    preprocessing = model.config.preprocessing
    for index, file in enumerate(files):
        path = os.fspath(file) if isinstance(file, str | os.PathLike) else None
        try:
            picture = preprocessing.read(file, max_pixels)
        except UnreadablePicture as error:
            yield Explanation(path, error=str(error))
            continue
        [answer] = model.infer_from_features(model.engine(np.stack([preprocessing.pixels(picture)])))
        target = int(answer.outputs.argmax()) if label is None else model.classes.index(label)
        heat, written = picture_heat_map(model, picture, target), None
        if folder:
            draw_heat(picture, heat).save(stream := io.BytesIO(), "PNG")
            written = write_new_file(
                folder / f"{Path(path or f'picture-{index}').stem[:200]}-heat.png", stream.getvalue()
            )
        decision = model.decide(in_numpy, answer.outputs[None], None)
        fields = model.task.deciding.explanation_fields(answer.outputs, decision, model.classes, target)
        yield Explanation(path, heat=heat, file=written, **fields)
