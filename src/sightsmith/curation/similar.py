"""`sightsmith similar`."""

import os
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from sightsmith.curation.search import Collection, FeatureOptions, Reading, pictures_in
from sightsmith.datasets.reader import DecodeOptions
from sightsmith.images.decoding import PictureSource, check_header
from sightsmith.model.options import Hardware
from sightsmith.networks.options import NetworkOptions
from sightsmith.support.console import print_json, printable
from sightsmith.support.errors import SightsmithError, UnreadablePicture
from sightsmith.support.options import ARGUMENT, Json, Option, at_least, public

_AMONG = Option("The pictures to search, in any form that train takes. They need no labels.", "DATA")


@public
def similar(
    picture: Annotated[PictureSource | Any, Option("A file, or a picture in memory.")],
    among: Annotated[Collection, _AMONG],
    *,
    top: Annotated[int, Option("The number of pictures to give.", "N", at_least(1))] = 10,
    network: FeatureOptions,
    reading: Reading,
    decoding: DecodeOptions,
    hardware: Hardware,
) -> list[dict[str, Any]]:
    """Find the pictures that are most like a given one.

    It returns the `path` and the `similarity`, from -1 to 1, of each, nearest first. The file itself is left out.
    """
    from sightsmith.features.collection import extractor_for, indexed_features
    from sightsmith.features.head import views_of
    from sightsmith.features.neighbours import nearest

    file = Path(picture).expanduser() if isinstance(picture, str | os.PathLike) else None
    try:
        if file:  # before any long pass
            check_header(file, decoding.max_pixels)
        examples = pictures_in(among, reading)
        extractor = extractor_for(examples, network.part(NetworkOptions), hardware, decoding)
        view = extractor.reader.preprocessing
        [query] = extractor.runner(np.stack([view.pixels(view.read(file or picture, decoding.max_pixels))]))
    except UnreadablePicture as error:
        raise SightsmithError(f"Cannot read {file or 'the picture'} ({error}); give another.") from None
    name = str(Path(among).expanduser().resolve()) if isinstance(among, str | os.PathLike) else "the data in memory"
    places, rows = indexed_features(examples, extractor, name)
    found = nearest(query, rows.__getitem__, len(rows), views_of(extractor.network), top + 1)
    pairs = [(examples[places[place]], likeness) for place, likeness in found]
    others = [(e, value) for e, value in pairs if not (file and isinstance(e.source, str) and file.samefile(e.source))]
    return [{"path": str(example), "similarity": value} for example, value in others[:top]]


def command_line(
    picture: Annotated[str, Option("The picture to look for."), ARGUMENT],
    among: Annotated[str, _AMONG],
    json: Json = False,
    **flags: Any,
) -> None:
    found = similar(picture, among, **flags)
    if json:
        return print_json(found)
    for one in found:
        print(f"{printable(one['path'])}\t{one['similarity']:.3f}")
