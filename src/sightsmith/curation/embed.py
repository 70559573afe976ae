"""`sightsmith embed`: compute the features of pictures, and write them to a NumPy file."""

import io
from typing import Annotated, Any

import numpy as np

from sightsmith.curation.feature_inputs import CollectionOptions, FeatureOptions, PictureCollection, list_examples
from sightsmith.datasets.reader import DecodeOptions, commonest_skip_reason
from sightsmith.images.options import FramingOptions
from sightsmith.model.options import EngineOptions
from sightsmith.networks.options import NetworkOptions
from sightsmith.support.console import printable
from sightsmith.support.errors import require
from sightsmith.support.files import PathLike
from sightsmith.support.options import POSITIONAL, Option, public_function
from sightsmith.support.outputs import output_file
from sightsmith.support.ownership import write_with_receipt

_DATA = Option("Pictures in any form that train takes. They need no labels.")


@public_function
def embed(
    data: Annotated[PictureCollection, _DATA],
    out: Annotated[PathLike | None, Option("A .npz file for the arrays `paths` and `features`.")] = None,
    *,
    network: FeatureOptions,
    framing: FramingOptions,
    reading: CollectionOptions,
    decoding: DecodeOptions,
    hardware: EngineOptions,
) -> dict[str, Any]:
    """Write the features of pictures, with no run and no labels.

    It returns `paths`, `features` with a row for each of them, and the files that were `skipped`.
    """
    # This imports torch, which `--help` does without.
    from sightsmith.features.collection import choose_extractor, compute_features

    file = None if out is None else output_file(out, "--out", ".npz", data, reading.pictures)
    examples = list_examples(data, reading, decoding.max_pixels)
    extractor = choose_extractor(examples, network.subset(NetworkOptions), hardware, decoding, framing)

    readable_indices, features = compute_features(examples, extractor)
    skipped = extractor.reader.skipped
    require(readable_indices, f"No picture can be read{commonest_skip_reason(skipped)}; give others.")
    paths = np.array([str(examples[index]) for index in readable_indices])

    if file:
        stream = io.BytesIO()
        np.savez(stream, paths=paths, features=features)
        write_with_receipt(file, stream.getvalue())
    return {"paths": paths, "features": features, "skipped": skipped}


def command_line(
    data: Annotated[str, _DATA, POSITIONAL], out: Annotated[str, Option("The file to write.", "FILE.npz")], **flags: Any
) -> int:
    """Run `embed` as a command, for which `--out` is required. Return the number of files that could not be read."""
    result = embed(data, out, **flags)
    picture_count, feature_count = result["features"].shape
    print(f"{printable(out)} has {picture_count:,} pictures, with {feature_count:,} features each.")
    return len(result["skipped"])
