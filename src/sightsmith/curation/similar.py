"""`sightsmith similar`: find the pictures whose features are nearest to those of a given picture, or to words."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import numpy as np

from sightsmith.curation.feature_inputs import (
    CollectionOptions,
    FeatureOptions,
    PictureCollection,
    check_search_text,
    check_words_flag,
    list_examples,
)
from sightsmith.datasets.examples import Example
from sightsmith.datasets.framing import check_framing
from sightsmith.datasets.options import DataOptions
from sightsmith.datasets.reader import DecodeOptions, refusal_of_misfit
from sightsmith.datasets.sources.pictures import ListedPictures
from sightsmith.images.decoding import PictureSource, check_header
from sightsmith.images.options import FramingOptions
from sightsmith.model.options import EngineOptions
from sightsmith.model.tiled import TileFeatures
from sightsmith.networks.options import NetworkOptions
from sightsmith.support.console import print_json, printable
from sightsmith.support.errors import DoesNotFit, SightsmithError, UnreadablePicture, require
from sightsmith.support.options import POSITIONAL, Json, Option, at_least, public_function

if TYPE_CHECKING:
    from sightsmith.features.extractor import Extractor

_AMONG = Option("The pictures to search, in any form that train takes. They need no labels.", "DATA")
_TEXT = Option("Words to look for, in place of a picture. It downloads 1.4 GB, and is slower.", "WORDS")


class _Collection(NamedTuple):
    """The pictures to search, and how they are read."""

    data: PictureCollection
    reading: DataOptions
    decoding: DecodeOptions

    @property
    def name(self) -> str:
        """The name by which the collection's features are cached, and by which messages call it."""
        if isinstance(self.data, str | os.PathLike):
            return str(Path(self.data).expanduser().resolve())
        return "the data in memory"

    def list_examples(self) -> list[Example]:
        return list_examples(self.data, self.reading, self.decoding.max_pixels)


@public_function
def similar(
    picture: Annotated[PictureSource | Any, Option("A file, or a picture in memory.")] = None,
    among: Annotated[PictureCollection | None, _AMONG] = None,
    *,
    text: Annotated[str | None, _TEXT] = None,
    top: Annotated[int, Option("The number of pictures to give.", "N", at_least(1))] = 10,
    network: FeatureOptions,
    framing: FramingOptions,
    reading: CollectionOptions,
    decoding: DecodeOptions,
    hardware: EngineOptions,
) -> list[dict[str, Any]]:
    """Find the pictures that are most like a given one, or that some words describe.

    It returns the `path` and the `similarity`, from -1 to 1, of each, nearest first. The file itself is left out.
    """
    require(picture is not None or text is not None, "Give a picture to look for, or some words with --text.")
    require(picture is None or text is None, "Give a picture or --text, not both; put several words in quotes.")
    if among is None:
        raise SightsmithError("Give the pictures to search, with --among.")

    collection = _Collection(among, reading, decoding)
    if text is None:
        return _search_by_picture(picture, collection, top, network, framing, hardware)
    check_search_text(text)
    check_words_flag("--text", network, framing)
    return _search_by_text(text, collection, top, framing, hardware)


def _search_by_text(
    text: str, collection: _Collection, top: int, framing: FramingOptions, hardware: EngineOptions
) -> list[dict[str, Any]]:
    """Return the matches for some words."""
    # These import torch, which `--help` does without.
    from sightsmith.curation.word_search import find_described, open_words_extractor
    from sightsmith.features.collection import indexed_features

    examples = collection.list_examples()
    pictures = ListedPictures("", examples)
    check_framing(pictures, framing, collection.decoding.max_pixels)
    extractor = open_words_extractor(pictures, hardware, collection.decoding, framing)
    readable_indices, features = indexed_features(examples, extractor, collection.name)
    return [
        {"path": str(examples[readable_indices[row]]), "similarity": similarity}
        for row, similarity in find_described(text, features.__getitem__, len(features), top)
    ]


def _search_by_picture(
    picture: PictureSource,
    collection: _Collection,
    top: int,
    network: FeatureOptions,
    framing: FramingOptions,
    hardware: EngineOptions,
) -> list[dict[str, Any]]:
    """Return the matches for a picture."""
    # These import torch, which `--help` does without.
    from sightsmith.features.collection import choose_extractor, indexed_features
    from sightsmith.features.head import feature_sets_of
    from sightsmith.features.neighbours import find_most_similar
    from sightsmith.runs.framing import framing_for

    decoding = collection.decoding
    query_file = Path(picture).expanduser() if isinstance(picture, str | os.PathLike) else None
    try:
        if query_file:
            # A wrong path should fail at once, before the collection is listed and the network loaded.
            check_header(query_file, decoding.max_pixels)
            query = ListedPictures("", [Example(query_file.name, "", str(query_file))])
            check_framing(query, framing_for(network, framing), decoding.max_pixels)
        examples = collection.list_examples()
        extractor = choose_extractor(examples, network.subset(NetworkOptions), hardware, decoding, framing)
        query_features = _features_of(query_file or picture, extractor)
    except DoesNotFit as error:
        raise refusal_of_misfit(query_file or "the picture", error) from None
    except UnreadablePicture as error:
        raise SightsmithError(f"Cannot read {query_file or 'the picture'} ({error}); give another.") from None

    readable_indices, features = indexed_features(examples, extractor, collection.name)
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


def command_line(
    among: Annotated[str, _AMONG],
    picture: Annotated[str | None, Option("The picture to look for, unless --text is given."), POSITIONAL] = None,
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
