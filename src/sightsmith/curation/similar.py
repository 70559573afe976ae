"""`sightsmith similar`: find the pictures whose features are nearest to those of a given picture."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np

from sightsmith.curation.feature_inputs import CollectionOptions, FeatureOptions, PictureCollection, list_examples
from sightsmith.datasets.examples import Example
from sightsmith.datasets.framing import check_framing
from sightsmith.datasets.reader import DecodeOptions, refusal_of_misfit
from sightsmith.datasets.sources.pictures import ListedPictures
from sightsmith.images.decoding import PictureSource, check_header
from sightsmith.images.options import FramingOptions
from sightsmith.model.options import Hardware
from sightsmith.model.tiled import TileFeatures
from sightsmith.networks.options import NetworkOptions
from sightsmith.support.console import print_json, printable
from sightsmith.support.errors import DoesNotFit, SightsmithError, UnreadablePicture
from sightsmith.support.options import POSITIONAL, Json, Option, at_least, public_function

if TYPE_CHECKING:
    from sightsmith.features.extractor import Extractor

_AMONG = Option("The pictures to search, in any form that train takes. They need no labels.", "DATA")


@public_function
def similar(
    picture: Annotated[PictureSource | Any, Option("A file, or a picture in memory.")],
    among: Annotated[PictureCollection, _AMONG],
    *,
    top: Annotated[int, Option("The number of pictures to give.", "N", at_least(1))] = 10,
    network: FeatureOptions,
    framing: FramingOptions,
    reading: CollectionOptions,
    decoding: DecodeOptions,
    hardware: Hardware,
) -> list[dict[str, Any]]:
    """Find the pictures that are most like a given one.

    It returns the `path` and the `similarity`, from -1 to 1, of each, nearest first. The file itself is left out.
    """
    # These import torch, which `--help` does without.
    from sightsmith.features.collection import choose_extractor, indexed_features
    from sightsmith.features.head import feature_sets_of
    from sightsmith.features.neighbours import find_most_similar
    from sightsmith.runs.framing import framing_for

    query_file = Path(picture).expanduser() if isinstance(picture, str | os.PathLike) else None
    try:
        if query_file:
            # A wrong path should fail at once, before the collection is listed and the network loaded.
            check_header(query_file, decoding.max_pixels)
            query = ListedPictures("", [Example(query_file.name, "", str(query_file))])
            check_framing(query, framing_for(network, framing), decoding.max_pixels)
        examples = list_examples(among, reading, decoding.max_pixels)
        extractor = choose_extractor(examples, network.subset(NetworkOptions), hardware, decoding, framing)
        query_features = _features_of(query_file or picture, extractor)
    except DoesNotFit as error:
        raise refusal_of_misfit(query_file or "the picture", error) from None
    except UnreadablePicture as error:
        raise SightsmithError(f"Cannot read {query_file or 'the picture'} ({error}); give another.") from None

    readable_indices, features = indexed_features(examples, extractor, _collection_name(among))
    # One more is asked for, since the query's own file may be in the collection.
    neighbours = find_most_similar(
        query_features, features.__getitem__, len(features), feature_sets_of(extractor.network), top + 1
    )
    matches = []
    for row, similarity in neighbours:
        example = examples[readable_indices[row]]
        is_query = query_file and isinstance(example.source, str) and query_file.samefile(example.source)
        if not is_query:
            matches.append({"path": str(example), "similarity": similarity})
    return matches[:top]


def _features_of(picture: PictureSource, extractor: "Extractor") -> np.ndarray:
    """Return one picture's features, which are pooled over its tiles as those of the collection are."""
    preprocessing = extractor.reader.preprocessing
    max_pixels = extractor.reader.decoding.max_pixels
    if extractor.is_tiled:
        tiles = preprocessing.read_tiles(picture, max_pixels)
        return TileFeatures.compute(extractor.run, tiles, extractor.batch_size).pooled()
    pixels = preprocessing.pixels(preprocessing.read(picture, max_pixels))
    return extractor.runner(np.stack([pixels]))[0]


def _collection_name(collection: PictureCollection) -> str:
    """Return the name by which the collection's features are cached, and by which messages call it."""
    if isinstance(collection, str | os.PathLike):
        return str(Path(collection).expanduser().resolve())
    return "the data in memory"


def command_line(
    picture: Annotated[str, Option("The picture to look for."), POSITIONAL],
    among: Annotated[str, _AMONG],
    json: Json = False,
    **flags: Any,
) -> None:
    """Run `similar` as a command, and print a line for each picture, or JSON."""
    matches = similar(picture, among, **flags)
    if json:
        print_json(matches)
        return
    for match in matches:
        print(f"{printable(match['path'])}\t{match['similarity']:.3f}")
