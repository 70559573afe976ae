"""Where `predict --sort-into` and `explain` may put pictures: never among those that are read or were trained on."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from sightsmith.datasets.sources.names import SPLIT_WORDS
from sightsmith.model.ensemble import members_of
from sightsmith.model.predictor import Predictor
from sightsmith.runs.folder import RunDir
from sightsmith.support.errors import require
from sightsmith.support.outputs import output_path


def named_folders(inputs: object) -> list[str | os.PathLike[str]]:
    """The folders among the inputs of `predict` or `explain`."""
    given = inputs if isinstance(inputs, list | tuple | set) else [inputs]
    return [one for one in given if isinstance(one, str | os.PathLike) and os.path.isdir(one)]  # noqa: PTH112


def check_places(places: Iterable[Path], flag: str, model: Predictor, inputs: object, files: Sequence[object]) -> None:
    """`files` are the pictures that the `inputs` came to."""
    folders: list[object] = [*named_folders(inputs)]
    holders = {os.path.dirname(file) for file in files if isinstance(file, str | os.PathLike)}  # noqa: PTH120
    for run in (RunDir(member.folder) for member in members_of(model) if member.folder):
        split = run.read_split() or {"folders": {}}
        for side, folder in split["folders"].items():
            if folder and isinstance(split[side], list):
                holders |= {f"{folder}/{below}" for below in set(map(os.path.dirname, split[side]))}
        source = split.get("source", split["folders"].get("train"))
        folders += _with_other_splits(Path(source)) if source and Path(source).is_dir() else []
    real = {Path(holder).resolve() for holder in holders}
    for place in places:
        output_path(place, flag, *folders)
        require(
            place.resolve() not in real,
            f"{place} holds pictures that are read or were trained on, and is never written to; put {flag} elsewhere.",
        )


def _with_other_splits(folder: Path) -> list[Path]:
    if folder.name.casefold() not in SPLIT_WORDS:
        return [folder]
    return [other for other in folder.parent.iterdir() if other.name.casefold() in SPLIT_WORDS]
