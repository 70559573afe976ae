"""`sightsmith explain`: draw a heat map for each picture. `model/evidence.py` computes the maps."""

import io
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from sightsmith.datasets.reader import MaxPixels
from sightsmith.datasets.sources.memory import Dataset, list_input_pictures
from sightsmith.datasets.sources.names import nfc
from sightsmith.images.decoding import MAX_PIXELS, PictureSource
from sightsmith.model.canvas import HEAT_SIDE
from sightsmith.model.evidence import Evidence, examine
from sightsmith.model.locating import located_class
from sightsmith.model.options import LoadOptions
from sightsmith.model.predictor import Predictor
from sightsmith.model.single_model import Model
from sightsmith.predicting.destinations import check_destinations
from sightsmith.predicting.printing import box_text
from sightsmith.runs.loading import SingleModelArgument, ensure_single_model, load
from sightsmith.support.console import print_table
from sightsmith.support.errors import SightsmithError, UnreadablePicture, closest_match
from sightsmith.support.files import PathLike, make_folder, write_new_file
from sightsmith.support.options import POSITIONAL, PYTHON_ONLY, OfferOnly, Option, public_function
from sightsmith.support.outputs import output_path
from sightsmith.tasks.operators import in_numpy
from sightsmith.tasks.parts.deciding import Decision

_MAX_STEM_LENGTH = 200  # A picture's name is cut to this many characters, since file systems limit a name's length.


@dataclass(frozen=True)
class Explanation:
    """One picture's heat map, with the answer that it explains. If the picture cannot be read, `error` says why."""

    path: str | None  # It is None for a picture in memory.
    label: str | None = None
    probability: float | None = None
    heat: np.ndarray | None = None  # Values from 0 to 1 that cover the whole picture, which is shrunk if it is large.
    file: Path | None = None  # The file that the heat map was drawn into, if any.
    error: str | None = None
    value: float | None = None  # A numeric model gives this in place of a label, and the heat lies on what raises it.
    interval: list[float] | None = None  # Such intervals hold 90% of the true values.
    unit: str | None = None  # The value and its interval are in this, if the training labels had one.
    novelty: float | None = None  # A good-only model gives its label by setting this score against its limit.
    box: list[int] | None = None  # A tiled model gives the place of the strongest evidence, as in a `Prediction`.


@public_function
def explain(
    model: SingleModelArgument,
    inputs: Annotated[
        PictureSource | Iterable[PictureSource] | Dataset,
        Option("Files and folders, or pictures in memory. Labels are ignored."),
    ],
    out: Annotated[PathLike | None, Option("A folder to draw the heat maps into.")] = None,
    *,
    label: Annotated[
        str | None, Option("The class to explain. Default: the likeliest, or a stopped part's defect.")
    ] = None,
    keep_heat: Annotated[
        bool, Option("Return each `heat`. Without that, many pictures take no more memory than one."), PYTHON_ONLY
    ] = True,
    max_pixels: MaxPixels = MAX_PIXELS,
    loading: Annotated[LoadOptions, OfferOnly("weights device precision")],
) -> list[Explanation]:
    """Draw where in each picture the evidence lies.

    The model may be a loaded one. It returns a heat map for each picture.
    """
    if isinstance(inputs, Iterator):
        inputs = list(inputs)  # The inputs are gone through more than once.
    sources = list_input_pictures(inputs)
    model = ensure_single_model(model, loading)
    class_number = None if label is None else _find_class(model, label)

    folder = None
    if out:
        folder = output_path(out, "--out")
        check_destinations([folder], "--out", model, inputs, sources)
        make_folder(folder)

    explanations = []
    for index, source in enumerate(sources):
        explanation = _explain_picture(model, source, index, class_number, folder, max_pixels)
        explanations.append(explanation if keep_heat else replace(explanation, heat=None))
    return explanations


