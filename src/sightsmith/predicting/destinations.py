"""The check on the folders that `predict --sort-into` and `explain` write pictures into.

They never put pictures among those that they read, or among those that the model was trained on.
"""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from sightsmith.datasets.sources.names import SPLIT_WORDS
from sightsmith.model.ensemble import members_of
from sightsmith.model.predictor import Predictor
from sightsmith.runs.folder import RunDir
from sightsmith.support.errors import require
from sightsmith.support.files import PathLike
from sightsmith.support.outputs import output_path


def folders_among(inputs: object) -> list[PathLike]:
    """Return the folders among the inputs of `predict` or `explain`, which may be one input or a collection."""
    items = inputs if isinstance(inputs, list | tuple | set) else [inputs]
    return [item for item in items if isinstance(item, str | os.PathLike) and os.path.isdir(item)]  # noqa: PTH112


def check_destinations(
    destinations: Iterable[Path], flag: str, model: Predictor, inputs: object, pictures: Sequence[object]
) -> None:
    """Refuse any of these folders that lies inside a data folder, or that holds input or training pictures.

    `inputs` are as the user gave them, and `pictures` are all the pictures in them. `flag` is for the messages.
    """
    data_folders = folders_among(inputs)  # Nothing may be written anywhere below these.
    # Nothing may be written directly into these, but it may be into a new folder below one.
    picture_folders = {
        os.path.dirname(picture)  # noqa: PTH120
        for picture in pictures
        if isinstance(picture, str | os.PathLike)
    }
    for member in members_of(model):
        split = RunDir(member.folder).read_split() if member.folder else {}
        if split:
            data_folders += _training_data_folders(split)
            picture_folders |= _training_picture_folders(split)

    real_picture_folders = {Path(folder).resolve() for folder in picture_folders}
    for destination in destinations:
        output_path(destination, flag, *data_folders)  # It raises an error for a path inside one of them.
        require(
            destination.resolve() not in real_picture_folders,
            f"{destination} holds pictures that are read or were trained on, and is never written to; "
            f"put {flag} elsewhere.",
        )


def _training_data_folders(split: Mapping[str, Any]) -> list[Path]:
    """Return the folders that a run was trained on, from its split.json. Beside train/, return val/ and test/ too."""
    # The files of earlier releases have no "sources", and the earliest no "source" either.
    sources = split.get("sources") or [split.get("source", split["folders"].get("train"))]
    folders = []
    for folder in map(Path, filter(None, sources)):
        if folder.is_dir() and folder.name.casefold() in SPLIT_WORDS:
            folders += [sibling for sibling in folder.parent.iterdir() if sibling.name.casefold() in SPLIT_WORDS]
        elif folder.is_dir():
            folders.append(folder)
    return folders


def _training_picture_folders(split: Mapping[str, Any]) -> set[str]:
    """Return every folder that directly holds one of the pictures that a run's split.json lists."""
    folders = set()
    for side, root in split["folders"].items():
        if root and isinstance(split[side], list):
            subfolders = set(map(os.path.dirname, split[side]))
            folders |= {str(Path(root, subfolder)) for subfolder in subfolders}
    return folders