def command_line(
    model: SingleModelArgument,
    images: Annotated[list[str], Option("Files or folders.", "IMAGE..."), POSITIONAL],
    out: Annotated[str, Option("The folder to draw into.", "DIR")] = "heat-maps",
    **flags: Any,
) -> int:
    """Run `explain` and print a row for each picture. Return the number of pictures that could not be read."""
    # The model is loaded here, because the columns depend on its task.
    load_flags = {name: flags.pop(name, None) for name in LoadOptions.declarations()}
    loaded_model = load(model, **load_flags)
    explanations = explain(loaded_model, images, out, keep_heat=False, **flags)

    header = loaded_model.task.telling.explanation_header
    last_columns = ["box", "heat map"] if loaded_model.is_tiled else ["heat map"]
    rows = [_table_row(explanation, loaded_model) for explanation in explanations]
    print_table(("path", *header, *last_columns), rows, "<<" + ">" * (len(header) - 1) + "<" * len(last_columns))
    return sum(explanation.error is not None for explanation in explanations)


def _table_row(explanation: Explanation, model: Predictor) -> tuple[object, ...]:
    """Return an explanation's row in the table. An error stands in the last column."""
    telling = model.task.telling
    box_cell = [box_text(explanation.box)] if model.is_tiled else []
    if explanation.error:
        dashes = ["-"] * len(telling.explanation_header)
        return explanation.path, *dashes, *box_cell, f"error: {explanation.error}"
    cells = telling.explanation_cells(vars(explanation), model.calibration.novelty_limit)
    return explanation.path, *cells, *box_cell, explanation.file


def _find_class(model: Model, label: str) -> int:
    """Return the number of the class that `--label` names, or raise an error if the model has no such class."""
    model.task.check_options(["label"])
    label = nfc(label)
    if label not in model.classes:
        suggestion = closest_match(label, model.classes)
        raise SightsmithError(f"The model has no class '{label}'; did you mean '{suggestion}'?")
    return model.classes.index(label)


def _explain_picture(
    model: Model, source: PictureSource, index: int, class_number: int | None, folder: Path | None, max_pixels: int
) -> Explanation:
    """Explain one picture's answer for a class, or else for the default one. Draw the heat map if there is a folder.

    A picture in memory has no name, so its file is named after its `index` among the inputs.
    """
    path = os.fspath(source) if isinstance(source, str | os.PathLike) else None
    try:
        examined = examine(model, source, max_pixels, with_close_up=False)
    except UnreadablePicture as error:
        return Explanation(path, error=str(error))

    inference = model.infer_from_examined(examined)
    novelties = None if inference.novelty is None else np.array([inference.novelty])
    decision = model.decide(in_numpy, inference.outputs[None], novelties)
    follows_prediction_box = model.is_tiled and class_number is None
    if class_number is None:
        class_number = _default_class(model, inference.outputs, decision)
    evidence = examined.evidence(located_class(model, inference.outputs) if follows_prediction_box else class_number)

    file = None
    if folder:
        stem = Path(path).stem if path else f"picture-{index}"
        file = _write_heat_map(folder / f"{stem[:_MAX_STEM_LENGTH]}-heat.png", evidence)

    answer_fields = model.task.deciding.explanation_fields(inference.outputs, decision, model.classes, class_number)
    box = None if evidence.box is None else list(evidence.box)
    return Explanation(path, heat=evidence.heat, file=file, novelty=inference.novelty, box=box, **answer_fields)


def _default_class(model: Model, outputs: np.ndarray, decision: Decision) -> int:
    """Return the likeliest class, or for a part that is stopped its likeliest defect, which says where to look."""
    # A bank of patches has one heat map, whatever the class.
    if model.defects is None or model.config.feature_is_novelty:
        return int(outputs.argmax())
    defects = list(model.defects.numbers)
    has_defect_label = "present" in decision and decision["present"][0, defects].any()
    if has_defect_label or decision["needs_review"][0]:
        return defects[outputs[defects].argmax()]
    return int(outputs.argmax())


def _write_heat_map(path: Path, evidence: Evidence) -> Path:
    """Save a picture with its heat laid over it. Return the file's path, which gets a number if `path` is taken."""
    buffer = io.BytesIO()
    evidence.draw_heat(HEAT_SIDE).save(buffer, "PNG")
    return write_new_file(path, buffer.getvalue())
